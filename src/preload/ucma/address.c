/* Socket addresses, binding, and the resolution of addresses and routes. */
#include <arpa/inet.h>
#include <string.h>

#include "base/capability.h"
#include "base/log.h"
#include "device/objects/profile_limits.h"
#include "preload/ucma/ucma.h"
#include "wire/cm_ip.h"

#define PORT_SPACE_MASK (~UINT64_C(0xffff))

static struct address_text text_of(const union ucma_address *address)
{
	const struct in6_addr host = address->family == AF_INET ?
					     ipv4_mapped(address->ipv4.sin_addr.s_addr) :
					     ucma_address_host(address);

	return address_text(&host);
}

size_t ucma_address_size(const union ucma_address *address)
{
	switch (address->family) {
	case AF_INET:
		return sizeof(address->ipv4);
	case AF_INET6:
		return sizeof(address->ipv6);
	case AF_IB:
		return sizeof(address->ib);
	default:
		return 0;
	}
}

struct in6_addr ucma_address_host(const union ucma_address *address)
{
	if (address->family == AF_INET)
		return address->ipv4.sin_addr.s_addr ? ipv4_mapped(address->ipv4.sin_addr.s_addr) :
						       in6addr_any;
	return address->family == AF_IB ? address->ib.gid : address->ipv6.sin6_addr;
}

uint16_t ucma_address_port(const union ucma_address *address)
{
	if (address->family == AF_IB)
		return (uint16_t)be64toh(address->ib.service_id & address->ib.service_mask);
	return ntohs(address->ipv4.sin_port);
}

static void set_host(union ucma_address *address, const struct in6_addr *host)
{
	if (address->family == AF_INET)
		address->ipv4.sin_addr.s_addr = host->s6_addr32[3];
	else if (address->family == AF_INET6)
		address->ipv6.sin6_addr = *host;
	else
		address->ib.gid = *host;
}

union ucma_address ucma_ip_address(int family, const struct in6_addr *host, uint16_t port)
{
	union ucma_address address = { .ib.family = (uint16_t)family };

	address.ipv4.sin_port = htons(port);
	set_host(&address, host);
	return address;
}

uint64_t ucma_service_id(const struct ucma_id *id, const union ucma_address *address)
{
	if (address->family == AF_IB)
		return be64toh(address->ib.service_id);
	return cm_ip_service_id(id->port_space, ucma_address_port(address));
}

static union ucma_address copy_address(const void *bytes, size_t size)
{
	union ucma_address address = { .ib = { 0 } };

	memcpy(&address, bytes, min_u64(size, sizeof(address)));
	return address;
}

/* The service ID of an AF_IB address may choose the port space. Returns 0 if none fits. */
static uint16_t port_space_for(const struct ucma_id *id, const union ucma_address *address)
{
	static const uint16_t choices[] = { RDMA_PS_IB, RDMA_PS_TCP, RDMA_PS_UDP };
	uint64_t mask = be64toh(address->ib.service_mask) & PORT_SPACE_MASK;

	if (address->family != AF_IB)
		return id->port_space;
	for (size_t i = 0; i < ARRAY_SIZE(choices); i++) {
		if ((id->port_space == RDMA_PS_IB || id->port_space == choices[i]) &&
		    !((be64toh(address->ib.service_id) ^ cm_ip_service_id(choices[i], 0)) & mask))
			return choices[i];
	}
	return 0;
}

static bool is_ours(const struct ucma_id *id, int family, const struct in6_addr *host)
{
	if (cm_client_find_rail(id->core->channel->client, host) >= 0)
		return true;
	if (family == AF_IB)
		return IN6_IS_ADDR_LOOPBACK(host);
	return address_is_local(host);
}

static bool is_link_local(const union ucma_address *address)
{
	return address->family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->ipv6.sin6_addr);
}

