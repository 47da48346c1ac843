#include "check/rules/silence.h"

#include <stdio.h>

#include "check/report/findings.h"
#include "check/rules/history.h"
#include "control/silence.h"

static bool peer_has_ended(const struct qp *qp)
{
	uint32_t peer = history_peer_process(qp);
	const struct ring_pair *pair = rings_find(qp_rings(qp), peer);

	return peer && (!directory_has_process(qp->engine->session.directory, peer) ||
			(pair && view_says_dead(pair->view)));
}

/* Whether a reason for which packets were dropped once is why none has ever been acknowledged. */
static bool explains_silence(const struct qp *qp, const struct reason *reason)
{
	const struct transport *transport = &qp->transport;

	switch (reason->report.rule) {
	case RULE_PEER_GONE:
		return true;
	case RULE_PSN_MISMATCH:
		return !transport->requester.acknowledged &&
		       reason->value != transport->attr.sq_psn;
	case RULE_PEER_NOT_READY:
		return !transport->requester.acknowledged && !transport->responder.established;
	case RULE_QPN_MISMATCH:
	case RULE_ADDRESS_MISMATCH:
		return !transport->requester.acknowledged;
	default:
		return false;
	}
}

static bool has_worked(const struct transport *transport)
{
	return transport->requester.acknowledged || transport->responder.established;
}

/* Whether the QP's P_Key and that of its peer, at the far end of @link, keep the two apart. */
static bool diagnose_pkeys(const struct qp *qp, const struct ring_pair *pair, struct report *report)
{
	const struct transport *transport = &qp->transport;
	uint16_t index = rings_peer_pkey_index(qp_rings(qp), pair, transport->attr.dest_qp_num);
	uint16_t pkey = qp->engine->session.directory->hosts[pair->host].pkeys[index];

	if (pkeys_match(transport->pkey, pkey))
		return false;
	finding_begin(
		report, has_worked(transport) ? RULE_PATH_DOWN : RULE_PKEY_MISMATCH, "",
		"this QP's P_Key is %s0x%04x, at index %u, and the peer's 0x%04x, at index %u%s",
		has_worked(transport) ? "now " : "", transport->pkey, transport->attr.pkey_index,
		pkey, index,
		pkey && pkey == transport->pkey ? "; limited members cannot talk" : "");
	if (report->is_error)
		stack_describe(report, "QP modified", qp->object.history.changed);
	return true;
}

/* Whether a connection that has worked has since lost the LID of one of its ends. */
static bool has_lost_a_lid(const struct qp *qp)
{
	const struct session *session = &qp->engine->session;
	const struct ibv_qp_attr *attr = &qp->transport.attr;
	struct block_owner peer = directory_owner(session->directory, attr->dest_qp_num);

	return has_worked(&qp->transport) && peer.process && !qp_flow(qp)->remote &&
	       (qp_flow(qp)->own_lid != session_lid(session) ||
		attr->ah_attr.dlid != directory_lid(session->directory, peer.host));
}

/* The host may have its power back by now. */
static bool peer_has_lost_power(const struct qp *qp)
{
	uint32_t peer = history_peer_process(qp);

	return peer && qp->engine->session.directory->lost_power[process_slot(peer)] == peer;
}

/* Whether the fabric is down now, or was when the last request was lost. */
static bool diagnose_path(const struct qp *qp, struct reason *reason)
{
	const char *path_break = rings_find_break(qp_rings(qp), qp_flow(qp));

	if (!path_break && peer_has_lost_power(qp))
		path_break = "`verbena fault` has cut the power of the peer's host";
	if (!path_break && has_lost_a_lid(qp))
		path_break = "the subnet manager has given one end of the connection another LID";
	if (path_break) {
		finding_begin(&reason->report, RULE_PATH_DOWN, "", "%s", path_break);
		return true;
	}
	return !qp_flow(qp)->ring.request.peer && reasons_fetch_own(qp, REASON_FOR_DROP, reason) &&
	       reason->report.rule == RULE_PATH_DOWN && !qp_flow(qp)->remote && !peer_has_ended(qp);
}

bool silence_diagnose(const struct qp *qp, struct reason *reason)
{
	uint32_t peer = qp->transport.attr.dest_qp_num;
	bool was_connected = qp->transport.requester.acknowledged;
	const struct ring_pair *pair = reasons_last_pair(qp);
	struct report *report = &reason->report;
	struct view_qp shown;
	enum silence silence;

	if (diagnose_path(qp, reason))
		return true;
	if (peer_has_ended(qp)) {
		finding_begin(report, RULE_PEER_GONE, "",
			      "the process that had qp 0x%x has ended, or closed the device", peer);
		return true;
	}
	if (!pair)
		return !qp_flow(qp)->ring.request.peer &&
		       reasons_fetch_own(qp, REASON_FOR_DROP, reason) &&
		       (report->rule == RULE_QPN_MISMATCH ||
			report->rule == RULE_ADDRESS_MISMATCH) &&
		       !was_connected;
	shown = rings_peer_qp(qp_rings(qp), pair, peer);
	silence = silence_of_peer((struct peer_qp){ .exists = shown.exists,
						    .has_failed = shown.has_failed,
						    .is_receiving = shown.peer_qpn != 0,
						    .peer_qpn = shown.peer_qpn },
				  qp->numbered.number);
	if (silence == SILENCE_UNEXPLAINED && diagnose_pkeys(qp, pair, report))
		return true;
	if (silence == SILENCE_OTHER_PEER) {
		finding_begin(report, was_connected ? RULE_PEER_GONE : RULE_QPN_MISMATCH, "",
			      "the peer's qp 0x%x is connected to qp 0x%x, not to this one", peer,
			      (uint32_t)shown.peer_qpn);
	} else if (reasons_fetch_peers(qp, REASON_FOR_DROP, reason) &&
		   explains_silence(qp, reason)) {
		if (report->rule == RULE_PSN_MISMATCH)
			snprintf(report->message, sizeof(report->message),
				 "this side sends from PSN %u, but the peer's qp 0x%x expects %u",
				 qp->transport.attr.sq_psn, peer, reason->value);
	} else if (silence == SILENCE_FAILED || (silence != SILENCE_UNEXPLAINED && was_connected)) {
		finding_begin(report, RULE_PEER_GONE, "", "the peer's qp 0x%x %s", peer,
			      silence == SILENCE_FAILED ? "is in ERR" :
							  "has been reset or destroyed");
		return true;
	} else {
		return false;
	}
	if (report->is_error)
		stack_describe(report, "QP modified", qp->object.history.changed);
	return true;
}
