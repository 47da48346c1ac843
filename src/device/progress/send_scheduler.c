/* Gives QPs their turns at sending. */
#include "device/fault/inject.h"
#include "device/progress/internal.h"

/* How many turns one pass gives, which bounds the time for which it holds the lock. */
#define PASS_TURNS 64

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

void progress_move(struct qp *qp, struct lane *lane)
{
	_Atomic uint8_t *shown = &qp->engine->session.view->qp_lanes[qp->numbered.index];

	qp->lane = lane;
	qp->trail.track.pair = NULL;
	atomic_store_explicit(shown, lane->index, memory_order_relaxed);
	if (list_linked(&qp->schedule.turn))
		make_ready(qp);
	if (list_linked(&qp->schedule.timed)) {
		list_remove(&qp->schedule.timed);
		give_ticks(qp);
	}
}

static void wait_for_room(struct engine *engine, struct qp *qp, struct ring_pair *pair)
{
	list_append(&pair->waiting, &qp->schedule.turn);
	if (!pair->wants_room) {
		/* Room may have come before the peer could see this, so a pass must look again. */
		pair_want_room(pair, true);
		wakeup_request(engine);
	}
	keep_ticking(engine, progress_of(qp));
}

static void wait_for_way(struct engine *engine, struct qp *qp)
{
	struct ring_pair *full_pair = qp_lane(qp)->outgoing.full_pair;

	if (full_pair)
		wait_for_room(engine, qp, full_pair);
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
bool serve_waiting(struct engine *engine, struct ring_pair *pair)
{
	bool moved = false;

	for (int turns = 0; turns < PASS_TURNS; turns++) {
		struct qp *qp = list_first(&pair->waiting, struct qp, schedule.turn);
		uint32_t position = pair->out.position;
		enum transmit_result result;

		if (!qp)
			break;
		list_remove(&qp->schedule.turn);
		qp->schedule.has_turn = true;
		result = take_turn(engine, qp);
		qp->schedule.has_turn = false;
		if (result != TRANSMIT_BLOCKED || pair->out.position != position) {
			moved = true;
		} else if (qp_lane(qp)->outgoing.full_pair == pair) {
			/* It got nothing, and so keeps its place. */
			list_remove(&qp->schedule.turn);
			list_append(pair->waiting.next, &qp->schedule.turn);
			break;
		}
	}
	if (list_empty(&pair->waiting))
		pair_want_room(pair, false);
	return moved;
}

bool serve_ready(struct engine *engine, struct lane *lane)
{
	struct list *ready = &lane->progress.ready;
	struct list round;
	struct qp *qp;

	if (list_empty(ready))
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
	touch(qp);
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
