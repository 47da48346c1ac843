/* What a thread owes to others as it lets go of the engine, or of a lane. */
#include "device/engine/engine.h"

static inline void flush_lane(struct engine *engine, struct lane *lane)
{
	if (unlikely(link_stack_flush(&engine->links, &lane->link)))
		wakeup_note_slow_call(engine);
	if (unlikely(progress_has_backlog(&lane->progress)))
		wakeup_request(engine);
}

__attribute__((noinline)) static void leave_slowly(struct engine *engine)
{
	struct doorbell *doorbell = engine->doorbell;
	unsigned int sleepers;

	while (engine->has_overrun) {
		engine->has_overrun = false;
		engine_ops.fail_after_overrun(engine);
	}
	for_each_lane(lane, engine)
		flush_lane(engine, lane);
	if (engine->balance.is_wanted)
		lanes_reopen(engine);

	/* Woken under the lock, our own threads would only run into it. */
	sleepers = engine->wakeup.to_wake;
	engine->wakeup.to_wake = 0;
	lock_release(&engine->lock);
	for (; sleepers; sleepers &= sleepers - 1)
		doorbell_ring(doorbell, (enum sleeper)__builtin_ctz(sleepers));
}

static void leave_lane(struct engine *engine)
{
	struct lane *lane = held_lane;
	bool needs_engine = lane->link.needs_all;

	link_stack_flush(&engine->links, &lane->link);
	lane->link.is_alone = lane->link.needs_all = false;
	held_lane = NULL;
	lock_release_quickly(&lane->lock);
	if (unlikely(needs_engine) && !engine_enter(engine)) {
		engine_ops.catch_up(engine);
		leave_slowly(engine);
	}
}

void engine_leave_any(struct engine *engine)
{
	if (unlikely(held_lane)) {
		leave_lane(engine);
		return;
	}
	if (likely(engine->links.rings.lane_count == 1)) {
		flush_lane(engine, engine->lanes);
		if (likely(!engine->wakeup.to_wake && !engine->has_overrun)) {
			lock_release_quickly(&engine->lock);
			return;
		}
	}
	leave_slowly(engine);
}

int engine_call_agent(struct engine *engine, struct message *message, size_t reply_size)
{
	int error;

	engine_leave(engine);
	error = session_call(&engine->session, message, reply_size, 0);
	engine_lock(engine);
	return error;
}
