#include "link/path.h"

#include <endian.h>
#include <string.h>

#include "base/log.h"
#include "control/silence.h"
#include "link/udp_frame.h"

bool host_has_gid(const struct directory_host *host, const union ibv_gid *gid)
{
	uint64_t prefix = be64toh(gid->global.subnet_prefix);

	/* A port always answers to the link-local prefix too. */
	return ((prefix == SUBNET_PREFIX || prefix == host->subnet_prefix) &&
		be64toh(gid->global.interface_id) == host->guid) ||
	       (host->is_ethernet && !memcmp(gid, &host->address, sizeof(*gid)));
}

uint16_t path_addressed_host(const struct directory *directory, const struct flow *flow,
			     const struct ibv_ah_attr *address)
{
	bool is_ethernet = flow->transport->is_ethernet;

	for (uint16_t index = 0; index < MAX_HOSTS && directory->hosts[index].guid; index++) {
		const struct directory_host *host = &directory->hosts[index];

		if (host->is_ethernet == is_ethernet &&
		    (is_ethernet ? host_has_gid(host, &address->grh.dgid) :
				   address->dlid && address->dlid == host->lid))
			return index;
	}
	return flow->host;
}

/* Whether the QP at @end will fail as soon as its process hears from the agent. */
static bool is_ordered_to_fail(const struct directory *directory, struct path_end end)
{
	const struct qp_orders *orders = &directory->orders[process_slot(end.owner.process)];
	uint32_t next = end.view->orders_obeyed;

	for (int i = 0; i < MAX_ORDERS && next != orders->issued; i++) {
		if (orders->numbers[next++ % MAX_ORDERS] == end.qpn)
			return true;
	}
	return end.view->events_seen[PORT_EVENT_FATAL] !=
	       directory->hosts[end.owner.host].events[PORT_EVENT_FATAL];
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

	if (!peer.process || peer.process == arrival->sender || peer.host != arrival->host)
		return false;
	return transport->service == SERVICE_RC ||
	       (transport->service == SERVICE_UC && flow->admitted == peer.process);
}

bool path_admit(const struct directory *directory, struct flow *flow, const struct arrival *arrival)
{
	const struct transport *transport = flow->transport;

	/* The transport has a better reason to give for a QP that is not ready. */
	if (transport->service == SERVICE_UD || !transport_is_receiving(transport))
		return true;
	if (transport->is_ethernet && !is_from_peers_gid(directory, flow, arrival)) {
		log_fault(RULE_ADDRESS_MISMATCH, flow_qpn(flow),
			  "dropped a packet: the QP is not connected to its sender's GID");
		return false;
	}
	if (arrival->frame)
		return true;
	if (is_intruder(directory, flow, arrival)) {
		log_fault(RULE_QPN_MISMATCH, flow_qpn(flow),
			  "dropped a packet: the QP is connected to qp 0x%x, which its sender does "
			  "not have",
			  transport->attr.dest_qp_num);
		return false;
	}
	flow->admitted = arrival->sender;
	return true;
}
