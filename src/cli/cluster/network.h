/*
 * A cluster's Ethernet: a bridge in the hub, and a veth pair to each node. Each function acts on
 * the caller's network namespace, and ends the process if it fails.
 */
#pragma once

#include "cli/cluster/protocol.h"

/* In the hub. @networks has the descriptor of each node's network namespace, by its number. */
void network_add_switch(void);
void network_add_cables(const struct node_set *set, const int *networks);
/* No frame passes any more, and neither end can tell. */
void network_unplug(const struct node_set *set);
void network_remove_cables(const struct node_set *set);

/* On node @number of @count, once it has a cable. */
void network_configure(unsigned int number, unsigned int count);
