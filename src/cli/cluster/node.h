/*
 * A cluster's nodes, each of which is a set of namespaces that init holds open. A function that
 * fails here prints why and ends its process, and so, in init, the cluster.
 */
#pragma once

#include "cli/cluster/protocol.h"

/* A process is on the node whose host name it has. */
enum {
	NAMESPACE_UTS,
	NAMESPACE_IPC,
	NAMESPACE_NET,
	NAMESPACE_MOUNT,
	NAMESPACE_COUNT
};

struct namespaces {
	int fds[NAMESPACE_COUNT];
	int working_directory; /* Entering a mount namespace loses it. */
};

struct node {
	bool is_on; /* If not, it has no descriptors. */
	struct namespaces namespaces;
	int ssh_listener;
};

struct nodes {
	unsigned int count;
	struct namespaces hub; /* Init's own. Its network holds the switch. */
	struct node at[MAX_NODES + 1]; /* By number. */
};

/* Prepares the hub, which are the caller's namespaces, for @count nodes that are all off. */
void nodes_init(struct nodes *nodes, unsigned int count);

/* These three leave alone a node that does not exist, or is in that state already. */
void nodes_power_on(struct nodes *nodes, const struct node_set *set);
void nodes_unplug(struct nodes *nodes, const struct node_set *set);
void nodes_power_off(struct nodes *nodes, const struct node_set *set);

/* Moves the caller to a node that is on. */
void node_enter(const struct nodes *nodes, unsigned int number);

/* The value of VERBENA_HOST on a node. */
struct node_host {
	char bytes[NAME_SIZE + INET_ADDRSTRLEN];
};

struct node_host node_host(unsigned int number);
