/*
 * Moves packets: drains the rings, gives QPs their turns at sending, and runs their timers. Any
 * thread may do this for the lanes that it holds, and wakeup.h sees to it that one does.
 */
#pragma once

#include "base/list.h"

struct arrival;
struct engine;
struct lane;
struct qp;

/* Of one lane. */
struct progress {
	struct list ready; /* QPs with something to send, and no known reason to wait. */
	struct list touched; /* QPs that have received packets in this pass. */
	struct list timed; /* QPs that may need ticks. */
	uint64_t next_tick_ns; /* NEVER while the lane is idle. */
	unsigned int idle_ticks;
};

/* A QP's places on those lists. */
struct qp_schedule {
	struct list turn; /* On `ready`, or on the link that it waits for. */
	struct list touched;
	struct list timed;
	bool has_turn; /* It has waited for a link, and so may pass the QPs that still do. */
};

void progress_init(struct progress *progress);
void progress_add(struct qp *qp);
void progress_remove(struct qp *qp);
/* Takes the whole engine. */
void progress_move(struct qp *qp, struct lane *lane);

/* Makes one bounded pass, with no system call unless the agent has mail. True if anything moved. */
bool progress_run(struct engine *engine);

/* Reads the mail even if its flag has been wiped, and returns true if there was any. */
bool progress_check_mail(struct engine *engine);

/* For a link: hands a QP its packet. progress_follow_up() comes before the lock is released. */
void progress_deliver(struct qp *qp, const struct arrival *arrival);
void progress_follow_up(struct engine *engine);

/* Lets a QP send what it can right now, and schedules the rest. */
void progress_send(struct qp *qp);

/* Makes sure of a tick in the lane of @qp by about @deadline_ns. */
void progress_tick_by(const struct qp *qp, uint64_t deadline_ns);

/* Starts the ticks for a QP that is likely to send soon, which then need not wake our thread. */
void progress_expect(struct qp *qp);

/* Runs the timers if they are due. */
void progress_tick(struct engine *engine, uint64_t now_ns);

uint64_t progress_next_tick_ns(struct engine *engine);

/* For a thread that is waiting in vain: runs the timers, and wakes peers that have not consumed. */
void progress_chase(struct engine *engine, uint64_t now_ns);

static inline bool progress_has_backlog(const struct progress *progress)
{
	return !list_empty(&progress->ready);
}
