/*
 * Which end reports a request that its responder refuses. That is the requester, which knows where
 * the request was posted, unless it is out of sight or has abandoned its requests and so will never
 * take the NAK. Each end publishes its side before it reads the other's, so one of them reports,
 * and only one. All under the engine's lock.
 */
#pragma once

#include "check/report/reasons.h"

/* The responder, before its NAK leaves. Returns true if the requester is going to report. */
bool refusals_leave_to_requester(const struct qp_info *qp);

/* The requester has taken a NAK, and reports that. */
void refusals_nak_taken(const struct qp_info *qp);
/*
 * It will take none for the requests from @oldest on. Returns true, with the request and the
 * reason, if the responder has already left one of them to it.
 */
bool refusals_abandon(const struct qp_info *qp, uint32_t oldest, uint32_t *index,
		      struct reason *reason);

/* Whether the QP's peer is known to have abandoned its requests, or to have ended. */
bool refusals_requester_has_left(const struct qp_info *qp);

void refusals_qp_connected(const struct qp_info *qp);
