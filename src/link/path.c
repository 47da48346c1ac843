#include "link/path.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "control/silence.h"
#include "link/udp_frame.h"
#include "wire/roce.h"

bool host_has_gid(const struct directory_host *host, const union ibv_gid *gid)
{
	uint64_t prefix = be64toh(gid->global.subnet_prefix);

	if (host->is_ethernet)
		return directory_find_address(host, gid) >= 0;
	/* A port always answers to the link-local prefix too. */
	return (prefix == SUBNET_PREFIX || prefix == host->subnet_prefix) &&
	       be64toh(gid->global.interface_id) == host->guid;
}

uint16_t path_find_port(const struct directory *directory, const struct flow *flow, uint16_t host,
			const struct ibv_ah_attr *address)
{
	bool is_ethernet = flow->transport->is_ethernet;

	for_each_rail(rail, directory->hosts[host].rail_set) {
		uint16_t index = directory_rail(directory, host, rail);
		const struct directory_host *port = &directory->hosts[index];

		if (port->is_ethernet == is_ethernet &&
		    (is_ethernet ? host_has_gid(port, &address->grh.dgid) :
				   directory_has_lid(directory, index, address->dlid)))
			return index;
	}
	return host;
}

/* Ports of one host share a segment, and so do hosts in one /24 of IPv4 or one /64 of IPv6. */
static bool is_beyond_router(const struct directory_host *own, const struct directory_host *other)
{
	size_t prefix_size = IN6_IS_ADDR_V4MAPPED(&own->address) ? GID_SIZE - 1 : GID_SIZE / 2;

	return own->is_routed && other->is_routed && own->first != other->first &&
	       memcmp(&own->address, &other->address, prefix_size) != 0;
}

const char *path_check_gids(const struct directory *directory, const struct flow *flow,
			    uint16_t target, const struct ibv_global_route *route)
{
	const struct directory_host *own = &directory->hosts[flow->host],
				    *other = &directory->hosts[target];
	const struct port_gid *source = &own->gids[route->sgid_index % MAX_GIDS];

	if (IN6_IS_ADDR_UNSPECIFIED(&source->gid))
		return "this port's address at sgid_index has been removed";
	if (IN6_IS_ADDR_V4MAPPED(&source->gid) != gid_is_ipv4(route->dgid.raw))
		return "sgid_index now has an address of another IP version";
	if (directory_find_gid(other, &route->dgid, source->is_v1) < 0)
		return host_has_gid(other, &route->dgid) ?
			       "the peer's port has that GID only for the other version of RoCE" :
			       "that QP is on a host with another GID";
	if (likely(!is_beyond_router(own, other)))
		return NULL;
	if (source->is_v1)
		return "RoCE v1 does not cross the router to the peer's IP subnet";
	if (IN6_IS_ADDR_LINKLOCAL(&source->gid) ||
	    be64toh(route->dgid.global.subnet_prefix) == SUBNET_PREFIX)
		return "a link-local GID does not cross the router to the peer's IP subnet";
	return NULL;
}

struct path_advice path_advise(const struct directory *directory, const struct flow *flow,
			       uint16_t target, const struct ibv_ah_attr *address)
{
	const struct directory_host *own = &directory->hosts[flow->host],
				    *other = &directory->hosts[target];
	int ours = directory_find_gid(own, &own->address, false);
	int theirs = directory_find_gid(other, &other->address, false);
	struct path_advice advice = { "" };

	if (ours >= 0 && theirs >= 0 && address->is_global &&
	    (ours != address->grh.sgid_index ||
	     directory_find_gid(other, &address->grh.dgid, false) != theirs))
		snprintf(advice.bytes, sizeof(advice.bytes),
			 "; GID index %d here and %d there would reach it", ours, theirs);
	return advice;
}

uint16_t path_addressed_host(const struct directory *directory, const struct flow *flow,
			     const struct ibv_ah_attr *address)
{
	bool is_ethernet = flow->transport->is_ethernet;

	for (uint16_t index = 0; index < MAX_HOSTS && directory->hosts[index].guid; index++) {
		const struct directory_host *host = &directory->hosts[index];

		if (host->is_ethernet == is_ethernet &&
		    (is_ethernet ?
			     host_has_gid(host, &address->grh.dgid) :
			     address->dlid && directory_has_lid(directory, index, address->dlid)))
			return index;
	}
	return flow->host;
}

/* Whether the QP at @end will fail as soon as its process hears from the agent. */
static bool is_ordered_to_fail(const struct directory *directory, struct path_end end)
{
	const struct qp_orders *orders = &directory->orders[process_slot(end.owner.process)];
	const struct directory_host *port = &directory->hosts[end.owner.host];
	uint32_t next = end.view->orders_obeyed;

	for (int i = 0; i < MAX_ORDERS && next != orders->issued; i++) {
		if (orders->numbers[next++ % MAX_ORDERS] == end.qpn)
			return true;
	}
	return end.view->events_seen[port->rail][PORT_EVENT_FATAL] !=
	       port->events[PORT_EVENT_FATAL];
}

