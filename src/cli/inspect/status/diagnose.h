/* What the files of the diagnosis share. */
#pragma once

#include "cli/inspect/status/diagnosis.h"

/* The look at one process. */
struct exam {
	struct diagnosis *diagnosis;
	size_t capacity;
	bool is_short_of_memory;
	const struct snapshot *snapshot;
	const struct snapshot *earlier;
	const struct process_snapshot *process;
	/* The QP in hand, if there is one. */
	const struct qp_status *qp;
	struct peer peer;
	/* The latest problem of each kind with each peer, or with none, counted from 1. */
	uint32_t latest[PROBLEM_KINDS][MAX_PROCESSES + 1];
};

/* Returns true, so that a chain of checks can end at the first that finds something. */
bool report(struct exam *exam, enum problem_kind kind, const char *format, ...) PRINTF_LIKE(3, 4);

/* Takes any entry of the process in hand. */
void examine_qp(struct exam *exam, const struct qp_status *qp);

static inline const char *plural(uint32_t count)
{
	return count == 1 ? "" : "s";
}

/* The process as it was, which is itself if there is no earlier snapshot. NULL if it is new. */
static inline const struct process_snapshot *past_of(const struct exam *exam,
						     const struct process_snapshot *process)
{
	return exam->earlier ? snapshot_process(exam->earlier, process->status->id) : process;
}

/* The port that @qp is on. Without a @qp, the first. */
static inline const struct host_status *
port_of(const struct exam *exam, const struct process_snapshot *process, const struct qp_status *qp)
{
	return snapshot_port(exam->snapshot, process, qp ? qp->rail : 0);
}