/* What Linux asks of the address itself, and of the process. */
static int check_bindable(const struct ucma_id *id, const union ucma_address *address,
			  const struct cm_bind *bind)
{
	const struct profile *profile = ucma_profile(id);
	bool is_mapped = address->family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&bind->address);

	if (is_link_local(address) && !address->ipv6.sin6_scope_id)
		return log_refusal(
			-EINVAL, RULE_BAD_ARGUMENT,
			"rdma_bind_addr: the link-local address %s needs a sin6_scope_id",
			text_of(address).bytes);
	if (is_mapped)
		return log_fail(-EADDRNOTAVAIL, "rdma_bind_addr: %s can be bound only as AF_INET",
				text_of(address).bytes);
	if (!IN6_IS_ADDR_UNSPECIFIED(&bind->address) &&
	    !is_ours(id, bind->family, &bind->address) &&
	    !(is_link_local(address) && link_address_is_local(&address->ipv6)))
		return log_fail(-EADDRNOTAVAIL, "rdma_bind_addr: this host has no address %s",
				text_of(address).bytes);
	if (bind->port && bind->port < IPPORT_RESERVED && profile->needs_privilege &&
	    !has_capability(CAP_NET_BIND_SERVICE))
		return log_refusal(-EACCES, RULE_NEEDS_PRIVILEGE,
				   "rdma_bind_addr: port %u needs CAP_NET_BIND_SERVICE%s",
				   bind->port, profile_blame(profile, KEY_needs_privilege).bytes);
	return 0;
}

/*
 * Linux takes a loopback address for the wildcard. The exception is a host whose own address is
 * one, since its port is on that interface. But a bind to no TCP port is how programs ask which
 * devices an address allows, and among several, localhost must not rule out all but the first.
 */
static bool stands_for_wildcard(const struct ucma_id *id, const struct cm_bind *bind)
{
	const struct devices *devices = id->core->channel->client->engine->session.devices;

	if (!address_is_loopback(&bind->address))
		return false;
	if (devices->count > 1 && bind->port_space == RDMA_PS_TCP && !bind->port &&
	    address_is_local(&bind->address))
		return true;
	return !id->core->has_rail && !address_is_loopback(&ucma_host(id)->address);
}

static int prepare_bind(struct ucma_id *id, const union ucma_address *address, struct cm_bind *bind)
{
	int error, rail;

	if (!ucma_address_size(address))
		return log_fail(-EAFNOSUPPORT, "rdma_bind_addr: no family %d", address->family);
	if (id->state != UCMA_IDLE)
		return log_refusal(-EINVAL, RULE_CM_CALL_ORDER,
				   "rdma_bind_addr: the id is already bound");
	*bind = (struct cm_bind){
		.address = ucma_address_host(address),
		.family = address->family,
		.port_space = port_space_for(id, address),
		.port = ucma_address_port(address),
		.family_only = id->has_family_only ? id->family_only : address->family == AF_INET,
		.shares_port = id->shares_port,
	};
	rail = cm_client_find_rail(id->core->channel->client, &bind->address);
	id->core->has_rail = rail >= 0;
	id->core->rail = rail < 0 ? 0 : (uint8_t)rail;
	if (!bind->port_space)
		return log_fail(-EPROTONOSUPPORT,
				"rdma_bind_addr: the service ID is not in the id's port space");
	error = check_bindable(id, address, bind);
	if (stands_for_wildcard(id, bind)) {
		bind->address = in6addr_any;
		id->core->has_rail = false;
	}
	return error;
}

static int finish_bind(struct ucma_id *id, const union ucma_address *address,
		       const struct cm_bind *bind, const struct cm_reply *reply)
{
	if (!reply->port && bind->port)
		return log_fail(reply->status, "rdma_bind_addr: port %u is taken", bind->port);
	if (!reply->port)
		return log_fail(reply->status, "rdma_bind_addr: this host has no free port");
	id->state = UCMA_BOUND;
	id->source = *address;
	id->destination.family = address->family;
	id->family_only = bind->family_only;
	id->has_device = !IN6_IS_ADDR_UNSPECIFIED(&bind->address);
	if (id->has_device)
		cm_id_set_rail(id->core, cm_id_rail(id->core));
	id->core->holds_name = bind->port;
	if (address->family != AF_IB) {
		id->source.ipv4.sin_port = htons(reply->port);
		return 0;
	}
	id->source.ib.service_id = htobe64(cm_ip_service_id(bind->port_space, reply->port));
	id->source.ib.service_mask = UINT64_MAX;
	return 0;
}

