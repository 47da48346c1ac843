/*
 * Requests of different QPs that touch the same bytes of this process. The responder keeps each
 * QP's latest accesses, and compares a new one with them. All under the engine's lock.
 */
#pragma once

#include "check/races/requests.h"

/* A request of @peer's is about to be executed. @rkey means nothing for a SEND. */
void remote_request_arrived(struct tracked_qp *tracked, const struct qp_info *qp,
			    const struct peer_info *peer, const struct race_request *request,
			    uint32_t rkey);

void remote_forget(struct tracked_qp *tracked);

void remote_start(void);
