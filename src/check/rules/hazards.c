#include "check/rules/hazards.h"

#include <inttypes.h>

#include "check/caller.h"
#include "check/report/findings.h"
#include "check/report/watchdog.h"
#include "check/rules/buffers.h"
#include "check/rules/history.h"
#include "device/objects/ah.h"
#include "device/objects/profile_limits.h"

/* Where the adapter lets it pass, an empty SGE is only a warning. */
static void begin_empty_sge(struct report *report, const char *call)
{
	finding_begin(report, RULE_EMPTY_SGE, call,
		      "an SGE has length 0, which some adapters take for 2 GiB");
	report->is_error = false;
}

void hazards_send_posted(struct qp *qp)
{
	uint32_t index = qp->transport.sq.posted - 1;
	const struct send_wqe *wqe = send_queue_at(&qp->transport.sq, index);
	struct report report;

	if (wqe->status)
		return;
	if (wqe->opcode >= IBV_WR_RDMA_READ && wqe->opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD &&
	    !qp->transport.attr.max_rd_atomic && transport_state(&qp->transport) == IBV_QPS_RTS)
		finding_begin(&report, RULE_RD_ATOMIC_ZERO, "ibv_post_send",
			      "qp 0x%x has max_rd_atomic 0, which allows no READ or atomic",
			      qp->numbered.number);
	else if (findings_are_pedantic() && sges_have_empty(wqe->sges, wqe->sge_count))
		begin_empty_sge(&report, "ibv_post_send");
	else
		return;
	buffers_describe(&report, qp, index);
	history_of_qp(&report, qp);
	finding_submit(&report, caller_stack());
}

static bool check_bounds(const struct ibv_sge *sge, struct report *report)
{
	const struct memory_key *key = keys_find(&watched_engine->keys, sge->lkey);

	if (!key || key->key != sge->lkey || key->is_window ||
	    range_within(sge->addr, sge->length, key->iova, key->length))
		return true;
	finding_begin(report, RULE_RECV_PAST_REGION, "ibv_post_recv",
		      "%u bytes at 0x%" PRIx64 " are not within the region, which has %" PRIu64
		      " at 0x%" PRIx64,
		      sge->length, sge->addr, key->length, key->iova);
	history_of_key(report, watched_engine, sge->lkey);
	return false;
}

void hazards_receive_posted(const struct recv_wqe *wqe)
{
	struct report report;

	for (uint32_t i = 0; i < wqe->sge_count; i++) {
		if (!wqe->sges[i].length)
			begin_empty_sge(&report, "ibv_post_recv");
		else if (check_bounds(&wqe->sges[i], &report))
			continue;
		stack_describe(&report, "posted", wqe->origin);
		finding_submit(&report, wqe->origin);
		return;
	}
}

/* Finds a request that uses the AH, and that a completion still to be polled is going to cover. */
static bool find_use(const struct qp *qp, uint32_t ah, uint32_t *index)
{
	const struct send_queue *sq = &qp->transport.sq;
	bool is_covered = false;

	for (*index = sq->posted; (*index)-- != sq->freed;) {
		const struct send_wqe *wqe = send_queue_at(sq, *index);

		is_covered |= wqe->flags & IBV_SEND_SIGNALED;
		if (is_covered && wqe->ah == ah)
			return true;
	}
	return false;
}

void hazards_object_destroyed(struct object *object)
{
	struct report report;
	uint32_t index;

	if (object->kind != OBJECT_AH || object->context->is_closing)
		return;
	list_for_each(qp, &object->context->objects[OBJECT_QP], struct qp, object.node) {
		if (qp->transport.service != SERVICE_UD || !find_use(qp, object->handle, &index))
			continue;
		finding_begin(&report, RULE_AH_IN_USE, "ibv_destroy_ah",
			      "a send of qp 0x%x uses it, and its completion has not been polled",
			      qp->numbered.number);
		report.qpn = qp->numbered.number;
		stack_describe(&report, "called", caller_stack());
		stack_describe(&report, "AH created", object->history.created);
		finding_submit(&report, caller_stack());
		return;
	}
}