int ucma_bind_to(struct ucma_id *id, const union ucma_address *address)
{
	struct cm_command command = { .type = CM_COMMAND_BIND };
	struct cm_reply reply;
	int error = prepare_bind(id, address, &command.bind);

	if (error)
		return error;
	error = cm_id_command(id->core, &command, &reply);
	return error == -EIO ? error : finish_bind(id, address, &command.bind, &reply);
}

int ucma_bind(struct ucma_call *call)
{
	const struct rdma_ucm_bind *request = &call->in.bind;
	const union ucma_address address = copy_address(&request->addr, request->addr_size);

	if (!request->addr_size || request->addr_size != ucma_address_size(&address))
		return log_fail(-EINVAL, "rdma_bind_addr: the address has the wrong size");
	return ucma_bind_to(call->id, &address);
}

int ucma_bind_ip(struct ucma_call *call)
{
	const union ucma_address address =
		copy_address(&call->in.bind_ip.addr, sizeof(call->in.bind_ip.addr));

	return ucma_bind_to(call->id, &address);
}

static bool is_multicast(const struct in6_addr *host)
{
	return IN6_IS_ADDR_MULTICAST(host) ||
	       (IN6_IS_ADDR_V4MAPPED(host) && IN_MULTICAST(ntohl(host->s6_addr32[3])));
}

static struct in6_addr loopback_of(const struct ucma_id *id, int family)
{
	if (family == AF_IB)
		return ucma_host(id)->gid;
	return family == AF_INET ? ipv4_mapped(htonl(INADDR_LOOPBACK)) : in6addr_loopback;
}

/* What this host calls itself before @peer. */
static struct in6_addr choose_source(const struct ucma_id *id, const struct in6_addr *peer)
{
	const struct cm_host *own = ucma_host(id);

	if (id->source.family == AF_IB)
		return own->gid;
	if (IN6_ARE_ADDR_EQUAL(&id->path.dgid, &id->path.sgid) && !is_multicast(peer))
		return *peer;
	if (IN6_IS_ADDR_V4MAPPED(peer) == IN6_IS_ADDR_V4MAPPED(&own->address))
		return own->address;
	return IN6_IS_ADDR_V4MAPPED(peer) ? loopback_of(id, AF_INET) : own->gid;
}

/* A wildcard means this host, and a multicast group is reached from this host's port. */
static void aim(struct ucma_id *id, union ucma_address *destination, struct cm_resolve *request)
{
	struct in6_addr host = ucma_address_host(destination);
	bool is_ib = destination->family == AF_IB;

	if (IN6_IS_ADDR_UNSPECIFIED(&host) || (is_ib && IN6_IS_ADDR_LOOPBACK(&host))) {
		host = loopback_of(id, destination->family);
		set_host(destination, &host);
	}
	request->service_id = ucma_service_id(id, destination);
	request->pkey = is_ib ? ntohs(destination->ib.pkey) : 0;
	request->target = is_multicast(&host) ? ucma_host(id)->gid : host;
	if (is_ib || is_multicast(&host))
		request->kind = CM_TARGET_GID;
	else
		request->kind = address_is_local(&host) ? CM_TARGET_MACHINE : CM_TARGET_ADDRESS;
}

int ucma_resolution_status(const struct cm_reply *reply)
{
	if (reply->status == -ENETDOWN)
		return -ENETUNREACH;
	/* Linux reports an address for which no neighbour answers as a timeout. */
	return reply->status == -ENETUNREACH || reply->status == -EHOSTUNREACH ? -ETIMEDOUT :
										 reply->status;
}

static void explain_resolution(const struct ucma_id *id, int status)
{
	if (status == -ENETDOWN)
		log_reason("rdma_resolve_addr: this host's port is not active");
	else if (status == -ENETUNREACH)
		log_reason("rdma_resolve_addr: the way to %s is down; see `verbena fault list`",
			   text_of(&id->destination).bytes);
	else if (status == -EHOSTUNREACH)
		log_reason("rdma_resolve_addr: no host has the address %s; see `verbena status`",
			   text_of(&id->destination).bytes);
	else
		log_reason(
			"rdma_resolve_addr: the fabric's agent has gone, or is short of memory or ports");
}

