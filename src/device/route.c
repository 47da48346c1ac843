#include "device/route.h"

#include "base/log.h"
#include "device/barrier.h"
#include "device/route_internal.h"
#include "device/stats/port_counters.h"

static bool goes_by_udp(const struct qp *qp, uint32_t number, const struct ibv_ah_attr *destination)
{
	return qp->remote || (qp->transport.service == SERVICE_UD &&
			      leaves_fabric(qp->engine, number, destination));
}

/* Replaces *@link, a main link, with the one that goes @way. */
static int open_side(struct engine *engine, struct ends ends, struct ring_pair **pair)
{
	struct ring_pair *side;

	if (engine_defer())
		return -EAGAIN;
	side = engine->split.is_forbidden ? NULL : side_open(&engine->rings, *pair, ends);
	if (side)
		*pair = side;
	else
		engine->split.is_forbidden = true;
	return 0;
}

/* Notes the way of a connection, which its next packets will most likely take too. */
static void beat_track(struct qp *qp, struct ring_pair *pair, const _Atomic uint8_t *their_lane)
{
	const struct transport *transport = &qp->transport;

	/* A subnet manager may change a GID, and that is not worth a look at each packet. */
	if ((transport->service == SERVICE_RC || transport->service == SERVICE_UC) &&
	    (!transport->attr.ah_attr.is_global || transport->is_ethernet))
		qp->trail.track = (struct track){ pair, their_lane, qp->engine->rings.closings };
}

/* Finds the link to what has @number. Returns -EAGAIN if that takes the whole engine. */
static int obtain_link(struct qp *qp, struct block_owner owner, uint32_t number,
		       struct ring_pair **pair)
{
	int error = obtain_main_link(qp->engine, owner.process, pair);
	const _Atomic uint8_t *their_lane;
	struct ring_pair *side;
	struct ends ends;

	if (unlikely(error))
		return error;
	their_lane = lane_shown(*pair, number_index(owner, number));
	ends = ends_to(qp, their_lane);
	side = side_find(*pair, ends);
	if (unlikely(!side))
		return open_side(qp->engine, ends, pair);
	*pair = side;
	if (qp->trail.packet.peer == side->peer &&
	    ends_index(qp->trail.packet.ends) == ends_index(ends))
		beat_track(qp, side, their_lane);
	return 0;
}

/* Any error but -EAGAIN means that the packet is lost. */
static int unicast_link(struct qp *qp, uint32_t number, const struct ibv_ah_attr *destination,
			struct ring_pair **pair)
{
	const struct directory *directory = qp->engine->session.directory;
	struct block_owner owner = directory_owner(directory, number);
	const char *reason = obstacle(qp->engine, owner, destination);

	if (unlikely(path_break_may_stand(qp->engine, owner.host)) &&
	    path_break_stops(qp, owner, number))
		return -ENETDOWN;
	if (unlikely(reason)) {
		log_fault(owner.process ? RULE_ADDRESS_MISMATCH : RULE_QPN_MISMATCH,
			  qp->numbered.number, "lost a packet for qp 0x%x at LID %u: %s", number,
			  destination->dlid, reason);
		return -EHOSTUNREACH;
	}
	return obtain_link(qp, owner, number, pair);
}

/* When either end of a connection has changed its lane, the packets must still arrive in order. */
static inline bool keep_order(struct qp *qp, struct ring_pair *pair, const struct packet *packet)
{
	struct place *last = &qp->trail.packet;

	if (likely(ends_index(last->ends) == ends_index(pair->ends)) || last->peer != pair->peer ||
	    qp->transport.service == SERVICE_UD)
		return true;
	return side_point_back(pair, last, packet_is_ack(packet));
}

static inline bool may_pass(const struct qp *qp, const struct ring_pair *pair,
			    const struct packet *packet)
{
	return likely(list_empty(&pair->waiting)) || qp->schedule.has_turn || packet_is_ack(packet);
}

void *route_reserve(struct qp *qp, struct ring_pair *pair, const struct packet *packet,
		    bool *is_dropped)
{
	void *payload = may_pass(qp, pair, packet) && keep_order(qp, pair, packet) ?
				ring_reserve(&pair->out, packet) :
				NULL;

	*is_dropped = !payload && pair_is_stalled(pair) && !transport_is_reliable(&qp->transport);
	if (unlikely(!payload))
		qp_lane(qp)->outgoing.full_pair = pair;
	return payload;
}

