/* Address and route resolution: from an IP address to a host, and from there to a path. */
#include <infiniband/verbs.h>
#include <string.h>

#include "agent/cm/internal.h"
#include "agent/mad/ipoib.h"
#include "base/bytes.h"
#include "wire/cm_ip.h"

/*
 * Every host shares the machine's addresses, and they are also how the default host is known. So
 * they mean the caller's own host, unless it is the default host that listens and not this one.
 */
static const struct host *machine_host(struct cm_session *session, uint64_t service_id)
{
	struct cm_service *service = session->service;
	const struct host *own = process_main_port(service->agent, session->process);
	const struct host *usual =
		host_by_guid(service->agent, host_guid(default_host_name(own->spec.is_ethernet)));

	if (usual && usual != own && usual->spec.is_ethernet == own->spec.is_ethernet &&
	    !listener_exists(service, own, service_id) &&
	    listener_exists(service, usual, service_id))
		return usual;
	return own;
}

/*
 * With --roce, "localhost" is this host, unless it may be another fabric's on the same interface.
 */
static bool means_own_host(struct cm_session *session, const struct cm_resolve *request)
{
	const struct host *own = session->process->host;
	const struct in6_addr *target = &request->target;

	if (!address_is_loopback(target) ||
	    (IN6_IS_ADDR_V4MAPPED(target) && load_be32(target->s6_addr + 12) != INADDR_LOOPBACK))
		return false;
	return !address_is_loopback(&own->spec.address) ||
	       listener_exists(session->service, own, request->service_id);
}

static const struct host *find_target(struct cm_session *session, const struct host *own,
				      const struct cm_resolve *request)
{
	const struct agent *agent = session->service->agent;
	const struct host *host = route_host_by_gid(agent, own, &request->target);

	if (own->spec.uses_udp)
		return !host && means_own_host(session, request) ? own : host;
	if (request->kind == CM_TARGET_GID || (host && !own->spec.is_ethernet))
		return host;
	if (!own->spec.is_ethernet)
		host = host_by_address(agent, &request->target, false);
	if (request->kind == CM_TARGET_MACHINE &&
	    (!host || (!host->spec.rail &&
		       !strcmp(host->spec.name, default_host_name(own->spec.is_ethernet)))))
		host = machine_host(session, request->service_id);
	return host && host->spec.is_ethernet == own->spec.is_ethernet ? host : NULL;
}

static const struct ipoib_interface *
find_interface(struct cm_session *session, const struct host *own, const struct cm_resolve *request)
{
	if (own->spec.is_ethernet || request->kind == CM_TARGET_GID)
		return NULL;
	return ipoib_interface_by_address(session->service->agent, own, &request->target);
}

/* Returns 0 if the two share no partition, or not the one that is @wanted. */
static uint16_t choose_pkey(const struct host *from, const struct host *to, uint16_t wanted)
{
	int index = port_find_pkey(from, wanted);

	if (!pkey_partition(wanted))
		return port_shared_pkey(from, to);
	return index >= 0 && port_admits_pkey(to, from->port.pkeys[index]) ?
		       from->port.pkeys[index] :
		       0;
}

/* As routing tables would choose: the target itself, then the same rail, then any other. */
static int merit_of(struct cm_session *session, const struct host *own,
		    const struct cm_resolve *request)
{
	const struct host *target = find_target(session, own, request);

	if (!target || !port_converses(session->service->agent, own, target))
		return 0;
	return 1 + (target->spec.rail == own->spec.rail) + (target == own);
}

static struct host *choose_port(const struct endpoint *endpoint, const struct cm_resolve *request)
{
	struct cm_session *session = endpoint->session;
	struct host *best = endpoint_port(endpoint);
	int best_merit;

	if (endpoint->port || session->process->rail_set == 1)
		return best;
	best_merit = merit_of(session, best, request);
	for_each_rail(rail, session->process->rail_set) {
		struct host *port = process_port(session->service->agent, session->process, rail);
		int merit = merit_of(session, port, request);

		if (merit > best_merit) {
			best = port;
			best_merit = merit;
		}
	}
	return best;
}

static bool has_address(const struct agent *agent, const struct host *port)
{
	return !port->spec.is_ethernet ||
	       directory_find_address(&agent->directory->hosts[port->index], &port->spec.address) >=
		       0;
}

int route_resolve(struct endpoint *endpoint, const struct cm_resolve *request,
		  struct cm_reply *reply)
{
	struct cm_session *session = endpoint->session;
	struct host *own = choose_port(endpoint, request);
	const struct ipoib_interface *interface = find_interface(session, own, request);
	const struct host *host = interface ? interface->host : find_target(session, own, request);
	const struct in6_addr any_ipv4 = ipv4_mapped(0);
	struct cm_address to = { .gid = request->target };

	if (host)
		to = (struct cm_address){ .gid = host_gid(host), .lid = host->port.lid };
	else if (!own->spec.uses_udp ||
		 IN6_IS_ADDR_V4MAPPED(&to.gid) != IN6_IS_ADDR_V4MAPPED(&own->spec.address))
		return -EHOSTUNREACH;
	if (!port_converses(session->service->agent, own, host))
		return own->port.state == IBV_PORT_ACTIVE ? -ENETUNREACH : -ENETDOWN;
	if (!has_address(session->service->agent, own) ||
	    (host && !has_address(session->service->agent, host)))
		return -EHOSTUNREACH;
	endpoint->port = own;
	reply->rail = own->spec.rail;
	reply->address = host ? host->spec.address : to.gid;
	reply->path = route_path(own, &to);
	if (host)
		reply->path.pkey =
			choose_pkey(own, host, interface ? interface->pkey : request->pkey);
	if (host)
		reply->ipoib_address =
			ipoib_interface_address(session->service->agent, host, 0, &any_ipv4);
	if (interface)
		reply->source = ipoib_interface_address(session->service->agent, own,
							interface->pkey, &request->target);
	if (host && host->spec.netdev.mtu < reply->path.mtu)
		reply->path.mtu = (uint8_t)host->spec.netdev.mtu;
	return 0;
}
