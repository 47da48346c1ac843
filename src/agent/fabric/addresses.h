/*
 * Changes an Ethernet port's addresses while programs run. As on Linux, an address takes the first
 * free entry for each version of RoCE that the port has. Each tells the port's processes.
 */
#pragma once

#include "agent/fabric/host.h"

/* These refuse @call if they fail. */
int address_add(struct call *call, const struct host *port, const struct in6_addr *address);
int address_remove(struct call *call, const struct host *port, const struct in6_addr *address);
/* Removes and adds it as Linux does while QPs still hold the old entries: it gets others. */
int address_move(struct call *call, const struct host *port, const struct in6_addr *address);

void addresses_restore(struct agent *agent, const struct host *port);
