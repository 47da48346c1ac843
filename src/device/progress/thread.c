#include "device/progress/thread.h"

#include <string.h>

#include "base/clock.h"
#include "base/guest_thread.h"
#include "base/log.h"
#include "base/robust.h"
#include "device/progress/lane_balance.h"
#include "device/progress/thread_exit.h"
#include "device/progress/wakeup.h"

/* A nap may end after this time if the lock is free, and ends after twice that in any case. */
#define LONG_NAP_NS (16 * NS_PER_MS)

struct start {
	struct engine *engine;
	_Atomic uint32_t is_running;
};

/* An event loop that has turned since the last look, and has not blocked, counts too. */
static bool program_is_polling(const struct engine *engine)
{
	return engine->wakeup.polls >= BUSY_POLLS || engine->wakeup.loop_naps == LOOP_NAPS ||
	       engine->balance.is_wanted;
}

/* Or is about to be, and will need a core for that. */
static bool program_is_looking(const struct engine *engine)
{
	const struct wakeup *wakeup = &engine->wakeup;

	return program_is_polling(engine) || wakeup->leader || wakeup->has_signalled ||
	       wakeup->thread_must_exit;
}

/*
 * Taking the lock would hold up the pollers, so the nap goes on for as long as they do this
 * thread's work. Returns true if it has taken the lock.
 */
static bool nap(struct engine *engine, uint32_t rings, uint64_t until_ns)
{
	_Atomic uint32_t *doorbell = &engine->doorbell->rings[SLEEPER_THREAD];
	struct wakeup *wakeup = &engine->wakeup;
	uint64_t long_ns = until_ns + LONG_NAP_NS;

	while (futex_wait(doorbell, rings, until_ns) == -ETIMEDOUT) {
		uint64_t now_ns = clock_now_ns();

		if (engine_is_parallel(engine)) {
			if (!lane_balance_is_attended(engine, now_ns))
				break;
		} else if (!atomic_exchange(&wakeup->has_poller_ticked, false) ||
			   wakeup->wants_review || now_ns >= long_ns + LONG_NAP_NS) {
			break;
		} else if (now_ns >= long_ns && lock_try(&engine->lock)) {
			return true;
		}
		until_ns = now_ns + NAP_NS;
	}
	return false;
}

static void rest(struct engine *engine, enum thread_state state, uint32_t rings, uint64_t now_ns)
{
	struct wakeup *wakeup = &engine->wakeup;
	bool may_nap_on = state == THREAD_NAPPING &&
			  !(engine->balance.is_wanted && lane_balance_has_vacant_lane(engine));
	uint64_t until_ns = now_ns + NAP_NS;
	bool has_lock = false;

	if (state == THREAD_SLEEPING)
		until_ns = min_u64(progress_next_tick_ns(engine),
				   now_ns < wakeup->last_look_ns ? wakeup->last_look_ns : NEVER);
	if (main_thread_has_left())
		until_ns = min_u64(until_ns, now_ns + LAST_THREAD_CHECK_NS);
	wakeup->thread_wakes_ns = until_ns;
	wakeup->wants_review = false;
	engine_ops.signal_deferred(engine, state != THREAD_NAPPING || engine->balance.is_wanted);
	wakeup->thread_state = state;
	if (state == THREAD_NAPPING)
		wakeup_silence_bell(engine);
	/* A thread that packets wake often would never see a count that starts afresh each time. */
	if (state == THREAD_NAPPING || now_ns >= wakeup->polls_since_ns + NAP_NS) {
		wakeup_forget_polls(wakeup);
		wakeup->polls_since_ns = now_ns;
	}
	wakeup->has_poller_ticked = false;
	wakeup->loop_naps -= wakeup->loop_naps > 0;
	engine->lanes[0].link.is_polled = state == THREAD_NAPPING;
	engine_leave(engine);
	if (may_nap_on)
		has_lock = nap(engine, rings, until_ns);
	else
		futex_wait(&engine->doorbell->rings[SLEEPER_THREAD], rings, until_ns);
	if (main_thread_has_left() && state == THREAD_SLEEPING)
		exit_if_only_guests_remain();
	if (has_lock)
		engine_take_lanes(engine);
	else
		engine_lock(engine);
	wakeup->thread_state = THREAD_RUNNING;
	if (state == THREAD_NAPPING) {
		wakeup_end_nap(engine);
		wakeup->last_look_ns = clock_now_ns() + NAP_NS;
	}
	engine->lanes[0].link.is_polled = false;
}

static void take_a_look(struct engine *engine, struct backoff *spins)
{
	struct wakeup *wakeup = &engine->wakeup;
	bool has_moved;
	uint64_t now_ns;
	uint32_t rings;

	if (!wakeup->leader)
		wakeup_silence_bell(engine);
	wakeup->has_signalled = false;
	has_moved = progress_run(engine);
	if (has_moved && !program_is_looking(engine)) {
		engine_ops.signal_deferred(engine, true);
		wakeup_spin(engine, spins, program_is_looking);
	}
	now_ns = clock_now_ns();
	progress_tick(engine, now_ns);
	engine->balance.is_wanted =
		engine->balance.is_wanted && lane_balance_is_attended(engine, now_ns);

	/* A ring after this ends the sleep, and what an earlier one announced is seen below. */
	rings = doorbell_arm(engine->doorbell, SLEEPER_THREAD);
	if (wakeup->thread_must_exit || progress_check_notices(engine))
		return;
	if (!wakeup->leader_sleeps && program_is_polling(engine)) {
		if (!wakeup->leader)
			lane_balance_review(engine, now_ns);
		rest(engine, THREAD_NAPPING, rings, now_ns);
	} else if (wakeup->leader || wakeup_set_bell(engine, SLEEPER_THREAD)) {
		rest(engine, THREAD_SLEEPING, rings, now_ns);
	} else {
		wakeup_silence_bell(engine);
		engine_leave(engine);
		lock_acquire_last(&engine->lock);
	}
}

static void *run(void *argument)
{
	struct start *start = argument;
	struct engine *engine = start->engine;
	struct backoff spins = { 0 };

	robust_futex_hold(&engine->session.view->life, 0);
	engine_lock(engine);
	atomic_store(&start->is_running, 1);
	futex_wake(&start->is_running, 1);
	while (!engine->wakeup.thread_must_exit)
		take_a_look(engine, &spins);
	engine_leave(engine);
	return NULL;
}

int thread_start(struct engine *engine)
{
	struct start start = { .engine = engine };
	int error = guest_thread_create(&engine->thread, run, &start);

	if (error)
		return log_fail(-ENOMEM, "cannot start the adapter's thread: %s", strerror(error));
	while (!atomic_load(&start.is_running))
		futex_wait(&start.is_running, 0, NEVER);
	return 0;
}

void thread_stop(struct engine *engine)
{
	engine_lock(engine);
	engine->wakeup.thread_must_exit = true;
	engine->wakeup.to_wake |= 1U << SLEEPER_THREAD;
	engine_leave(engine);
	pthread_join(engine->thread, NULL);
}
