/*
 * Requests that overtake a READ or an atomic: one that sends what that has yet to bring, or changes
 * what it has yet to read. The requester sees both. All under the engine's lock.
 */
#pragma once

#include "check/races/requests.h"

void fences_request_posted(struct tracked_request *request, const struct qp_info *qp,
			   const struct send_info *send);

static inline void fences_request_finished(struct tracked_request *request)
{
	list_remove(&request->fetching);
}

void fences_start(void);
