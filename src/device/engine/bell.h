/*
 * Who must be woken when there is work. The bell in the process's view tells senders that, and
 * progress/wakeup.h tells who sets it. All of this is under the engine's lock.
 */
#pragma once

#include "base/backoff.h"
#include "base/clock.h"
#include "base/list.h"
#include "control/shared/view.h"

struct engine;
struct event_queue;

enum thread_state {
	THREAD_RUNNING,
	THREAD_NAPPING, /* The program polls, and the thread checks on that every NAP_NS. */
	THREAD_SLEEPING, /* Until its doorbell or `thread_wakes_ns`. */
};

#define NAP_NS NS_PER_MS

struct wakeup {
	enum thread_state thread_state;
	uint64_t thread_wakes_ns;
	uint64_t last_look_ns; /* The one that BELL_POLLED has promised. */
	bool thread_must_exit;

	struct event_queue *leader; /* What the leader waits for, or NULL if there is none. */
	bool leader_sleeps;
	uint64_t leader_quits_at; /* A count of packets received. */
	struct backoff leader_spins;

	/* Passes made by pollers lately, and since the engine was handed over. */
	uint32_t polls;
	uint64_t polls_since_ns;
	uint32_t polls_at_tick; /* That count, when a poller last ran the timers. */
	/* A thread that naps reads these two without the lock. */
	_Atomic bool has_poller_ticked;
	_Atomic bool wants_review; /* Of the lanes. */

	uint32_t loop_naps; /* If not 0, an event loop is turning: see event_loop.h. */
	uint32_t loop_sleeper; /* The lock tag of one that watches the bell's socket, or 0. */
	struct list deferred; /* Event queues whose descriptors have yet to be signalled. */
	uint64_t deferred_checked_ns;
	bool has_signalled; /* A descriptor, since the thread last looked. The program will come. */
	uint32_t bell_generation;
	unsigned int to_wake; /* A bit for each sleeper that engine_leave() must wake. */
};

static inline void wakeup_forget_polls(struct wakeup *wakeup)
{
	wakeup->polls = wakeup->polls_at_tick = 0;
}

/* Publishes that @sleeper must be woken. The caller then looks for work once more. */
void wakeup_publish_bell(struct engine *engine, enum sleeper sleeper);
void wakeup_silence_bell(struct engine *engine);
/* Takes back BELL_POLLED, and leaves any other bell as it is. */
void wakeup_end_nap(struct engine *engine);

void wakeup_set_draining(struct engine *engine, bool draining);

/* Makes sure that another pass follows soon, whatever the calling thread does next. */
void wakeup_request(struct engine *engine);

/* Makes sure that the timers are looked at by about @deadline_ns. */
void wakeup_by(struct engine *engine, uint64_t deadline_ns);

/* The caller has just spent a system call or a long copy on sending. */
void wakeup_note_slow_call(struct engine *engine);
