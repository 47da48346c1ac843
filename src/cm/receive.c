/* What arrives: new requests, answers, duplicates and strays. */
#include "cm/internal.h"

#define SMALLEST_MTU 1
#define LARGEST_MTU 5

struct arrival {
	const struct cm_port *port;
	const struct cm_address *from;
	const struct mad *mad;
	struct cm_message message;
	uint64_t now_ns;
};

/* Answers without a connection, or without changing one. */
static void reflect(struct cm *cm, const struct arrival *in, struct cm_message *answer)
{
	struct mad mad;

	answer->tid = in->message.tid;
	answer->local_id = in->message.remote_id;
	answer->remote_id = in->message.local_id;
	cm_message_encode(answer, &mad);
	cm->ops->transmit(cm, in->port, in->from, &mad);
}

static void reflect_rej(struct cm *cm, const struct arrival *in, enum cm_reject_reason reason)
{
	struct cm_message rej = {
		.type = CM_REJ,
		.status = reason,
		.subject = in->message.type == CM_REQ ? CM_ABOUT_REQ : CM_ABOUT_REP,
	};

	reflect(cm, in, &rej);
}

/*
 * A QP that we take to be connected is being connected again, so its adapter has forgotten the old
 * connection. We end that one, and refuse the new one (IBA 12.9.8.3).
 */
static bool end_stale_connection(struct cm *cm, const struct arrival *in, uint32_t qpn)
{
	struct cm_conn *stale = cm_find_by_remote_qpn(cm, in->port, in->message.ca_guid, qpn);

	if (stale)
		cm_send(cm, stale, &(struct cm_message){ .type = CM_DREQ }, in->now_ns);
	return stale;
}

/* Returns a reason to refuse, or 0. */
static int examine_req(struct cm *cm, const struct arrival *in)
{
	const struct cm_message *req = &in->message;
	bool is_xrc = req->transport == CM_TRANSPORT_EXTENDED &&
		      req->extended_transport == CM_EXTENDED_XRC;

	if (req->transport > CM_TRANSPORT_UC && !is_xrc)
		return CM_REJ_INVALID_TRANSPORT;
	if (req->mtu < SMALLEST_MTU || req->mtu > LARGEST_MTU)
		return CM_REJ_INVALID_MTU;
	return end_stale_connection(cm, in, req->qpn) ? CM_REJ_STALE_CONNECTION : 0;
}

static void receive_request(struct cm *cm, const struct arrival *in)
{
	const struct cm_message *request = &in->message;
	struct cm_conn *conn = cm_conn_create(cm, in->port, in->from, NULL);
	bool is_req = request->type == CM_REQ;
	int verdict;

	if (!conn) {
		cm->drops++;
		return;
	}
	verdict = is_req ? examine_req(cm, in) : 0;
	if (is_req)
		cm_conn_apply_req(conn, request, request->local_cm_response_timeout);
	conn->setup_tid = request->tid;
	conn->service_id = request->service_id;
	conn->state = cm_step(CM_NEW, CM_GOT(request->type)).next;
	cm_conn_learn_peer(cm, conn, request);

	if (!verdict)
		verdict = cm->ops->request(cm, conn, request);
	if (verdict > 0) {
		struct cm_message refusal = { .type = is_req ? CM_REJ : CM_SIDR_REP,
					      .status = (uint16_t)verdict };

		cm_emit(cm, conn, &refusal, in->now_ns);
	}
	cm->drops += verdict < 0;
	/* Nobody has seen the request, so a duplicate may as well be judged afresh. */
	if (verdict)
		cm_conn_free(cm, conn);
}

static void receive_stray(struct cm *cm, const struct arrival *in)
{
	switch (in->message.type) {
	case CM_REQ:
	case CM_SIDR_REQ:
		receive_request(cm, in);
		break;
	case CM_REP:
		reflect_rej(cm, in, CM_REJ_STALE_CONNECTION);
		break;
	case CM_DREQ:
		reflect(cm, in, &(struct cm_message){ .type = CM_DREP });
		break;
	default:
		cm->drops++;
	}
}

static void repeat_answer(struct cm *cm, struct cm_conn *conn, const struct arrival *in)
{
	enum cm_type type = in->message.type;
	bool is_owed = cm_state_owes_answer(conn->state, type);
	/* Linux gives all its messages for a connection one transaction ID. */
	bool has_answer = conn->has_answer && conn->remote_id &&
			  conn->answer_tid == in->message.tid &&
			  (conn->answer_type == CM_DREP) == (type == CM_DREQ) &&
			  (is_owed || conn->answer_type != CM_MRA);

	if (has_answer) {
		cm_conn_transmit(cm, conn, &conn->answer);
	} else if (is_owed && !conn->answers_for_owner) {
		cm->drops++;
	} else if (type == CM_DREQ) {
		reflect(cm, in, &(struct cm_message){ .type = CM_DREP });
	} else if (is_owed) {
		struct cm_message mra = { .type = CM_MRA, .service_timeout = CM_SERVICE_TIMEOUT };

		cm_emit(cm, conn, &mra, in->now_ns);
	} else if (type == CM_REQ || (type == CM_REP && conn->state == CM_CLOSED)) {
		reflect_rej(cm, in, CM_REJ_STALE_CONNECTION);
	}
}

