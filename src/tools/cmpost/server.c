/* The server: accepts its number of connections, from one client or several, and echoes. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tools/cmpost/cmpost.h"

/* How long to wait for another client, once those so far have finished. */
#define NEXT_CLIENT_MS 5000
#define ACK_DELAY 15

static uint32_t accepted;
static uint64_t first_request_ns;
static uint64_t last_connected_ns;

/* Returns whether the request can be served, or else says why not in @reason. */
static bool can_serve(const struct tool *tool, const struct greeting *greeting, char *reason,
		      size_t size)
{
	if (be32toh(greeting->connections) > tool->total || accepted == tool->total)
		snprintf(reason, size, "more connections came than the server's -n, which is %u",
			 tool->total);
	else if (tool->mr && be32toh(greeting->size) > tool->size)
		snprintf(reason, size, "--size is above that of the first client, which is %u",
			 tool->size);
	return !reason[0];
}

static void accept_request(struct tool *tool, struct ib_cm_id *id, const struct greeting *greeting)
{
	struct connection *connection = &tool->connections[accepted++];

	if (!tool->mr) {
		first_request_ns = clock_now_ns();
		tool_make_buffers(tool, be32toh(greeting->size));
	}
	id->context = connection;
	connection->id = id;
	connection->count = be32toh(greeting->count);
	connection_create_qp(tool, connection);
	connection_move_qp(connection, IBV_QPS_INIT);
	if (connection->count)
		connection_receive(tool, connection, 0);
	connection_move_qp(connection, IBV_QPS_RTR);
	connection_move_qp(connection, IBV_QPS_RTS);
	must(ib_cm_send_rep(id, &(struct ib_cm_rep_param){ .qp_num = connection->qp->qp_num,
							   .starting_psn = connection->qp->qp_num,
							   .target_ack_delay = ACK_DELAY,
							   .rnr_retry_count = RETRY_FOREVER }),
	     "ib_cm_send_rep");
}

static void on_request(struct tool *tool, const struct ib_cm_event *event)
{
	char reason[IB_CM_REJ_PRIVATE_DATA_SIZE] = "";
	struct greeting greeting;

	memcpy(&greeting, event->private_data, sizeof(greeting));
	if (be32toh(greeting.magic) != GREETING_MAGIC) {
		must(ib_cm_destroy_id(event->cm_id), "ib_cm_destroy_id"); /* That rejects it. */
	} else if (can_serve(tool, &greeting, reason, sizeof(reason))) {
		accept_request(tool, event->cm_id, &greeting);
	} else {
		ib_cm_send_rej(event->cm_id, IB_CM_REJ_CONSUMER_DEFINED, NULL, 0, reason,
			       sizeof(reason));
		die("%s", reason);
	}
}

/* The DREP waits for the acknowledgement of the last echo. */
static void close_if_done(struct tool *tool, struct connection *connection)
{
	if (!connection->is_closing || connection->sent < connection->count)
		return;
	must(ib_cm_send_drep(connection->id, NULL, 0), "ib_cm_send_drep");
	tool->closed++;
}

static void on_event(struct tool *tool, const struct ib_cm_event *event)
{
	struct connection *connection = event->cm_id->context;

	if (event->event == IB_CM_REQ_RECEIVED) {
		on_request(tool, event);
	} else if (event->event == IB_CM_SIDR_REQ_RECEIVED) {
		must(ib_cm_destroy_id(event->cm_id), "ib_cm_destroy_id");
	} else if (event->event == IB_CM_RTU_RECEIVED) {
		last_connected_ns = clock_now_ns();
		tool->connected++;
	} else if (event->event == IB_CM_DREQ_RECEIVED && connection->posted == connection->count) {
		connection->is_closing = true;
		close_if_done(tool, connection);
	} else {
		die_of_event(event);
	}
}

/* Messages take the two buffers in turn, and each is echoed from where it arrived. */
static void on_completion(struct tool *tool, struct connection *connection, bool is_receive)
{
	uint32_t message = connection->posted;

	tool->echoed += !is_receive;
	if (connection->sent == message && connection->received > message) {
		if (connection->received < connection->count)
			connection_receive(tool, connection, message + 1);
		connection_send(tool, connection, message, connection->last_length);
	}
	close_if_done(tool, connection);
}

static struct ib_cm_id *start_listening(struct tool *tool)
{
	uint64_t service = tool->parameters[PARAMETER_SERVICE];
	struct ibv_port_attr port;
	struct ib_cm_id *listener;
	union ibv_gid gid;
	int failed;

	must(ibv_query_port(tool->context, PORT_NUMBER, &port), "ibv_query_port");
	must(ibv_query_gid(tool->context, PORT_NUMBER, 0, &gid), "ibv_query_gid");
	must(ib_cm_create_id(tool->cm, &listener, NULL), "ib_cm_create_id");
	failed = ib_cm_listen(listener, htobe64(service), 0);
	if (failed && errno == EBUSY)
		die("this host already has a listener for service %" PRIu64 "; see --service",
		    service);
	must(failed, "ib_cm_listen");
	printf("listening for service %" PRIu64 " at LID %u, GUID 0x%016" PRIx64 "\n", service,
	       port.lid, (uint64_t)be64toh(gid.global.interface_id));
	fflush(stdout);
	return listener;
}

void run_server(struct tool *tool)
{
	static const struct role role = { on_event, on_completion };
	struct ib_cm_id *listener = start_listening(tool);

	tool->role = &role;
	while (tool->closed < tool->total) {
		if (!tool_turn(tool, accepted && tool->closed == accepted ? NEXT_CLIENT_MS : -1))
			die("only %u of %u connections came", accepted, tool->total);
	}
	must(ib_cm_destroy_id(listener), "ib_cm_destroy_id");
	progress_erase();
	report_rate(tool->connected, "connections", last_connected_ns - first_request_ns);
	printf("%" PRIu64 " messages echoed\n", tool->echoed);
}
