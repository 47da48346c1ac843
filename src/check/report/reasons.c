#include "check/report/reasons.h"

#include <stdio.h>
#include <string.h>

/* Which of our refusals have been reported, or need not be. */
static bool is_spent[VIEW_REASONS];

enum reason_kind reasons_kind(enum rule rule)
{
	switch (rule) {
	case RULE_PSN_MISMATCH:
	case RULE_QPN_MISMATCH:
	case RULE_QKEY_MISMATCH:
	case RULE_PKEY_MISMATCH:
	case RULE_PATH_DOWN:
	case RULE_ADDRESS_MISMATCH:
	case RULE_PEER_NOT_READY:
	case RULE_PEER_GONE:
	case RULE_RNR_STALL:
	case RULE_MESSAGE_DROPPED:
		return REASON_FOR_DROP;
	default:
		return REASON_FOR_FAILURE;
	}
}

void reasons_publish(struct engine *engine, const struct report *report, uint32_t value)
{
	enum reason_kind kind = reasons_kind(report->rule);
	struct view_reason *slot = &engine->session.view->reasons[kind][report->qpn % VIEW_REASONS];

	slot->sequence++;
	/* No field may change before the sequence has. Pairs with the fence in fetch(). */
	atomic_thread_fence(memory_order_release);
	slot->value = value;
	slot->report = *report;
	slot->sequence++;
	if (kind == REASON_FOR_FAILURE)
		is_spent[report->qpn % VIEW_REASONS] = false;
}

static bool fetch(const struct process_view *view, enum reason_kind kind, uint32_t qpn,
		  struct reason *reason)
{
	const struct view_reason *slot = &view->reasons[kind][qpn % VIEW_REASONS];

	for (int tries = 0; tries < 1000; tries++) {
		uint32_t sequence = slot->sequence;

		reason->value = slot->value;
		reason->report = slot->report;
		atomic_thread_fence(memory_order_acquire);
		if (sequence % 2 || sequence != slot->sequence)
			continue;
		report_sanitize(&reason->report);
		return reason->report.qpn == qpn && reason->report.rule < RULE_COUNT;
	}
	return false;
}

bool reasons_fetch_own(const struct qp *qp, enum reason_kind kind, struct reason *reason)
{
	return fetch(qp->engine->session.view, kind, qp->numbered.number, reason);
}

const struct ring_pair *reasons_last_pair(const struct qp *qp)
{
	return rings_find(&qp->engine->links.rings, qp_flow(qp)->ring.request.peer);
}

bool reasons_fetch_peers(const struct qp *qp, enum reason_kind kind, struct reason *reason)
{
	const struct ring_pair *pair = reasons_last_pair(qp);
	struct report *report = &reason->report;
	char text[sizeof(report->message)];

	if (!pair || !fetch(pair->view, kind, qp->transport.attr.dest_qp_num, reason))
		return false;
	memcpy(text, report->message, sizeof(text));
	snprintf(report->message, sizeof(report->message), "the peer's %.360s", text);
	return true;
}

bool reasons_fetch_new(const struct qp *qp, enum rule rule, struct reason *reason)
{
	static uint64_t fetched[VIEW_REASONS];
	const struct ring_pair *pair = reasons_last_pair(qp);
	uint32_t peer = qp->transport.attr.dest_qp_num;
	const struct view_reason *slot =
		pair ? &pair->view->reasons[REASON_FOR_FAILURE][peer % VIEW_REASONS] : NULL;
	uint64_t *last = &fetched[qp->numbered.number % VIEW_REASONS], mark;

	if (!slot || slot->report.rule != rule || slot->report.qpn != peer)
		return false;
	mark = (uint64_t)peer << 32 | slot->sequence;
	if (mark == *last || !reasons_fetch_peers(qp, REASON_FOR_FAILURE, reason))
		return false;
	*last = mark;
	return reason->report.rule == rule;
}

bool reasons_spend(const struct qp *qp)
{
	bool *spent = &is_spent[qp->numbered.number % VIEW_REASONS];
	bool was_spent = *spent;

	*spent = true;
	return !was_spent;
}

void reasons_forget_drop(const struct qp *qp)
{
	uint32_t qpn = qp->numbered.number;
	struct view_reason *slot =
		&qp->engine->session.view->reasons[REASON_FOR_DROP][qpn % VIEW_REASONS];

	if (slot->report.qpn == qpn)
		slot->report.qpn = 0;
}
