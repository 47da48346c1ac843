/*
 * The kernel's RDMA files under /sys and /dev, as the program sees them: a path that leads to one
 * of the mounts is redirected into the host's tree. Everything here keeps errno and takes no lock.
 */
#pragma once

#include <alloca.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/util.h"

struct sysfs_path {
	const char *real; /* For libc. */
	const char *name; /* If the file is ours: absolute, and without ".", ".." or "//". */
	bool lacks_tree; /* It would be ours, but the agent has not given us its files. */
};

/* False for nearly every path that is not ours, and for NULL. Makes no system call. */
bool sysfs_may_own(const char *path);

/* Follows @path from the directory @at. The result points to @path or into @buffer. */
struct sysfs_path sysfs_resolve(int at, const char *path, char buffer[PATH_MAX]);

/* For any path. Only one that may be ours costs stack, until the caller returns. */
#define SYSFS_RESOLVE(at, path)                                                      \
	(unlikely(sysfs_may_own(path)) ? sysfs_resolve(at, path, alloca(PATH_MAX)) : \
					 (struct sysfs_path){ .real = (path) })
#define SYSFS_PATH_AT(at, path) (SYSFS_RESOLVE(at, path).real)
#define SYSFS_PATH(path) SYSFS_PATH_AT(AT_FDCWD, path)

/* The name in a path that starts with a `real` of ours, or NULL. */
const char *sysfs_name_of(const char *real);

/* If a canonical path is within the tree, turns it into the one that the program knows. */
bool sysfs_restore(char *canonical);

/* A device node is an empty file in the tree. If @name, which may be NULL, is one, amends @status.
 */
bool sysfs_show_node(const char *name, struct stat *status);
