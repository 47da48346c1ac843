#include "device/progress.h"

#include "base/clock.h"
#include "base/log.h"
#include "device/inject.h"
#include "device/multicast.h"
#include "device/qp.h"
#include "device/tap.h"
#include "device/traffic.h"
#include "device/xrc.h"
#include "link/side.h"

/* What a QP may send before the next has its turn. */
#define TURN_BYTES (4 * RING_MAX_PAYLOAD)
/* How many turns one pass gives, which bounds the time for which it holds the lock. */
#define PASS_TURNS 64
/* What is consumed before the sender hears of it, and can refill the ring while we go on. */
#define BATCH_PACKETS 64
#define BATCH_BYTES TURN_BYTES

/* A round frees the rings that wait for those it has drained. A QP seldom moves twice at once. */
#define MAX_ROUNDS 16

/*
 * Reading the clock would cost a small message a quarter of its latency, so sending starts no
 * timer. Instead, while requests are outstanding, a tick looks for QPs that have not moved.
 */
#define TICK_NS (8 * NS_PER_MS)
#define MIN_TICK_NS (20 * NS_PER_US)
/* Ticks go on for a while after the last request, since starting them costs a wake-up. */
#define IDLE_TICKS 8

void progress_init(struct progress *progress)
{
	list_init(&progress->ready);
	list_init(&progress->touched);
	list_init(&progress->timed);
	progress->next_tick_ns = NEVER;
}

void progress_add(struct qp *qp)
{
	list_init(&qp->schedule.turn);
	list_init(&qp->schedule.touched);
	list_init(&qp->schedule.timed);
}

void progress_remove(struct qp *qp)
{
	inject_forget(qp);
	list_remove(&qp->schedule.turn);
	list_remove(&qp->schedule.touched);
	list_remove(&qp->schedule.timed);
}

static void tick_by(struct engine *engine, struct progress *progress, uint64_t deadline_ns)
{
	if (deadline_ns < progress->next_tick_ns) {
		progress->next_tick_ns = deadline_ns;
		attention_by(engine, deadline_ns);
	}
}

static inline void keep_ticking(struct engine *engine, struct progress *progress)
{
	progress->idle_ticks = 0;
	if (unlikely(progress->next_tick_ns == NEVER))
		tick_by(engine, progress, clock_now_ns() + TICK_NS);
}

static inline struct progress *progress_of(const struct qp *qp)
{
	return &qp_lane(qp)->progress;
}

void progress_tick_by(const struct qp *qp, uint64_t deadline_ns)
{
	tick_by(qp->engine, progress_of(qp), deadline_ns);
}

static inline void give_ticks(struct qp *qp)
{
	struct progress *progress = progress_of(qp);

	if (!list_linked(&qp->schedule.timed))
		list_append(&progress->timed, &qp->schedule.timed);
	keep_ticking(qp->engine, progress);
}

static void make_ready(struct qp *qp)
{
	list_remove(&qp->schedule.turn);
	list_append(&progress_of(qp)->ready, &qp->schedule.turn);
}

void progress_move(struct qp *qp, struct lane *lane)
{
	_Atomic uint8_t *shown = &qp->engine->session.view->qp_lanes[qp->numbered.index];

	qp->lane = lane;
	qp->trail.track.link = NULL;
	atomic_store_explicit(shown, lane->index, memory_order_relaxed);
	if (list_linked(&qp->schedule.turn))
		make_ready(qp);
	if (list_linked(&qp->schedule.timed)) {
		list_remove(&qp->schedule.timed);
		give_ticks(qp);
	}
}

static void wait_for_room(struct engine *engine, struct qp *qp, struct link *link)
{
	list_append(&link->waiting, &qp->schedule.turn);
	link_widen(link);
	if (!link->wants_room) {
		/* Room may have come before the peer could see this, so a pass must look again. */
		link_want_room(link, true);
		attention_request(engine);
	}
	keep_ticking(engine, progress_of(qp));
}

static void wait_for_way(struct engine *engine, struct qp *qp)
{
	struct link *full_link = qp_lane(qp)->outgoing.full_link;

	if (full_link)
		wait_for_room(engine, qp, full_link);
	else if (engine_defer())
		make_ready(qp); /* Its link has to be opened. */
	else
		roce_wait_for_room(qp);
}

/* A packet on UDP costs a system call, beside which reading the clock is nothing. */
static void watch_pacer(struct engine *engine, struct qp *qp)
{
	roce_note_waiting(qp);
	tick_by(engine, progress_of(qp), pacer_watch(&qp->transport, clock_now_ns()));
}

