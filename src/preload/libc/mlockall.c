/*
 * A fabric's memory is large and nearly all untouched, and mlockall(MCL_CURRENT) would fill it. So
 * once a process has some, this locks every other mapping instead.
 */
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "base/sys.h"
#include "control/shared/fabric_file.h"
#include "preload/libc/libc.h"

static bool is_ours(const char *line)
{
	return strstr(line, " /memfd:" FABRIC_FILE_NAME " ");
}

/* As mlockall() does, passes over what cannot be filled, and over what has just been unmapped. */
static int lock_mapping(const char *line, bool fills)
{
	char *rest;
	uintptr_t start = strtoumax(line, &rest, 16);
	size_t size = strtoumax(rest + 1, NULL, 16) - start;
	int error = (int)sys_call(mlock2, start, size, MLOCK_ONFAULT);

	if (error == -ENOMEM && sys_call(msync, start, size, MS_ASYNC))
		return 0;
	if (!error && fills)
		sys_call(mlock, start, size);
	return error;
}

/* Returns -ENOENT, having done nothing, if no mapping is ours. */
static int lock_all_but_ours(FILE *maps, int flags)
{
	bool has_ours = false;
	char *line = NULL;
	size_t room = 0;
	int error;

	while (!has_ours && getline(&line, &room, maps) > 0)
		has_ours = is_ours(line);
	error = has_ours ? (int)sys_call(munlockall, 0) : -ENOENT;
	if (!error && flags & MCL_FUTURE)
		error = (int)sys_call(mlockall, flags & ~MCL_CURRENT);
	rewind(maps);
	while (!error && getline(&line, &room, maps) > 0)
		error = is_ours(line) ? 0 : lock_mapping(line, !(flags & MCL_ONFAULT));
	free(line);
	if (error && has_ours)
		sys_call(munlockall, 0);
	return error;
}

HOOK int mlockall(int flags)
{
	bool is_valid = !(flags & ~(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT));
	FILE *maps = is_valid && flags & MCL_CURRENT ? fopen("/proc/self/maps", "re") : NULL;
	int error = maps ? lock_all_but_ours(maps, flags) : -ENOENT;

	if (maps)
		fclose(maps);
	return error == -ENOENT ? real_libc()->mlockall(flags) : (int)libc_result(error);
}
