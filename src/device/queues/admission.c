#include "device/queues/admission.h"

#include "base/log.h"
#include "device/queues/multicast.h"
#include "device/queues/qp_path.h"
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

__attribute__((noinline)) static bool admit_sender(struct qp *qp, const struct arrival *arrival)
{
	return path_admit(qp->engine->session.directory, qp_flow(qp), arrival) &&
	       (likely(qp->transport.attr.path_mig_state == IBV_MIG_MIGRATED) ||
		qp_follow_peer(qp, arrival));
}

__attribute__((always_inline)) static inline void admit(struct qp *qp, struct arrival *arrival)
{
	struct flow *flow = qp_flow(qp);

	if (unlikely(flow->admitted != arrival->sender ||
		     flow->admitted_origin != arrival->packet.origin) &&
	    !admit_sender(qp, arrival)) {
		flow_count(flow, COUNTER_RECEIVE_DROPS, 1);
		return;
	}
	/* No message ends with a packet that has no data. */
	if (unlikely(opcode_operation(arrival->packet.opcode) == OP_SEND_LAST_IMM) &&
	    !arrival->packet.length)
		heed_refusal_mark(qp, arrival);
	OBSERVE(packet, PACKET_ARRIVED, &qp->object, &arrival->packet, outside_gid(arrival));
	progress_deliver(&qp->schedule, arrival);
	OBSERVE(packet, PACKET_DELIVERED, &qp->object, &arrival->packet, outside_gid(arrival));
}

static bool ring_reaches(const struct qp *qp, const struct arrival *arrival)
{
	const struct directory *directory = qp->engine->session.directory;

	return directory->hosts[arrival->host].is_ethernet == qp->transport.is_ethernet &&
	       !(directory_path_breaks(directory, arrival->host, qp_flow(qp)->host) &
		 ~PATH_BREAK_ORDERS);
}

/*
 * With one port, a sender in the fabric has seen to all this. @reached has the rails that have
 * counted it.
 */
static bool comes_to_port(const struct qp *qp, const struct arrival *arrival, uint32_t *reached)
{
	const struct session *session = &qp->engine->session;
	const struct flow *flow = qp_flow(qp);

	if (session->devices->rail_set == 1 && !arrival->frame)
		return true;
	if (arrival->frame ? flow->rail : !ring_reaches(qp, arrival))
		return false;
	if (!rails_have(*reached, flow->rail))
		port_count_multicast(session->view, flow->host,
				     frame_tally(&arrival->packet, true));
	*reached |= 1U << flow->rail;
	return true;
}

static void admit_to_group(struct engine *engine, struct arrival *arrival)
{
	const struct group *group = multicast_find(engine, arrival);
	uint32_t reached = 0;

	if (!group)
		count_drop(engine);
	for (uint32_t i = 0; group && i < group->count; i++) {
		struct qp *qp = group->qps[i];

		if (comes_to_port(qp, arrival, &reached) &&
		    (!qp->blocks_own_multicast || arrival->frame ||
		     arrival->packet.src_qpn != qp->numbered.number))
			admit(qp, arrival);
	}
}

__attribute__((noinline)) static void admit_unusual(struct engine *engine, struct arrival *arrival)
{
	const struct packet *packet = &arrival->packet;
	enum service service = opcode_service(packet->opcode);
	struct qp *qp;

	if (packet->flags & PACKET_IS_CORRUPT) {
		engine_count(engine, COUNTER_BAD_FRAMES, 1);
		count_drop(engine);
	} else if (packet->dest_qpn == MULTICAST_QPN) {
		admit_to_group(engine, arrival);
	} else if ((qp = xrc_accept(engine, arrival))) {
		admit(qp, arrival);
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

static inline void count_arrival(struct view_lane *counters, const struct qp *qp,
				 const struct packet *packet)
{
	if (unlikely(qp->schedule.flow.rail)) {
		counters = view_rail(counters, qp->schedule.flow.rail);
		view_count(counters, COUNTER_PACKETS_RECEIVED, 1);
		view_count(counters, COUNTER_BYTES_RECEIVED, packet->length);
	}
	port_count_received(counters,
			    frame_tally(packet, qp->transport.is_ethernet ||
							qp->transport.attr.ah_attr.is_global));
}

static bool deliver(struct link_user *user, struct arrival *arrival)
{
	struct engine *engine = engine_of_user(user);
	const struct packet *packet = &arrival->packet;
	struct qp *qp = qp_find(engine, packet->dest_qpn);

	if (unlikely(held_lane) && !stays_in_lane(qp, packet))
		return false;
	/* A multicast is counted for each port that it comes to. */
	if (likely(qp))
		count_arrival(engine_counters(engine), qp, packet);
	else if (packet->dest_qpn != MULTICAST_QPN)
		port_count_received(engine_counters(engine),
				    frame_tally(packet, engine_port(engine, 0)->is_ethernet));
	if (likely(qp && qp->role == QP_REAL && !(packet->flags & PACKET_IS_CORRUPT)))
		admit(qp, arrival);
	else
		admit_unusual(engine, arrival);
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
