#include "link/last_ack.h"

#include <string.h>

static struct view_ack *entry_of(struct process_view *view, const struct flow *flow)
{
	return &view->last_acks[flow_qpn(flow) % VIEW_LAST_ACKS];
}

void last_ack_note(struct process_view *view, struct flow *flow, const struct packet *ack)
{
	const struct ibv_global_route *route = &flow->transport->attr.ah_attr.grh;
	struct view_ack *shown = entry_of(view, flow);

	/* A link above may have held this one while it noted a later one. */
	if (flow->last_ack.exists && psn_distance(flow->last_ack.psn, ack->psn) >= PSN_WINDOW)
		return;
	flow->last_ack = (struct last_ack){ ack->psn, ack->aeth, true };

	/* Others read this only after our death, so it is enough that our stores stay in order. */
	atomic_store_explicit(&shown->owner, 0, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	shown->opcode = ack->opcode;
	shown->pkey = ack->pkey;
	shown->dest_qpn = ack->dest_qpn;
	shown->psn = ack->psn;
	shown->aeth = ack->aeth;
	shown->traffic_class = route->traffic_class;
	memcpy(&shown->destination, flow->remote ? route->dgid.raw : in6addr_any.s6_addr,
	       sizeof(shown->destination));
	atomic_store_explicit(&shown->owner, flow_qpn(flow), memory_order_release);
}

void last_ack_forget(struct process_view *view, struct flow *flow)
{
	if (flow->last_ack.exists && entry_of(view, flow)->owner == flow_qpn(flow))
		entry_of(view, flow)->owner = 0;
	flow->last_ack.exists = false;
}

bool last_ack_repeat(struct link *link, struct flow *flow)
{
	struct departure out;

	if (!flow->last_ack.exists)
		return true;
	departure_for_peer(&out, flow->transport, OP_ACKNOWLEDGE, flow->last_ack.psn);
	out.packet.aeth = flow->last_ack.aeth;
	if (!link->ops->reserve(link, flow, &out))
		return false;
	link->ops->commit(link, flow, &out);
	return true;
}

bool last_ack_read(const struct view_ack *shown, struct packet *ack)
{
	if (!shown->owner)
		return false;
	*ack = (struct packet){
		.opcode = SERVICE_RC | OP_ACKNOWLEDGE,
		.pkey = shown->pkey,
		.dest_qpn = shown->dest_qpn & QPN_MASK,
		.psn = shown->psn,
		.aeth = shown->aeth,
	};
	if (opcode_service(shown->opcode) == SERVICE_XRC && !last_ack_goes_outside(shown))
		ack->opcode = SERVICE_XRC | OP_ACKNOWLEDGE;
	return true;
}
