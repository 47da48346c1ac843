/*
 * Which names are ours. A mount is an entry of one of the machine's directories that is served from
 * the host's tree, with all that is below it. Nothing here makes a system call.
 */
#pragma once

#include <sys/types.h>

#include "base/util.h"

struct mount {
	const char *parent;
	const char *name; /* A final '*' stands for any ending. */
	bool is_writable;
};

extern const struct mount mounts[];
extern const size_t mount_count;

/* The mount that a canonical path is at or below, or NULL. */
const struct mount *mount_of(const char *path);
/* A read-only mount that has this name in @parent, or anywhere if @parent is NULL. */
const struct mount *mount_named(const char *parent, const char *name);
/* Whether a component of @path has the name of a mount or of a device node. */
bool path_names_ours(const char *path);

/* The number of the device node that has this name, or 0. */
dev_t node_number(const char *name);
/* The same for a canonical path, which may be NULL. */
dev_t node_number_at(const char *path);
