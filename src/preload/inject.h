/* Exact failures of calls, for the entry points. */
#pragma once

#include "device/inject.h"

/* The value of @call, unless --fault has this call of @verb fail: then it is never made. */
#define unless_injected(verb, call)                                  \
	__extension__({                                              \
		int injected_error = exact_fail_call(TARGET_##verb); \
                                                                     \
		injected_error ? injected_error : (call);            \
	})

/* For @verb, as as_errno() and as_minus_one() are. */
#define try_as_errno(verb, call) as_errno(unless_injected(verb, call))
#define try_as_minus_one(verb, call) as_minus_one(unless_injected(verb, call))

/*
 * The verbs of the data path have no such test. These put one in front of each that --fault names,
 * in an object's table of functions.
 */
void inject_into_context(struct ibv_context *context);
void inject_into_cq(struct ibv_cq_ex *cq);
void inject_into_qp(struct ibv_qp *qp);
void inject_into_dm(struct ibv_dm *dm);
