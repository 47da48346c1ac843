/*
 * Who must be woken when there is work. The bell in the process's view tells senders that, and
 * progress/wakeup.h tells who sets it. All of this is under the engine's lock.
 */
#pragma once

#include "base/backoff.h"
#include "base/list.h"
#include "control/shared/view.h"

struct engine;
struct event_queue;

enum thread_state {
	THREAD_RUNNING,
	/* Each of these lasts until its doorbell or `thread_looks_ns`. */
	THREAD_NAPPING, /* Or until the program stops polling, which the thread checks on often. */
	THREAD_SLEEPING,
};

struct wakeup {
	enum thread_state thread_state;
	_Atomic uint64_t thread_looks_ns;
	bool thread_must_exit;

	struct event_queue *leader; /* What the leader waits for, or NULL if there is none. */
	bool leader_sleeps;
	uint64_t leader_quits_at; /* A count of packets received. */
	struct backoff leader_spins;

	/* Passes made by pollers since the thread last looked, or the engine was handed over. */
	_Atomic uint32_t polls;
	uint32_t loop_naps; /* If not 0, an event loop is turning: see event_loop.h. */
	bool loop_sleeps; /* One does, and watches the bell's socket. */
	struct list deferred; /* Event queues whose descriptors have yet to be signalled. */
	bool has_signalled; /* A descriptor, since the thread last looked. The program will come. */
	uint32_t bell_generation;
	unsigned int to_wake; /* A bit for each sleeper that engine_leave() must wake. */
};

/* The thread reads this count without the lock. */
static inline uint32_t wakeup_polls(const struct wakeup *wakeup)
{
	return atomic_load_explicit(&wakeup->polls, memory_order_relaxed);
}

static inline void wakeup_set_polls(struct wakeup *wakeup, uint32_t polls)
{
	atomic_store_explicit(&wakeup->polls, polls, memory_order_relaxed);
}

/* Publishes that @sleeper must be woken. The caller then looks for work once more. */
void wakeup_publish_bell(struct engine *engine, enum sleeper sleeper);
void wakeup_silence_bell(struct engine *engine);

void wakeup_set_draining(struct engine *engine, bool draining);

/* Makes sure that another pass follows soon, whatever the calling thread does next. */
void wakeup_request(struct engine *engine);

/* Makes sure that the thread takes a look, and runs the timers, by about @deadline_ns. */
void wakeup_by(struct engine *engine, uint64_t deadline_ns);

/* The link has just spent a system call on sending. */
void wakeup_note_slow_call(struct engine *engine);
