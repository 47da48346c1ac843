#include "check/rules/faults.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/append.h"
#include "check/report/reasons.h"
#include "check/rules/buffers.h"
#include "check/rules/history.h"
#include "check/rules/refusals.h"
#include "check/rules/silence.h"

/* A way across a data centre has fewer routers than this. */
#define LOW_HOP_LIMIT 8

static bool is_about_key(enum rule rule)
{
	return rule == RULE_MR_STALE_LKEY || rule == RULE_MR_STALE_RKEY ||
	       rule == RULE_MR_WRONG_PD || rule == RULE_MR_ACCESS || rule == RULE_MR_BOUNDS ||
	       rule == RULE_MR_UNMAPPED;
}

static void set_rule(struct report *report, enum rule rule)
{
	report->rule = rule;
	report->is_error = rule_level(rule) == LEVEL_ERROR;
}

/* Reports @cause, with its stacks, against a send request. */
static void submit_for_send(const struct qp_info *qp, uint32_t index, const struct report *cause,
			    enum ibv_wc_status status)
{
	struct report report;

	finding_begin(&report, cause->rule, "ibv_post_send", "%s", cause->message);
	buffers_describe(&report, qp, index);
	if (status)
		append_text(report.request, sizeof(report.request), ": %s",
			    ibv_wc_status_str(status));
	for (uint32_t i = 0; i < cause->stack_count; i++)
		stack_copy(&report, cause, i);
	finding_submit(&report, buffers_origin(qp, index));
}

/* On UD and UC no completion follows, so the drop itself is the finding. */
static void report_unreliable(const struct qp_info *qp, struct report *report)
{
	bool is_outgoing = qp->sq.next != qp->sq.posted &&
			   (report->rule == RULE_ADDRESS_MISMATCH ||
			    report->rule == RULE_QPN_MISMATCH || report->rule == RULE_PATH_DOWN);

	if (report->rule == RULE_PEER_GONE)
		return;
	/* A connection that has worked has lost its key to the subnet manager. */
	if (report->rule == RULE_PKEY_MISMATCH && qp->type == IBV_QPT_UC && qp->has_executed)
		set_rule(report, RULE_PATH_DOWN);
	if (report->rule == RULE_QPN_MISMATCH || report->rule == RULE_PEER_NOT_READY)
		set_rule(report, RULE_MESSAGE_DROPPED);
	if (is_outgoing)
		submit_for_send(qp, qp->sq.next, report, IBV_WC_SUCCESS);
	else
		finding_submit(report, qp->object->history.created);
}

static void add_history(struct report *report, struct engine *engine, const struct qp_info *qp,
			uint32_t key)
{
	if (is_about_key(report->rule)) {
		if (history_of_key(report, engine, key))
			snprintf(report->message, sizeof(report->message),
				 "qp 0x%x: %s 0x%x belongs to a deregistered region", report->qpn,
				 report->rule == RULE_MR_STALE_RKEY ? "rkey" : "lkey", key);
	} else if (qp) {
		history_of_qp(report, qp);
	} else if (reasons_kind(report->rule) == REASON_FOR_DROP &&
		   history_of_lost_qp(report, report->qpn)) {
		set_rule(report, RULE_PEER_GONE);
		snprintf(report->message, sizeof(report->message), "qp 0x%x has been destroyed",
			 report->qpn);
	}
}

void faults_note(struct engine *engine, struct breach breach, const char *text)
{
	struct object *object = inspect_find_qp(engine, breach.qpn);
	const struct qp_info info = object ? inspect_qp(object) : (struct qp_info){ 0 };
	const struct qp_info *qp = object ? &info : NULL;
	struct report report;

	finding_begin(&report, breach.rule, "", "%s", text);
	report.qpn = breach.qpn;
	add_history(&report, engine, qp, breach.value);
	if (qp && !qp->is_reliable && reasons_kind(report.rule) == REASON_FOR_DROP)
		report_unreliable(qp, &report);
	else if (report.rule == RULE_MESSAGE_DROPPED)
		finding_submit(&report, 0);
	else
		reasons_publish(engine, &report, breach.value);
}

void faults_qp_changed(const struct qp_info *qp)
{
	inspect_own_view(qp->engine)->responder_depths[qp->view_index] =
		qp->attr->max_dest_rd_atomic;
	if (qp->attr->qp_state < IBV_QPS_RTR)
		reasons_forget_drop(qp);
}

