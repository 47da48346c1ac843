/* What the files behind progress.h share. */
#pragma once

#include "base/clock.h"
#include "device/progress/progress.h"

/*
 * Reading the clock would cost a small message a quarter of its latency, so sending starts no
 * timer. Instead, while requests are outstanding, a tick looks for QPs that have not moved.
 */
#define TICK_NS (8 * NS_PER_MS)

static inline struct lane *lane_of_schedule(const struct schedule *schedule)
{
	return container_of(schedule->flow.lane, struct lane, link);
}

static inline void tick_by(struct lane *lane, uint64_t deadline_ns)
{
	if (deadline_ns < lane->progress.next_tick_ns) {
		lane->progress.next_tick_ns = deadline_ns;
		wakeup_by(lane->engine, deadline_ns);
	}
}

static inline void keep_ticking(struct lane *lane)
{
	lane->progress.idle_ticks = 0;
	if (unlikely(lane->progress.next_tick_ns == NEVER))
		tick_by(lane, clock_now_ns() + TICK_NS);
}

static inline void make_ready(struct schedule *schedule)
{
	list_remove(&schedule->ready);
	list_append(&lane_of_schedule(schedule)->progress.ready, &schedule->ready);
}

/* send_scheduler.c. Returns whether anything moved. */
bool serve_ready(struct lane *lane);