static enum transmit_result take_turn(struct engine *engine, struct qp *qp)
{
	enum transmit_result result = unlikely(engine->injector) ?
					      inject_transmit(qp, TURN_BYTES) :
					      transport_transmit(&qp->transport, TURN_BYTES);

	if (unlikely(result == TRANSMIT_MORE))
		make_ready(qp);
	else if (unlikely(result == TRANSMIT_BLOCKED))
		wait_for_way(engine, qp);
	if (unlikely(qp->transport.pacer.path))
		watch_pacer(engine, qp);

	if (transport_needs_ticks(&qp->transport))
		give_ticks(qp);
	qp_show_debt(qp);
	return result;
}

void progress_send(struct qp *qp)
{
	/* A QP that has failed has only completions to make, and needs no room for those. */
	if (unlikely(transport_state(&qp->transport) >= IBV_QPS_SQE))
		list_remove(&qp->schedule.turn);
	if (likely(!list_linked(&qp->schedule.turn)))
		take_turn(qp->engine, qp);
}

/* Gives each QP that waits for @link a turn, in order, for as long as there is room. */
static bool serve_waiting(struct engine *engine, struct link *link)
{
	bool moved = false;

	for (int turns = 0; turns < PASS_TURNS; turns++) {
		struct qp *qp = list_first(&link->waiting, struct qp, schedule.turn);
		uint32_t position = link->out.position;
		enum transmit_result result;

		if (!qp)
			break;
		list_remove(&qp->schedule.turn);
		qp->schedule.has_turn = true;
		result = take_turn(engine, qp);
		qp->schedule.has_turn = false;
		if (result != TRANSMIT_BLOCKED || link->out.position != position) {
			moved = true;
		} else if (qp_lane(qp)->outgoing.full_link == link) {
			/* It got nothing, and so keeps its place. */
			list_remove(&qp->schedule.turn);
			list_append(link->waiting.next, &qp->schedule.turn);
			break;
		}
	}
	if (list_empty(&link->waiting))
		link_want_room(link, false);
	return moved;
}

static bool serve_ready(struct engine *engine, struct lane *lane)
{
	struct list *ready = &lane->progress.ready;
	struct list round;
	struct qp *qp;

	if (likely(list_empty(ready)))
		return false;
	list_init(&round);
	list_splice(&round, ready);
	for (int turns = 0;
	     turns < PASS_TURNS && (qp = list_first(&round, struct qp, schedule.turn)); turns++) {
		list_remove(&qp->schedule.turn);
		take_turn(engine, qp);
	}
	list_splice(&round, ready);
	list_splice(ready, &round);
	return true;
}

/* Follows up the packets that a QP has received. */
static void respond(struct engine *engine, struct qp *qp)
{
	struct transport *transport = &qp->transport;

	transport_acknowledge(transport);
	if (transport_has_output(transport))
		progress_send(qp);
	qp_show_debt(qp);
	if (unlikely(transport_needs_tick_now(transport))) {
		give_ticks(qp);
		tick_by(engine, progress_of(qp), transport_tick(transport, clock_now_ns(), false));
	}
	if (unlikely(transport->pacer.path))
		watch_pacer(engine, qp);
}

void progress_deliver(struct qp *qp, const struct arrival *arrival)
{
	transport_receive(&qp->transport, arrival);
	OBSERVE(packet_received, qp);
	/* Replying at once keeps a later WRITE from showing through an earlier small READ. */
	if (unlikely(qp->transport.responder.due_replies))
		progress_send(qp);
	if (!list_linked(&qp->schedule.touched))
		list_append(&progress_of(qp)->touched, &qp->schedule.touched);
}

/* One acknowledgement for each QP, before the lock lets anyone see a completion. */
void progress_follow_up(struct engine *engine)
{
	struct qp *qp;

	for_each_held_lane(lane, engine) {
		while ((qp = list_first(&lane->progress.touched, struct qp, schedule.touched))) {
			list_remove(&qp->schedule.touched);
			respond(engine, qp);
		}
	}
}

/* @qp is what has the packet's destination number, or NULL. */
static inline void deliver(struct engine *engine, struct link *link, struct qp *qp,
			   const struct arrival *arrival)
{
	const struct packet *packet = &arrival->packet;

	if (unlikely(engine->is_tapped))
		tap_ring_arrival(link, arrival);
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
	if (unlikely(qp->admitted_peer != link->peer) && !route_admit(qp, link)) {
		engine_count(engine, COUNTER_RECEIVE_DROPS, 1);
		return;
	}
	progress_deliver(qp, arrival);
}