void faults_send_posted(const struct qp_info *qp)
{
	uint32_t index = qp->sq.posted - 1;
	const struct peer_info peer = inspect_peer(qp);
	struct report cause;
	uint8_t depth;

	if (!peer.view || peer.process != history_peer_process(qp) ||
	    !opcode_fetches(inspect_send(qp, index).opcode))
		return;
	depth = peer.view->responder_depths[peer.view_index];
	if (!depth || depth >= qp->attr->max_rd_atomic)
		return;
	finding_begin(&cause, RULE_RD_ATOMIC_MISMATCH, "",
		      "max_rd_atomic is %u, but the peer's max_dest_rd_atomic is %u",
		      qp->attr->max_rd_atomic, depth);
	history_of_qp(&cause, qp);
	submit_for_send(qp, index, &cause, IBV_WC_SUCCESS);
}

void faults_report_silence(const struct qp_info *qp)
{
	struct reason reason;

	if (!silence_diagnose(qp, &reason))
		return;
	append_text(reason.report.message, sizeof(reason.report.message),
		    "; with timeout 0, the request waits for ever");
	submit_for_send(qp, qp->sq.done, &reason.report, IBV_WC_SUCCESS);
}

static void explain_lack_of_receives(const struct qp_info *qp, enum rule rule,
				     struct reason *reason)
{
	struct report *report = &reason->report;

	if (!reasons_fetch_peers(qp, REASON_FOR_DROP, reason) || report->rule != RULE_RNR_STALL)
		finding_begin(report, rule, "", "the peer's qp 0x%x has no receive posted",
			      qp->attr->dest_qp_num);
	set_rule(report, rule);
	append_text(report->message, sizeof(report->message), ", and this side's rnr_retry is %u",
		    qp->attr->rnr_retry);
}

void faults_report_stall(const struct qp_info *qp)
{
	struct reason reason;

	explain_lack_of_receives(qp, RULE_RNR_STALL, &reason);
	submit_for_send(qp, qp->sq.done, &reason.report, IBV_WC_SUCCESS);
}

/* Passing one's own key as the rkey is a common slip, and only this side can see it. */
static void hint_at_own_key(const struct qp_info *qp, struct reason *reason)
{
	struct report *report = &reason->report;

	if (report->rule == RULE_MR_STALE_RKEY && !report->stack_count &&
	    inspect_key(qp->engine, reason->value).exists && report->pid != getpid())
		append_text(report->message, sizeof(report->message),
			    "; it is a key of this side's own");
}

static bool ask_peer(const struct qp_info *qp, enum ibv_wc_status status, struct reason *reason)
{
	switch (status) {
	case IBV_WC_RETRY_EXC_ERR:
		return silence_diagnose(qp, reason);
	case IBV_WC_RNR_RETRY_EXC_ERR:
		explain_lack_of_receives(qp, RULE_RNR_RETRY_EXCEEDED, reason);
		return true;
	case IBV_WC_REM_ACCESS_ERR:
	case IBV_WC_REM_INV_REQ_ERR:
	case IBV_WC_REM_OP_ERR:
		refusals_nak_taken(qp);
		if (!reasons_fetch_peers(qp, REASON_FOR_FAILURE, reason))
			return false;
		hint_at_own_key(qp, reason);
		return true;
	default:
		return false;
	}
}

/* A router's "time exceeded" does not come back to us, so this is only a suspicion. */
static void hint_at_hop_limit(const struct qp_info *qp, struct report *report)
{
	unsigned int limit = qp->attr->ah_attr.grh.hop_limit;

	if (!qp->is_outside || qp->was_acknowledged || !limit || limit >= LOW_HOP_LIMIT)
		return;
	append_text(report->message, sizeof(report->message),
		    " With a grh.hop_limit of %u, packets die at router number %u", limit, limit);
}

static void explain_locally(const struct qp_info *qp, enum ibv_wc_status status,
			    struct reason *reason)
{
	bool is_silence = status == IBV_WC_RETRY_EXC_ERR;

	if (!reasons_fetch_own(qp, REASON_FOR_FAILURE, reason))
		finding_begin(&reason->report,
			      is_silence ? RULE_RETRY_EXCEEDED : RULE_COMPLETION_FAILED, "",
			      "qp 0x%x: a request has failed", qp->number);
	if (is_silence)
		hint_at_hop_limit(qp, &reason->report);
}

static bool injects_losses(const struct process_view *view)
{
	return view_counter(view, COUNTER_INJECTED_DROPS) ||
	       view_counter(view, COUNTER_INJECTED_CORRUPTIONS) ||
	       view_counter(view, COUNTER_INJECTED_REORDERS);
}

