/* The ticks: QPs' timers, and the watch on peers that do not consume. */
#include "device/fault/inject.h"
#include "device/progress/internal.h"

#define MIN_TICK_NS (20 * NS_PER_US)
/* Ticks go on for a while after the last request, since starting them costs a wake-up. */
#define IDLE_TICKS 8

void progress_expect(struct qp *qp)
{
	keep_ticking(qp->engine, progress_of(qp));
}

void progress_tick_by(const struct qp *qp, uint64_t deadline_ns)
{
	tick_by(qp->engine, progress_of(qp), deadline_ns);
}

/* Unreliable QPs may drop their packets now, and must not stay behind a reliable one that waits. */
static void release_unreliable(struct ring_pair *pair)
{
	list_for_each_safe(qp, &pair->waiting, struct qp, schedule.turn) {
		if (!transport_is_reliable(&qp->transport))
			make_ready(qp);
	}
}

/* Returns whether any QP is waiting for room. */
static bool watch_links(struct engine *engine, struct lane *lane, uint64_t now_ns)
{
	bool has_waiters = false;

	list_for_each(pair, &lane->rings->all, struct ring_pair, lane_node) {
		pair_watch(&engine->rings, pair, now_ns);
		if (pair_is_stalled(pair))
			release_unreliable(pair);
		has_waiters |= !list_empty(&pair->waiting);
	}
	return has_waiters;
}

/* The agent tells of a peer's end, but may have ended itself. */
static bool needs_mail(const struct engine *engine, const struct lane *lane)
{
	list_for_each(pair, &lane->rings->all, struct ring_pair, lane_node) {
		if (pair_peer_is_dead(&engine->rings, pair))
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
		atomic_store(&engine->doorbell->mail, 1);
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
