/* What a QP's transport does to the rest of the engine. */
#include "device/memory/mw.h"
#include "device/queues/cq.h"
#include "device/queues/qp.h"
#include "device/queues/qp_path.h"
#include "device/queues/srq.h"
#include "device/queues/status_export.h"
#include "device/queues/xrc.h"
#include "link/direct/shortcut.h"

/* It takes as long as a system call that sends. */
#define LONG_COPY (128U * 1024)

static bool has_overrun(struct ibv_cq *cq)
{
	return cq && to_cq(cq)->has_overrun;
}

void qps_fail_after_overrun(struct engine *engine)
{
	for_each_qp(qp, engine) {
		if (!transport_is_receiving(&qp->transport))
			continue;
		if (has_overrun(qp->ibv.qp_base.send_cq) || has_overrun(qp->ibv.qp_base.recv_cq)) {
			qp_raise(qp, IBV_EVENT_QP_FATAL);
			transport_fail(&qp->transport);
			qp_show_progress(qp);
		}
	}
}

static void note_failure(const struct qp *qp, const struct ibv_wc *wc, enum counter failed,
			 enum counter flushed)
{
	flow_count(qp_flow(qp), failed, 1);
	if (wc->status == IBV_WC_WR_FLUSH_ERR)
		flow_count(qp_flow(qp), flushed, 1);
	else if (!qp->stats->failure)
		qp->stats->failure = (uint8_t)wc->status;
}

__attribute__((cold)) static void note_failed_send(struct qp *qp, const struct ibv_wc *wc,
						   uint32_t index)
{
	const struct send_wqe *wqe = send_queue_at(&qp->transport.sq, index);

	note_failure(qp, wc, COUNTER_FAILED_SENDS, COUNTER_FLUSHED_SENDS);
	if (wc->status == IBV_WC_REM_ACCESS_ERR && wqe->opcode == IBV_WR_RDMA_READ &&
	    wqe->remote.rkey == FLUSH_KEY && !wqe->remote.va)
		status_mark_qp(qp, MARK_FLUSH_KEY);
}

static void complete_send(struct transport *transport, const struct ibv_wc *wc, uint32_t index)
{
	struct qp *qp = qp_of_transport(transport);
	uint32_t slots = index + 1 - qp->reported;

	if (unlikely(wc->status))
		note_failed_send(qp, wc, index);
	OBSERVE(wr_completed, &qp->object, SEND_QUEUE, wc, index);
	qp->reported = index + 1;
	qp->stats->reported = (uint16_t)(index + 1);
	cq_push(to_cq(qp->ibv.qp_base.send_cq), wc, &transport->sq.freed, slots, &qp->newest_send,
		false);
}

static struct srq *srq_of_queue(struct recv_queue *queue)
{
	return container_of(queue, struct srq, queue);
}

static void complete_receive(struct transport *transport, struct recv_queue *queue,
			     const struct ibv_wc *wc, bool solicited)
{
	struct ibv_cq *cq = qp_of_transport(transport)->ibv.qp_base.recv_cq;
	uint32_t *newest = &qp_of_transport(transport)->newest_receive;

	if (unlikely(wc->status))
		note_failure(qp_of_transport(transport), wc, COUNTER_FAILED_RECEIVES,
			     COUNTER_FLUSHED_RECEIVES);
	OBSERVE(wr_completed, &qp_of_transport(transport)->object, RECEIVE_QUEUE, wc, 0);
	queue->stats->taken = (uint16_t)queue->taken;
	if (unlikely(!cq)) {
		/* An XRC SRQ's completions outlive the QP that has brought them. */
		cq = srq_of_queue(queue)->cq;
		newest = &to_cq(cq)->newest_unowned;
	}
	cq_push(to_cq(cq), wc, &queue->freed, 1, newest, solicited);
}

static void raise_event(struct transport *transport, enum ibv_event_type event)
{
	qp_raise(qp_of_transport(transport), event);
}

static void reach_srq_limit(struct transport *transport, struct recv_queue *queue)
{
	struct srq *srq = srq_of_queue(queue);

	event_raise(to_context(srq->ibv.context)->async_events, &srq->limit_event);
}

