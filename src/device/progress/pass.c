/* A pass: takes the agent's notices and the link's packets, and lets waiting QPs send. */
#include "device/progress/internal.h"

static uint32_t notices_sent(const struct engine *engine)
{
	const struct session *session = &engine->session;

	return atomic_load(&session->directory->notice_counts[process_slot(session->self.process)]);
}

static void take_notices(struct engine *engine)
{
	atomic_store(&engine->doorbell->has_notice, 0);
	engine->notices_taken = notices_sent(engine);
	engine_ops.take_notices(engine);
	ring_link_update(&engine->links.rings, &engine->lanes[0].link);
	engine_ops.forget_peers(engine);
}

bool progress_check_notices(struct engine *engine)
{
	if (engine->notices_taken == notices_sent(engine) &&
	    !atomic_load(&engine->doorbell->has_notice))
		return false;
	take_notices(engine);
	return true;
}

bool progress_run(struct engine *engine)
{
	bool has_moved = false;

	if (unlikely(atomic_load_explicit(&engine->doorbell->has_notice, memory_order_relaxed)) &&
	    !engine_defer())
		take_notices(engine);
	for_each_held_lane(lane, engine) {
		struct link *link = engine->links.top;

		has_moved |= link->ops->receive(link, &lane->link);
		if (unlikely(progress_has_backlog(&lane->progress)))
			has_moved |= serve_ready(lane);
	}
	return has_moved;
}

void progress_drain(struct engine *engine)
{
	if (!engine_enter(engine)) {
		progress_run(engine);
		engine_leave(engine);
	}
}
