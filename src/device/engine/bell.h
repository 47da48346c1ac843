/*
 * Who must be woken when there is work. The bell in the process's view tells senders that, and
 * progress/wakeup.h tells who sets it. All of this is under the engine's lock.
 */
#pragma once

#include "control/shared/view.h"

struct engine;
struct event_queue;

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
	bool has_signalled; /* A descriptor, since the thread last looked. The program will come. */
	uint32_t bell_generation;
	unsigned int to_wake; /* A bit for each sleeper that engine_leave() must wake. */
};

/* Publishes that @sleeper must be woken. The caller then looks for work once more. */
void wakeup_publish_bell(struct engine *engine, enum sleeper sleeper);
void wakeup_silence_bell(struct engine *engine);

void wakeup_set_draining(struct engine *engine, bool draining);

/* Makes sure that another pass follows soon, whatever the calling thread does next. */
void wakeup_request(struct engine *engine);

/* Makes sure that the timers are looked at by about @deadline_ns. */
void wakeup_by(struct engine *engine, uint64_t deadline_ns);

/* The link has just spent a system call on sending. */
void wakeup_note_slow_call(struct engine *engine);
