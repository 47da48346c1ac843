/* Runs the InfiniBand subnet in the agent's loop, and keeps the hosts' ports in step with it. */
#pragma once

#include "agent/fabric/host.h"
#include "mgmt/subnet.h"

int subnet_service_start(struct agent *agent);
/* Follows the end of all who use the subnet. */
void subnet_service_stop(struct agent *agent);

/* Calls to the subnet, or to its clients, go between these two. */
void subnet_service_enter(struct agent *agent);
void subnet_service_settle(struct agent *agent);

/* NULL for an Ethernet host. */
struct subnet_node *subnet_service_node(const struct agent *agent, const struct host *host);

/* See struct agent_hooks. A host that has turned to Ethernet keeps its node, unplugged. */
void subnet_service_follow_link(struct agent *agent, struct host *host);
void subnet_service_change_link_layer(struct agent *agent, struct host *host);

/* Has the host's agents describe the adapter of @profile from now on. */
void subnet_service_describe(struct agent *agent, const struct host *host,
			     const struct profile *profile);

/*
 * To be called when a client names @host. Refuses @call with -EINPROGRESS, which makes the client
 * ask again, while the host is new and another subnet manager has yet to activate its port.
 */
int subnet_service_admit(struct call *call, const struct host *host);
