/* What may keep a QP from moving. */
#include <string.h>

#include "cli/inspect/status/diagnose.h"
#include "cli/inspect/status/format.h"
#include "control/silence.h"
#include "transport/keys.h"

static bool qp_is_still(const struct exam *exam, const struct process_snapshot *process,
			const struct qp_status *qp)
{
	const struct process_snapshot *past = past_of(exam, process);
	size_t index = (size_t)(qp - process->qps);

	return past && index < past->extent.qps &&
	       !memcmp(&past->qps[index], qp, offsetof(struct qp_status, marks));
}

static bool check_own_state(struct exam *exam)
{
	const struct qp_status *qp = exam->qp;
	const char *advice = qp->marks & MARK_FLUSH_KEY ? FLUSH_KEY_ADVICE : "";

	if (qp->state != IBV_QPS_ERR && qp->state != IBV_QPS_SQE)
		return false;
	if (qp->failure)
		return report(exam, PROBLEM_QP_FAILED,
			      "qp 0x%x is in %s, since a request completed with %s%s", qp->number,
			      qp_state_name(qp->state), wc_status_name(qp->failure), advice);
	return report(exam, PROBLEM_QP_FAILED,
		      "qp 0x%x is in %s, after a disconnect, a request that it refused, or "
		      "ibv_modify_qp()%s",
		      qp->number, qp_state_name(qp->state), advice);
}

static bool check_way(struct exam *exam)
{
	const struct process_snapshot *peer = exam->peer.process;
	const struct directory *directory = exam->snapshot->directory;
	const struct host_status *ports = exam->snapshot->status->hosts;
	uint32_t here = (uint32_t)(port_of(exam, exam->process, exam->qp) - ports);
	uint32_t there = (uint32_t)(port_of(exam, peer, exam->peer.qp) - ports);
	unsigned int path_breaks = directory_path_breaks(directory, here, there) |
				   directory_path_breaks(directory, there, here);

	if (!path_breaks)
		return false;
	if (ports[here].state != IBV_PORT_ACTIVE)
		return true; /* That has been said. */
	return report(exam, PROBLEM_PEER_UNREACHABLE, "qp 0x%x cannot reach %s: %s",
		      exam->qp->number, peer->label,
		      silence_explain_path(directory, path_breaks, here, there));
}

static struct peer_qp peer_qp_of(const struct qp_status *qp)
{
	if (!qp)
		return (struct peer_qp){ .exists = false };
	return (struct peer_qp){ .exists = true,
				 .has_failed = qp->state == IBV_QPS_ERR,
				 .is_receiving = qp->state >= IBV_QPS_RTR,
				 .peer_qpn = qp->peer_qpn };
}

static bool check_peer_qp(struct exam *exam)
{
	const struct qp_status *qp = exam->qp, *other = exam->peer.qp;
	const struct host_status *host = port_of(exam, exam->peer.process, other);
	const char *label = exam->peer.process->label;
	struct peer_qp shown = peer_qp_of(other);
	bool is_ud = other && other->type == IBV_QPT_UD;

	if (other && !host->spec.is_ethernet &&
	    !lid_belongs_to(qp->peer_lid, host->lid,
			    directory_lmc(exam->snapshot->directory,
					  (uint16_t)exam->peer.process->status->host)))
		return report(exam, PROBLEM_PEER_MISMATCH,
			      "qp 0x%x sends to LID %u, but qp 0x%x of %s is at LID %u", qp->number,
			      qp->peer_lid, qp->peer_qpn, label, host->lid);
	if (other && !qp_is_still(exam, exam->peer.process, other))
		return false;
	switch (silence_of_peer(shown, qp->number)) {
	case SILENCE_NO_SUCH_QP:
		return report(
			exam, PROBLEM_PEER_GONE,
			"qp 0x%x is connected to qp 0x%x, which %s has destroyed or never had",
			qp->number, qp->peer_qpn, label);
	case SILENCE_NOT_READY:
		return report(exam, PROBLEM_PEER_NOT_READY,
			      "qp 0x%x is connected to qp 0x%x of %s, which is still in %s and "
			      "takes nothing before RTR",
			      qp->number, qp->peer_qpn, label,
			      qp_state_name(other ? other->state : IBV_QPS_RESET));
	case SILENCE_FAILED:
		return report(exam, PROBLEM_PEER_FAILED,
			      "qp 0x%x is connected to qp 0x%x of %s, which is in ERR", qp->number,
			      qp->peer_qpn, label);
	case SILENCE_OTHER_PEER:
		return report(exam, PROBLEM_PEER_MISMATCH,
			      "qp 0x%x is connected to qp 0x%x of %s, but that one is %s 0x%x",
			      qp->number, qp->peer_qpn, label,
			      is_ud ? "a UD QP, and cannot answer qp" : "connected to qp",
			      is_ud ? qp->number : shown.peer_qpn);
	default:
		return false;
	}
}

