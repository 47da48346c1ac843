/* A pass: takes the packets in the rings, and the agent's mail. */
#include "device/progress/progress.h"

#include "base/log.h"
#include "device/express.h"
#include "device/fault/inject.h"
#include "device/progress/internal.h"
#include "device/queues/multicast.h"
#include "device/queues/xrc.h"
#include "device/stats/port_counters.h"
#include "device/tap.h"
#include "link/ring/lane_rings.h"

/* What is consumed before the sender hears of it, and can refill the ring while we go on. */
#define BATCH_PACKETS 64
#define BATCH_BYTES TURN_BYTES

/* A round frees the rings that wait for those it has drained. A QP seldom moves twice at once. */
#define MAX_ROUNDS 16

/* @qp is what has the packet's destination number, or NULL. */
static inline void deliver(struct engine *engine, struct ring_pair *pair, struct qp *qp,
			   const struct arrival *arrival)
{
	const struct packet *packet = &arrival->packet;

	if (unlikely(engine->is_tapped))
		tap_ring_arrival(pair, arrival);
	if (unlikely(packet->dest_qpn == MULTICAST_QPN)) {
		multicast_deliver(engine, arrival);
		return;
	}
	traffic_count_received(engine_counters(engine),
			       frame_tally(packet, qp ? qp->transport.attr.ah_attr.is_global :
							engine->port.is_ethernet));
	if (unlikely(!qp || qp->transport.service == SERVICE_XRC))
		qp = xrc_accept(engine, qp, arrival);
	if (unlikely(!qp)) {
		log_fault(opcode_service(packet->opcode) == SERVICE_UD ||
					  opcode_service(packet->opcode) == SERVICE_UC ?
				  RULE_MESSAGE_DROPPED :
				  RULE_QPN_MISMATCH,
			  packet->dest_qpn, "dropped a packet: no such QP exists");
		engine_count(engine, COUNTER_RECEIVE_DROPS, 1);
		return;
	}
	if (unlikely(qp->admitted_peer != pair->peer) && !route_admit(qp, pair)) {
		engine_count(engine, COUNTER_RECEIVE_DROPS, 1);
		return;
	}
	progress_deliver(qp, arrival);
}

/* Returns false if the packet has to stay in its ring, until another ring or lane is served. */
static inline bool take(struct engine *engine, struct ring_pair *pair,
			const struct arrival *arrival)
{
	struct qp *qp = qp_find(engine, arrival->packet.dest_qpn);

	if (unlikely(arrival->packet.opcode == OPCODE_RING_SWITCH))
		return side_may_pass(pair, &arrival->packet);
	if (unlikely(held_lane) && (!qp || qp_lane(qp) != held_lane))
		return false;
	if (likely(arrival->payload)) {
		if (!qp || !express_receive(qp, pair, arrival))
			deliver(engine, pair, qp, arrival);
	} else {
		engine_count(engine, COUNTER_RECEIVE_DROPS, 1);
		engine_count(engine, COUNTER_BAD_FRAMES, 1);
	}
	return true;
}

struct pass {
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

/* Returns true if it stopped only because the batch was full. */
static inline bool consume_batch(struct engine *engine, struct ring_pair *pair,
				 struct allowance *left, struct pass *pass)
{
	struct arrival arrival = { .slid = directory_lid(engine->session.directory, pair->host) };
	uint32_t count = 0, bytes = 0, end;

