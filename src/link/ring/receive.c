/* Takes the packets that peers have put in their rings. */
#include "link/last_ack.h"
#include "link/ring/internal.h"
#include "link/ring/overflow.h"

/* What is consumed before the sender hears of it, and can refill the ring while we go on. */
#define BATCH_PACKETS 64
#define BATCH_BYTES (4 * RING_MAX_PAYLOAD)

/* A batch of this many shows a backlog. Short of that, the producer still needs the next lines. */
#define PREFETCH_AFTER 2
#define PREFETCH_DISTANCE 4

/* A round frees the rings that wait for those it has drained. A QP seldom moves twice at once. */
#define MAX_ROUNDS 16

struct pass {
	struct link *link;
	struct link_lane *lane;
	bool has_moved;
	bool is_held_up; /* A packet has stayed in its ring. */
};

/* What a pass may still take from one ring: at least all that was there at its start. */
struct allowance {
	uint32_t packets;
	uint32_t unanswered; /* Other than ACKs. For each, ring.h keeps a slot free. */
	uint32_t bytes;
};

/* Returns false if the packet has to wait for the next pass. */
static inline bool spend_allowance(struct allowance *left, const struct packet *packet)
{
	uint32_t bytes = packet->length > SLOT_PAYLOAD ? min_u32(packet->length, RING_BYTES) : 0;

	if (!left->packets || bytes > left->bytes || (!left->unanswered && !packet_is_ack(packet)))
		return false;
	left->packets--;
	left->unanswered -= !packet_is_ack(packet);
	left->bytes -= bytes;
	return true;
}

static inline struct arrival arrival_from(struct link *link, const struct ring_pair *pair)
{
	return (struct arrival){
		.sender = pair->peer,
		.host = pair->host,
		.slid = directory_lid(rings_of(link)->session->directory, pair->host),
	};
}

__attribute__((noinline)) static bool deliver_from_rail(struct link *link,
							const struct arrival *arrival)
{
	const struct directory *directory = rings_of(link)->session->directory;
	struct arrival from_rail = *arrival;

	from_rail.host =
		directory_rail(directory, arrival->host, arrival->packet.origin & ORIGIN_RAIL);
	from_rail.slid = directory_source_lid(directory, from_rail.host,
					      arrival->packet.src_qpn >> PATH_BITS_SHIFT);
	from_rail.packet.src_qpn &= QPN_MASK;
	return link->user->ops->deliver(link->user, &from_rail);
}

/* Returns false if the packet has to stay in its ring, until another ring or lane is served. */
static inline bool take(const struct pass *pass, const struct ring_pair *pair,
			struct arrival *arrival)
{
	struct link_user *user = pass->link->user;

	if (unlikely(arrival->packet.opcode == OPCODE_RING_SWITCH))
		return side_may_pass(pair, &arrival->packet);
	arrival->error = IBV_WC_SUCCESS;
	if (likely(arrival->payload))
		return unlikely(arrival->packet.origin) ? deliver_from_rail(pass->link, arrival) :
							  user->ops->deliver(user, arrival);
	view_count(pass->lane->counters, COUNTER_RECEIVE_DROPS, 1);
	view_count(pass->lane->counters, COUNTER_BAD_FRAMES, 1);
	return true;
}

/* Returns true if it stopped only because the batch was full. */
static inline bool consume_batch(struct pass *pass, struct ring_pair *pair, struct allowance *left)
{
	struct arrival arrival = arrival_from(pass->link, pair);
	uint32_t count = 0, bytes = 0, end;

	while (count < BATCH_PACKETS && bytes < BATCH_BYTES && ring_has_packet(&pair->in)) {
		if (count >= PREFETCH_AFTER)
			ring_prefetch(&pair->in, PREFETCH_DISTANCE);
		arrival.payload = ring_peek(&pair->in, &arrival.packet, &end);
		if (!count && packet_is_request(&arrival.packet))
			ring_expect(&pair->out);
		if (!spend_allowance(left, &arrival.packet))
			break;
		if (unlikely(!take(pass, pair, &arrival))) {
			pass->is_held_up = true;
			break;
		}
		bytes += arrival.payload ? arrival.packet.length : 0;
		ring_pop(&pair->in, &arrival.packet, end);
		count++;
	}
	view_count(pass->lane->counters, COUNTER_PACKETS_RECEIVED, count);
	view_count(pass->lane->counters, COUNTER_BYTES_RECEIVED, bytes);
	pass->has_moved |= count > 0;
	return count == BATCH_PACKETS || bytes >= BATCH_BYTES;
}

static void drain(struct pass *pass, struct ring_pair *pair)
{
	struct allowance left = { RING_SLOTS, RING_WINDOW, RING_BYTES };
	struct link_user *user = pass->link->user;

	for (;;) {
		bool goes_on = consume_batch(pass, pair, &left);

		user->ops->follow_up(user);
		ring_release(&pair->in);
		pair_note_sent(pair, false);
		if (!goes_on)
			return;
		rings_announce(pair->lane);
	}
}

