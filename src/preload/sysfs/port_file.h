/* What the agent knows of a port, for a process that need not have opened its device. */
#pragma once

#include "control/settings/devices.h"

/* The first line of a file in the port's directory in sysfs, or nothing. */
struct profile_text port_file_read(const struct rail *port, const char *name);
