/* Gives QPs their turns at sending. */
#include "device/progress/internal.h"

/* What a QP may send before the next has its turn. */
#define TURN_BYTES (4 * RING_MAX_PAYLOAD)
/* How many turns one pass gives, which bounds the time for which it holds the lock. */
#define PASS_TURNS 64

void schedule_init(struct schedule *schedule, struct engine *engine, struct transport *transport)
{
	schedule->flow = (struct flow){
		.transport = transport,
		.ordinal = engine->flow_count++,
	};
	flow_place(&schedule->flow, &engine->lanes[0].link, 0);
	list_init(&schedule->flow.waiting);
	list_init(&schedule->ready);
	list_init(&schedule->touched);
	list_init(&schedule->timed);
	transport->link = &engine->links.top;
	transport->flow = &schedule->flow;
}

void schedule_close(struct schedule *schedule)
{
	struct link *link = *schedule->flow.transport->link;

	link->ops->close(link, &schedule->flow);
	list_remove(&schedule->ready);
	list_remove(&schedule->touched);
	list_remove(&schedule->timed);
}

static inline void give_ticks(struct schedule *schedule)
{
	struct lane *lane = lane_of_schedule(schedule);

	if (!list_linked(&schedule->timed))
		list_append(&lane->progress.timed, &schedule->timed);
	keep_ticking(lane);
}

void schedule_move(struct schedule *schedule, struct lane *lane)
{
	flow_place(&schedule->flow, &lane->link, schedule->flow.rail);
	schedule->flow.ring.pair = NULL;
	if (schedule_is_queued(schedule)) {
		list_remove(&schedule->flow.waiting);
		make_ready(schedule);
	}
	if (list_linked(&schedule->timed)) {
		list_remove(&schedule->timed);
		give_ticks(schedule);
	}
}

/* A paced packet costs a system call, beside which reading the clock is nothing. */
static void watch_pacer(struct schedule *schedule)
{
	tick_by(lane_of_schedule(schedule), pacer_watch(schedule->flow.transport, clock_now_ns()));
}

__attribute__((noinline)) static void end_turn(struct schedule *schedule,
					       enum transmit_result result)
{
	struct transport *transport = schedule->flow.transport;

	if (unlikely(result == TRANSMIT_MORE))
		make_ready(schedule);
	if (unlikely(transport->pacer.path))
		watch_pacer(schedule);
	if (transport_needs_ticks(transport))
		give_ticks(schedule);
	engine_ops.show_progress(schedule);
}

static inline void take_turn(struct schedule *schedule)
{
	enum transmit_result result =
		unlikely(schedule->needs_all_lanes) && engine_defer() ?
			TRANSMIT_MORE :
			transport_transmit(schedule->flow.transport, TURN_BYTES);

	/* A QP that is on that list has its ticks, and keeps them going. */
	if (unlikely(result != TRANSMIT_SENT || !list_linked(&schedule->timed)))
		end_turn(schedule, result);
}

void progress_send(struct schedule *schedule)
{
	/* A QP that has failed has only completions to make, and needs no room for those. */
	if (likely(!schedule_is_queued(schedule)) ||
	    transport_state(schedule->flow.transport) >= IBV_QPS_SQE)
		take_turn(schedule);
}

void progress_resume(struct link_user *user, struct flow *flow)
{
	struct schedule *schedule = container_of(flow, struct schedule, flow);

	list_remove(&schedule->ready);
	take_turn(schedule);
}

bool serve_ready(struct lane *lane)
{
	struct list *ready = &lane->progress.ready;
	struct schedule *schedule;
	struct list round;

	if (list_empty(ready))
		return false;
	list_init(&round);
	list_splice(&round, ready);
	for (int turns = 0;
	     turns < PASS_TURNS && (schedule = list_first(&round, struct schedule, ready));
	     turns++) {
		list_remove(&schedule->ready);
		take_turn(schedule);
	}
	list_splice(&round, ready);
	list_splice(ready, &round);
	return true;
}

void progress_deliver(struct schedule *schedule, const struct arrival *arrival)
{
	struct transport *transport = schedule->flow.transport;

	transport_receive(transport, arrival);
	/* Replying at once keeps a later WRITE from showing through an earlier small READ. */
	if (unlikely(transport->responder.due_replies))
		progress_send(schedule);
	if (!list_linked(&schedule->touched))
		list_append(&lane_of_schedule(schedule)->progress.touched, &schedule->touched);
}

/* Follows up the packets that a QP has received. */
static void respond(struct engine *engine, struct schedule *schedule)
{
	struct transport *transport = schedule->flow.transport;

	transport_acknowledge(transport);
	if (transport_has_output(transport))
		progress_send(schedule);
	engine_ops.show_progress(schedule);
	if (unlikely(transport_needs_tick_now(transport))) {
		give_ticks(schedule);
		tick_by(lane_of_schedule(schedule),
			transport_tick(transport, clock_now_ns(), false));
	}
	if (unlikely(transport->pacer.path))
		watch_pacer(schedule);
}

/* One acknowledgement for each QP, before the lock lets anyone see a completion. */
void progress_follow_up(struct link_user *user)
{
	struct engine *engine = engine_of_user(user);
	struct schedule *schedule;

	for_each_held_lane(lane, engine) {
		while ((schedule = list_first(&lane->progress.touched, struct schedule, touched))) {
			list_remove(&schedule->touched);
			respond(engine, schedule);
		}
	}
}
