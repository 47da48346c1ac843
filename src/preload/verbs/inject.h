/* Exact failures of calls, for the entry points. */
#pragma once
#include "device/fault/fail_nth.h"

/* The value of @call, unless --fault has this call of @verb fail: then it is never made. */
#define unless_injected(verb, call)                                \
	__extension__({                                            \
		int injected_error = fail_nth_call(TARGET_##verb); \
                                                                   \
		injected_error ? injected_error : (call);          \
	})

/* Returns 0, or the positive errno with which this call of @verb has failed. */
int inject_call_error(enum target verb);

/* The same, in place of as_errno() and as_minus_one(). */
#define try_as_errno(verb, call)                                       \
	__extension__({                                                \
		int injected_error = inject_call_error(TARGET_##verb); \
                                                                       \
		injected_error ? injected_error : as_errno(call);      \
	})
#define try_as_minus_one(verb, call) (try_as_errno(verb, call) ? -1 : 0)

/*
 * The verbs of the data path have no such test. These put one in front of each that --fault names,
 * in an object's table of functions.
 */
void inject_into_context(struct ibv_context *context);
void inject_into_cq(struct ibv_cq_ex *cq);
void inject_into_qp(struct ibv_qp *qp);
void inject_into_dm(struct ibv_dm *dm);
