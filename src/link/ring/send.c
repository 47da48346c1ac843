/* Takes a packet to the ring of the process that has its destination. */
#include "base/log.h"
#include "link/port_counters.h"
#include "link/ring/internal.h"
#include "link/ring/overflow.h"

/* Replaces *@pair, a main pair, with the one between @ends. */
static int open_side(struct rings *rings, struct flow *flow, struct ends ends,
		     struct ring_pair **pair)
{
	struct ring_pair *side;

	if (lane_defer(flow->lane))
		return -EAGAIN;
	side = rings->lacks_sides ? NULL : side_open(rings, *pair, ends);
	if (side)
		*pair = side;
	else
		rings->lacks_sides = true;
	return 0;
}

/* Notes the pair of a connection, which its next packets will most likely take too. */
static void cache_route(const struct rings *rings, struct flow *flow, struct ring_pair *pair,
			uint32_t index, uint16_t target)
{
	const struct transport *transport = flow->transport;

	if (flow->ring.packet.peer != pair->peer ||
	    ends_index(flow->ring.packet.ends) != ends_index(pair->ends))
		return;
	/* A subnet manager may change a GID, and that is not worth a look at each packet. */
	if ((transport->service == SERVICE_RC || transport->service == SERVICE_UC) &&
	    (!transport->attr.ah_attr.is_global || transport->is_ethernet)) {
		flow->ring.pair = pair;
		flow->ring.their_lane = &pair->view->qp_lanes[index];
		flow->ring.closings = rings->closings;
		flow->ring.target = target;
	}
}

static bool is_lost(const struct rings *rings, const struct flow *flow, struct block_owner owner,
		    uint32_t number, const struct ibv_ah_attr *address)
{
	const struct directory *directory = rings->session->directory;
	const char *reason = path_misaddressed(directory, flow, owner, address);

	if (unlikely(!owner.process))
		owner.host = path_addressed_host(directory, flow, address);
	if (unlikely(directory_path_breaks(directory, flow->host, owner.host))) {
		const struct ring_pair *pair = rings_find(rings, owner.process);

		if (path_loses(rings->session, flow,
			       (struct path_end){ owner, number, pair ? pair->view : NULL }))
			return true;
	}
	if (unlikely(reason))
		log_fault(owner.process ? RULE_ADDRESS_MISMATCH : RULE_QPN_MISMATCH, flow_qpn(flow),
			  "lost a packet for qp 0x%x at LID %u: %s%s", number, address->dlid,
			  reason,
			  owner.process ? path_advise(directory, flow, owner.host, address).bytes :
					  "");
	return reason;
}

/* Whether the peer has that QP on another of its ports, so that the one at @target has none. */
__attribute__((noinline)) static bool is_on_other_port(const struct rings *rings,
						       const struct flow *flow,
						       const struct process_view *view,
						       uint16_t target, uint32_t number)
{
	uint8_t rail = rings->session->directory->hosts[target].rail, shown;
	struct view_qp qp;
	uint32_t index;

	/* The proxy of an XRC target sees to this itself. */
	if (flow->transport->requester.responder)
		return false;
	index = rings_view_index(rings, number);
	shown = view->qp_rails[index];
	if (shown == rail ||
	    (shown & QP_HAS_ALTERNATE && rail_device(shown % MAX_RAILS) == rail_device(rail)))
		return false;
	qp = atomic_load(&view->qps[index]);
	if (!qp.exists)
		return false;
	log_fault(
		RULE_ADDRESS_MISMATCH, flow_qpn(flow),
		"lost a packet for qp 0x%x: the address is that of port %u of the peer's device %u, but the QP is on port %u of device %u",
		number, rail_port_num(rail), rail_device(rail), rail_port_num(shown % MAX_RAILS),
		rail_device(shown % MAX_RAILS));
	return true;
}

/* Finds the pair to what has @number. Any error but -EAGAIN means that the packet is lost. */
static int route(struct rings *rings, struct flow *flow, uint32_t number,
		 const struct ibv_ah_attr *address, struct ring_pair **pair)
{
	struct block_owner owner = path_owner(rings->session->directory, flow, number, address);
	uint32_t index = number_index(owner, number) % PROCESS_NUMBERS;
	struct ring_pair *side;
	struct ends ends;
	int error;

	if (is_lost(rings, flow, owner, number, address))
		return -EHOSTUNREACH;
	error = rings_obtain(rings, flow->lane, owner.process, pair);
	if (unlikely(error))
		return error;
	if (unlikely(owner.host != (*pair)->host || (*pair)->view->rail_set != 1) &&
	    is_on_other_port(rings, flow, (*pair)->view, owner.host, number))
		return -EHOSTUNREACH;
	ends = ends_between(flow, *pair, index);
	side = side_find(*pair, ends);
	if (unlikely(!side))
		return open_side(rings, flow, ends, pair);
	*pair = side;
	cache_route(rings, flow, side, index, owner.host);
	return 0;
}