/*
 * Drains all pairs to one peer, of which some wait for others since a QP has changed its lane.
 * Callers count on one pass to execute all that the rings hold.
 */
__attribute__((noinline)) static void drain_in_order(struct pass *pass, struct ring_pair *main_pair)
{
	for (int round = 0; round < MAX_ROUNDS; round++) {
		struct pass each = { pass->link, pass->lane, false, false };

		for_each_pair(pair, main_pair)
			drain(&each, pair);
		pass->has_moved |= each.has_moved;
		if (!each.has_moved || !each.is_held_up)
			break;
	}
	pass->is_held_up = false;
}

/* Drains the rings too, since what they hold was sent first. */
static void drain_overflow(struct pass *pass, struct ring_pair *main_pair)
{
	uint64_t start = main_pair->overflow_taken, end = overflow_end(main_pair);
	struct arrival arrival = arrival_from(pass->link, main_pair);
	struct link_user *user = pass->link->user;
	struct rings *rings = rings_of(pass->link);

	sides_accept(rings, main_pair);
	drain_in_order(pass, main_pair);
	while ((arrival.payload = overflow_take(rings, main_pair, end, &arrival.packet))) {
		view_count(pass->lane->counters, COUNTER_PACKETS_RECEIVED, 1);
		view_count(pass->lane->counters, COUNTER_BYTES_RECEIVED, arrival.packet.length);
		arrival.error = IBV_WC_SUCCESS;
		deliver_from_rail(pass->link, &arrival);
		user->ops->follow_up(user);
	}
	overflow_release(main_pair, start);
}

bool ring_link_receive(struct link *link, struct link_lane *lane)
{
	struct rings *rings = rings_of(link);
	struct lane_rings *own = &rings->lanes[lane->index];
	struct pass pass = { link, lane, false, false };

	list_for_each(pair, &own->all, struct ring_pair, lane_node) {
		ring_reclaim(&pair->out);
		if (ring_has_packet(&pair->in)) {
			drain(&pass, pair);
			if (unlikely(pass.is_held_up) && !lane_defer(lane))
				drain_in_order(&pass, pair->main);
		}
		if (unlikely(pair->wants_room))
			pass.has_moved |= pair_serve_waiting(rings, pair);
	}
	if (unlikely(!list_empty(&own->deferred)) && !lane_defer(lane))
		pass.has_moved |= link_resume_all(link, &own->deferred);
	return pass.has_moved;
}

static void take_last_acks(struct link *link, const struct ring_pair *pair)
{
	struct arrival arrival = arrival_from(link, pair);
	struct link_user *user = link->user;

	for (int i = 0; i < VIEW_LAST_ACKS; i++) {
		const struct view_ack *shown = &pair->view->last_acks[i];
		const struct flow *flow;

		if (!last_ack_read(shown, &arrival.packet) || last_ack_goes_outside(shown))
			continue;
		flow = user->ops->find_flow(user, arrival.packet.dest_qpn);
		if (!flow || flow->ring.request.peer != pair->peer ||
		    !transport_awaits_answer(flow->transport))
			continue;
		arrival.packet.origin =
			flow->admitted == pair->peer ?
				flow->admitted_origin :
				rings_of(link)->session->directory->hosts[flow->ring.target].rail |
					(flow->origin & ~ORIGIN_RAIL);
		arrival.packet.src_qpn = (uint32_t)flow->transport->attr.ah_attr.dlid
					 << PATH_BITS_SHIFT;
		deliver_from_rail(link, &arrival);
	}
	user->ops->follow_up(user);
}

/* What a peer posted before it ended is still delivered. Its QPs here then time out. */
static void close_dead_pair(struct rings *rings, struct link_lane *lane,
			    struct ring_pair *main_pair)
{
	struct pass pass = { &rings->link, lane, false, false };

	drain_overflow(&pass, main_pair);
	if (packet_faults_exist(&main_pair->view->faults))
		take_last_acks(&rings->link, main_pair);
	for_each_pair(pair, main_pair) {
		list_for_each_safe(flow, &pair->waiting, struct flow, waiting) {
			list_remove(&flow->waiting);
			rings_defer(rings, flow);
		}
	}
	pair_close(rings, main_pair);
}

void ring_link_update(struct rings *rings, struct link_lane *lane)
{
	int error = rings_accept(rings);

	rings->must_update = error && error != -EIO;
	list_for_each_safe(pair, &rings->all, struct ring_pair, node) {
		for_each_pair(side, pair)
			regions_sweep(side);
		if (pair_peer_is_dead(rings, pair))
			close_dead_pair(rings, lane, pair);
		else if (sides_accept(rings, pair))
			rings->must_update = true;
		else if (overflow_end(pair) != pair->overflow_taken)
			drain_overflow(&(struct pass){ .link = &rings->link, .lane = lane }, pair);
	}
	if (rings->must_update || !list_empty(&rings->awaiting_agent))
		link_wake_by(&rings->link, lane, 0);
	list_splice(&rings->lanes[lane->index].deferred, &rings->awaiting_agent);
}
