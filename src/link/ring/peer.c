/* The process at the other end of a flow: finding it, and reading its view. */
#include "link/ring/internal.h"

int rings_obtain(struct rings *rings, struct link_lane *lane, uint32_t peer,
		 struct ring_pair **pair)
{
	int error;

	*pair = rings_find(rings, peer);
	if (likely(*pair))
		return 0;
	if (lane_defer(lane))
		return -EAGAIN;
	error = rings_open(rings, peer, pair);
	if (error != -EAGAIN)
		return error;
	rings->must_update = true;
	link_wake_by(&rings->link, lane, 0);
	return -EINPROGRESS;
}

/* @number, or for an XRC target, a number of the process that stands for it. */
static uint32_t number_to_reach(const struct rings *rings, const struct flow *flow, uint32_t number)
{
	const struct xrc_target *target = xrc_table_find(rings->session->xrc_table, number);
	uint32_t proxy = flow->transport->requester.responder;

	if (likely(!target))
		return number;
	return proxy ? proxy : target->holder;
}

int ring_connect(struct link *link, struct flow *flow, const struct ibv_qp_attr *attr)
{
	struct rings *rings = rings_of(link);
	const struct directory *directory = rings->session->directory;
	struct block_owner owner = path_owner(
		directory, flow, number_to_reach(rings, flow, attr->dest_qp_num), &attr->ah_attr);
	struct ring_pair *pair;
	int error;

	flow->ring.pair = NULL;
	if (path_misaddressed(directory, flow, owner, &attr->ah_attr))
		return 0;
	error = rings_obtain(rings, flow->lane, owner.process, &pair);
	return error == -ENOENT || error == -EINPROGRESS ? 0 : error;
}

struct block_owner rings_owner_of_peer(const struct rings *rings, const struct flow *flow)
{
	const struct ibv_qp_attr *attr = &flow->transport->attr;

	if (unlikely(flow->remote))
		return OWNER_OUTSIDE;
	return path_owner(rings->session->directory, flow,
			  number_to_reach(rings, flow, attr->dest_qp_num), &attr->ah_attr);
}

struct ring_pair *rings_peer_of(const struct rings *rings, const struct flow *flow)
{
	return rings_find(rings, rings_owner_of_peer(rings, flow).process);
}

const char *rings_find_break(const struct rings *rings, const struct flow *flow)
{
	const struct ring_pair *pair = rings_peer_of(rings, flow);
	const struct ibv_qp_attr *attr = &flow->transport->attr;
	struct path_end end = { rings_owner_of_peer(rings, flow), attr->dest_qp_num,
				pair ? pair->view : NULL };

	if (!end.owner.process && !flow->remote)
		end.owner.host =
			path_addressed_host(rings->session->directory, flow, &attr->ah_attr);
	return path_find_break(rings->session, flow, end, true);
}

static struct view_qp view_of_target(const struct xrc_target *target)
{
	struct xrc_phase phase;

	if (!target)
		return (struct view_qp){ 0 };
	phase = atomic_load(&target->phase);
	return (struct view_qp){ .peer_qpn = xrc_is_receiving(phase) ? target->attr.dest_qp_num : 0,
				 .has_failed = phase.state == IBV_QPS_ERR,
				 .exists = true };
}

struct view_qp rings_peer_qp(const struct rings *rings, const struct ring_pair *pair,
			     uint32_t number)
{
	if (unlikely(number_is_xrc_target(number)))
		return view_of_target(xrc_table_find(rings->session->xrc_table, number));
	return atomic_load(&pair->view->qps[rings_view_index(rings, number)]);
}

uint16_t rings_peer_pkey_index(const struct rings *rings, const struct ring_pair *pair,
			       uint32_t number)
{
	const struct xrc_target *target = xrc_table_find(rings->session->xrc_table, number);

	if (unlikely(target))
		return target->attr.pkey_index % MAX_PKEYS;
	return pair->view->pkey_indexes[rings_view_index(rings, number)] % MAX_PKEYS;
}

bool ring_answer_may_come(struct link *link, const struct flow *flow)
{
	const struct rings *rings = rings_of(link);
	const struct ring_pair *pair = side_at(rings, flow->ring.request);

	if (!pair || rings_find_break(rings, flow))
		return false;
	/* A peer marks its debt before it releases the slot, so this order cannot miss both. */
	if (ring_holds(pair->out.ring, flow->ring.request.position))
		return true;
	if (flow->ring.to_proxy)
		return atomic_load(&pair->view->proxy_answers_owed);
	return rings_peer_qp(rings, pair, flow->transport->attr.dest_qp_num).owes_reply;
}
