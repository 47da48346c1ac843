/* What /proc says that a process or a thread is doing. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"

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

/*
 * Returns the letter of proc(5), such as 'R', and sets *@ticks to the processor time of that one
 * thread. Or returns a negative errno.
 */
static inline int task_inspect(pid_t id, uint64_t *ticks)
{
	char path[48], text[256];
	const char *name_end;
	ssize_t length;

	snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", id, id);
	length = sys_read_file(path, text, sizeof(text));
	if (length < 0)
		return (int)length;
	name_end = length ? strrchr(text, ')') : NULL;
	if (!name_end || !name_end[1])
		return -ESRCH;
	*ticks = task_ticks_in(name_end + 1);
	return name_end[2];
}

/* By a signal, or by a debugger. */
static inline bool task_is_stopped(pid_t id)
{
	int state = task_inspect(id, &(uint64_t){ 0 });

	return state == 'T' || state == 't';
}
