/* Exact failures: the Nth call or work request of a process. */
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
} exact;

void exact_start(void)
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

bool exact_aims_at(enum target target)
{
	return exact.aims_at[target];
}

/* A test must be able to tell a failure that was handled from one that never came. */
static const struct exact_failure *strike(enum target target)
{
	uint64_t number = exact.aims_at[target] ? ++exact.seen[target] : 0;

	for (uint32_t i = 0; number && i < exact.injection.exact_count; i++) {
		const struct exact_failure *failure = &exact.injection.exact[i];

		if (failure->target != target || number < failure->first || number > failure->last)
			continue;
		if (number == failure->first)
			log_error("injected %s=%s@%" PRIu64, target_name(target),
				  exact_failure_outcome(failure), number);
		return failure;
	}
	return NULL;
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

int exact_fail_call(enum target target)
{
	const struct exact_failure *failure = strike(target);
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

void inject_judge_request(struct qp *qp, struct send_wqe *wqe)
{
	const struct exact_failure *failure = strike(TARGET_SEND);
	struct subject *subject = failure && !wqe->status ? subject_of(qp) : NULL;

	if (!subject)
		return;
	count_failure(qp->engine);
	wqe->flags |= WQE_IS_DOOMED;
	if (!is_remote(failure->outcome) || !transport_is_reliable(&qp->transport) ||
	    wqe->opcode == IBV_WR_BIND_MW || wqe->opcode == IBV_WR_LOCAL_INV) {
		wqe->status = (uint8_t)failure->outcome;
	} else if (!subject->doom) {
		subject->doom = failure->outcome;
		subject->doomed = qp->transport.sq.posted - 1;
	}
}

void exact_spoil_packet(const struct subject *subject, struct packet *packet)
{
	const struct transport *transport = &subject->qp->transport;

	if (!subject->doom || transport->sq.next != subject->doomed || transport->requester.offset)
		return;
	packet->opcode = (uint8_t)transport->service | OP_SEND_LAST_IMM;
	packet->length = 0;
	packet->immediate = REFUSAL_MARK | subject->doom;
}

enum ibv_wc_status exact_settle_send(struct subject *subject, enum ibv_wc_status status,
				     uint32_t index)
{
	struct transport *transport = &subject->qp->transport;
	struct send_wqe *wqe = send_queue_at(&transport->sq, index);

	if (!(wqe->flags & WQE_IS_DOOMED))
		return status;
	if (subject->doom && index == subject->doomed && is_remote(status)) {
		status = subject->doom; /* Another adapter knows no mark, and calls it invalid. */
	} else if (status != wqe->status) {
		wqe->flags &= ~WQE_IS_DOOMED; /* Something else has ended it first. */
		return status;
	}
	log_fault(RULE_INJECTED, transport->keys.qpn, "--fault has made this request fail");
	return status;
}

enum ibv_wc_status exact_judge_receive(struct transport *transport)
{
	const struct exact_failure *failure = strike(TARGET_RECV);
	struct engine *engine = qp_of_transport(transport)->engine;

	if (!failure)
		return IBV_WC_SUCCESS;
	count_failure(engine);
	engine->session.view->spoilt_qpn = transport->keys.qpn;
	log_fault(RULE_INJECTED, transport->keys.qpn, "--fault has made a receive fail");
	return failure->outcome;
}
