/* How an end's program uses the connection manager: as librdmacm does. */
#include <string.h>

#include "world.h"

#define FIRST_SERVICE 0x1000
#define PRIVATE_SIZE 56
#define CM_TIMEOUT 10 /* 4 ms */
#define ACK_TIMEOUT 12 /* With time-wait this long, few late packets outlive it. */

static const uint8_t *private_data_of(const struct end *end)
{
	return pool + end->program->arena_source;
}

static int send_message(struct end *end, enum cm_type type)
{
	struct cm_message message = {
		.type = type,
		.service_id = FIRST_SERVICE + end->connection,
		.qpn = end->transport.keys.qpn,
		.starting_psn = end->program->psn,
		.initiator_depth = end->program->depth,
		.rnr_retry_count = other_end(end)->program->rnr_retry,
		.status = type == CM_REJ ? CM_REJ_CONSUMER : 0,
		.mtu = (uint8_t)world.plan.network.mtu,
		.max_cm_retries = world.plan.network.cm_retries,
		.remote_cm_response_timeout = CM_TIMEOUT,
		.local_cm_response_timeout = CM_TIMEOUT,
		.primary.ack_timeout = ACK_TIMEOUT,
	};

	trace("qp 0x%x sends %s", message.qpn, cm_type_name(type));
	memcpy(message.private_data, private_data_of(end), PRIVATE_SIZE);
	return cm_send(&end->machine->cm, end->conn, &message, world.now_ns);
}

static void take_message(struct end *end, const struct cm_message *message,
			 enum connection_event event)
{
	model_see_cm_event(&end->model, event);
	require(!memcmp(message->private_data, private_data_of(other_end(end)), PRIVATE_SIZE),
		"a %s has the wrong private data", cm_type_name(message->type));
	end->peers_message = *message;
	event_after(&end->answer, end->program->think_ns);
}

static void become_established(struct end *end)
{
	model_see_cm_event(&end->model, SAW_ESTABLISHED);
	qp_start_sending(end);
}

static void answer(struct event *event)
{
	struct end *end = container_of(event, struct end, answer);
	enum cm_type type = end->machine->side == ACTIVE ? CM_RTU : CM_REP;

	if (end->program->mishap == MISHAP_REJECT) {
		end->model.has_left = true;
		type = CM_REJ;
		qp_break(end);
	}
	qp_connect(end);
	require(!send_message(end, type), "a %s was refused", cm_type_name(type));
	if (type == CM_RTU)
		become_established(end);
}

static void see_the_end(struct end *end, enum sight sight)
{
	world.sights[sight]++;
	model_see_cm_event(&end->model, SAW_END);
	event_at(&end->answer, NEVER);
	qp_break(end);
}

static void report(struct cm *cm, struct cm_conn *conn, unsigned int input, const struct mad *mad)
{
	struct end *end = conn->owner;
	struct cm_message reply;

	trace("qp 0x%x is told of CM input %u in state '%s'", end->transport.keys.qpn, input,
	      cm_state_name(conn->state));
	switch (input) {
	case CM_GOT(CM_REP):
		require(cm_message_decode(&reply, mad), "a REP is malformed");
		take_message(end, &reply, SAW_REPLY);
		break;
	case CM_GOT(CM_RTU):
	case CM_DATA_ARRIVED:
		world.sights[mad ? SIGHT_ESTABLISHED : SIGHT_ESTABLISHED_BY_DATA]++;
		become_established(end);
		break;
	case CM_GOT(CM_DREQ):
		see_the_end(end, SIGHT_DISCONNECTED);
		require(!send_message(end, CM_DREP), "a DREP was refused");
		break;
	case CM_GOT(CM_DREP):
		see_the_end(end, SIGHT_DISCONNECTED);
		break;
	case CM_GOT(CM_REJ):
		see_the_end(end, SIGHT_REJECTED);
		break;
	case CM_TIMED_OUT:
		see_the_end(end, SIGHT_UNREACHABLE);
		break;
	default:
		require(input == CM_GOT(CM_MRA) || input == CM_TIMEWAIT_ENDED,
			"CM input %u makes no sense", input);
	}
}

static int take_request(struct cm *cm, struct cm_conn *conn, const struct cm_message *message)
{
	struct machine *machine = container_of(cm, struct machine, cm);
	struct end *end = &machine->ends[message->service_id - FIRST_SERVICE];

	/* A copy of the REQ may outlast the memory of its connection, but not come beside it. */
	require(!end->conn || end->conn->state == CM_CLOSED, "a request was reported twice");
	if (end->conn || end->is_dead)
		return CM_REJ_INVALID_SERVICE_ID;
	end->conn = conn;
	conn->owner = end;
	conn->answers_for_owner = true;
	take_message(end, message, SAW_REQUEST);
	return 0;
}

static const struct cm_port *no_local_peer(struct cm *cm, const struct cm_conn *conn)
{
	return NULL;
}

const struct cm_ops connection_ops = { .transmit = network_send_mad,
				       .request = take_request,
				       .report = report,
				       .local_peer = no_local_peer };

void connection_note_data(struct end *end)
{
	if (end->conn && !end->has_told_of_data)
		cm_data_arrived(&end->machine->cm, end->conn, world.now_ns);
	end->has_told_of_data = true;
}

/* Too early or too late, the manager refuses, and the program goes on as before. */
void connection_disconnect(struct end *end)
{
	if (!end->conn || send_message(end, CM_DREQ))
		return;
	end->model.has_left = true;
	qp_break(end);
}

void connection_die(struct end *end)
{
	trace("qp 0x%x dies", end->transport.keys.qpn);
	end->is_dead = end->model.has_left = true;
	event_at(&end->answer, NEVER);
	qp_break(end);
	if (end->conn)
		cm_conn_release(&end->machine->cm, end->conn, world.now_ns);
	end->conn = NULL;
}

static void suffer_mishap(struct event *event)
{
	struct end *end = container_of(event, struct end, mishap);

	if (end->program->mishap == MISHAP_DISCONNECT)
		connection_disconnect(end);
	else if (end->program->mishap == MISHAP_DEATH)
		connection_die(end);
	else if (end->program->mishap == MISHAP_QP_ERROR)
		qp_break(end);
}

void connection_open(struct end *end)
{
	struct machine *machine = end->machine;

	end->is_dead = end->has_told_of_data = false;
	end->answer.happen = answer;
	end->mishap.happen = suffer_mishap;
	event_after(&end->mishap, end->program->mishap_ns);
	if (machine->side == PASSIVE)
		return;
	end->conn =
		cm_conn_create(&machine->cm, &machine->port, &other_machine(machine)->address, end);
	require(end->conn, "no memory for a connection");
	end->conn->answers_for_owner = true;
	require(!send_message(end, CM_REQ), "a REQ was refused");
}
