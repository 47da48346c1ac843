#include "check/threads.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include "base/guest_thread.h"
#include "base/sys.h"
#include "device/memory/uaccess.h"

#define MAX_POLLED 1024

/* Counts the threads that pass @test, which is given the directory of each. */
static int count_threads(bool (*test)(const char *directory, int argument), int argument)
{
	int fd = sys_open("/proc/self/task", O_RDONLY | O_DIRECTORY);
	_Alignas(struct dirent64) char entries[2048];
	int count = 0;

	for (long size; (size = sys_call(getdents64, fd, entries, sizeof(entries))) > 0;) {
		const struct dirent64 *entry;

		for (long at = 0; at < size; at += entry->d_reclen) {
			char directory[64];

			entry = (const void *)(entries + at);
			snprintf(directory, sizeof(directory), "/proc/self/task/%.16s",
				 entry->d_name);
			count += entry->d_name[0] != '.' && test(directory, argument);
		}
	}
	sys_close(fd);
	return count;
}

static bool read_fact(const char *directory, const char *name, char *text, size_t size)
{
	char path[96];

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	return sys_read_file(path, text, size) > 0;
}

static bool is_the_programs(const char *directory, int unused)
{
	char name[32];

	return !read_fact(directory, "comm", name, sizeof(name)) ||
	       strcmp(name, GUEST_THREAD_NAME "\n") != 0;
}

bool threads_program_has_one(void)
{
	return count_threads(is_the_programs, 0) == 1;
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
	char name[16], wanted[32];
	const char *entry;

	snprintf(name, sizeof(name), "%d", epoll);
	snprintf(wanted, sizeof(wanted), "tfd: %8d events:", fd);
	entry = read_fact("/proc/self/fdinfo", name, text, sizeof(text)) ? strstr(text, wanted) :
									   NULL;
	return entry ? strtoul(entry + strlen(wanted), NULL, 16) : 0;
}

/* Returns the number of the system call that the thread is asleep in, or -1. */
static long read_call(const char *directory, uint64_t *first, uint64_t *second)
{
	char text[256], *rest;
	long call;

	if (!read_fact(directory, "syscall", text, sizeof(text)))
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

static bool waits_for(const char *directory, int fd)
{
	uint64_t first = 0, second = 0;
	long call = read_call(directory, &first, &second);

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

static bool waits_for_edge(const char *directory, int fd)
{
	uint64_t epoll = 0, second;

	return is_epoll_wait(read_call(directory, &epoll, &second)) &&
	       !(~epoll_events((int)epoll, fd) & (EPOLLIN | EPOLLET));
}

bool threads_one_waits_for_edge(int fd)
{
	return count_threads(waits_for_edge, fd) > 0;
}

bool threads_one_waits_for(int fd)
{
	return count_threads(waits_for, fd) > 0;
}

bool threads_sleeps_within(pid_t thread, uint64_t address, size_t size)
{
	uint64_t word = 0, operation;
	char directory[64];

	snprintf(directory, sizeof(directory), "/proc/self/task/%d", thread);
	return read_call(directory, &word, &operation) == SYS_futex && word - address < size;
}
