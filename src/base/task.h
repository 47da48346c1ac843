/* What /proc says that a process or a thread is doing. */
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/guest_thread.h"
#include "base/sys.h"

struct task {
	char state; /* The letter of proc(5), such as 'R'. */
	bool is_guest; /* One of the library's own threads. */
	uint64_t ticks; /* The processor time of that one thread. */
};

/* As sys_read_file(), for one of a thread's files. */
static inline ssize_t task_read_file(pid_t id, const char *name, char *text, size_t size)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", id, id, name);
	return sys_read_file(path, text, size);
}

/* Sums utime and stime, which are the 12th and 13th of the @fields after a task's name. */
static inline uint64_t task_ticks_in(const char *fields)
{
	char *stime;
	uint64_t utime;

	for (int i = 0; fields && i < 11; i++)
		fields = strchr(fields + 1, ' ');
	if (!fields)
		return 0;
	utime = strtoull(fields, &stime, 10);
	return utime + strtoull(stime, NULL, 10);
}

/* Returns 0 or a negative errno. */
static inline int task_read(pid_t id, struct task *task)
{
	char text[256];
	ssize_t length = task_read_file(id, "stat", text, sizeof(text));
	const char *name_end = length > 0 ? strrchr(text, ')') : NULL;

	if (!name_end || !name_end[1])
		return length < 0 ? (int)length : -ESRCH;
	*task = (struct task){ .state = name_end[2],
			       .is_guest = strstr(text, " (" GUEST_THREAD_NAME ") ") != NULL,
			       .ticks = task_ticks_in(name_end + 1) };
	return 0;
}

/* Returns the state, and sets *@ticks. Or returns a negative errno. */
static inline int task_inspect(pid_t id, uint64_t *ticks)
{
	struct task task = { 0 };
	int error = task_read(id, &task);

	if (!error)
		*ticks = task.ticks;
	return error ? error : task.state;
}

/* By a signal, or by a debugger. */
static inline bool task_is_stopped(pid_t id)
{
	int state = task_inspect(id, &(uint64_t){ 0 });

	return state == 'T' || state == 't';
}

/* How many threads of this process pass @test, up to @enough; or a negative errno. */
static inline int task_count_own(bool (*test)(pid_t id, int argument), int argument, int enough)
{
	int fd = sys_open("/proc/self/task", O_RDONLY | O_DIRECTORY), count = 0;
	_Alignas(struct dirent64) char entries[2048];
	long size = 0;

	if (fd < 0)
		return fd;
	while (count < enough && (size = sys_call(getdents64, fd, entries, sizeof(entries))) > 0) {
		const struct dirent64 *entry;

		for (long at = 0; at < size && count < enough; at += entry->d_reclen) {
			entry = (const void *)(entries + at);
			count += entry->d_name[0] != '.' &&
				 test((pid_t)strtol(entry->d_name, NULL, 10), argument);
		}
	}
	sys_close(fd);
	return size < 0 ? (int)size : count;
}
