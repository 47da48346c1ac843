/*
 * Data on one QP, and what announces it on another. The responder's loads cannot be seen, so this
 * goes by what the requester posts: a WRITE that is still on its way when a shorter message goes to
 * the same process on another QP, and that is never announced in any safe way. All under the
 * engine's lock.
 */
#pragma once

#include "check/races/requests.h"

void flags_request_posted(const struct tracked_request *request, const struct qp_info *qp,
			  const struct send_info *send);
/* What was posted until @time_ns may be known to have arrived. */
void flags_answered(uint64_t time_ns);

/* Report what can no longer be announced: the data of one QP, or of all. */
void flags_forget(const struct tracked_qp *tracked);
void flags_conclude(void);

void flags_start(void);
