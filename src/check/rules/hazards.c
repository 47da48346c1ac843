#include "check/rules/hazards.h"

#include <inttypes.h>

#include "check/caller.h"
#include "check/report/findings.h"
#include "check/rules/buffers.h"
#include "check/rules/history.h"
#include "check/watched.h"

/* Where the adapter lets it pass, an empty SGE is only a warning. */
static void begin_empty_sge(struct report *report, const char *call)
{
	finding_begin(report, RULE_EMPTY_SGE, call,
		      "an SGE has length 0, which some adapters take for 2 GiB");
	report->is_error = false;
}

static bool has_empty_sge(const struct send_info *send)
{
	for (uint32_t i = 0; i < send->sge_count; i++) {
		if (!send->sges[i].length)
			return true;
	}
	return false;
}

void hazards_send_posted(const struct qp_info *qp)
{
	uint32_t index = qp->sq.posted - 1;
	const struct send_info send = inspect_send(qp, index);
	struct report report;

	if (send.will_fail)
		return;
	if (opcode_fetches(send.opcode) && !qp->attr->max_rd_atomic &&
	    qp->attr->qp_state == IBV_QPS_RTS)
		finding_begin(&report, RULE_RD_ATOMIC_ZERO, "ibv_post_send",
			      "qp 0x%x has max_rd_atomic 0, which allows no READ or atomic",
			      qp->number);
	else if (findings_are_pedantic() && has_empty_sge(&send))
		begin_empty_sge(&report, "ibv_post_send");
	else
		return;
	buffers_describe(&report, qp, index);
	history_of_qp(&report, qp);
	finding_submit(&report, caller_stack());
}

static bool check_bounds(const struct ibv_sge *sge, struct report *report)
{
	const struct key_info key = inspect_key(watched_engine, sge->lkey);

	if (!key.region || range_within(sge->addr, sge->length, key.iova, key.length))
		return true;
	finding_begin(report, RULE_RECV_PAST_REGION, "ibv_post_recv",
		      "%u bytes at 0x%" PRIx64 " are not within the region, which has %" PRIu64
		      " at 0x%" PRIx64,
		      sge->length, sge->addr, key.length, key.iova);
	history_of_key(report, watched_engine, sge->lkey);
	return false;
}

void hazards_receive_posted(const struct receive_info *receive)
{
	struct report report;

	for (uint32_t i = 0; i < receive->sge_count; i++) {
		if (!receive->sges[i].length)
			begin_empty_sge(&report, "ibv_post_recv");
		else if (check_bounds(&receive->sges[i], &report))
			continue;
		stack_describe(&report, "posted", *receive->stack);
		finding_submit(&report, *receive->stack);
		return;
	}
}

/* Finds a request that uses the AH, and that a completion still to be polled is going to cover. */
static bool find_use(const struct qp_info *qp, uint32_t ah, uint32_t *index)
{
	bool is_covered = false;

	for (*index = qp->sq.posted; (*index)-- != qp->sq.freed;) {
		const struct send_info send = inspect_send(qp, *index);

		is_covered |= send.flags & IBV_SEND_SIGNALED;
		if (is_covered && send.ah == ah)
			return true;
	}
	return false;
}

void hazards_object_destroyed(struct object *object)
{
	struct report report;
	uint32_t index;

	if (object->kind != OBJECT_AH || inspect_context(object->context).is_closing)
		return;
	for_each_object(user, object->context, OBJECT_QP) {
		const struct qp_info qp = inspect_qp(user);

		if (qp.type != IBV_QPT_UD || !find_use(&qp, object->handle, &index))
			continue;
		finding_begin(&report, RULE_AH_IN_USE, "ibv_destroy_ah",
			      "a send of qp 0x%x uses it, and its completion has not been polled",
			      qp.number);
		report.qpn = qp.number;
		stack_describe(&report, "called", caller_stack());
		stack_describe(&report, "AH created", object->history.created);
		finding_submit(&report, caller_stack());
		return;
	}
}