static const char *find_order(const struct session *session, const struct flow *flow,
			      struct path_end end)
{
	const struct path_end own = { { .process = session->self.process, .host = flow->host },
				      flow_qpn(flow),
				      session->view };

	if (is_ordered_to_fail(session->directory, own))
		return "`verbena fault` has failed this QP";
	if (end.view && is_ordered_to_fail(session->directory, end))
		return "`verbena fault` has failed the peer's QP";
	return NULL;
}

const char *path_find_break(const struct session *session, const struct flow *flow,
			    struct path_end end, bool both_ways)
{
	const struct directory *directory = session->directory;
	uint32_t host = end.owner.host;
	unsigned int breaks = directory_path_breaks(directory, flow->host, host) |
			      (both_ways ? directory_path_breaks(directory, host, flow->host) : 0);

	if (breaks & ~PATH_BREAK_ORDERS)
		return silence_explain_path(directory, breaks, flow->host, host);
	return breaks ? find_order(session, flow, end) : NULL;
}

bool path_loses(const struct session *session, const struct flow *flow, struct path_end end)
{
	const char *reason = path_find_break(session, flow, end, false);

	if (reason)
		log_fault(RULE_PATH_DOWN, flow_qpn(flow), "lost a packet for qp 0x%x: %s", end.qpn,
			  reason);
	return reason;
}

static bool is_from_peers_gid(const struct directory *directory, const struct flow *flow,
			      const struct arrival *arrival)
{
	const union ibv_gid *gid = &flow->transport->attr.ah_attr.grh.dgid;

	if (arrival->frame)
		return flow->remote &&
		       !memcmp(gid->raw, arrival->frame->envelope.ip.sgid, GID_SIZE);
	return !flow->remote && host_has_gid(&directory->hosts[arrival->host], gid);
}

/*
 * A connected packet does not name its source QP, but its ring does name the process. So one with a
 * spoilt header cannot reach another's connection. A UC QP that only receives may name any peer.
 */
static bool is_intruder(const struct directory *directory, const struct flow *flow,
			const struct arrival *arrival)
{
	const struct transport *transport = flow->transport;
	struct block_owner peer = directory_owner(directory, transport->attr.dest_qp_num);

	if (!peer.process || peer.process == arrival->sender ||
	    peer.host != directory->hosts[arrival->host].first)
		return false;
	return transport->service == SERVICE_RC ||
	       (transport->service == SERVICE_UC && flow->admitted == peer.process);
}

/* An adapter takes a connection's packets only in the version of RoCE that its own GID has. */
static bool has_own_gid(const struct directory *directory, const struct flow *flow,
			const struct arrival *arrival)
{
	const struct directory_host *port = &directory->hosts[flow->host];
	uint8_t index = flow->transport->attr.ah_attr.grh.sgid_index;
	const struct port_gid *own = &port->gids[index % MAX_GIDS];
	bool is_v1 = !arrival->frame && arrival->packet.origin & ORIGIN_ROCE_V1;

	if (IN6_IS_ADDR_UNSPECIFIED(&own->gid))
		log_fault(RULE_ADDRESS_MISMATCH, flow_qpn(flow),
			  "dropped a packet: the address at the QP's GID index %u has been removed",
			  index);
	else if (own->is_v1 != is_v1)
		log_fault(
			RULE_ADDRESS_MISMATCH, flow_qpn(flow),
			"dropped a packet of RoCE v%d: the QP's GID index %u is RoCE v%d; index %d at both ends would do",
			2 - is_v1, index, 2 - own->is_v1,
			directory_find_gid(port, &port->address, false));
	else
		return true;
	return false;
}

static bool remember_sender(struct flow *flow, const struct arrival *arrival)
{
	flow->admitted = arrival->sender;
	flow->admitted_origin = arrival->packet.origin;
	return true;
}

bool path_admit(const struct directory *directory, struct flow *flow, const struct arrival *arrival)
{
	const struct transport *transport = flow->transport;

	/* The transport has a better reason to give for a QP that is not ready. */
	if (!transport_is_receiving(transport))
		return true;
	if (transport->service == SERVICE_UD)
		return remember_sender(flow, arrival);
	if (transport->is_ethernet && !is_from_peers_gid(directory, flow, arrival)) {
		log_fault(RULE_ADDRESS_MISMATCH, flow_qpn(flow),
			  "dropped a packet: the QP is not connected to its sender's GID");
		return false;
	}
	if (transport->is_ethernet && !has_own_gid(directory, flow, arrival))
		return false;
	if (arrival->frame)
		return true;
	if (is_intruder(directory, flow, arrival)) {
		log_fault(RULE_QPN_MISMATCH, flow_qpn(flow),
			  "dropped a packet: the QP is connected to qp 0x%x, which its sender does "
			  "not have",
			  transport->attr.dest_qp_num);
		return false;
	}
	return remember_sender(flow, arrival);
}
