#include "check/report/reasons.h"

#include <stdio.h>
#include <string.h>

/* Which of our refusals have been reported, or need not be. */
static bool is_reported[VIEW_REASONS];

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
	struct view_reason *slot =
		&inspect_own_view(engine)->reasons[kind][reason_index(report->qpn)];

	slot->sequence++;
	/* No field may change before the sequence has. Pairs with the fence in fetch(). */
	atomic_thread_fence(memory_order_release);
	slot->value = value;
	slot->reporter = REPORTER_NONE;
	slot->report = *report;
	slot->sequence++;
	if (kind == REASON_FOR_FAILURE)
		is_reported[reason_index(report->qpn)] = false;
}

static bool fetch(const struct process_view *view, enum reason_kind kind, uint32_t qpn,
		  struct reason *reason)
{
	const struct view_reason *slot = &view->reasons[kind][reason_index(qpn)];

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

bool reasons_fetch_own(const struct qp_info *qp, enum reason_kind kind, struct reason *reason)
{
	return fetch(inspect_own_view(qp->engine), kind, qp->number, reason);
}

const struct view_reason *reasons_peers_slot(const struct qp_info *qp, enum reason_kind kind)
{
	const struct process_view *view = inspect_last_responder(qp);

	return view ? &view->reasons[kind][reason_index(qp->attr->dest_qp_num)] : NULL;
}

bool reasons_fetch_peers(const struct qp_info *qp, enum reason_kind kind, struct reason *reason)
{
	const struct process_view *view = inspect_last_responder(qp);
	struct report *report = &reason->report;
	char text[sizeof(report->message)];

	if (!view || !fetch(view, kind, qp->attr->dest_qp_num, reason))
		return false;
	memcpy(text, report->message, sizeof(text));
	snprintf(report->message, sizeof(report->message), "the peer's %.360s", text);
	return true;
}

bool reasons_mark_fetched(const struct qp_info *qp)
{
	static uint64_t fetched[VIEW_REASONS];
	const struct view_reason *slot = reasons_peers_slot(qp, REASON_FOR_FAILURE);
	uint64_t *last = &fetched[reason_index(qp->number)], previous = *last;

	if (slot && slot->report.qpn == qp->attr->dest_qp_num)
		*last = (uint64_t)qp->attr->dest_qp_num << 32 | slot->sequence;
	return *last != previous;
}

bool reasons_fetch_new(const struct qp_info *qp, enum rule rule, struct reason *reason)
{
	const struct view_reason *slot = reasons_peers_slot(qp, REASON_FOR_FAILURE);

	/* One that names no request is a refusal, and is fetched when its request ends. */
	return slot && slot->report.rule == rule && *slot->report.request &&
	       reasons_mark_fetched(qp) && reasons_fetch_peers(qp, REASON_FOR_FAILURE, reason) &&
	       reason->report.rule == rule;
}

bool reasons_mark_reported(const struct qp_info *qp)
{
	bool *mark = &is_reported[reason_index(qp->number)];
	bool was_reported = *mark;

	*mark = true;
	return !was_reported;
}

void reasons_forget_drop(const struct qp_info *qp)
{
	uint32_t qpn = qp->number;
	struct view_reason *slot =
		&inspect_own_view(qp->engine)->reasons[REASON_FOR_DROP][reason_index(qpn)];

	if (slot->report.qpn == qpn)
		slot->report.qpn = 0;
}
