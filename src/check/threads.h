/* What /proc says about the program's threads. Without /proc, every answer is false. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

/* Whether the program has no second thread, which could end a wait of the first. */
bool threads_program_has_one(void);

/* Whether a thread is asleep in poll(), select() or epoll_wait() until @fd is readable. */
bool threads_one_waits_for(int fd);

/* Whether one is asleep in epoll_wait() until @fd has a new event, as with EPOLLET. */
bool threads_one_waits_for_edge(int fd);

/* Whether @thread is asleep on a futex within the @size bytes at @address. */
bool threads_sleeps_within(pid_t thread, uint64_t address, size_t size);

/* The processor time of the program's threads, but for the one that has taken the sample. */
struct thread_sample {
	pid_t thread;
	bool is_partial; /* There are too many of them. */
	uint64_t living_ns;
	uint64_t least_ended_ns,
		most_ended_ns; /* That of the ones which have ended lies between. */
};

/* These two are called under the engine's lock. */
void threads_sample(struct thread_sample *sample);
/* Whether a thread other than the sample's has run since it was taken. */
bool threads_others_have_run(const struct thread_sample *sample);
