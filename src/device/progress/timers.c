/* The ticks: the QPs' timers, and the link's. */
#include "device/progress/internal.h"

#define MIN_TICK_NS (20 * NS_PER_US)
/* Ticks go on for a while after the last request, since starting them costs a wake-up. */
#define IDLE_TICKS 8

void progress_expect(struct schedule *schedule)
{
	keep_ticking(lane_of_schedule(schedule));
}

void progress_wake_by(struct link_user *user, struct link_lane *link_lane, uint64_t deadline_ns)
{
	struct lane *lane = container_of(link_lane, struct lane, link);

	if (deadline_ns) {
		tick_by(lane, deadline_ns);
	} else {
		wakeup_request(lane->engine);
		keep_ticking(lane);
	}
}

/* Returns the earliest deadline. */
static uint64_t tick_qps(struct progress *progress, struct link *link, uint64_t now_ns)
{
	uint64_t earliest_ns = NEVER;

	list_for_each_safe(schedule, &progress->timed, struct schedule, timed) {
		struct transport *transport = schedule->flow.transport;
		bool answer_may_come = link->ops->answer_may_come(link, &schedule->flow);

		earliest_ns =
			min_u64(earliest_ns, transport_tick(transport, now_ns, answer_may_come));
		if (transport_has_output(transport) && !schedule_is_queued(schedule))
			make_ready(schedule);
		if (!transport_needs_ticks(transport))
			list_remove(&schedule->timed);
	}
	return earliest_ns;
}

static bool has_timeout_due(const struct progress *progress, uint64_t now_ns)
{
	list_for_each(schedule, &progress->timed, struct schedule, timed) {
		if (transport_times_out_by(schedule->flow.transport, now_ns))
			return true;
	}
	return false;
}

static void tick_link(struct lane *lane, uint64_t now_ns)
{
	struct link *link = lane->engine->links.top;

	link->ops->tick(link, &lane->link, now_ns);
}

static void tick_lane(struct engine *engine, struct lane *lane, uint64_t now_ns)
{
	struct progress *progress = &lane->progress;
	uint64_t deadline_ns;

	/* The answer may lie in a ring of the lane that the QP was in before. */
	if (held_lane && has_timeout_due(progress, now_ns) && engine_defer())
		return;
	if (!list_empty(&progress->timed))
		progress->idle_ticks = 0;
	/* No timer may end while its answer lies in a ring, however long we were stopped. */
	progress_run(engine);

	deadline_ns = min_u64(tick_qps(progress, engine->links.top, now_ns), now_ns + TICK_NS);
	progress->next_tick_ns = NEVER;
	if (++progress->idle_ticks < IDLE_TICKS)
		tick_by(lane, max_u64(deadline_ns, now_ns + MIN_TICK_NS));
	tick_link(lane, now_ns);
	serve_ready(lane);
	link_stack_tidy(&engine->links);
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
			tick_link(lane, now_ns);
	}
	progress_tick(engine, now_ns);
}
