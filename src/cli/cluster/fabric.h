/* A cluster's stay in its fabric. Each function prints the cause of a failure. */
#pragma once

#include "cli/cluster/init.h"
#include "control/client/client.h"

/*
 * Takes the fabric that the user has named, or else one that nobody has, and adds the nodes' hosts.
 * Completes @cluster and the environment. The agent stays for as long as @client is connected.
 */
int cluster_fabric_take(struct cluster *cluster, struct client *client);

/* Ends the nodes' faults, which would keep the agent. That removes the cluster's files. */
void cluster_fabric_restore(const struct cluster *cluster);
