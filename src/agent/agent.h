/*
 * The agent does for one fabric what the kernels and the switch would do. It is a single-threaded
 * event loop that never blocks on a client, and is never on the data path.
 */
#pragma once

#include "control/settings/settings.h"

struct agent_options {
	bool leaves_when_idle;
	void (*ready)(void); /* If not NULL, called once clients can connect. */
};

/*
 * Serves the fabric until `verbena down`, SIGINT, SIGTERM or SIGHUP. Returns -EBUSY, in silence,
 * if another agent has the fabric. Prints the cause of any other failure.
 */
int agent_run(const struct settings *settings, const struct agent_options *options);
