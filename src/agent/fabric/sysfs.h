/*
 * What the kernel would show of a host's adapter under /sys and /dev, as a tree of ordinary files
 * in the fabric's directory. It is written when a process first looks there.
 */
#pragma once

#include "agent/client.h"

struct port_attr;

int serve_sysfs(struct call *call);

/* Rewrites, in each of the host's trees, what differs from @old. */
void sysfs_show_port(const struct agent *agent, const struct host *host,
		     const struct port_attr *old);
void sysfs_forget(struct host *host);
