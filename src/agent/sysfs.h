/*
 * What the kernel would show of a host's adapter under /sys and /dev, as a tree of ordinary files
 * in the fabric's directory. It is written when a process first looks there.
 */
#pragma once

#include "agent/connection.h"

int serve_sysfs(struct call *call);
