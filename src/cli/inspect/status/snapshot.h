/* A copy of a fabric's state at one moment. Of all processes, it asks only the agent. */
#pragma once

#include "control/client/client.h"
#include "control/shared/status_table.h"

/* Any field of the entries may hold anything. */
struct process_snapshot {
	const struct process_status *status;
	char label[COMMAND_SIZE + NAME_SIZE + 32]; /* As in "rping (pid 7 on a)". */
	struct status_table_reply detail;
	struct status_extent extent;
	struct qp_status *qps;
	struct cq_status *cqs;
	struct srq_status *srqs;
};

struct snapshot {
	const struct fabric_status *status;
	const struct directory *directory; /* Live. NULL if no status table was read. */
	struct process_snapshot *processes; /* As in `status`, and then one of zeroes. */
	struct process_snapshot *by_slot[MAX_PROCESSES];
};

/* Returns pages for the caller to free, all zeroes if no agent runs, or NULL after saying why. */
const struct fabric_status *status_fetch(const struct settings *settings);

/* The same with every process's status table. Returns NULL after saying why. */
struct snapshot *snapshot_take(const struct settings *settings);
void snapshot_free(struct snapshot *snapshot);

/* These return NULL if there is no such thing. */
const struct process_snapshot *snapshot_process(const struct snapshot *snapshot, uint32_t id);
/* Takes any @rail, and returns the first port of the process's host if it has none there. */
const struct host_status *snapshot_port(const struct snapshot *snapshot,
					const struct process_snapshot *process, uint32_t rail);
const struct receive_status *snapshot_receives(const struct process_snapshot *process,
					       const struct qp_status *qp);

/* What a QP is connected to. */
struct peer {
	bool is_inside; /* It is connected, and not by UDP. */
	bool has_owner; /* Some process has the number. */
	const struct process_snapshot *process; /* NULL if that has not been seen. */
	const struct qp_status *qp; /* NULL if that process has no such QP. */
};

struct peer snapshot_peer(const struct snapshot *snapshot, const struct qp_status *qp);

static inline bool qp_is_connected(const struct qp_status *qp)
{
	return qp->peer_qpn && qp->state >= IBV_QPS_RTR;
}

/* How far @to is ahead of @from. A torn entry may have it behind, and that counts as 0. */
static inline uint32_t count_between(uint16_t from, uint16_t to, uint16_t depth)
{
	uint16_t distance = (uint16_t)(to - from);

	return distance <= depth ? distance : 0;
}

/* Requests that have not finished. */
static inline uint32_t qp_outstanding(const struct qp_status *qp)
{
	return min_u32(count_between(qp->done, qp->posted, qp->send_depth),
		       count_between(qp->reported, qp->posted, qp->send_depth));
}

/* Requests that have finished, and keep their slots until a later one has a completion. */
static inline uint32_t qp_unsignaled(const struct qp_status *qp)
{
	return count_between(qp->reported, qp->posted, qp->send_depth) - qp_outstanding(qp);
}

static inline uint32_t receives_posted(const struct receive_status *receives)
{
	return receives ? count_between(receives->taken, receives->posted, receives->depth) : 0;
}

/* Events that wait in the CQ's channel. */
static inline uint32_t cq_events(const struct cq_status *cq)
{
	return cq->has_channel ? cq->events_raised - cq->events_taken : 0;
}
