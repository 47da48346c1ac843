#include "check/rules/refusals.h"

#include <sched.h>

#include "base/clock.h"
#include "check/rules/history.h"
#include "wire/packet.h"

/* For a responder that has been stopped while it decides. Two reports are better than none. */
#define DECISION_NS (100 * NS_PER_MS)

bool refusals_requester_has_left(const struct qp_info *qp)
{
	struct peer_info peer = inspect_peer(qp);

	if (!peer.view)
		return history_peer_process(qp);
	return view_says_dead(peer.view) || peer.view->has_abandoned[peer.view_index];
}

bool refusals_leave_to_requester(const struct qp_info *qp)
{
	struct view_reason *slot = &inspect_own_view(qp->engine)
					    ->reasons[REASON_FOR_FAILURE][reason_index(qp->number)];
	const struct process_view *peer = inspect_peer(qp).view;
	bool is_left;

	slot->requester = qp->attr->dest_qp_num;
	slot->psn = qp->answered_psn;
	/* This store and the load after it pair with the two in refusals_abandon(). */
	slot->reporter = REPORTER_UNDECIDED;
	is_left = peer && peer->is_checked && !refusals_requester_has_left(qp);
	slot->reporter = is_left ? REPORTER_REQUESTER : REPORTER_RESPONDER;
	return is_left;
}

void refusals_nak_taken(const struct qp_info *qp)
{
	qp->object->history.flags |= QP_AWAITS_NO_NAK;
	reasons_mark_fetched(qp);
}

static bool is_left_to_us(const struct qp_info *qp, const struct view_reason *slot)
{
	uint64_t deadline_ns = clock_now_ns() + DECISION_NS;
	enum reporter reporter;

	while ((reporter = slot->reporter) == REPORTER_UNDECIDED && clock_now_ns() < deadline_ns)
		sched_yield();
	return (reporter == REPORTER_REQUESTER || reporter == REPORTER_UNDECIDED) &&
	       slot->requester == qp->number &&
	       psn_distance(qp->unacked_psn, slot->psn) <
		       psn_distance(qp->unacked_psn, qp->fresh_psn);
}

/* The request that has @psn, or else the last to have been started. */
static uint32_t find_request(const struct qp_info *qp, uint32_t oldest, uint32_t psn)
{
	uint32_t first_psn = inspect_send(qp, oldest).first_psn, index = oldest;

	while (index + 1 != qp->sq.started &&
	       psn_distance(first_psn, inspect_send(qp, index + 1).first_psn) <=
		       psn_distance(first_psn, psn))
		index++;
	return index;
}

bool refusals_abandon(const struct qp_info *qp, uint32_t oldest, uint32_t *index,
		      struct reason *reason)
{
	struct history *history = &qp->object->history;
	const struct view_reason *slot;

	if (!qp->is_reliable || history->flags & QP_AWAITS_NO_NAK ||
	    (int32_t)(qp->sq.started - oldest) <= 0)
		return false;
	history->flags |= QP_AWAITS_NO_NAK;
	inspect_own_view(qp->engine)->has_abandoned[qp->view_index] = true;
	slot = reasons_peers_slot(qp, REASON_FOR_FAILURE);
	if (!slot || !is_left_to_us(qp, slot) || !reasons_mark_fetched(qp) ||
	    !reasons_fetch_peers(qp, REASON_FOR_FAILURE, reason))
		return false;
	*index = find_request(qp, oldest, slot->psn);
	return true;
}

void refusals_qp_connected(const struct qp_info *qp)
{
	inspect_own_view(qp->engine)->has_abandoned[qp->view_index] = false;
}
