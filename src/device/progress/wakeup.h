/*
 * Who is looking at the rings. Whoever is awake makes progress: a thread that polls a CQ, a thread
 * that waits for a completion event (the leader), or else the background thread. The bell in the
 * process's view tells senders which of them to wake, if any. All of this is under the engine's
 * lock. While the engine is split, the bell is silent and the thread naps, so lanes change nothing.
 */
#pragma once

#include "control/shared/view.h"

struct engine;
struct event_queue;
struct lane;

/*
 * A program that made this many passes during the last nap is polling. Senders then skip the
 * doorbell, so if it stops, a packet can wait for the rest of a nap, unless its sender nudges us.
 */
#define BUSY_POLLS 16

/* How many naps an event loop may miss before its program counts as blocked elsewhere. */
#define LOOP_NAPS 2

/* Whether this thread has ever armed a CQ, or waited for its event. */
extern _Thread_local bool thread_has_armed __attribute__((tls_model("initial-exec")));

enum thread_state {
	THREAD_RUNNING,
	THREAD_NAPPING, /* The program polls, and the thread will check on it shortly. */
	THREAD_SLEEPING, /* Until its doorbell or `thread_wakes_ns`. */
};

/*
 * Spinning pays only when this thread has a core of its own. No system call can say so, but the
 * outcome does: on a shared core, the reply that it spins for cannot be made meanwhile.
 */
struct spin_history {
	uint8_t misses; /* In a row. */
	uint8_t skips; /* How many more waits go straight to sleep. */
};

/* A few wake-ups' worth. */
#define SPIN_NS (60 * NS_PER_US)

/* Asked before each spin. */
bool spin_may_pay(struct spin_history *history);
void spin_history_add(struct spin_history *history, bool has_paid);

struct wakeup {
	enum thread_state thread_state;
	uint64_t thread_wakes_ns;
	bool thread_must_exit;

	struct event_queue *leader; /* What the leader waits for, or NULL if there is none. */
	bool leader_sleeps;
	uint64_t leader_quits_at; /* A count of packets received. */
	struct spin_history leader_spins;

	/* Passes made by pollers since the thread last looked, or the engine was handed over. */
	uint32_t polls;
	uint32_t loop_naps; /* If not 0, an event loop is turning: see event_loop.h. */
	uint32_t bell_generation;
	unsigned int to_wake; /* A bit for each sleeper that engine_leave() must wake. */
};

/*
 * Publishes that @sleeper must be woken, and makes the pass that has to follow. Returns false if
 * that found work, in which case there may be more.
 */
bool wakeup_set_bell(struct engine *engine, enum sleeper sleeper);
void wakeup_silence_bell(struct engine *engine);
void wakeup_set_draining(struct engine *engine, bool draining);

/* Makes sure that another pass follows soon, whatever the calling thread does next. */
void wakeup_request(struct engine *engine);
/* Makes sure that the timers are looked at by about @deadline_ns. */
void wakeup_by(struct engine *engine, uint64_t deadline_ns);
/*
 * The program is about to stop looking: makes sure that the next packet wakes somebody, unless an
 * event loop will see to that before it blocks.
 */
void wakeup_hand_over(struct engine *engine);

/*
 * Makes passes, releasing the lock between them, until @is_done or until nothing has moved for a
 * while. Does nothing if that has not paid lately. Returns whether anything moved.
 */
bool wakeup_spin(struct engine *engine, struct spin_history *history,
		 bool (*is_done)(const struct engine *engine));

/* Makes a pass for a thread that polls a CQ. */
void wakeup_poll(struct engine *engine);
/* The link has just spent a system call on sending. */
void wakeup_note_slow_call(struct engine *engine);

/*
 * Yields if the thread's polls have long found nothing. It is called without the lock, and before
 * looking: after a yield, our word that a CQ is empty would be a time slice old.
 */
void wakeup_before_poll(struct engine *engine, struct lane *_Atomic *home);
void wakeup_poll_failed(void);
void wakeup_poll_succeeded(void);
