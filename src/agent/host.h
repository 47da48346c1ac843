/* Simulated hosts. One appears when it is first named, and stays for as long as the agent does. */
#pragma once

#include "agent/connection.h"

struct host {
	struct host_spec spec; /* With the address filled in. */
	uint16_t index; /* In the agent and in the directory. */
	uint16_t lid; /* 0 on Ethernet. */
	uint64_t guid;
	uint64_t last_tree; /* The hash of the name of the sysfs tree that was written last. */
	struct roce_port *roce; /* NULL unless its UDP port is open. */
	uint64_t counters[COUNTER_COUNT]; /* Of its processes that have ended. */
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