/* Returns false if the packet has to stay in its ring, until another ring or lane is served. */
static inline bool take(struct engine *engine, struct link *link, const struct arrival *arrival)
{
	struct qp *qp = qp_find(engine, arrival->packet.dest_qpn);

	if (unlikely(arrival->packet.opcode == OPCODE_SIGNPOST))
		return side_may_pass(link, &arrival->packet);
	if (unlikely(held_lane) && (!qp || qp_lane(qp) != held_lane))
		return false;
	if (likely(arrival->payload)) {
		deliver(engine, link, qp, arrival);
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
static inline bool consume_batch(struct engine *engine, struct link *link, struct allowance *left,
				 struct pass *pass)
{
	struct arrival arrival = { .slid = directory_lid(engine->session.directory, link->host) };
	uint32_t count = 0, bytes = 0, end;

	while (count < BATCH_PACKETS && bytes < BATCH_BYTES && ring_has_packet(&link->in)) {
		arrival.payload = ring_peek(&link->in, &arrival.packet, &end);
		if (!spend_allowance(left, &arrival.packet))
			break;
		if (unlikely(!take(engine, link, &arrival))) {
			pass->is_held_up = true;
			break;
		}
		bytes += arrival.payload ? arrival.packet.length : 0;
		ring_pop(&link->in, &arrival.packet, end);
		count++;
	}
	engine_count(engine, COUNTER_PACKETS_RECEIVED, count);
	engine_count(engine, COUNTER_BYTES_RECEIVED, bytes);
	pass->has_moved |= count > 0;
	return count == BATCH_PACKETS || bytes >= BATCH_BYTES;
}

static void drain(struct engine *engine, struct link *link, struct pass *pass)
{
	struct allowance left = { RING_SLOTS, RING_WINDOW, RING_BYTES };

	for (;;) {
		bool goes_on = consume_batch(engine, link, &left, pass);

		progress_follow_up(engine);
		ring_release(&link->in);
		link_note_news(link);
		if (!goes_on)
			return;
		links_announce(link->lane);
	}
}

/* What a peer posted before it ended is still delivered. Its QPs here then time out. */
static void close_dead_link(struct engine *engine, struct link *main_link)
{
	struct pass pass = { .is_held_up = true };

	sides_accept(&engine->links, main_link);
	for (int round = 0; round < MAX_ROUNDS && pass.is_held_up; round++) {
		pass.is_held_up = false;
		for_each_way(link, main_link)
			drain(engine, link, &pass);
	}
	inject_take_last_acks(engine, main_link);
	for_each_way(link, main_link) {
		list_for_each_safe(qp, &link->waiting, struct qp, schedule.turn)
			make_ready(qp);
	}
	link_close(&engine->links, main_link);
}

static uint32_t letters_sent(const struct engine *engine)
{
	const struct session *session = &engine->session;

	return atomic_load(&session->directory->letters[process_slot(session->self.process)]);
}

static void read_mail(struct engine *engine)
{
	int error;

	atomic_store(&attention_doorbell(engine)->mail, 0);
	engine->letters_read = letters_sent(engine);
	news_read(engine);
	error = links_accept(&engine->links);
	engine->mail_is_stuck = error && error != -EIO;
	list_for_each_safe(link, &engine->links.all, struct link, node) {
		if (link_peer_is_dead(&engine->links, link))
			close_dead_link(engine, link);
		else if (sides_accept(&engine->links, link))
			engine->mail_is_stuck = true;
	}
	if (engine->mail_is_stuck)
		keep_ticking(engine, &engine->lanes[0].progress);
	xrc_dismiss_guests(engine);
}

bool progress_check_mail(struct engine *engine)
{
	if (engine->letters_read == letters_sent(engine) &&
	    !atomic_load(&attention_doorbell(engine)->mail))
		return false;
	read_mail(engine);
	return true;
}

static inline struct pass make_pass(struct engine *engine)
{
	struct pass pass = { 0 };

	if (unlikely(atomic_load_explicit(&attention_doorbell(engine)->mail,
					  memory_order_relaxed)) &&
	    !engine_defer())
		read_mail(engine);
	if (unlikely(engine->roce))
		pass.has_moved = roce_run(engine);
	if (unlikely(engine->injector))
		pass.has_moved |= inject_run(engine);
	for_each_held_lane(lane, engine) {
		list_for_each(link, &lane->links->all, struct link, lane_node) {
			ring_reclaim(&link->out);
			if (ring_has_packet(&link->in))
				drain(engine, link, &pass);
			if (unlikely(!list_empty(&link->waiting)))
				pass.has_moved |= serve_waiting(engine, link);
		}
		pass.has_moved |= serve_ready(engine, lane);
	}
	return pass;
}

/* Callers count on one call to execute all that the rings hold. */
__attribute__((noinline)) static void pass_signposts(struct engine *engine)
{
	struct pass pass = { true, true };

	for (int round = 0; round < MAX_ROUNDS && pass.has_moved && pass.is_held_up; round++)
		pass = make_pass(engine);
}

bool progress_run(struct engine *engine)
{
	struct pass pass = make_pass(engine);

	if (unlikely(pass.is_held_up) && !engine_defer() && pass.has_moved)
		pass_signposts(engine);
	return pass.has_moved;
}

/* Unreliable QPs may drop their packets now, and must not stay behind a reliable one that waits. */
static void release_unreliable(struct link *link)
{
	list_for_each_safe(qp, &link->waiting, struct qp, schedule.turn) {
		if (!transport_is_reliable(&qp->transport))
			make_ready(qp);
	}
}

/* Returns whether any QP is waiting for room. */
static bool watch_links(struct engine *engine, struct lane *lane, uint64_t now_ns)
{
	bool has_waiters = false;

	list_for_each(link, &lane->links->all, struct link, lane_node) {
		link_watch(&engine->links, link, now_ns);
		if (link_is_stalled(link))
			release_unreliable(link);
		has_waiters |= !list_empty(&link->waiting);
	}
	return has_waiters;
}

/* The agent tells of a peer's end, but may have ended itself. */
static bool needs_mail(const struct engine *engine, const struct lane *lane)
{
	list_for_each(link, &lane->links->all, struct link, lane_node) {
		if (link_peer_is_dead(&engine->links, link))
			return true;
	}
	return engine->mail_is_stuck;
}

/* Returns the earliest deadline. */
static uint64_t tick_qps(struct progress *progress, uint64_t now_ns)
{
	uint64_t earliest_ns = NEVER;

	list_for_each_safe(qp, &progress->timed, struct qp, schedule.timed) {
		struct transport *transport = &qp->transport;
		uint64_t deadline_ns = transport_tick(
			transport, now_ns, qp->holds_request || route_answer_may_come(qp));

		earliest_ns = min_u64(earliest_ns, deadline_ns);
		if (transport_has_output(transport) && !list_linked(&qp->schedule.turn))
			make_ready(qp);
		if (!transport_needs_ticks(transport))
			list_remove(&qp->schedule.timed);
	}
	return earliest_ns;
}

static bool has_timeout_due(const struct progress *progress, uint64_t now_ns)
{
	list_for_each(qp, &progress->timed, struct qp, schedule.timed) {
		if (transport_times_out_by(&qp->transport, now_ns))
			return true;
	}
	return false;
}

static void tick_lane(struct engine *engine, struct lane *lane, uint64_t now_ns)
{
	struct progress *progress = &lane->progress;
	uint64_t deadline_ns;

	/* The answer may lie in a ring of the lane that the QP was in before. */
	if (held_lane && has_timeout_due(progress, now_ns) && engine_defer())
		return;
	if (needs_mail(engine, lane))
		atomic_store(&attention_doorbell(engine)->mail, 1);
	if (watch_links(engine, lane, now_ns) || !list_empty(&progress->timed))
		progress->idle_ticks = 0;
	/* No timer may end while its answer lies in a ring, however long we were stopped. */
	progress_run(engine);

	deadline_ns = min_u64(tick_qps(progress, now_ns), now_ns + TICK_NS);
	progress->next_tick_ns = NEVER;
	if (++progress->idle_ticks < IDLE_TICKS)
		tick_by(engine, progress, max_u64(deadline_ns, now_ns + MIN_TICK_NS));
	if (engine->injector)
		tick_by(engine, progress, inject_deadline_ns(engine));
	serve_ready(engine, lane);
}

void progress_tick(struct engine *engine, uint64_t now_ns)
{
	for_each_held_lane(lane, engine) {
		if (now_ns >= lane->progress.next_tick_ns)
			tick_lane(engine, lane, now_ns);
	}
}

uint64_t progress_next_tick_ns(struct engine *engine)
{
	uint64_t next_ns = NEVER;

	for_each_lane(lane, engine)
		next_ns = min_u64(next_ns, lane->progress.next_tick_ns);
	return next_ns;
}

void progress_chase(struct engine *engine, uint64_t now_ns)
{
	for_each_held_lane(lane, engine) {
		if (lane->progress.next_tick_ns != NEVER)
			watch_links(engine, lane, now_ns);
	}
	progress_tick(engine, now_ns);
}
