#include "device/engine/bell.h"

#include "device/engine/engine.h"

/*
 * A call that sends by system call, or copies much, takes as long as many polls. If it counted for
 * less, a streaming program would seem idle, and the background thread would fight it for the lock.
 */
#define POLLS_PER_SLOW_CALL 4

static void store_if_changed(_Atomic uint32_t *word, uint32_t value)
{
	/* Peers keep these lines in their caches, and a needless store would take them away. */
	if (atomic_load_explicit(word, memory_order_relaxed) != value)
		atomic_store_explicit(word, value, memory_order_release);
}

static uint32_t own_bell(const struct engine *engine)
{
	return atomic_load_explicit(&engine->session.view->bell, memory_order_relaxed);
}

void wakeup_set_draining(struct engine *engine, bool draining)
{
	for_each_held_lane(lane, engine)
		store_if_changed(&lane->link.counters->draining, draining);
}

void wakeup_silence_bell(struct engine *engine)
{
	store_if_changed(&engine->session.view->bell,
			 engine->wakeup.thread_state == THREAD_NAPPING ? BELL_POLLED : BELL_SILENT);
}

void wakeup_end_nap(struct engine *engine)
{
	if (own_bell(engine) == BELL_POLLED)
		store_if_changed(&engine->session.view->bell, BELL_SILENT);
}

void wakeup_publish_bell(struct engine *engine, enum sleeper sleeper)
{
	uint32_t bell = bell_value(++engine->wakeup.bell_generation, sleeper);

	if (sleeper == SLEEPER_THREAD && engine->wakeup.loop_sleeper)
		bell |= BELL_PREFERS_SOCKET;
	engine->balance.is_wanted = false;
	wakeup_set_draining(engine, false);
	store_if_changed(&engine->session.view->bell, bell);
	/* Pairs with the fence in rings_ring_doorbells(). */
	atomic_thread_fence(memory_order_seq_cst);
}

void wakeup_request(struct engine *engine)
{
	uint32_t bell = own_bell(engine);

	if (bell & BELL_IS_SET) {
		engine->wakeup.to_wake |= 1U << bell_sleeper(bell);
		wakeup_silence_bell(engine);
	}
}

void wakeup_by(struct engine *engine, uint64_t deadline_ns)
{
	struct wakeup *wakeup = &engine->wakeup;

	/* While the thread naps, the program's polls look at the timers. */
	if (wakeup->thread_state == THREAD_SLEEPING && deadline_ns < wakeup->thread_wakes_ns) {
		wakeup->thread_wakes_ns = deadline_ns;
		wakeup->to_wake |= 1U << SLEEPER_THREAD;
	}
}

void wakeup_note_slow_call(struct engine *engine)
{
	if (!held_lane && !engine->wakeup.leader && !pthread_equal(pthread_self(), engine->thread))
		engine->wakeup.polls += POLLS_PER_SLOW_CALL;
}
