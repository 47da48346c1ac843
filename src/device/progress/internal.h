/* What the files behind progress.h share. */
#pragma once

#include "base/clock.h"
#include "device/queues/qp.h"

/* What a QP may send before the next has its turn. */
#define TURN_BYTES (4 * RING_MAX_PAYLOAD)

/*
 * Reading the clock would cost a small message a quarter of its latency, so sending starts no
 * timer. Instead, while requests are outstanding, a tick looks for QPs that have not moved.
 */
#define TICK_NS (8 * NS_PER_MS)

static inline void tick_by(struct engine *engine, struct progress *progress, uint64_t deadline_ns)
{
	if (deadline_ns < progress->next_tick_ns) {
		progress->next_tick_ns = deadline_ns;
		wakeup_by(engine, deadline_ns);
	}
}

static inline void keep_ticking(struct engine *engine, struct progress *progress)
{
	progress->idle_ticks = 0;
	if (unlikely(progress->next_tick_ns == NEVER))
		tick_by(engine, progress, clock_now_ns() + TICK_NS);
}

static inline struct progress *progress_of(const struct qp *qp)
{
	return &qp_lane(qp)->progress;
}

static inline void give_ticks(struct qp *qp)
{
	struct progress *progress = progress_of(qp);

	if (!list_linked(&qp->schedule.timed))
		list_append(&progress->timed, &qp->schedule.timed);
	keep_ticking(qp->engine, progress);
}

/* Has progress_follow_up() answer what the QP has received. */
static inline void touch(struct qp *qp)
{
	if (!list_linked(&qp->schedule.touched))
		list_append(&progress_of(qp)->touched, &qp->schedule.touched);
}

static inline void make_ready(struct qp *qp)
{
	list_remove(&qp->schedule.turn);
	list_append(&progress_of(qp)->ready, &qp->schedule.turn);
}

/* progress_turns.c. These two return whether anything moved. */
bool serve_waiting(struct engine *engine, struct ring_pair *pair);
bool serve_ready(struct engine *engine, struct lane *lane);
