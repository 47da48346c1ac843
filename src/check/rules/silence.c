#include "check/rules/silence.h"

#include <stdio.h>

#include "check/report/findings.h"
#include "check/rules/history.h"
#include "wire/packet.h"

/* Whether a reason for which packets were dropped once is why none has ever been acknowledged. */
static bool explains_silence(const struct qp_info *qp, const struct reason *reason)
{
	switch (reason->report.rule) {
	case RULE_PEER_GONE:
		return true;
	case RULE_PSN_MISMATCH:
		return !qp->was_acknowledged && reason->value != qp->attr->sq_psn;
	case RULE_PEER_NOT_READY:
		return !qp->was_acknowledged && !qp->has_executed;
	case RULE_QPN_MISMATCH:
	case RULE_ADDRESS_MISMATCH:
		return !qp->was_acknowledged;
	default:
		return false;
	}
}

static bool has_worked(const struct qp_info *qp)
{
	return qp->was_acknowledged || qp->has_executed;
}

/* Whether the QP's P_Key and that of its peer keep the two apart. */
static bool diagnose_pkeys(const struct qp_info *qp, const struct path_info *path,
			   struct report *report)
{
	uint16_t index = path->peer_pkey_index, pkey = path->peer_pkey;

	if (pkeys_match(qp->pkey, pkey))
		return false;
	finding_begin(
		report, has_worked(qp) ? RULE_PATH_DOWN : RULE_PKEY_MISMATCH, "",
		"this QP's P_Key is %s0x%04x, at index %u, and the peer's 0x%04x, at index %u%s",
		has_worked(qp) ? "now " : "", qp->pkey, qp->attr->pkey_index, pkey, index,
		pkey && pkey == qp->pkey ? "; limited members cannot talk" : "");
	if (report->is_error)
		stack_describe(report, "QP modified", qp->object->history.changed);
	return true;
}

/* Whether the fabric is down now, or was when the last request was lost. */
static bool diagnose_path(const struct qp_info *qp, const struct path_info *path,
			  struct reason *reason)
{
	const char *obstacle = path->obstacle;

	if (!obstacle && path->peer_has_lost_power)
		obstacle = "`verbena fault` has cut the power of the peer's host";
	if (!obstacle && path->has_new_lid && has_worked(qp))
		obstacle = "the subnet manager has given one end of the connection another LID";
	if (obstacle) {
		finding_begin(&reason->report, RULE_PATH_DOWN, "", "%s", obstacle);
		return true;
	}
	return !path->request_has_left && reasons_fetch_own(qp, REASON_FOR_DROP, reason) &&
	       reason->report.rule == RULE_PATH_DOWN && !qp->is_outside && !path->peer_has_ended;
}

bool silence_diagnose(const struct qp_info *qp, struct reason *reason)
{
	uint32_t peer = qp->attr->dest_qp_num;
	bool was_connected = qp->was_acknowledged;
	const struct path_info path = inspect_path(qp, history_peer_process(qp));
	struct report *report = &reason->report;
	enum silence silence;

	if (diagnose_path(qp, &path, reason))
		return true;
	if (path.peer_has_ended) {
		finding_begin(report, RULE_PEER_GONE, "",
			      "the process that had qp 0x%x has ended, or closed the device", peer);
		return true;
	}
	if (!inspect_last_responder(qp))
		return !path.request_has_left && reasons_fetch_own(qp, REASON_FOR_DROP, reason) &&
		       (report->rule == RULE_QPN_MISMATCH ||
			report->rule == RULE_ADDRESS_MISMATCH) &&
		       !was_connected;
	silence = silence_of_peer(path.peer_qp, qp->number);
	if (silence == SILENCE_UNEXPLAINED && diagnose_pkeys(qp, &path, report))
		return true;
	if (silence == SILENCE_OTHER_PEER) {
		finding_begin(report, was_connected ? RULE_PEER_GONE : RULE_QPN_MISMATCH, "",
			      "the peer's qp 0x%x is connected to qp 0x%x, not to this one", peer,
			      path.peer_qp.peer_qpn);
	} else if (reasons_fetch_peers(qp, REASON_FOR_DROP, reason) &&
		   explains_silence(qp, reason)) {
		if (report->rule == RULE_PSN_MISMATCH)
			snprintf(report->message, sizeof(report->message),
				 "this side sends from PSN %u, but the peer's qp 0x%x expects %u",
				 qp->attr->sq_psn, peer, reason->value);
	} else if (silence == SILENCE_FAILED || (silence != SILENCE_UNEXPLAINED && was_connected)) {
		finding_begin(report, RULE_PEER_GONE, "", "the peer's qp 0x%x %s", peer,
			      silence == SILENCE_FAILED ? "is in ERR" :
							  "has been reset or destroyed");
		return true;
	} else {
		return false;
	}
	if (report->is_error)
		stack_describe(report, "QP modified", qp->object->history.changed);
	return true;
}
