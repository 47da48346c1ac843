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
static int open_side(struct engine *engine, struct way way, struct link **link)
{
	struct link *side;

	if (engine_defer())
		return -EAGAIN;
	side = engine->split.is_forbidden ? NULL : side_open(&engine->links, *link, way);
	if (side)
		*link = side;
	else
		engine->split.is_forbidden = true;
	return 0;
}

/* Notes the way of a connection, which its next packets will most likely take too. */
static void beat_track(struct qp *qp, struct link *link, const _Atomic uint8_t *their_lane)
{
	const struct transport *transport = &qp->transport;

	/* A subnet manager may change a GID, and that is not worth a look at each packet. */
	if ((transport->service == SERVICE_RC || transport->service == SERVICE_UC) &&
	    (!transport->attr.ah_attr.is_global || transport->is_ethernet))
		qp->trail.track = (struct track){ link, their_lane, qp->engine->links.closings };
}

/* Finds the link to what has @number. Returns -EAGAIN if that takes the whole engine. */
static int obtain_link(struct qp *qp, struct block_owner owner, uint32_t number, struct link **link)
{
	int error = obtain_main_link(qp->engine, owner.process, link);
	const _Atomic uint8_t *their_lane;
	struct link *side;
	struct way way;

	if (unlikely(error))
		return error;
	their_lane = lane_shown(*link, number_index(owner, number));
	way = way_to(qp, their_lane);
	side = side_find(*link, way);
	if (unlikely(!side))
		return open_side(qp->engine, way, link);
	*link = side;
	if (qp->trail.packet.peer == side->peer &&
	    way_index(qp->trail.packet.way) == way_index(way))
		beat_track(qp, side, their_lane);
	return 0;
}

/* Any error but -EAGAIN means that the packet is lost. */
static int unicast_link(struct qp *qp, uint32_t number, const struct ibv_ah_attr *destination,
			struct link **link)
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
	return obtain_link(qp, owner, number, link);
}

/* When either end of a connection has changed its lane, the packets must still arrive in order. */
static inline bool keep_order(struct qp *qp, struct link *link, const struct packet *packet)
{
	struct place *last = &qp->trail.packet;

	if (likely(way_index(last->way) == way_index(link->way)) || last->peer != link->peer ||
	    qp->transport.service == SERVICE_UD)
		return true;
	return side_point_back(link, last, packet_is_ack(packet));
}

static inline bool may_pass(const struct qp *qp, const struct link *link,
			    const struct packet *packet)
{
	return likely(list_empty(&link->waiting)) || qp->schedule.has_turn || packet_is_ack(packet);
}

void *route_reserve(struct qp *qp, struct link *link, const struct packet *packet, bool *is_dropped)
{
	void *payload = may_pass(qp, link, packet) && keep_order(qp, link, packet) ?
				ring_reserve(&link->out, packet) :
				NULL;

	*is_dropped = !payload && link_is_stalled(link) && !transport_is_reliable(&qp->transport);
	if (unlikely(!payload))
		qp_lane(qp)->outgoing.full_link = link;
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

	outgoing->link = outgoing->full_link = NULL;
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
	struct link *link = NULL;

	qp->trail.track.link = NULL;
	if (unlikely(qp->engine->roce)) {
		outgoing->is_udp = goes_by_udp(qp, packet->dest_qpn, destination);
		if (outgoing->is_udp)
			return begin_udp(qp, packet, destination);
	}
	if (unlikely(is_multicast(packet))) {
		if (!group_has_room(qp, packet))
			return NULL;
	} else if (unlikely(unicast_link(qp, to_guest ? packet->srqn : packet->dest_qpn,
					 destination, &link) == -EAGAIN)) {
		outgoing->full_link = NULL;
		return NULL;
	}
	if (likely(link))
		payload = route_reserve(qp, link, packet, &is_dropped);

	outgoing->link = payload ? link : NULL;
	qp->transport.keys.copy_to_link =
		link && link_bypasses_cache(link, packet) ? stream_copy : NULL;
	if (unlikely(is_dropped)) {
		outgoing->packet = *packet;
		payload = outgoing->scratch;
	}
	if (payload && is_request(packet)) {
		qp->trail.request.peer = 0;
		if (link)
			link_note_place(link, &qp->trail.request);
		qp->trail.to_guest = to_guest;
	}
	return payload;
}

void *route_begin(struct transport *transport, const struct packet *packet,
		  const struct ibv_ah_attr *destination)
{
	struct qp *qp = qp_of_transport(transport);
	struct outgoing *outgoing = &qp_lane(qp)->outgoing;
	struct link *link = qp->trail.track.link;
	void *payload = NULL;

	outgoing->length = packet->length;
	outgoing->tally = frame_tally(packet, destination->is_global);
	if (likely(track_holds(qp) && may_pass(qp, link, packet)))
		payload = ring_reserve(&link->out, packet);
	if (unlikely(!payload))
		return begin_afresh(qp, packet, destination);
	outgoing->link = link;
	outgoing->is_udp = false;
	transport->keys.copy_to_link = link_bypasses_cache(link, packet) ? stream_copy : NULL;
	if (is_request(packet))
		link_note_place(link, &qp->trail.request);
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
	if (unlikely(!outgoing->link)) {
		end_otherwise(qp, outgoing);
		return;
	}
	link_note_place(outgoing->link, &qp->trail.packet);
	commit(lane, outgoing->link, outgoing->length);
}