static bool is_multicast(const struct packet *packet)
{
	return packet->dest_qpn == MULTICAST_QPN && lid_is_multicast(packet->dlid) &&
	       opcode_service(packet->opcode) == SERVICE_UD;
}

static enum room reserve_unicast(struct rings *rings, struct flow *flow, struct departure *out)
{
	uint32_t proxy = flow->transport->requester.responder;
	struct ring_pair *pair;
	int error = route(rings, flow, proxy ? proxy : out->packet.dest_qpn, out->address, &pair);

	if (unlikely(error == -EAGAIN)) {
		rings_defer(rings, flow);
		return ROOM_AWAITED;
	}
	if (unlikely(error == -EINPROGRESS)) {
		rings_await_agent(rings, flow);
		return ROOM_AWAITED;
	}
	if (packet_is_request(&out->packet))
		flow->ring.to_proxy = proxy;
	return unlikely(error) ? ROOM_NONE : pair_find_room(rings, pair, flow, out);
}

static inline void mark_origin(struct packet *packet, const struct flow *flow,
			       const struct ibv_ah_attr *address)
{
	if (likely(!(flow->origin | address->src_path_bits)))
		return;
	packet->origin = flow->origin;
	if (address->src_path_bits) {
		packet->origin |= ORIGIN_PATH_BITS;
		packet->src_qpn |= (uint32_t)address->src_path_bits << PATH_BITS_SHIFT;
	}
}

/* Takes any packet of any flow. One that does not go into a single ring is built aside. */
__attribute__((noinline)) static bool reserve_afresh(struct rings *rings, struct flow *flow,
						     struct departure *out)
{
	struct lane_rings *lane = &rings->lanes[flow->lane->index];
	enum room room;

	flow->ring.pair = NULL;
	mark_origin(&out->packet, flow, out->address);
	if (unlikely(is_multicast(&out->packet)))
		room = group_has_room(rings, flow, out) ? ROOM_NONE : ROOM_AWAITED;
	else
		room = reserve_unicast(rings, flow, out);
	if (unlikely(room == ROOM_NONE || room == ROOM_IN_OVERFLOW)) {
		lane->scratch_overflow = room == ROOM_IN_OVERFLOW ? out->place : NULL;
		out->place = NULL;
		out->payload = lane->scratch;
		flow->transport->keys.copy_to_link = NULL;
	}
	return room != ROOM_AWAITED;
}

bool ring_link_reserve(struct link *link, struct flow *flow, struct departure *out)
{
	struct rings *rings = rings_of(link);

	if (likely(rings_route_holds(rings, flow, out->packet.dlid) &&
		   may_pass(flow, flow->ring.pair, &out->packet) &&
		   take_room(flow->ring.pair, flow, out)))
		return true;
	return reserve_afresh(rings, flow, out);
}

__attribute__((noinline)) static void commit_aside(struct rings *rings, struct flow *flow,
						   const struct departure *out)
{
	struct ring_pair *pair = rings->lanes[flow->lane->index].scratch_overflow;

	if (packet_is_request(&out->packet))
		flow->ring.request.peer = 0;
	if (is_multicast(&out->packet)) {
		group_send(rings, flow, out);
	} else if (pair) {
		overflow_put(pair, &out->packet, out->payload);
		flow_count_packet(flow, out->packet.length);
	} else {
		flow_count(flow, COUNTER_SEND_DROPS, 1);
	}
}

void ring_link_commit(struct link *link, struct flow *flow, const struct departure *out)
{
	struct ring_pair *pair = out->place;

	if (likely(pair)) {
		/* Any sooner, these wide loads would wait for the narrow stores of the headers. */
		ring_next_slot(&pair->out)->packet = out->packet;
		mark_origin(&ring_next_slot(&pair->out)->packet, flow, out->address);
		pair_commit(pair);
		pair_note_place(pair, &flow->ring.packet);
		if (packet_is_request(&out->packet))
			pair_note_place(pair, &flow->ring.request);
		flow_count_packet(flow, out->packet.length);
	} else {
		commit_aside(rings_of(link), flow, out);
	}
	port_count_sent(flow->counters, departure_tally(out));
}
