/*
 * What the race detector keeps for a QP, and the log in which a requester shows its responders when
 * each request was posted and when the program learnt of its end. All under the engine's lock.
 */
#pragma once

#include "check/races/access.h"
#include "device/inspect/inspect.h"

/* A send request that has been posted. */
struct tracked_request {
	struct list fetching; /* See fences.c. */
	struct tracked_qp *qp;
	uint32_t index;
	uint32_t psn;
	uint32_t thread;
	uint64_t posted_ns;
};

/* It lasts until the QP is reset or destroyed. */
struct tracked_qp {
	struct object *object;
	uint32_t slots;
	uint32_t next_psn;
	uint32_t finished; /* The program knows that the requests before this one have ended. */
	uint32_t poll, polled; /* The latest poll, and how far its completions have reached. */

	struct list unverified; /* See stores.c, like the next two. */
	uint32_t verified;
	uint64_t message_ns;

	uint32_t arrived_psn; /* Of the peer's latest request, or more than any PSN. */
	struct remote_history *history; /* See remote.c. */

	struct tracked_request requests[];
};

/* Returns NULL if memory is short. */
struct tracked_qp *requests_track(const struct qp_info *qp);
void requests_untrack(struct tracked_qp *tracked);

static inline struct tracked_request *request_at(struct tracked_qp *tracked, uint32_t index)
{
	return &tracked->requests[index & (tracked->slots - 1)];
}

/* For the request that has just been posted. */
struct tracked_request *requests_add(struct tracked_qp *tracked, const struct qp_info *qp,
				     const struct send_info *send);
void requests_finish(const struct tracked_request *request, const struct qp_info *qp,
		     uint64_t now_ns);

/* Its access to the peer's memory. */
struct access request_access(const struct tracked_request *request, const struct qp_info *qp,
			     const struct send_info *send);

/* Copies a request out of its process's log. Returns false if that does not have it any more. */
bool requests_fetch(const struct process_view *view, uint32_t qpn, uint32_t psn,
		    struct race_request *request, uint64_t *finished_ns);

void requests_start(void);
