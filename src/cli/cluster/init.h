/*
 * Process 1 of a cluster. It builds the nodes, starts the command, and then serves `ssh` and
 * `verbena fault power`. When it ends, however, the kernel ends the rest.
 */
#pragma once

#include <signal.h>

#include "control/settings/settings.h"

struct cluster {
	struct settings settings;
	unsigned int node_count;
	char **command; /* Empty for a shell. */
	char directory[PATH_MAX]; /* The CLUSTER_DIRECTORY, */
	int directory_fd; /* which is locked. */
	/* For the command. Init has all signals blocked. */
	sigset_t original_mask;
	sighandler_t original_on_child;
};

/*
 * Writes the command's wait status to the socket @parent. Ends the cluster early if the other end
 * is closed.
 */
_Noreturn void init_run(const struct cluster *cluster, int parent);
