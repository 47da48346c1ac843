/*
 * When the engine is split. Programs create their objects in one
 * thread and use them in another, so this follows what it sees: when threads take turns at polling,
 * each gets a lane, with its CQs and all that is tied to those. The engine stays split only while
 * threads poll, so nobody ever sleeps on its behalf.
 */
#pragma once

#include "device/engine/engine.h"

/* A change of poller has the background thread review the lanes when its nap ends. */
static inline void lane_balance_note_poller(struct engine *engine, uint32_t poller)
{
	struct lane_balance *balance = &engine->balance;

	if (likely(balance->last_poller == poller))
		return;
	balance->last_poller = poller;
	if (!balance->turns++)
		engine->wakeup.wants_review = true;
}

/* For the background thread, with the engine's lock, when the program has been polling. */
void lane_balance_review(struct engine *engine, uint64_t now_ns);

/* For that thread, with or without the lock: whether the lanes still fit the threads. */
bool lane_balance_is_attended(struct engine *engine, uint64_t now_ns);

/* With the lock. A lane that has lost its thread still gets multicasts and stragglers. */
bool lane_balance_has_vacant_lane(const struct engine *engine);

/* Returns MAX_LANES if @poller has none. A @poller of 0 finds a free lane. */
static inline uint32_t lane_of_poller(const struct lane_balance *balance, uint32_t poller)
{
	uint32_t index = 0;

	while (index < MAX_LANES && balance->pollers[index] != poller)
		index++;
	return index;
}
