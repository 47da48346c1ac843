#include "device/engine/lane.h"

#include "base/clock.h"
#include "base/log.h"
#include "device/engine/engine.h"
#include "device/observer.h"

/* The holder may have lost its core, and gets one sooner if those who need its lock sleep. */
#define TRIES_BEFORE_WAITING 64

_Thread_local struct lane *held_lane __attribute__((tls_model("initial-exec")));

static void progress_init(struct progress *progress)
{
	list_init(&progress->ready);
	list_init(&progress->touched);
	list_init(&progress->timed);
	progress->next_tick_ns = NEVER;
}

void lanes_init(struct engine *engine)
{
	for (uint8_t index = 0; index < MAX_LANES; index++) {
		struct lane *lane = &engine->lanes[index];

		lane->engine = engine;
		lane->link.index = index;
		lane->link.counters = &engine->session.view->lanes[index];
		progress_init(&lane->progress);
	}
}

void lanes_close(struct engine *engine)
{
	/* Whoever takes a lane's lock after us sees this, and lets go again. */
	atomic_store_explicit(&engine->is_parallel, false, memory_order_relaxed);
	for_each_lane(lane, engine) {
		lock_acquire(&lane->lock);
		lock_release(&lane->lock);
	}
}

bool lanes_are_mine(const struct engine *engine)
{
	for (int index = 0; index < MAX_LANES; index++) {
		if (lock_is_mine(&engine->lanes[index].lock))
			return true;
	}
	return false;
}

/* Called with the lock of @lane. Releases it if the engine has joined up, or the object moved. */
static bool stay(struct engine *engine, struct lane *lane, struct lane *_Atomic *home)
{
	if (engine_is_parallel(engine) && *home == lane) {
		held_lane = lane;
		lane->link.is_alone = true;
		return true;
	}
	lock_release(&lane->lock);
	return false;
}

int lane_enter(struct engine *engine, struct lane *_Atomic *home)
{
	for (;;) {
		struct lane *lane = *home;
		bool is_parallel = engine_is_parallel(engine);
		struct lock *lock = is_parallel ? &lane->lock : &engine->lock;

		if (unlikely(held_lane || !lock_grab(lock))) {
			if (engine_is_mine(engine))
				return -EDEADLK;
			lock_wait(lock);
		}
		if (is_parallel ? stay(engine, lane, home) : engine_stay_whole(engine))
			return 0;
	}
}

bool lane_try_alone(struct engine *engine, struct lane *_Atomic *home)
{
	struct lane *lane = *home;

	return !held_lane && engine_is_parallel(engine) && lock_try(&lane->lock) &&
	       stay(engine, lane, home);
}

bool lane_try(struct engine *engine, struct lane *_Atomic *home)
{
	static _Thread_local unsigned int failures __attribute__((tls_model("initial-exec")));

	if (lane_try_alone(engine, home)) {
		failures = 0;
		return true;
	}
	return ++failures % TRIES_BEFORE_WAITING == 0 && !lane_enter(engine, home);
}

/* The checker, like a wrapped link, needs the whole engine for each packet. */
bool lanes_are_possible(const struct engine *engine)
{
	return link_stack_has_lanes(&engine->links) && !observer;
}

void lanes_reopen(struct engine *engine)
{
	struct rings *rings = &engine->links.rings;

	engine->balance.is_wanted = lanes_are_possible(engine) && !rings->has_crossed_lanes;
	/* Pairs with the acquire in engine_is_parallel(). */
	atomic_store_explicit(&engine->is_parallel, engine->balance.is_wanted,
			      memory_order_release);
}

int engine_refuse_child(void)
{
	return log_refusal(-EIO, RULE_FORKED_CHILD,
			   "a forked child cannot use its parent's RDMA objects; "
			   "it may create its own");
}

int engine_wait_for_lock(struct engine *engine)
{
	/* Not logged: a listener could need the very lock or allocator that was interrupted. */
	if (engine_is_mine(engine))
		return -EDEADLK;
	engine_lock(engine);
	return 0;
}
