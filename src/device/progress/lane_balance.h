/*
 * When the engine is split, and what goes in which lane. Programs create their objects in one
 * thread and use them in another, so this follows what it sees: when threads take turns at polling,
 * each gets a lane, with its CQs and all that is tied to those. The engine stays split only while
 * threads poll, so nobody ever sleeps on its behalf.
 */
#pragma once

#include "control/shared/view.h"

struct engine;

struct split {
	bool is_wanted; /* The engine splits whenever its lock is released. */
	uint32_t last_poller;
	uint32_t turns; /* Changes of poller since the last review. */
	uint64_t next_try_ns;
	uint64_t pause_ns;

	/* The background thread's own. */
	uint32_t pollers[MAX_LANES]; /* The lock tag of each lane's thread, or 0. */
	uint32_t seen_polls[MAX_LANES];
	uint64_t polled_ns[MAX_LANES];
	uint64_t next_roll_call_ns;
};

static inline void lane_balance_note_poller(struct split *split, uint32_t poller)
{
	split->turns += split->last_poller != poller;
	split->last_poller = poller;
}

/* For the background thread, with the engine's lock, when the program has been polling. */
void lane_balance_review(struct engine *engine, uint64_t now_ns);

/* For that thread, with or without the lock: whether the lanes still fit the threads. */
bool lane_balance_is_attended(struct engine *engine, uint64_t now_ns);

/* With the lock. A lane that has lost its thread still gets multicasts and stragglers. */
bool lane_balance_has_vacant_lane(const struct engine *engine);

/* For engine_leave(): splits the engine, unless it has gained something that lanes cannot have. */
void lane_balance_resume(struct engine *engine);
