/* Starts a fabric's agent from inside a program that must not notice. */
#pragma once

#include "control/settings.h"

/* Finds @name in the directory that holds this library or, in the command, the executable. */
int sibling_path(const char *name, char path[PATH_MAX]);

/*
 * Returns 0 once the new agent listens, or has found that another one is there. Prints the cause of
 * a failure. The caller gets no SIGCHLD, no child to reap and no call of its fork handlers.
 */
int spawn_agent(const struct settings *settings, uint64_t deadline_ns);
