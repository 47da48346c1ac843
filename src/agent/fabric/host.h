/*
 * Simulated hosts. One appears when it is first named, and stays on its switch, with its counters,
 * for as long as the agent does. Its address and its kind of port are its own only while a program
 * uses it: after that, they are whatever the next client asks for.
 */
#pragma once

#include "agent/base/call.h"
#include "agent/fabric/port.h"
#include "base/bytes.h"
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
	uint32_t record;
};

/* The next agent takes the port's attributes from the directory, and the rest from here. */
static inline void host_save(struct agent *agent, struct host *host)
{
	record_save(&agent->memory.records, &host->record, RECORD_HOST, host);
}

static inline struct in6_addr host_gid(const struct host *host)
{
	struct in6_addr gid;

	if (host->spec.is_ethernet)
		return host->spec.address;
	store_be64(gid.s6_addr, host->port.subnet_prefix);
	store_be64(gid.s6_addr + 8, host->guid);
	return gid;
}

/* Finds or adds the host that a client describes in @spec, or refuses @call. */
int host_obtain(struct call *call, const struct host_spec *spec, struct host **host);

/* Each returns NULL if there is no such host. */
struct host *host_by_lid(const struct agent *agent, uint16_t lid);
struct host *host_by_guid(const struct agent *agent, uint64_t guid);
/* InfiniBand and Ethernet are separate networks, and each has its own addresses. */
struct host *host_by_address(const struct agent *agent, const struct in6_addr *address,
			     bool is_ethernet);

int serve_sysfs(struct call *call);

/* Brings back those in the last agent's records. No port flaps meanwhile. */
int hosts_restore(struct agent *agent);
void hosts_forget(struct agent *agent);
