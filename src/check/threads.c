#include "check/threads.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include "base/clock.h"
#include "base/task.h"
#include "device/memory/uaccess.h"

#define MAX_POLLED 1024
#define MAX_SAMPLED 64

static bool is_the_programs(pid_t thread, int unused)
{
	struct task task = { 0 };

	return task_read(thread, &task) || !task.is_guest;
}

bool threads_program_has_one(void)
{
	return task_count_own(is_the_programs, 0, 2) == 1;
}

static bool poll_has(uint64_t array, uint64_t count, int fd)
{
	struct pollfd entries[MAX_POLLED];

	count = min_u64(count, MAX_POLLED);
	if (!memory_copy_safely(entries, u64_to_ptr(array), count * sizeof(*entries)))
		return false;
	for (uint64_t i = 0; i < count; i++) {
		if (entries[i].fd == fd && entries[i].events & POLLIN)
			return true;
	}
	return false;
}

static bool select_has(uint64_t count, uint64_t set, int fd)
{
	unsigned long word;

	return (uint64_t)fd < (uint32_t)count && set &&
	       memory_copy_safely(&word, u64_to_ptr(set + fd / NFDBITS * sizeof(word)),
				  sizeof(word)) &&
	       word >> fd % NFDBITS & 1;
}

/* What @epoll watches @fd for, or 0. */
static unsigned long epoll_events(int epoll, int fd)
{
	static char text[65536]; /* Only the watchdog comes here. */
	char path[48], wanted[32];
	const char *entry;

	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", epoll);
	snprintf(wanted, sizeof(wanted), "tfd: %8d events:", fd);
	entry = sys_read_file(path, text, sizeof(text)) > 0 ? strstr(text, wanted) : NULL;
	return entry ? strtoul(entry + strlen(wanted), NULL, 16) : 0;
}

/* Returns the number of the system call that the thread is asleep in, or -1. */
static long read_call(pid_t thread, uint64_t *first, uint64_t *second)
{
	char text[256], *rest;
	long call;

	if (task_read_file(thread, "syscall", text, sizeof(text)) <= 0)
		return -1;
	call = strtol(text, &rest, 10);
	*first = strtoull(rest, &rest, 16);
	*second = strtoull(rest, &rest, 16);
	return rest == text ? -1 : call;
}

static bool is_epoll_wait(long call)
{
#ifdef SYS_epoll_wait
	if (call == SYS_epoll_wait)
		return true;
#endif
	return call == SYS_epoll_pwait;
}

static bool waits_for(pid_t thread, int fd)
{
	uint64_t first = 0, second = 0;
	long call = read_call(thread, &first, &second);

	switch (call) {
#ifdef SYS_poll
	case SYS_poll:
#endif
	case SYS_ppoll:
		return poll_has(first, second, fd);
#ifdef SYS_select
	case SYS_select:
#endif
	case SYS_pselect6:
		return select_has(first, second, fd);
	default:
		return is_epoll_wait(call) && epoll_events((int)first, fd);
	}
}

static bool waits_for_edge(pid_t thread, int fd)
{
	uint64_t epoll = 0, second;

	return is_epoll_wait(read_call(thread, &epoll, &second)) &&
	       !(~epoll_events((int)epoll, fd) & (EPOLLIN | EPOLLET));
}

bool threads_one_waits_for_edge(int fd)
{
	return task_count_own(waits_for_edge, fd, 1) > 0;
}

bool threads_one_waits_for(int fd)
{
	return task_count_own(waits_for, fd, 1) > 0;
}

bool threads_sleeps_within(pid_t thread, uint64_t address, size_t size)
{
	uint64_t word = 0, operation;

	return read_call(thread, &word, &operation) == SYS_futex && word - address < size;
}

static struct {
	int count;
	pid_t ids[MAX_SAMPLED];
	bool is_guest[MAX_SAMPLED];
} listed;

static bool list_thread(pid_t thread, int unused)
{
	listed.ids[listed.count] = thread;
	listed.is_guest[listed.count++] = !is_the_programs(thread, 0);
	return true;
}

/* pthread_getcpuclockid() makes the same id, but needs a pthread_t. */
static uint64_t time_of(pid_t thread)
{
	struct timespec time = { 0 };

	sys_call(clock_gettime, (clockid_t)(~(unsigned int)thread << 3 | 6), &time);
	return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

/* Returns false without /proc. */
static bool take_sample(struct thread_sample *sample, pid_t thread)
{
	uint64_t before_ns = 0, after_ns = 0, process_ns;
	int count;

	listed.count = 0;
	count = task_count_own(list_thread, 0, MAX_SAMPLED);
	*sample = (struct thread_sample){ .thread = thread, .is_partial = count == MAX_SAMPLED };
	for (int i = 0; i < count; i++)
		before_ns += time_of(listed.ids[i]);
	process_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);
	for (int i = 0; i < count; i++) {
		uint64_t time_ns = time_of(listed.ids[i]);

		after_ns += time_ns;
		if (!listed.is_guest[i] && listed.ids[i] != thread)
			sample->living_ns += time_ns;
	}
	sample->least_ended_ns = process_ns - min_u64(after_ns, process_ns);
	sample->most_ended_ns = process_ns - min_u64(before_ns, process_ns);
	return count > 0;
}

void threads_sample(struct thread_sample *sample)
{
	take_sample(sample, gettid());
}

bool threads_others_have_run(const struct thread_sample *sample)
{
	struct thread_sample now;

	return take_sample(&now, sample->thread) &&
	       (now.is_partial || now.living_ns != sample->living_ns ||
		now.least_ended_ns > sample->most_ended_ns);
}
