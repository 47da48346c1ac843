/* What the owner sends, and what time does to it. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "cm/internal.h"

#define MIN_RETRY_NS NS_PER_MS
/* The least time between reminders to a local peer that has our message and is only slow. */
#define PATIENT_RETRY_NS NS_PER_S

void cm_conn_set_retries(struct cm_conn *conn, uint64_t interval_ns, uint8_t count)
{
	conn->retry_ns = max_u64(interval_ns, MIN_RETRY_NS);
	conn->max_retries = count;
}

void cm_conn_apply_req(struct cm_conn *conn, const struct cm_message *req, uint8_t timeout)
{
	conn->is_xrc = req->transport == CM_TRANSPORT_EXTENDED;
	conn->response_timeout = timeout;
	conn->ack_timeout = req->primary.ack_timeout;
	/* The peer's time to think, and the way there and back. */
	cm_conn_set_retries(conn, cm_time_ns(timeout) + cm_time_ns(conn->ack_timeout),
			    req->max_cm_retries);
}

static uint64_t begin_transaction(struct cm_conn *conn)
{
	return (uint64_t)++conn->transactions << 32 | conn->local_id;
}

static enum cm_subject subject_now(const struct cm_conn *conn)
{
	if (conn->state == CM_REQ_RCVD)
		return CM_ABOUT_REQ;
	return conn->state == CM_REP_RCVD ? CM_ABOUT_REP : CM_ABOUT_OTHER;
}

static void complete(struct cm_conn *conn, struct cm_message *message)
{
	message->tid = conn->setup_tid;
	message->local_id = conn->local_id;
	message->remote_id = conn->remote_id;
	message->ca_guid = conn->port->ca_guid;
	message->subject = subject_now(conn);

	switch (message->type) {
	case CM_REQ:
		cm_conn_apply_req(conn, message, message->remote_cm_response_timeout);
		conn->local_qpn = message->qpn;
		__attribute__((fallthrough));
	case CM_SIDR_REQ:
		conn->service_id = message->service_id;
		message->tid = conn->setup_tid = begin_transaction(conn);
		break;
	case CM_REP:
		conn->local_qpn = cm_sender_qpn(conn, message);
		break;
	case CM_REJ:
		if (message->status == CM_REJ_TIMEOUT && !message->info_length) {
			store_be64(message->info, conn->port->ca_guid);
			message->info_length = sizeof(conn->port->ca_guid);
		}
		break;
	case CM_DREQ:
	case CM_LAP:
		message->tid = begin_transaction(conn);
		message->qpn = conn->remote_qpn;
		message->remote_cm_response_timeout = conn->response_timeout;
		break;
	case CM_MRA:
		if (message->subject == CM_ABOUT_OTHER)
			message->tid = conn->peer_tid;
		break;
	case CM_DREP:
	case CM_APR:
		message->tid = conn->peer_tid;
		break;
	case CM_SIDR_REP:
		message->local_id = conn->remote_id;
		message->service_id = conn->service_id;
		break;
	default:
		break;
	}
}

void cm_emit(struct cm *cm, struct cm_conn *conn, struct cm_message *message, uint64_t now_ns)
{
	struct mad *mad = cm_type_needs_answer(message->type) ? &conn->request : &conn->answer;

	complete(conn, message);
	cm_message_encode(message, mad);
	if (mad == &conn->request) {
		conn->request_type = message->type;
		conn->request_tid = message->tid;
		conn->retries_left = conn->max_retries;
		conn->got_mra = false;
		deadline_set(&cm->timers, &conn->timer, now_ns + conn->retry_ns);
	} else {
		conn->has_answer = true;
		conn->answer_type = message->type;
		conn->answer_tid = message->tid;
	}
	cm_conn_transmit(cm, conn, mad);
}

void cm_emit_rej(struct cm *cm, struct cm_conn *conn, enum cm_reject_reason reason, uint64_t now_ns)
{
	cm_emit(cm, conn, &(struct cm_message){ .type = CM_REJ, .status = reason }, now_ns);
}

/* Short of memory, the DREQ will go without its private data. */
static void queue_dreq(struct cm_conn *conn, const struct cm_message *dreq)
{
	conn->queued_dreq_data = malloc(sizeof(dreq->private_data));
	if (conn->queued_dreq_data)
		memcpy(conn->queued_dreq_data, dreq->private_data, sizeof(dreq->private_data));
}

static void emit_queued_dreq(struct cm *cm, struct cm_conn *conn, uint64_t now_ns)
{
	struct cm_message dreq = { .type = CM_DREQ };

	if (conn->queued_dreq_data)
		memcpy(dreq.private_data, conn->queued_dreq_data, sizeof(dreq.private_data));
	cm_emit(cm, conn, &dreq, now_ns);
}

