/*
 * Lanes let threads that poll different CQs run in parallel. Every QP, CQ and SRQ is in one lane,
 * which has its own lists, rings and lock.
 *
 * Usually all is in the first lane, and the engine's lock covers every lane. While the engine is
 * split, a post or a poll takes only the lock of its lane. It may then change what is in that lane,
 * and read the rest of the engine; for anything more it calls engine_defer(). Taking the engine's
 * lock first waits for all lanes to be left, and so still covers everything.
 */
#pragma once

#include "base/lock.h"
#include "link/flow.h"

struct engine;

/* What progress/progress.h keeps for one lane. */
struct progress {
	struct list ready; /* QPs with something to send, and no known reason to wait. */
	struct list touched; /* QPs that have received packets in this pass. */
	struct list timed; /* QPs that may need ticks. */
	uint64_t next_tick_ns; /* NEVER while the lane is idle. */
	unsigned int idle_ticks;
};

static inline bool progress_has_backlog(const struct progress *progress)
{
	return !list_empty(&progress->ready);
}

struct lane {
	_Alignas(2 * CACHE_LINE) struct lock lock;
	_Atomic uint32_t polls; /* Passes made by threads that held only this lane. */
	uint32_t last_poller;
	_Atomic uint32_t turns; /* Changes of poller among those passes. */
	struct engine *engine;
	struct link_lane link;
	struct progress progress;
};

/* The lane that a CQ or an SRQ is in, and the notes from which lane_balance.c chooses that. */
struct lane_binding {
	struct lane *_Atomic lane;
	uint32_t poller; /* The lock tag of the thread that last polled it, or 0. */
	struct lane_binding *parent;
};

/* See progress/lane_balance.h. */
struct lane_balance {
	bool is_wanted; /* The engine splits whenever its lock is released. */
	uint32_t last_poller;
	uint32_t turns; /* Changes of poller since the last review. */
	uint64_t next_try_ns;
	uint64_t pause_ns;

	/* The background thread's own. */
	uint32_t pollers[MAX_LANES]; /* The lock tag of each lane's thread, or 0. */
	uint32_t seen_polls[MAX_LANES];
	uint64_t polled_ns[MAX_LANES];
	uint64_t next_check_ns;
};

/* NULL unless this thread holds a lane of a split engine. */
extern _Thread_local struct lane *held_lane __attribute__((tls_model("initial-exec")));

void lanes_init(struct engine *engine);

/* Called with the engine's lock, which covers the lanes once this returns. */
void lanes_close(struct engine *engine);

bool lanes_are_possible(const struct engine *engine);
/* For engine_leave(): splits the engine, unless it has gained something that lanes cannot have. */
void lanes_reopen(struct engine *engine);

/* Whether a signal handler has interrupted the holder of a lane. */
bool lanes_are_mine(const struct engine *engine);

/* Takes the lane only while the engine is split, and only if it is free. */
bool lane_try_alone(struct engine *engine, struct lane *_Atomic *home);

/* The slow paths of the functions with these names in engine.h. */
int lane_enter(struct engine *engine, struct lane *_Atomic *home);
bool lane_try(struct engine *engine, struct lane *_Atomic *home);