static bool comes_from_peer(const struct cm_conn *conn, const struct cm_address *from)
{
	return (from->lid && from->lid == conn->peer.lid) ||
	       IN6_ARE_ADDR_EQUAL(&from->gid, &conn->peer.gid);
}

static enum cm_subject subject_of(enum cm_type type)
{
	return type == CM_REQ ? CM_ABOUT_REQ : type == CM_REP ? CM_ABOUT_REP : CM_ABOUT_OTHER;
}

/* Beyond the IDs: whether @message concerns this QP, and the request that is now out. */
static bool is_pertinent(const struct cm_conn *conn, const struct cm_message *message)
{
	switch (message->type) {
	case CM_DREQ:
	case CM_LAP:
		return message->qpn == conn->local_qpn;
	case CM_APR:
		return message->tid == conn->request_tid;
	case CM_MRA:
		return message->subject == subject_of(conn->request_type);
	case CM_REJ:
		return message->subject != CM_ABOUT_REQ || conn->state == CM_REQ_SENT;
	default:
		return true;
	}
}

static bool is_old_lap(const struct cm_conn *conn, const struct cm_message *message)
{
	return message->type == CM_LAP && conn->got_lap && message->tid <= conn->peer_tid &&
	       (uint32_t)message->tid == (uint32_t)conn->peer_tid;
}

/* Every MRA buys the peer time, but the owner hears only of the first. */
static bool receive_mra(struct cm *cm, struct cm_conn *conn, const struct arrival *in)
{
	bool is_first = !conn->got_mra;

	conn->got_mra = true;
	deadline_set(&cm->timers, &conn->timer,
		     in->now_ns + cm_time_ns(in->message.service_timeout) +
			     cm_time_ns(conn->ack_timeout));
	return is_first;
}

static bool receive_rep(struct cm *cm, struct cm_conn *conn, const struct arrival *in)
{
	bool is_stale = end_stale_connection(cm, in, cm_sender_qpn(conn, &in->message));
	struct mad rej;

	cm_conn_learn_peer(cm, conn, &in->message);
	if (!is_stale)
		return true;
	/* The owner hears of it as if the peer had refused. */
	conn->state = CM_REP_RCVD;
	cm_emit_rej(cm, conn, CM_REJ_STALE_CONNECTION, in->now_ns);
	rej = conn->answer;
	cm_take_step(cm, conn, CM_GOT(CM_REJ), &rej, in->now_ns);
	return false;
}

/* Notes what the message says, and returns whether the state machine is to see it. */
static bool absorb(struct cm *cm, struct cm_conn *conn, const struct arrival *in)
{
	switch (in->message.type) {
	case CM_MRA:
		return receive_mra(cm, conn, in);
	case CM_REP:
		return receive_rep(cm, conn, in);
	case CM_LAP:
		conn->got_lap = true;
		__attribute__((fallthrough));
	case CM_DREQ:
		conn->peer_tid = in->message.tid;
		return true;
	default:
		return true;
	}
}

static void receive_on(struct cm *cm, struct cm_conn *conn, const struct arrival *in)
{
	unsigned int input = CM_GOT(in->message.type);
	enum cm_effect effect = cm_step(conn->state, input).effect;

	if (is_old_lap(conn, &in->message))
		effect = CM_REPEAT_ANSWER;
	if (effect == CM_INVALID || !comes_from_peer(conn, in->from) ||
	    !is_pertinent(conn, &in->message))
		cm->drops++;
	else if (effect == CM_REPEAT_ANSWER)
		repeat_answer(cm, conn, in);
	else if (absorb(cm, conn, in))
		cm_take_step(cm, conn, input, in->mad, in->now_ns);
}

void cm_receive(struct cm *cm, const struct cm_port *port, const struct cm_address *from,
		const struct mad *mad, uint64_t now_ns)
{
	struct arrival in = { .port = port, .from = from, .mad = mad, .now_ns = now_ns };
	struct cm_conn *conn;

	if (!cm_message_decode(&in.message, mad)) {
		cm->drops++;
		return;
	}
	conn = cm_find_addressee(cm, port, &in.message);
	if (conn)
		receive_on(cm, conn, &in);
	else
		receive_stray(cm, &in);
}