static void apply(struct cm *cm, struct cm_conn *conn, struct cm_step step, uint64_t now_ns)
{
	if (step.effect == CM_ANSWER_DREQ)
		cm_emit(cm, conn, &(struct cm_message){ .type = CM_DREP }, now_ns);
	else if (step.effect == CM_SEND_QUEUED_DREQ)
		emit_queued_dreq(cm, conn, now_ns);
	cm_conn_enter(cm, conn, step.next, now_ns);
}

int cm_send(struct cm *cm, struct cm_conn *conn, struct cm_message *message, uint64_t now_ns)
{
	struct cm_step step = cm_step(conn->state, CM_SEND(message->type));

	if (step.effect == CM_INVALID)
		return -EINVAL;
	if (step.effect == CM_PLAIN)
		cm_emit(cm, conn, message, now_ns);
	else if (step.effect == CM_QUEUE_DREQ)
		queue_dreq(conn, message);
	apply(cm, conn, step, now_ns);
	return 0;
}

void cm_take_step(struct cm *cm, struct cm_conn *conn, unsigned int input, const struct mad *mad,
		  uint64_t now_ns)
{
	struct cm_step step = cm_step(conn->state, input);

	if (step.effect == CM_INVALID)
		return;
	apply(cm, conn, step, now_ns);
	cm_conn_report(cm, conn, input, mad);
}

void cm_data_arrived(struct cm *cm, struct cm_conn *conn, uint64_t now_ns)
{
	cm_take_step(cm, conn, CM_DATA_ARRIVED, NULL, now_ns);
}

static bool peer_is_only_slow(struct cm *cm, const struct cm_conn *conn)
{
	const struct cm_port *port = cm->ops->local_peer(cm, conn);
	const struct cm_conn *peer;
	struct cm_message request;

	if (!port || !cm_message_decode(&request, &conn->request))
		return false;
	peer = cm_find_addressee(cm, port, &request);
	return peer && cm_state_owes_answer(peer->state, request.type);
}

static void retransmit(struct cm *cm, struct cm_conn *conn, uint64_t deadline_ns)
{
	cm->retransmissions++;
	deadline_set(&cm->timers, &conn->timer, deadline_ns);
	cm_conn_transmit(cm, conn, &conn->request);
}

static void give_up(struct cm *cm, struct cm_conn *conn, uint64_t now_ns)
{
	const struct mad unanswered = conn->request;

	if (conn->request_type == CM_REQ || conn->request_type == CM_REP)
		cm_emit_rej(cm, conn, CM_REJ_TIMEOUT, now_ns);
	cm_take_step(cm, conn, CM_TIMED_OUT, &unanswered, now_ns);
}

static void retry(struct cm *cm, struct cm_conn *conn, uint64_t now_ns)
{
	bool is_slow = peer_is_only_slow(cm, conn);

	if (is_slow && conn->owner) {
		retransmit(cm, conn, now_ns + max_u64(conn->retry_ns, PATIENT_RETRY_NS));
	} else if (!is_slow && conn->retries_left) {
		conn->retries_left--;
		retransmit(cm, conn, now_ns + conn->retry_ns);
	} else {
		give_up(cm, conn, now_ns);
	}
}

bool cm_run_timer(struct cm *cm, uint64_t now_ns)
{
	struct cm_conn *conn;

	if (!cm->timers.first || cm_deadline_ns(cm) > now_ns)
		return false;
	conn = container_of(cm->timers.first, struct cm_conn, timer);
	deadline_cancel(&cm->timers, &conn->timer);
	if (cm_state_awaits_answer(conn->state))
		retry(cm, conn, now_ns);
	else if (conn->state == CM_TIMEWAIT)
		cm_take_step(cm, conn, CM_TIMEWAIT_ENDED, NULL, now_ns);
	else if (!conn->owner)
		cm_conn_free(cm, conn);
	return true;
}

static struct cm_message farewell(const struct cm_conn *conn)
{
	switch (conn->state) {
	case CM_REQ_SENT:
		return (struct cm_message){ .type = CM_REJ, .status = CM_REJ_TIMEOUT };
	case CM_REQ_RCVD:
	case CM_REP_SENT:
	case CM_REP_RCVD:
		return (struct cm_message){ .type = CM_REJ, .status = CM_REJ_CONSUMER };
	case CM_SIDR_RCVD:
		return (struct cm_message){ .type = CM_SIDR_REP, .status = CM_SIDR_REJECT };
	default:
		return (struct cm_message){ .type = CM_DREQ };
	}
}

void cm_conn_release(struct cm *cm, struct cm_conn *conn, uint64_t now_ns)
{
	struct cm_message message;

	conn->owner = NULL;
	if (conn->state == CM_SIDR_SENT)
		cm_conn_enter(cm, conn, CM_CLOSED, now_ns);
	if (conn->state == CM_DREQ_QUEUED)
		cm_conn_enter(cm, conn, CM_REP_SENT, now_ns);
	message = farewell(conn);
	/* This fails only where the peer has had our last word. */
	cm_send(cm, conn, &message, now_ns);
	cm_conn_free_if_done(cm, conn);
}
