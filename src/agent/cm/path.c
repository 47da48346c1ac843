/* Which host a GID or a LID names, and the path there. */
#include <infiniband/verbs.h>

#include "agent/cm/internal.h"
#include "agent/fabric/gids.h"
#include "mgmt/subnet.h"
#include "wire/roce.h"

/* A host that has closed its UDP port may have left its address to another fabric. */
struct host *route_host_by_gid(const struct agent *agent, const struct host *from,
			       const struct in6_addr *gid)
{
	uint64_t prefix = load_be64(gid->s6_addr);
	struct host *host = NULL;

	if (from->spec.is_ethernet)
		host = gids_find_port(agent, gid);
	else if (prefix == SUBNET_PREFIX || prefix == from->port.subnet_prefix)
		host = host_by_guid(agent, load_be64(gid->s6_addr + 8));
	if (!host || host->spec.is_ethernet != from->spec.is_ethernet)
		return NULL;
	return host->spec.uses_udp && !host->roce ? NULL : host;
}

struct host *route_find_host(const struct agent *agent, const struct host *from,
			     const struct cm_address *address)
{
	if (!from->spec.is_ethernet && address->lid && address->lid != CM_PERMISSIVE_LID)
		return host_by_lid(agent, address->lid);
	return route_host_by_gid(agent, from, &address->gid);
}

struct path_record route_path(const struct host *from, const struct cm_address *to)
{
	struct path_record path = {
		.dgid = to->gid,
		.sgid = host_gid(from),
		.dlid = to->lid,
		.slid = from->port.lid,
		.pkey = pkey_preferred(from->port.pkeys, MAX_PKEYS),
		.mtu = (uint8_t)from->spec.netdev.mtu,
		.rate = IBV_RATE_100_GBPS,
		.packet_life = PACKET_LIFE,
	};

	if (from->spec.is_ethernet) {
		path.dlid = 0;
		path.hop_limit = ROCE_HOP_LIMIT;
	}
	path_record_make_exact(&path);
	return path;
}
