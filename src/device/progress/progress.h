/*
 * Moves packets: runs the link, gives QPs their turns at sending, and runs their timers. Any thread
 * may do this for the lanes that it holds, and wakeup.h sees to it that one does.
 */
#pragma once

#include "device/engine/engine.h"

/* A QP as the engine knows it: its flow, and its places on those lists. */
struct schedule {
	struct flow flow;
	struct list ready;
	struct list touched;
	struct list timed;
	bool needs_all_lanes; /* It completes in the CQs of any. */
};

/* Gives @transport the engine's link, and starts it in the first lane. */
void schedule_init(struct schedule *schedule, struct engine *engine, struct transport *transport);
/* These two take the whole engine. Closing forgets all that the link has of the flow. */
void schedule_close(struct schedule *schedule);
void schedule_move(struct schedule *schedule, struct lane *lane);

/* Makes one bounded pass, with no system call unless the agent has called. True if anything moved.
 */
bool progress_run(struct engine *engine);

/* Looks for the agent's notices even if their flag has been wiped. Returns true if there were any.
 */
bool progress_check_notices(struct engine *engine);

/* Executes every packet that a peer has already put in a ring. Takes the lock itself. */
void progress_drain(struct engine *engine);

/* Hands a QP its packet. progress_follow_up() comes before the lock is released. */
void progress_deliver(struct schedule *schedule, const struct arrival *arrival);

/* Lets a QP send what it can right now, and schedules the rest. */
void progress_send(struct schedule *schedule);

/* Starts the ticks for a QP that is likely to send soon, which then need not wake our thread. */
void progress_expect(struct schedule *schedule);

/* Runs the timers if they are due. */
void progress_tick(struct engine *engine, uint64_t now_ns);

uint64_t progress_next_tick_ns(struct engine *engine);

/* For a thread that is waiting in vain: runs the timers, and wakes peers that have not consumed. */
void progress_chase(struct engine *engine, uint64_t now_ns);

/* Three of struct link_user_ops. */
void progress_follow_up(struct link_user *user);
void progress_resume(struct link_user *user, struct flow *flow);
void progress_wake_by(struct link_user *user, struct link_lane *lane, uint64_t deadline_ns);

/* Whether the QP has something to send that it could not send at once. */
static inline bool schedule_is_queued(const struct schedule *schedule)
{
	return list_linked(&schedule->ready) || flow_is_waiting(&schedule->flow);
}
