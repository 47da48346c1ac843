/*
 * What the kernel would show of a host's adapter under /sys and /dev, as a tree of ordinary files
 * in the fabric's directory. It is written when a process first looks there.
 */
#pragma once

#include "agent/base/call.h"

struct port_attr;

/* Writes one port into the tree for a set of devices, unless it is there, and gives its @name. */
int sysfs_obtain_tree(struct agent *agent, struct host *host, const struct sysfs_request *request,
		      struct sysfs_reply *name);
/* For a host whose adapter has changed. */
void sysfs_remove_trees(const struct agent *agent, struct host *host);

/* Rewrites, in each of the host's trees, what differs from @old. */
void sysfs_show_port(const struct agent *agent, const struct host *host,
		     const struct port_attr *old);
void sysfs_show_gids(const struct agent *agent, const struct host *host);
void sysfs_forget(struct host *host);
