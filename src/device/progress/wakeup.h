/*
 * Who is looking at the rings. Whoever is awake makes progress: a thread that polls a CQ, a thread
 * that waits for a completion event (the leader), or else the background thread. The bell in the
 * process's view tells senders which of them to wake, if any. All of this is under the engine's
 * lock. While the engine is split, the thread naps and the bell says so, so lanes change nothing.
 */
#pragma once

#include "device/progress/progress.h"

/*
 * A program that made this many passes during the last nap is polling. Senders then skip the
 * doorbell, so if it stops, a packet can wait for the rest of a nap, unless its sender nudges us.
 */
#define BUSY_POLLS 16

/* How many naps an event loop may miss before its program counts as blocked elsewhere. */
#define LOOP_NAPS 2

/* Whether this thread has ever armed a CQ, or waited for its event. */
extern _Thread_local bool thread_has_armed __attribute__((tls_model("initial-exec")));

/* Whether it runs an event loop, and its last wait has not slept. */
extern _Thread_local bool thread_is_turning __attribute__((tls_model("initial-exec")));

static inline void wakeup_set_turning(struct engine *engine, bool is_turning)
{
	thread_is_turning = is_turning;
	engine->wakeup.loop_naps = is_turning ? LOOP_NAPS : 0;
}

/* A few wake-ups' worth. */
#define SPIN_NS (60 * NS_PER_US)

/*
 * Publishes that @sleeper must be woken, and makes the pass that has to follow. Returns false if
 * that found work, in which case there may be more.
 */
bool wakeup_set_bell(struct engine *engine, enum sleeper sleeper);

/*
 * The program is about to stop looking: makes sure that the next packet wakes somebody, unless an
 * event loop will see to that before it blocks.
 */
void wakeup_hand_over(struct engine *engine);

/*
 * Makes passes, releasing the lock between them, until @is_done or until nothing has moved for a
 * while. Returns whether anything moved. Spinning pays only on a core of its own. No system call
 * can say so, but the outcome does, and so this does nothing if it has not paid lately.
 */
bool wakeup_spin(struct engine *engine, struct backoff *history,
		 bool (*is_done)(const struct engine *engine));

/* Makes one pass of a spin. Returns whether anything moved. */
bool wakeup_spin_once(struct engine *engine);

/* Makes a pass for a thread that polls a CQ. */
void wakeup_poll(struct engine *engine);

/* Polls see to this themselves. After slow calls, whoever finds it true makes a poll. */
static inline bool wakeup_tick_is_due(const struct engine *engine)
{
	return engine->wakeup.polls - engine->wakeup.polls_at_tick >= BUSY_POLLS;
}

/* How long this thread has polled in vain. */
struct poller {
	unsigned int fruitless;
	unsigned int patience; /* How many such polls go before a yield, or MIN_PATIENCE. */
	long switches;
};

#define MIN_PATIENCE 16

extern _Thread_local struct poller thread_poller __attribute__((tls_model("initial-exec")));

void wakeup_yield(struct engine *engine, struct lane *_Atomic *home);

/*
 * Yields if the thread's polls have long found nothing. It is called without the lock, and before
 * looking: after a yield, our word that a CQ is empty would be a time slice old.
 */
static inline void wakeup_before_poll(struct engine *engine, struct lane *_Atomic *home)
{
	if (unlikely(thread_poller.fruitless >= max_u32(thread_poller.patience, MIN_PATIENCE)))
		wakeup_yield(engine, home);
}

static inline void wakeup_poll_failed(void)
{
	thread_poller.fruitless++;
}

static inline void wakeup_poll_succeeded(void)
{
	thread_poller.fruitless = 0;
}
