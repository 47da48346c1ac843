/*
 * The kernel's RDMA files under /sys and /dev, as the program sees them: its paths there are
 * redirected to a tree that the agent writes for this host (agent/fabric/sysfs.h). Everything here
 * keeps errno and takes no lock.
 */
#pragma once

#include <alloca.h>
#include <limits.h>

#include "base/util.h"

/* Whether @path, which may be NULL, is one of those files. Calls nothing. */
bool sysfs_owns(const char *path);

/*
 * The same for a subnet manager's logs and cache, which each host has in its tree too. A manager
 * then needs no root, and leaves alone what the machine knows about a real subnet.
 */
bool sysfs_is_writable(const char *path);

/* Whether @path is @canonical, but for doubled slashes. */
bool sysfs_path_is(const char *path, const char *canonical);

/*
 * Returns the real name of a path that we own, in @buffer. The first call starts the agent if need
 * be, and keeps it from leaving. If the fabric is out of reach, says why and returns @path.
 */
const char *sysfs_redirect(const char *path, char buffer[PATH_MAX]);

/*
 * The name to give to libc for any @path. Only one of ours costs stack, until the caller returns.
 */
#define SYSFS_PATH(path) \
	(unlikely(sysfs_owns(path)) ? sysfs_redirect(path, alloca(PATH_MAX)) : (path))

/* Turns a canonical path within the tree back into the one that the program knows. */
void sysfs_restore(char *resolved);
