/* For tests that spoil or inspect the library's shared memory. */
#pragma once

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "control/shared/fabric_file.h"

/* This process's first writable mapping of @size bytes of the fabric's file, or NULL. */
static inline void *fabric_mapping(size_t size)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[PATH_MAX + 100];
	void *found = NULL;

	while (maps && !found && fgets(line, sizeof(line), maps)) {
		char *rest;
		uint64_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);

		if (strstr(line, FABRIC_FILE_NAME) && strstr(line, " rw-s ") &&
		    end - start == align_up(size, (uint64_t)getpagesize()))
			found = u64_to_ptr(start);
	}
	if (maps)
		fclose(maps);
	return found;
}