static bool check_peer(struct exam *exam)
{
	const struct qp_status *qp = exam->qp;
	const struct peer *peer = &exam->peer;

	if (peer->is_inside && !peer->has_owner)
		return report(exam, PROBLEM_PEER_GONE,
			      "qp 0x%x is connected to qp 0x%x, which no process has: the peer has "
			      "ended, or the number is wrong",
			      qp->number, qp->peer_qpn);
	if (!peer->process)
		return false;
	if (check_way(exam))
		return true;
	if (peer->process->detail.is_stopped && !exam->process->detail.is_stopped)
		return report(exam, PROBLEM_PEER_STOPPED,
			      "qp 0x%x is connected to %s, which is stopped", qp->number,
			      peer->process->label);
	/* A process that shows no QP at all keeps its status table private. */
	return peer->process->extent.qps && check_peer_qp(exam);
}

static bool check_outstanding(struct exam *exam)
{
	const struct qp_status *qp = exam->qp;
	uint32_t count = qp_outstanding(qp);

	if (!count || exam->process->detail.is_stopped)
		return false;
	if (qp->marks & MARK_DEFERRED && qp->deferred_at == (uint16_t)(qp->posted - count))
		return report(exam, PROBLEM_PEER_NO_RECEIVE,
			      "qp 0x%x cannot finish %u request%s: qp 0x%x of %s has no receive "
			      "posted",
			      qp->number, count, plural(count), qp->peer_qpn,
			      exam->peer.process ? exam->peer.process->label : "its peer");
	if (qp->state == IBV_QPS_SQD)
		return report(exam, PROBLEM_SQ_DRAINED,
			      "qp 0x%x holds %u request%s, but starts none while it is in SQD",
			      qp->number, count, plural(count));
	if (qp->type == IBV_QPT_UD || qp->type == IBV_QPT_UC)
		return report(exam, PROBLEM_NO_ANSWER,
			      "qp 0x%x waits for room to send %u request%s: the receiver is not "
			      "taking packets",
			      qp->number, count, plural(count));
	return report(exam, PROBLEM_NO_ANSWER,
		      "qp 0x%x has had no answer to %u request%s from qp 0x%x%s%s; do the PSNs and "
		      "P_Keys agree?",
		      qp->number, count, plural(count), qp->peer_qpn, qp->is_remote ? " at " : "",
		      qp->is_remote ? address_text(&qp->peer_gid).bytes : "");
}

static void check_room(struct exam *exam)
{
	const struct qp_status *qp = exam->qp;
	const struct cq_status *cq = qp->send_cq - 1 < exam->process->extent.cqs ?
					     &exam->process->cqs[qp->send_cq - 1] :
					     NULL;

	if (qp->send_depth && qp_unsignaled(qp) == qp->send_depth)
		report(exam, PROBLEM_SQ_UNSIGNALED,
		       "qp 0x%x has filled its send queue with %u unsignaled request%s, which no "
		       "completion will ever free",
		       qp->number, qp->send_depth, plural(qp->send_depth));
	else if (qp->marks & MARK_REFUSED && qp->refused_at == qp->posted && cq && cq->count)
		report(exam, PROBLEM_SQ_FULL,
		       "qp 0x%x refused its last request as the send queue was full; polling CQ %u "
		       "frees it",
		       qp->number, qp->send_cq - 1);
}

/* The sender of a reliable message within the fabric has the story already. */
static void check_losses(struct exam *exam)
{
	const struct qp_status *qp = exam->qp;
	const struct receive_status *receives = snapshot_receives(exam->process, qp);

	if (!receives || qp->missed_at != receives->taken)
		return;
	if (qp->marks & MARK_WRONG_QKEY)
		report(exam, PROBLEM_WRONG_QKEY,
		       "qp 0x%x dropped the last datagram that came: it had another Q_Key",
		       qp->number);
	else if (qp->marks & MARK_NO_RECEIVE && (qp->type != IBV_QPT_RC || qp->is_remote))
		report(exam, PROBLEM_NO_RECEIVE,
		       "qp 0x%x %s the last message that came: no receive was posted", qp->number,
		       qp->type == IBV_QPT_RC ? "put off" : "dropped");
}

void examine_qp(struct exam *exam, const struct qp_status *qp)
{
	if (!qp->number || !qp_is_still(exam, exam->process, qp))
		return;
	exam->qp = qp;
	exam->peer = snapshot_peer(exam->snapshot, qp);
	if (!check_own_state(exam)) {
		if (!check_peer(exam))
			check_outstanding(exam);
		check_room(exam);
		check_losses(exam);
	}
	exam->qp = NULL;
	exam->peer = (struct peer){ 0 };
}