/* For a failure that has no better explanation. The peer need not run the checker. */
static bool blame_injection(const struct qp_info *qp, enum ibv_wc_status status,
			    struct reason *reason)
{
	/* The directory forgets a peer that has exited before its last NAK is taken. */
	const struct process_view *view = inspect_last_responder(qp);
	uint32_t peer = qp->attr->dest_qp_num;

	if (status == IBV_WC_RETRY_EXC_ERR &&
	    (injects_losses(inspect_own_view(qp->engine)) || (view && injects_losses(view))))
		finding_begin(&reason->report, RULE_INJECTED, "",
			      "qp 0x%x has run out of retries while --fault was losing packets",
			      qp->number);
	else if ((status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_OP_ERR) && view &&
		 view->spoilt_qpn == peer)
		finding_begin(&reason->report, RULE_INJECTED, "",
			      "the peer's qp 0x%x: --fault has made a receive fail", peer);
	else
		return false;
	return true;
}

void faults_send_failed(const struct qp_info *qp, enum ibv_wc_status status, uint32_t index)
{
	bool is_injected = inspect_send(qp, index).is_injected;
	struct reason reason;

	if (is_injected ||
	    (!ask_peer(qp, status, &reason) && !blame_injection(qp, status, &reason)))
		explain_locally(qp, status, &reason);
	reasons_mark_reported(qp);
	submit_for_send(qp, index, &reason.report, status);
}

void faults_abandon(const struct qp_info *qp, uint32_t oldest)
{
	struct reason reason;
	uint32_t index;

	if (!refusals_abandon(qp, oldest, &index, &reason) || reason.report.rule == RULE_INJECTED)
		return;
	hint_at_own_key(qp, &reason);
	submit_for_send(qp, index, &reason.report, IBV_WC_SUCCESS);
}

void faults_receive_failed(const struct qp_info *qp, const struct ibv_wc *wc)
{
	uint16_t origin = qp->receive_stack;
	struct report report;
	struct reason reason;

	explain_locally(qp, wc->status, &reason);
	reasons_mark_reported(qp);
	finding_begin(&report, reason.report.rule,
		      qp->receives == qp->object ? "ibv_post_recv" : "ibv_post_srq_recv", "%s",
		      reason.report.message);
	report.qpn = wc->qp_num;
	snprintf(report.request, sizeof(report.request),
		 "receive of %u bytes on qp 0x%x, wr_id 0x%" PRIx64 ": %s", qp->receive_length,
		 wc->qp_num, wc->wr_id, ibv_wc_status_str(wc->status));
	stack_describe(&report, "posted", origin);
	for (uint32_t i = 0; is_about_key(report.rule) && i < reason.report.stack_count; i++)
		stack_copy(&report, &reason.report, i);
	finding_submit(&report, origin);
}

/* For a peer's request that no requester is going to report. */
static void report_as_responder(const struct qp_info *qp)
{
	struct reason reason;
	struct report *report = &reason.report;

	if (!reasons_fetch_own(qp, REASON_FOR_FAILURE, &reason) || !reasons_mark_reported(qp))
		return;
	snprintf(report->request, sizeof(report->request), "one from the peer's qp 0x%x",
		 qp->attr->dest_qp_num);
	/* A program may take its memory back from a peer that has left requests on their way. */
	if (report->rule == RULE_MR_STALE_RKEY && qp->is_reliable &&
	    refusals_requester_has_left(qp) &&
	    (report->stack_count || inspect_key(qp->engine, reason.value).exists))
		report->is_error = false;
	finding_submit(report, qp->object->history.created);
}

void faults_packet_dropped(const struct qp_info *qp)
{
	if (qp->type == IBV_QPT_UC)
		report_as_responder(qp);
}

void faults_request_refused(const struct qp_info *qp)
{
	/* A receive that is in use fails too, and is reported then. */
	if (!qp->is_filling_receive && !refusals_leave_to_requester(qp))
		report_as_responder(qp);
}

void faults_cq_overran(const struct object *cq)
{
	struct report report;

	finding_begin(
		&report, RULE_CQ_OVERRUN, "",
		"a completion found all %u entries of its CQ in use; the CQ and its QPs are dead",
		inspect_cq(cq).capacity);
	stack_describe(&report, "CQ created", cq->history.created);
	finding_submit(&report, cq->history.created);
}
