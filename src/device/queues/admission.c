#include "device/queues/admission.h"

#include "base/log.h"
#include "device/queues/multicast.h"
#include "device/queues/xrc.h"
#include "link/port_counters.h"
#include "link/udp_frame.h"

static void count_drop(struct engine *engine)
{
	engine_count(engine, COUNTER_RECEIVE_DROPS, 1);
}

static const uint8_t *outside_gid(const struct arrival *arrival)
{
	return arrival->frame ? arrival->frame->envelope.ip.sgid : NULL;
}

/* The requester has asked for its request to be refused: see REFUSAL_MARK. */
static void heed_refusal_mark(const struct qp *qp, struct arrival *arrival)
{
	enum ibv_wc_status status = arrival->packet.immediate ^ REFUSAL_MARK;

	if (status != IBV_WC_REM_INV_REQ_ERR && status != IBV_WC_REM_ACCESS_ERR &&
	    status != IBV_WC_REM_OP_ERR)
		return;
	arrival->error = status;
	log_fault(RULE_INJECTED, qp->numbered.number,
		  "the peer's --fault has made its request fail");
}

static inline void admit(struct engine *engine, struct qp *qp, struct arrival *arrival)
{
	struct flow *flow = qp_flow(qp);

	if (unlikely(flow->admitted != arrival->sender) &&
	    !path_admit(engine->session.directory, flow, arrival)) {
		count_drop(engine);
		return;
	}
	/* No message ends with a packet that has no data. */
	if (unlikely(opcode_operation(arrival->packet.opcode) == OP_SEND_LAST_IMM) &&
	    !arrival->packet.length)
		heed_refusal_mark(qp, arrival);
	progress_deliver(&qp->schedule, arrival);
	OBSERVE(packet, PACKET_DELIVERED, &qp->object, &arrival->packet, outside_gid(arrival));
}

static void admit_to_group(struct engine *engine, struct arrival *arrival)
{
	const struct group *group = multicast_find(engine, arrival);

	if (!group)
		count_drop(engine);
	for (uint32_t i = 0; group && i < group->count; i++) {
		struct qp *qp = group->qps[i];

		if (!qp->blocks_own_multicast || arrival->packet.src_qpn != qp->numbered.number)
			admit(engine, qp, arrival);
	}
}

/* @qp is what has the packet's destination number, or NULL. */
__attribute__((noinline)) static void admit_unusual(struct engine *engine, struct qp *qp,
						    struct arrival *arrival)
{
	const struct packet *packet = &arrival->packet;
	enum service service = opcode_service(packet->opcode);

	if (packet->flags & PACKET_IS_CORRUPT) {
		engine_count(engine, COUNTER_BAD_FRAMES, 1);
		count_drop(engine);
	} else if (packet->dest_qpn == MULTICAST_QPN) {
		admit_to_group(engine, arrival);
	} else if ((qp = xrc_accept(engine, qp, arrival))) {
		admit(engine, qp, arrival);
	} else {
		log_fault(service == SERVICE_UD || service == SERVICE_UC ? RULE_MESSAGE_DROPPED :
									   RULE_QPN_MISMATCH,
			  packet->dest_qpn, "dropped a packet: no such QP exists");
		OBSERVE(packet, PACKET_STRAYED, NULL, packet, outside_gid(arrival));
		count_drop(engine);
	}
}

/* Whether the packet changes nothing outside the lane that this thread holds. */
static bool stays_in_lane(const struct qp *qp, const struct packet *packet)
{
	return qp && qp_lane(qp) == held_lane && !qp->schedule.needs_all_lanes &&
	       !(operation_traits[opcode_operation(packet->opcode)] & HAS_INVALIDATE);
}

static bool deliver(struct link_user *user, struct arrival *arrival)
{
	struct engine *engine = engine_of_user(user);
	const struct packet *packet = &arrival->packet;
	struct qp *qp = qp_find(engine, packet->dest_qpn);

	if (unlikely(held_lane) && !stays_in_lane(qp, packet))
		return false;
	/* The sender has counted a multicast for our port. */
	if (likely(packet->dest_qpn != MULTICAST_QPN))
		port_count_received(
			engine_counters(engine),
			frame_tally(packet, engine->port.is_ethernet ||
						    (qp && qp->transport.attr.ah_attr.is_global)));
	if (likely(qp && !qp->xrc_domain && !(packet->flags & PACKET_IS_CORRUPT)))
		admit(engine, qp, arrival);
	else
		admit_unusual(engine, qp, arrival);
	return true;
}

static struct flow *find_flow(struct link_user *user, uint32_t qpn)
{
	struct qp *qp = qp_find(engine_of_user(user), qpn);

	return qp ? qp_flow(qp) : NULL;
}

const struct link_user_ops admission_ops = {
	.deliver = deliver,
	.follow_up = progress_follow_up,
	.resume = progress_resume,
	.wake_by = progress_wake_by,
	.find_flow = find_flow,
};
