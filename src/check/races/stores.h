/*
 * The program's own stores into a buffer that a request owns, from its post until its completion is
 * polled. They show in checksums: a buffer that the adapter fills is compared just before that, and
 * again at the poll. All under the engine's lock.
 */
#pragma once

#include "check/races/requests.h"

void stores_receive_posted(const struct object *owner, const struct engine *engine);
/* A message is about to go into the QP's next receive. */
void stores_receive_begins(const struct qp_info *qp);
/* @message_ns is when the message was posted, or later. */
void stores_receive_completed(const struct qp_info *qp, const struct ibv_wc *wc,
			      uint64_t message_ns);
/* Returns that time, or NEVER if it is not known. */
uint64_t stores_receive_polled(const struct engine *engine, const struct object *cq,
			       uint32_t position);

void stores_request_posted(const struct tracked_request *request, const struct qp_info *qp,
			   const struct send_info *send);
/* For a READ or an atomic: before its first byte is placed, and after its last. */
void stores_fetch_begins(const struct qp_info *qp, uint32_t index);
void stores_fetch_completed(const struct qp_info *qp, uint32_t index);
/* A successful completion is being polled for the requests up to @end. */
void stores_requests_polled(struct tracked_qp *tracked, const struct qp_info *qp, uint32_t end);

/* The program is about to get what may prove that its sends until @time_ns have arrived. */
void stores_answered(uint64_t time_ns);
/* Stops watching the QP's sends so far. */
void stores_forget(struct tracked_qp *tracked, const struct qp_info *qp);
void stores_connection_ends(void);

void stores_start(void);
