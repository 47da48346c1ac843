/*
 * Starts a part of Verbena, such as a fabric's agent, from inside a program that must not notice.
 */
#pragma once

#include "control/settings/settings.h"

/* Finds @name in the directory that holds this library or, in the command, the executable. */
int sibling_path(const char *name, char path[PATH_MAX]);

/*
 * Starts the program @name, found as above, in a session of its own and with @fd as its @child_fd.
 * The caller gets no SIGCHLD, no child to reap and no call of its fork handlers. If the program
 * cannot be run, that shows only in that the child's end of @fd closes.
 */
int spawn_part(const char *name, char *const environment[], int fd, int child_fd);

/*
 * Returns 0 once the new agent listens, or has found that another one is there. Prints the cause of
 * a failure.
 */
int spawn_agent(const struct settings *settings, uint64_t deadline_ns);