static void take_address(struct ucma_id *id, const struct cm_reply *reply)
{
	const struct in6_addr source = ucma_address_host(&id->source);
	const struct in6_addr peer = ucma_address_host(&id->destination);

	id->state = UCMA_HAS_ADDRESS;
	id->has_device = true;
	cm_id_set_rail(id->core, reply->rail % MAX_RAILS);
	id->path = reply->path;
	if (IN6_IS_ADDR_UNSPECIFIED(&source) || id->source.family == AF_IB) {
		bool is_by_ipoib = !IN6_IS_ADDR_UNSPECIFIED(&reply->source);
		const struct in6_addr chosen =
			is_by_ipoib ? reply->source : choose_source(id, &peer);

		set_host(&id->source, &chosen);
	}
}

void ucma_finish_resolve(struct ucma_id *id, const struct cm_reply *reply)
{
	const union ucma_address source = id->source;

	/* The reply has the error of a bind that has failed. */
	if (!id->binding.family)
		id->state = UCMA_BOUND;
	else if (!reply->port || finish_bind(id, &source, &id->binding, reply))
		id->state = UCMA_IDLE;
	if (reply->status)
		explain_resolution(id, reply->status);
	else
		take_address(id, reply);
}

/* A bind that may fail must do so in the call. Any other goes with the resolution. */
static int bind_to_resolve(struct ucma_id *id, const union ucma_address *source,
			   struct cm_bind *bind)
{
	const struct directory *directory = id->core->channel->client->engine->session.directory;
	int error;

	if (ucma_address_port(source) || directory->ports_are_short)
		return ucma_bind_to(id, source);
	error = prepare_bind(id, source, bind);
	if (!error)
		id->source = *source;
	return error;
}

static int resolve(struct ucma_id *id, union ucma_address source, union ucma_address destination)
{
	struct cm_resolve request = { 0 };
	bool binds = id->state != UCMA_BOUND;
	int error;

	if (!ucma_address_size(&destination))
		return log_fail(-EINVAL, "rdma_resolve_addr: no family %d", destination.family);
	if (!source.family)
		source.ib = (struct ib_socket_address){
			.family = destination.family,
			.pkey = destination.family == AF_IB ? destination.ib.pkey : 0,
		};
	if ((binds ? source.family : id->source.family) != destination.family)
		return log_fail(-EINVAL, "rdma_resolve_addr: the addresses differ in family");
	error = binds ? bind_to_resolve(id, &source, &request.bind) : 0;
	if (error)
		return error;

	aim(id, &destination, &request);
	error = cm_id_resolve(id->core, &request);
	if (error)
		return error;
	id->state = UCMA_RESOLVING;
	id->binding = request.bind;
	id->destination = destination;
	return 0;
}

int ucma_resolve_addr(struct ucma_call *call)
{
	const struct rdma_ucm_resolve_addr *request = &call->in.resolve_addr;

	return resolve(call->id, copy_address(&request->src_addr, request->src_size),
		       copy_address(&request->dst_addr, request->dst_size));
}

int ucma_resolve_ip(struct ucma_call *call)
{
	const struct rdma_ucm_resolve_ip *request = &call->in.resolve_ip;

	return resolve(call->id, copy_address(&request->src_addr, sizeof(request->src_addr)),
		       copy_address(&request->dst_addr, sizeof(request->dst_addr)));
}

/* The path came with the address. */
int ucma_resolve_route(struct ucma_call *call)
{
	struct ucma_id *id = call->id;

	if (id->state != UCMA_HAS_ADDRESS)
		return log_refusal(-EINVAL, RULE_CM_CALL_ORDER,
				   "rdma_resolve_route: this must follow rdma_resolve_addr");
	if (!call->in.resolve_route.timeout_ms)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "rdma_resolve_route: timeout_ms is 0, which Linux refuses");
	/* As on Linux, when the subnet administrator has no path. */
	if (!id->path.pkey) {
		log_reason("rdma_resolve_route: this host and %s share no partition",
			   text_of(&id->destination).bytes);
		return ucma_raise(id, UCMA_ROUTE_ERROR, -EINVAL);
	}
	id->state = UCMA_HAS_ROUTE;
	id->has_path = true;
	id->path.service_id = ucma_service_id(id, &id->destination);
	id->path.traffic_class = id->tos;
	return ucma_raise(id, UCMA_ROUTE_RESOLVED, 0);
}
