/*
 * Forked children that talk to the test over a socket pair. Include harness.h, not this.
 *
 * A child may assert: a failure aborts it, and fails the case at the test's next use of the peer.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

/* The process at the other end. In the child, that is the test. */
struct peer {
	pid_t pid; /* 0 once the child has been reaped. */
	int fd;
	bool stopped;
	struct peer *next;
};

/* In a child, the test. */
extern struct peer peer_parent;

typedef void peer_main(struct peer *test, void *argument);

/* Runs @body in a child, which then exits. The result is valid until the case ends. */
struct peer *peer_start(peer_main *body, void *argument);

void peer_send(struct peer *peer, const void *data, size_t size);
void peer_receive(struct peer *peer, void *data, size_t size);
/* Returns when both sides have called it. */
void peer_meet(struct peer *peer);

/* Waits for the child to exit, and asserts that its status is 0. */
void peer_join(struct peer *peer);
/* These two return when the signal has taken effect. */
void peer_kill(struct peer *peer);
void peer_stop(struct peer *peer);
void peer_continue(struct peer *peer);

void peer_kill_all(void);

/*
 * Threads may assert too. Once a case has started one, any failure aborts the program, because
 * the thread may be using the case's variables.
 */
pthread_t thread_start(void *(*body)(void *), void *argument);
void *thread_join(pthread_t thread);
/* Waits QUIET_MS, and asserts that the thread has not returned. */
void assert_blocked(pthread_t thread);

/* The processor time that a process has used. 0 means this one. */
uint64_t cpu_time_ns(pid_t pid);
