/* What sshd would do on a node. */
#pragma once

#include <sys/resource.h>

#include "cli/cluster/node.h"

/* Every login is to have this variable as it is now. The type is launch_exporter. */
int login_export(const char *name, const char *value);

const char *login_shell(void);

/*
 * Serves the `ssh` on node @origin that is connected to @socket, with @files as the command's
 * RLIMIT_NOFILE. For a child of init.
 */
_Noreturn void login_serve(const struct nodes *nodes, unsigned int origin, int socket,
			   const struct rlimit *files);