static bool is_multicast(const struct packet *packet)
{
	return packet->dest_qpn == MULTICAST_QPN && lid_is_multicast(packet->dlid) &&
	       opcode_service(packet->opcode) == SERVICE_UD;
}

static void *begin_udp(struct qp *qp, const struct packet *packet,
		       const struct ibv_ah_attr *destination)
{
	struct outgoing *outgoing = &qp_lane(qp)->outgoing;

	outgoing->pair = outgoing->full_pair = NULL;
	qp->transport.keys.copy_to_link = NULL;
	if (unlikely(path_break_may_stand(qp->engine, OUTSIDE_FABRIC)) &&
	    path_break_stops(qp, OWNER_OUTSIDE, packet->dest_qpn)) {
		outgoing->is_udp = false;
		outgoing->packet = *packet;
		return outgoing->scratch;
	}
	return roce_begin(qp, packet, destination);
}

static inline bool is_request(const struct packet *packet)
{
	return !(operation_traits[opcode_operation(packet->opcode)] & IS_RESPONSE);
}

/* Takes any packet of any QP. */
__attribute__((noinline)) static void *begin_afresh(struct qp *qp, const struct packet *packet,
						    const struct ibv_ah_attr *destination)
{
	struct outgoing *outgoing = &qp_lane(qp)->outgoing;
	bool to_guest = qp->transport.requester.responder;
	bool is_dropped = true;
	void *payload = NULL;
	struct ring_pair *pair = NULL;

	qp->trail.track.pair = NULL;
	if (unlikely(qp->engine->roce)) {
		outgoing->is_udp = goes_by_udp(qp, packet->dest_qpn, destination);
		if (outgoing->is_udp)
			return begin_udp(qp, packet, destination);
	}
	if (unlikely(is_multicast(packet))) {
		if (!group_has_room(qp, packet))
			return NULL;
	} else if (unlikely(unicast_link(qp, to_guest ? packet->srqn : packet->dest_qpn,
					 destination, &pair) == -EAGAIN)) {
		outgoing->full_pair = NULL;
		return NULL;
	}
	if (likely(pair))
		payload = route_reserve(qp, pair, packet, &is_dropped);

	outgoing->pair = payload ? pair : NULL;
	qp->transport.keys.copy_to_link =
		pair && pair_bypasses_cache(pair, packet) ? stream_copy : NULL;
	if (unlikely(is_dropped)) {
		outgoing->packet = *packet;
		payload = outgoing->scratch;
	}
	if (payload && is_request(packet)) {
		qp->trail.request.peer = 0;
		if (pair)
			pair_note_place(pair, &qp->trail.request);
		qp->trail.to_guest = to_guest;
	}
	return payload;
}

void *route_begin(struct transport *transport, const struct packet *packet,
		  const struct ibv_ah_attr *destination)
{
	struct qp *qp = qp_of_transport(transport);
	struct outgoing *outgoing = &qp_lane(qp)->outgoing;
	struct ring_pair *pair = qp->trail.track.pair;
	void *payload = NULL;

	outgoing->length = packet->length;
	outgoing->tally = frame_tally(packet, destination->is_global);
	if (likely(track_holds(qp) && may_pass(qp, pair, packet)))
		payload = ring_reserve(&pair->out, packet);
	if (unlikely(!payload))
		return begin_afresh(qp, packet, destination);
	outgoing->pair = pair;
	outgoing->is_udp = false;
	transport->keys.copy_to_link = pair_bypasses_cache(pair, packet) ? stream_copy : NULL;
	if (is_request(packet))
		pair_note_place(pair, &qp->trail.request);
	return payload;
}

__attribute__((noinline)) static void end_otherwise(struct qp *qp, const struct outgoing *outgoing)
{
	if (outgoing->is_udp)
		roce_end(qp->engine);
	else if (is_multicast(&outgoing->packet))
		send_to_group(qp, outgoing);
	else
		engine_count(qp->engine, COUNTER_SEND_DROPS, 1);
}

void route_end(struct transport *transport)
{
	struct qp *qp = qp_of_transport(transport);
	struct lane *lane = qp_lane(qp);
	const struct outgoing *outgoing = &lane->outgoing;

	traffic_count_sent(lane->shown, outgoing->tally);
	if (unlikely(!outgoing->pair)) {
		end_otherwise(qp, outgoing);
		return;
	}
	pair_note_place(outgoing->pair, &qp->trail.packet);
	commit(lane, outgoing->pair, outgoing->length);
}
