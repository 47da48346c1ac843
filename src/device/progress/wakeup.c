#include "device/progress/wakeup.h"

#include <sys/resource.h>

#include "base/clock.h"
#include "device/progress/lane_balance.h"

#define PASSES_PER_CLOCK 16
#define POLLS_PER_CLOCK 32

/* How many fruitless polls, of some 15 ns each, go before a yield. */
#define USUAL_PATIENCE 1024
#define MAX_PATIENCE 4096

_Thread_local bool thread_has_armed __attribute__((tls_model("initial-exec")));
_Thread_local bool thread_is_turning __attribute__((tls_model("initial-exec")));
_Thread_local struct poller thread_poller __attribute__((tls_model("initial-exec")));

bool wakeup_set_bell(struct engine *engine, enum sleeper sleeper)
{
	wakeup_publish_bell(engine, sleeper);
	return !progress_run(engine);
}

void wakeup_hand_over(struct engine *engine)
{
	struct wakeup *wakeup = &engine->wakeup;

	thread_has_armed = true;
	engine->balance.is_wanted = false;
	if (wakeup->loop_naps && wakeup->thread_state == THREAD_NAPPING)
		return;
	if (!wakeup->loop_naps)
		wakeup_forget_polls(wakeup);
	if (wakeup->leader || wakeup->thread_state == THREAD_RUNNING)
		return;
	/* A pass is bounded, so one that found work may have left some. */
	if (!wakeup_set_bell(engine, SLEEPER_THREAD) && progress_run(engine))
		wakeup_request(engine);
}

/* Lets every thread that waits for the lock have it first. */
static void give_way(struct engine *engine)
{
	engine_leave(engine);
	for (int tries = 0; tries < PASSES_PER_CLOCK; tries++) {
		cpu_relax();
		if (!lock_has_waiters(&engine->lock) && lock_try(&engine->lock))
			return;
	}
	lock_acquire_last(&engine->lock);
}

/* Does what the background thread would, so that its nap can go on. */
__attribute__((noinline)) static void tick_as_poller(struct engine *engine)
{
	struct wakeup *wakeup = &engine->wakeup;
	uint64_t now_ns = clock_now_ns();

	wakeup->polls_at_tick = wakeup->polls;
	atomic_store_explicit(&wakeup->has_poller_ticked, true, memory_order_relaxed);
	progress_tick(engine, now_ns);
	if (now_ns >= wakeup->deferred_checked_ns + NAP_NS) {
		wakeup->deferred_checked_ns = now_ns;
		engine_ops.signal_deferred(engine, false);
	}
}

static inline void count_poll(struct engine *engine)
{
	/* Our thread then naps and silences the bell, which spares the next sender a call. */
	if (unlikely(++engine->wakeup.polls == BUSY_POLLS) && !engine->wakeup.leader)
		wakeup_request(engine);
	lane_balance_note_poller(engine, lock_tag());
	if (unlikely(wakeup_tick_is_due(engine)))
		tick_as_poller(engine);
}

/* A spin keeps the background thread's nap going, but is no reason to wake it for one. */
bool wakeup_spin_once(struct engine *engine)
{
	if (engine->wakeup.thread_state == THREAD_NAPPING)
		count_poll(engine);
	return progress_run(engine);
}

bool wakeup_spin(struct engine *engine, struct backoff *history,
		 bool (*is_done)(const struct engine *engine))
{
	uint64_t deadline_ns = NEVER;
	bool has_moved = false;

	if (!backoff_may_try(history))
		return false;
	for (unsigned int pass = 1; !is_done(engine); pass++) {
		wakeup_set_draining(engine, true);
		give_way(engine);
		if (wakeup_spin_once(engine)) {
			has_moved = true;
			deadline_ns = NEVER;
		}
		if (pass % PASSES_PER_CLOCK == 0) {
			uint64_t now_ns = clock_now_ns();

			if (now_ns >= deadline_ns)
				break;
			if (deadline_ns == NEVER) {
				deadline_ns = now_ns + SPIN_NS;
				progress_tick(engine, now_ns);
			} else {
				progress_chase(engine, now_ns);
			}
		}
	}
	backoff_note(history, has_moved || is_done(engine));
	return has_moved;
}

/* The background thread stays out of lanes, so their pollers run the timers even when busy. */
static void count_lane_poll(struct engine *engine, struct lane *lane)
{
	uint32_t polls = atomic_load_explicit(&lane->polls, memory_order_relaxed) + 1;

	atomic_store_explicit(&lane->polls, polls, memory_order_relaxed);
	if (unlikely(lane->last_poller != lock_tag())) {
		lane->last_poller = lock_tag();
		lane->turns++;
	}
	if (polls % POLLS_PER_CLOCK == 0)
		progress_tick(engine, clock_now_ns());
}

void wakeup_poll(struct engine *engine)
{
	if (unlikely(held_lane))
		count_lane_poll(engine, held_lane);
	else
		count_poll(engine);
	if (progress_run(engine))
		wakeup_poll_succeeded();
}

/*
 * Alone on its core, a poller loses little by yielding now and then. Beside another poller, which
 * may be the very peer that it waits for, it should yield at once. Beside a thread that computes,
 * each yield costs a whole time slice, and so is worth putting off by a small part of one.
 */
static void yield_core(uint64_t now_ns)
{
	struct rusage usage = { 0 };
	uint64_t patience = USUAL_PATIENCE;

	sys_call(sched_yield, 0);
	sys_call(getrusage, RUSAGE_THREAD, &usage);
	if (usage.ru_nivcsw != thread_poller.switches)
		patience =
			max_u64((clock_now_ns() - now_ns) / NS_PER_US, thread_poller.patience / 2);
	thread_poller.switches = usage.ru_nivcsw;
	thread_poller.patience = (unsigned int)min_u64(patience, MAX_PATIENCE);
}

void wakeup_yield(struct engine *engine, struct lane *_Atomic *home)
{
	uint64_t now_ns = clock_now_ns();

	thread_poller.fruitless = 0;
	if (engine_try_lane(engine, home)) {
		progress_chase(engine, now_ns);
		engine_leave(engine);
	}
	yield_core(now_ns);
}
