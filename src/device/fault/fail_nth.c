/* Exact failures: the Nth call or work request of a process. */
#include "device/fault/fail_nth.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "device/fault/internal.h"

/* Counts go on from one engine to the next, and calls fail before there is any. */
static struct {
	struct lock lock;
	struct injection injection;
	bool aims_at[TARGET_COUNT];
	_Atomic uint64_t seen[TARGET_COUNT];
	fail_nth_listener *listener;
} exact;

void fail_nth_start(void)
{
	const char *spec = getenv(ENV_FAULT);

	if (!spec)
		return;
	lock_acquire(&exact.lock);
	if (!exact.injection.exact_count && !injection_parse(&exact.injection, spec)) {
		for (uint32_t i = 0; i < exact.injection.exact_count; i++)
			exact.aims_at[exact.injection.exact[i].target] = true;
	}
	lock_release(&exact.lock);
}

void fail_nth_listen(fail_nth_listener *listener)
{
	exact.listener = listener;
	for (int target = 0; target < TARGET_COUNT; target++)
		exact.aims_at[target] = true;
}

bool fail_nth_aims_at(enum target target)
{
	return exact.aims_at[target];
}

static const struct exact_failure *find(enum target target, uint64_t number)
{
	for (uint32_t i = 0; i < exact.injection.exact_count; i++) {
		const struct exact_failure *failure = &exact.injection.exact[i];

		if (failure->target == target && number >= failure->first &&
		    number <= failure->last)
			return failure;
	}
	return NULL;
}

static const struct exact_failure *strike(enum target target, bool is_reliable)
{
	uint64_t number = exact.aims_at[target] ? ++exact.seen[target] : 0;
	const struct exact_failure *failure = number ? find(target, number) : NULL;

	if (exact.listener)
		exact.listener(target, number, is_reliable);
	/* A test must be able to tell a failure that was handled from one that never came. */
	if (failure && number == failure->first)
		log_error("injected %s=%s@%" PRIu64, target_name(target),
			  exact_failure_outcome(failure), number);
	return failure;
}

static void count_failure(struct engine *engine)
{
	engine_count(engine, COUNTER_INJECTED_FAILURES, 1);
}

static void enter_and_count_failure(struct engine *engine)
{
	if (!engine_enter(engine)) {
		count_failure(engine);
		engine_leave(engine);
	}
}

int fail_nth_call(enum target target)
{
	const struct exact_failure *failure = strike(target, false);
	bool is_rdma_cm = target >= TARGET_rdma_create_id; /* Whose reasons start with the call. */

	if (!failure)
		return 0;
	engine_visit(enter_and_count_failure);
	return log_refusal(-failure->outcome, RULE_INJECTED, "%s%s--fault has made this call fail",
			   is_rdma_cm ? target_name(target) : "", is_rdma_cm ? ": " : "");
}

/* Whether it is the responder that finds this error, and so fails too. */
static bool is_remote(enum ibv_wc_status status)
{
	return status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_ACCESS_ERR ||
	       status == IBV_WC_REM_OP_ERR;
}

void fail_nth_judge_request(struct injected_qp *state, struct send_wqe *wqe)
{
	const struct transport *transport = &state->qp->transport;
	const struct exact_failure *failure = strike(TARGET_SEND, transport_is_reliable(transport));

	if (!failure || wqe->status)
		return;
	count_failure(state->qp->engine);
	wqe->flags |= WQE_IS_MARKED;
	if (!is_remote(failure->outcome) || !transport_is_reliable(transport) ||
	    wqe->opcode == IBV_WR_BIND_MW || wqe->opcode == IBV_WR_LOCAL_INV) {
		wqe->status = (uint8_t)failure->outcome;
	} else if (!state->refusal) {
		state->refusal = failure->outcome;
		state->refused = transport->sq.posted - 1;
	}
}

bool fail_nth_wants_refusal(const struct injected_qp *state)
{
	const struct transport *transport = &state->qp->transport;

	return state->refusal && transport->sq.next == state->refused &&
	       !transport->requester.offset;
}

enum ibv_wc_status fail_nth_settle_send(const struct injected_qp *state, enum ibv_wc_status status,
					uint32_t index)
{
	const struct transport *transport = &state->qp->transport;
	struct send_wqe *wqe = send_queue_at(&transport->sq, index);

	if (!(wqe->flags & WQE_IS_MARKED))
		return status;
	if (state->refusal && index == state->refused && is_remote(status)) {
		status = state->refusal; /* Another adapter knows no mark, and calls it invalid. */
	} else if (status != wqe->status) {
		wqe->flags &= ~WQE_IS_MARKED; /* Something else has ended it first. */
		return status;
	}
	log_fault(RULE_INJECTED, transport->keys.qpn, "--fault has made this request fail");
	return status;
}

enum ibv_wc_status fail_nth_next_receive(void)
{
	const struct exact_failure *failure = find(TARGET_RECV, exact.seen[TARGET_RECV] + 1);

	return failure ? failure->outcome : IBV_WC_SUCCESS;
}

void fail_nth_settle_receive(struct qp *qp)
{
	if (!strike(TARGET_RECV, false))
		return;
	count_failure(qp->engine);
	log_fault(RULE_INJECTED, qp->numbered.number, "--fault has made a receive fail");
}
