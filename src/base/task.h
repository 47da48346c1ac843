/* What /proc says that a process or a thread is doing. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "base/sys.h"

/* Returns the letter of proc(5), such as 'R', or a negative errno. */
static inline int task_state(pid_t id)
{
	char path[32], text[256];
	const char *name_end;
	ssize_t length;

	snprintf(path, sizeof(path), "/proc/%d/stat", id);
	length = sys_read_file(path, text, sizeof(text));
	if (length < 0)
		return (int)length;
	name_end = length ? strrchr(text, ')') : NULL;
	return name_end && name_end[1] ? name_end[2] : -ESRCH;
}

/* By a signal, or by a debugger. */
static inline bool task_is_stopped(pid_t id)
{
	int state = task_state(id);

	return state == 'T' || state == 't';
}
