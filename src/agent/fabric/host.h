/*
 * Simulated hosts. One appears when it is first named, and stays on its switch, with its counters,
 * for as long as the agent does. Its address and its kind of port are its own only while a program
 * uses it: after that, they are whatever the next client asks for.
 *
 * There is a struct host for each port. That of rail 0 also stands for the host as a whole: its
 * processes, its port spaces and its XRC domains.
 */
#pragma once

#include "agent/base/call.h"
#include "agent/fabric/port.h"
#include "base/bytes.h"
#include "control/shared/port_counters.h"

struct host {
	struct host_spec spec; /* With the address filled in. */
	uint16_t index; /* In the agent and in the directory. */
	struct host *first; /* That of rail 0. */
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

/* The port of the same host at @rail, or NULL. */
static inline struct host *host_rail(const struct agent *agent, const struct host *host,
				     uint32_t rail)
{
	const struct directory_host *first = &agent->directory->hosts[host->first->index];

	return rails_have(first->rail_set, rail) ? agent->hosts[first->rails[rail]] : NULL;
}

static inline uint64_t host_node_guid(const struct host *host)
{
	return rail_guid(host->spec.name, rail_first(host->spec.rail));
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
int serve_port(struct call *call);

/* Brings back those in the last agent's records. No port flaps meanwhile. */
int hosts_restore(struct agent *agent);
void hosts_forget(struct agent *agent);
