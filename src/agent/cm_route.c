/* Address and route resolution: from an IP address to a host, and from there to a path. */
#include <infiniband/verbs.h>
#include <string.h>

#include "agent/cm_internal.h"
#include "base/bytes.h"

/* A quarter of a second, which makes a QP's timeout and the time-wait half a second. */
#define PACKET_LIFE 16

struct in6_addr host_gid(const struct host *host)
{
	struct in6_addr gid;

	store_be64(gid.s6_addr, SUBNET_PREFIX);
	store_be64(gid.s6_addr + 8, host->guid);
	return gid;
}

static struct host *host_by_gid(const struct agent *agent, const struct in6_addr *gid)
{
	if (load_be64(gid->s6_addr) != SUBNET_PREFIX)
		return NULL;
	return host_by_guid(agent, load_be64(gid->s6_addr + 8));
}

struct host *route_find_host(const struct agent *agent, const struct cm_address *address)
{
	if (address->lid && address->lid != CM_PERMISSIVE_LID)
		return host_by_lid(agent, address->lid);
	return host_by_gid(agent, &address->gid);
}

struct path_record route_path(const struct host *from, const struct cm_address *to)
{
	struct path_record path = {
		.dgid = to->gid,
		.sgid = host_gid(from),
		.dlid = to->lid,
		.slid = from->lid,
		.pkey = DEFAULT_PKEY,
		.mtu = IBV_MTU_4096,
		.rate = IBV_RATE_100_GBPS,
		.packet_life = PACKET_LIFE,
	};

	path_record_make_exact(&path);
	return path;
}

/*
 * Every host shares the machine's addresses, and they are also how the default host is known. So
 * they mean the caller's own host, unless it is the default host that listens and not this one.
 */
static const struct host *machine_host(struct cm_session *session, uint64_t service_id)
{
	struct cm_service *service = session->service;
	const struct host *own = session->member->host;
	const struct host *usual = host_by_guid(service->agent, host_guid(DEFAULT_NAME));

	if (usual && usual != own && !listener_exists(service, own, service_id) &&
	    listener_exists(service, usual, service_id))
		return usual;
	return own;
}

static const struct host *find_target(struct cm_session *session, const struct cm_resolve *request)
{
	const struct agent *agent = session->service->agent;
	const struct host *host = host_by_gid(agent, &request->target);

	if (host || request->kind == CM_TARGET_GID)
		return host;
	host = host_by_address(agent, &request->target);
	if (request->kind == CM_TARGET_MACHINE && (!host || !strcmp(host->spec.name, DEFAULT_NAME)))
		return machine_host(session, request->service_id);
	return host;
}

int route_resolve(struct cm_session *session, const struct cm_resolve *request,
		  struct cm_reply *reply)
{
	const struct host *host = find_target(session, request);

	if (!host)
		return -EHOSTUNREACH;
	reply->address = host->spec.address;
	reply->path = route_path(session->member->host,
				 &(struct cm_address){ .gid = host_gid(host), .lid = host->lid });
	return 0;
}
