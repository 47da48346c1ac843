/* Simulated hosts. One appears when it is first named, and stays for as long as the agent does. */
#pragma once

#include "agent/client.h"
#include "agent/fabric/port.h"
#include "control/shared/port_counters.h"

struct host {
	struct host_spec spec; /* With the address filled in. */
	uint16_t index; /* In the agent and in the directory. */
	uint64_t guid;
	struct port_attr port;
	unsigned int outages; /* A bit for each enum outage. The link is up if there is none. */
	struct list trees; /* In sysfs. */
	struct roce_port *roce; /* NULL unless its UDP port is open. */
	uint64_t counters[COUNTER_COUNT]; /* Of its processes that have ended. */
	struct port_counters cleared; /* What port_counters_clear() has taken off. */
};

/* Finds or adds the host that a client describes in @spec, or refuses @call. */
int host_obtain(struct call *call, const struct host_spec *spec, struct host **host);

/* Each returns NULL if there is no such host. */
struct host *host_by_lid(const struct agent *agent, uint16_t lid);
struct host *host_by_guid(const struct agent *agent, uint64_t guid);
/* InfiniBand and Ethernet are separate networks, and each has its own addresses. */
struct host *host_by_address(const struct agent *agent, const struct in6_addr *address,
			     bool is_ethernet);

void hosts_forget(struct agent *agent);