	while (count < BATCH_PACKETS && bytes < BATCH_BYTES && ring_has_packet(&pair->in)) {
		arrival.payload = ring_peek(&pair->in, &arrival.packet, &end);
		if (!spend_allowance(left, &arrival.packet))
			break;
		if (unlikely(!take(engine, pair, &arrival))) {
			pass->is_held_up = true;
			break;
		}
		bytes += arrival.payload ? arrival.packet.length : 0;
		ring_pop(&pair->in, &arrival.packet, end);
		count++;
	}
	engine_count(engine, COUNTER_PACKETS_RECEIVED, count);
	engine_count(engine, COUNTER_BYTES_RECEIVED, bytes);
	pass->has_moved |= count > 0;
	return count == BATCH_PACKETS || bytes >= BATCH_BYTES;
}

static void drain(struct engine *engine, struct ring_pair *pair, struct pass *pass)
{
	struct allowance left = { RING_SLOTS, RING_WINDOW, RING_BYTES };

	for (;;) {
		bool goes_on = consume_batch(engine, pair, &left, pass);

		progress_follow_up(engine);
		ring_release(&pair->in);
		pair_note_sent(pair);
		if (!goes_on)
			return;
		rings_announce(pair->lane);
	}
}

/* What a peer posted before it ended is still delivered. Its QPs here then time out. */
static void close_dead_link(struct engine *engine, struct ring_pair *main_pair)
{
	struct pass pass = { .is_held_up = true };

	sides_accept(&engine->rings, main_pair);
	for (int round = 0; round < MAX_ROUNDS && pass.is_held_up; round++) {
		pass.is_held_up = false;
		for_each_pair(pair, main_pair)
			drain(engine, pair, &pass);
	}
	inject_take_last_acks(engine, main_pair);
	for_each_pair(pair, main_pair) {
		list_for_each_safe(qp, &pair->waiting, struct qp, schedule.turn)
			make_ready(qp);
	}
	pair_close(&engine->rings, main_pair);
}

static uint32_t letters_sent(const struct engine *engine)
{
	const struct session *session = &engine->session;

	return atomic_load(&session->directory->letters[process_slot(session->self.process)]);
}

static void read_mail(struct engine *engine)
{
	int error;

	atomic_store(&engine->doorbell->mail, 0);
	engine->letters_read = letters_sent(engine);
	port_events_read(engine);
	error = rings_accept(&engine->rings);
	engine->mail_is_stuck = error && error != -EIO;
	list_for_each_safe(pair, &engine->rings.all, struct ring_pair, node) {
		if (pair_peer_is_dead(&engine->rings, pair))
			close_dead_link(engine, pair);
		else if (sides_accept(&engine->rings, pair))
			engine->mail_is_stuck = true;
	}
	if (engine->mail_is_stuck)
		keep_ticking(engine, &engine->lanes[0].progress);
	xrc_dismiss_guests(engine);
}

bool progress_check_mail(struct engine *engine)
{
	if (engine->letters_read == letters_sent(engine) && !atomic_load(&engine->doorbell->mail))
		return false;
	read_mail(engine);
	return true;
}

static inline void make_pass(struct engine *engine, struct pass *pass)
{
	if (unlikely(atomic_load_explicit(&engine->doorbell->mail, memory_order_relaxed)) &&
	    !engine_defer())
		read_mail(engine);
	if (unlikely(engine->roce))
		pass->has_moved = roce_run(engine);
	if (unlikely(engine->injector))
		pass->has_moved |= inject_run(engine);
	for_each_held_lane(lane, engine) {
		list_for_each(pair, &lane->rings->all, struct ring_pair, lane_node) {
			ring_reclaim(&pair->out);
			if (ring_has_packet(&pair->in))
				drain(engine, pair, pass);
			if (unlikely(!list_empty(&pair->waiting)))
				pass->has_moved |= serve_waiting(engine, pair);
		}
		if (unlikely(progress_has_backlog(&lane->progress)))
			pass->has_moved |= serve_ready(engine, lane);
	}
}

/* Callers count on one call to execute all that the rings hold. */
__attribute__((noinline)) static void pass_ring_switchs(struct engine *engine)
{
	struct pass pass = { true, true };

	for (int round = 0; round < MAX_ROUNDS && pass.has_moved && pass.is_held_up; round++) {
		pass = (struct pass){ 0 };
		make_pass(engine, &pass);
	}
}

bool progress_run(struct engine *engine)
{
	struct pass pass = { 0 };

	make_pass(engine, &pass);
	if (unlikely(pass.is_held_up) && !engine_defer() && pass.has_moved)
		pass_ring_switchs(engine);
	return pass.has_moved;
}
