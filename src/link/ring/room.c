/* Finds a packet its place in a ring or in the overflow, or has its flow wait in line for one. */
#include "link/ring/internal.h"
#include "link/ring/overflow.h"

/* How many turns one pass gives, which bounds the time for which it holds the lane. */
#define PASS_TURNS 64

/*
 * A UD QP does not remember where its last packet to each destination went. So once a UD QP of
 * either process has changed its lane, a pair's next datagram waits for all that the others hold.
 */
static bool keep_datagram_order(struct rings *rings, struct flow *flow, struct ring_pair *pair)
{
	uint32_t moves;

	if (likely(!pair->main->sides))
		return true;
	/* The destination's lane has been read, and the count must be at least as new. */
	atomic_thread_fence(memory_order_acquire);
	moves = pair->view->datagram_moves + rings->session->view->datagram_moves;
	if (likely(moves == pair->datagram_moves))
		return true;
	if (lane_defer(flow->lane)) {
		rings_defer(rings, flow);
		return false;
	}
	for_each_pair(other, pair->main) {
		struct place last;

		pair_note_place(other, &last);
		if (other != pair && !side_point_back(pair, &last, false))
			return false;
	}
	/* In the middle of a move, a later datagram can still take the old way. */
	if (moves % 2 == 0)
		pair->datagram_moves = moves;
	return true;
}

/* When a sender or its receiver has changed its lane, the packets must still arrive in order. */
static bool keep_order(struct rings *rings, struct flow *flow, struct ring_pair *pair,
		       const struct packet *packet)
{
	struct place *last = &flow->ring.packet;

	if (flow->transport->service == SERVICE_UD)
		return keep_datagram_order(rings, flow, pair);
	if (likely(ends_index(last->ends) == ends_index(pair->ends)) || last->peer != pair->peer)
		return true;
	return side_point_back(pair, last, packet_is_ack(packet));
}

static void wait_for_room(struct rings *rings, struct ring_pair *pair, struct flow *flow)
{
	if (flow_is_waiting(flow))
		return;
	list_append(&pair->waiting, &flow->waiting);
	if (!pair->wants_room) {
		/* Room may have come before the peer could see this, so a pass must look again. */
		pair_want_room(pair, true);
		link_wake_by(&rings->link, flow->lane, 0);
	}
}

static enum room find_room_in_overflow(struct rings *rings, struct ring_pair *pair,
				       struct flow *flow, struct departure *out)
{
	if (lane_defer(flow->lane)) {
		rings_defer(rings, flow);
		return ROOM_AWAITED;
	}
	if (overflow_has_room(rings, pair->main)) {
		rings->has_crossed_lanes = true;
		out->place = pair->main;
		return ROOM_IN_OVERFLOW;
	}
	/* Its datagrams for other peers must not wait for this one. */
	if (flow->transport->service == SERVICE_UD)
		return ROOM_NONE;
	wait_for_room(rings, pair, flow);
	return ROOM_AWAITED;
}

enum room pair_find_room(struct rings *rings, struct ring_pair *pair, struct flow *flow,
			 struct departure *out)
{
	bool is_reliable = transport_is_reliable(flow->transport);

	if ((is_reliable || likely(!pair_is_overflowing(pair))) &&
	    may_pass(flow, pair, &out->packet) && keep_order(rings, flow, pair, &out->packet) &&
	    take_room(pair, flow, out))
		return ROOM_FOUND;
	if (!is_reliable) {
		/* Or its next packet could pass those in the overflow. */
		flow->ring.pair = NULL;
		if (pair_is_stalled(pair))
			return find_room_in_overflow(rings, pair, flow, out);
	}
	wait_for_room(rings, pair, flow);
	return ROOM_AWAITED;
}

void rings_defer(struct rings *rings, struct flow *flow)
{
	if (!flow_is_waiting(flow))
		list_append(&rings->lanes[flow->lane->index].deferred, &flow->waiting);
}

void rings_await_agent(struct rings *rings, struct flow *flow)
{
	if (!flow_is_waiting(flow))
		list_append(&rings->awaiting_agent, &flow->waiting);
}

bool pair_serve_waiting(struct rings *rings, struct ring_pair *pair)
{
	bool has_moved = false;

	for (int turns = 0; turns < PASS_TURNS; turns++) {
		struct flow *flow = list_first(&pair->waiting, struct flow, waiting);
		uint32_t position = pair->out.position;

		if (!flow)
			break;
		flow->has_turn = true;
		link_resume(&rings->link, flow);
		flow->has_turn = false;
		if (pair->out.position == position && pair->waiting.prev == &flow->waiting) {
			/* It got nothing, and so keeps its place. */
			list_remove(&flow->waiting);
			list_append(pair->waiting.next, &flow->waiting);
			break;
		}
		has_moved = true;
	}
	if (list_empty(&pair->waiting))
		pair_want_room(pair, false);
	return has_moved;
}