static void changed(struct transport *transport)
{
	struct qp *qp = qp_of_transport(transport);

	if (!transport_is_receiving(transport)) {
		qp_drain(qp);
		if (qp->role == QP_REAL)
			qp_hide(qp);
		else
			xrc_report_failure(qp);
	}
	qp_show(qp);
}

static void count(struct transport *transport, enum incident incident)
{
	static const enum counter counters[] = {
		[INCIDENT_RETRANSMISSION] = COUNTER_RETRANSMISSIONS,
		[INCIDENT_RNR_NAK] = COUNTER_RNR_NAKS,
		[INCIDENT_DROP] = COUNTER_RECEIVE_DROPS,
		[INCIDENT_MISSING_RECEIVE] = COUNTER_MISSING_RECEIVES,
		[INCIDENT_SEQUENCE_GAP] = COUNTER_SEQUENCE_GAPS,
		[INCIDENT_DUPLICATE_REQUEST] = COUNTER_DUPLICATE_REQUESTS,
		[INCIDENT_SEQUENCE_NAK] = COUNTER_SEQUENCE_NAKS,
		[INCIDENT_ACK_TIMEOUT] = COUNTER_ACK_TIMEOUTS,
		[INCIDENT_QKEY_VIOLATION] = COUNTER_QKEY_VIOLATIONS,
	};
	static const enum status_mark marks[ARRAY_SIZE(counters)] = {
		[INCIDENT_RNR_NAK] = MARK_DEFERRED,
		[INCIDENT_MISSING_RECEIVE] = MARK_NO_RECEIVE,
		[INCIDENT_QKEY_VIOLATION] = MARK_WRONG_QKEY,
	};
	const struct session *session = &qp_of_transport(transport)->engine->session;

	if (incident == INCIDENT_REFUSAL) {
		OBSERVE(packet, PACKET_REFUSED, &qp_of_transport(transport)->object, NULL, NULL);
		return;
	}
	if (incident == INCIDENT_FLUSH_KEY) {
		status_mark_qp(qp_of_transport(transport), MARK_FLUSH_KEY);
		return;
	}
	if (incident == INCIDENT_PKEY_VIOLATION) {
		session->doorbells->bad_pkeys[transport->flow->host]++;
		return;
	}
	flow_count(transport->flow, counters[incident], 1);
	if (marks[incident])
		status_mark_qp(qp_of_transport(transport), marks[incident]);
	if (incident == INCIDENT_RNR_NAK)
		OBSERVE(packet, PACKET_DEFERRED, &qp_of_transport(transport)->object, NULL, NULL);
	else if (incident == INCIDENT_DROP)
		OBSERVE(packet, PACKET_DROPPED, &qp_of_transport(transport)->object, NULL, NULL);
}

static void prepare_request(struct transport *transport, struct send_wqe *wqe)
{
	if (unlikely(transport->service == SERVICE_XRC))
		wqe->responder = xrc_find_responder(qp_of_transport(transport), wqe->srqn);
}

/* Every lane reads the keys. */
static bool execute_locally(struct transport *transport, struct send_wqe *wqe)
{
	if (engine_defer())
		return false;
	wqe->status = (uint8_t)mw_execute(transport, wqe);
	return true;
}

static bool take_shortcut(struct transport *transport, struct send_wqe *wqe)
{
	struct qp *qp = qp_of_transport(transport);

	if (!direct_try(qp_rings(qp), transport->flow, wqe))
		return false;
	if (unlikely(wqe->length >= LONG_COPY))
		wakeup_note_slow_call(qp->engine);
	return true;
}

static bool prefers_shortcut(struct transport *transport, const struct send_wqe *wqe)
{
	return direct_is_mapped(qp_rings(qp_of_transport(transport)), transport->flow, wqe);
}

const struct transport_ops qp_transport_ops = {
	.prepare_request = prepare_request,
	.complete_send = complete_send,
	.complete_receive = complete_receive,
	.raise_event = raise_event,
	.reach_srq_limit = reach_srq_limit,
	.changed = changed,
	.count = count,
	.execute_locally = execute_locally,
	.invalidate_remotely = mw_invalidate_remotely,
	.find_srq = xrc_find_srq,
	.migrate = qp_migrate,
	.take_shortcut = take_shortcut,
	.prefers_shortcut = prefers_shortcut,
};
