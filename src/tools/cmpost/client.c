/* The client: connects all, exchanges messages on all at once, and disconnects all. */
#include <errno.h>
#include <infiniband/at.h>
#include <inttypes.h>
#include <string.h>

#include "base/random.h"
#include "tools/cmpost/cmpost.h"

#define SUBNET_PREFIX UINT64_C(0xfe80000000000000)
#define MAX_CM_RETRIES 15
#define MAX_RETRIES 7
/* How many connections to start before looking for answers. */
#define BURST 32

enum {
	OUTGOING,
	INCOMING
};

static struct samples connect_times;
static struct samples round_trips;
static uint32_t finished; /* Connections that have carried all their messages. */

static void find_route(const struct tool *tool, struct ib_at_ib_route *route)
{
	uint32_t address = (uint32_t)tool->parameters[PARAMETER_ADDRESS];
	int found;

	if (!address) {
		route->dgid.global.subnet_prefix = htobe64(SUBNET_PREFIX);
		route->dgid.global.interface_id = htobe64(tool->parameters[PARAMETER_GUID]);
		return;
	}
	found = ib_at_route_by_ip(address, 0, 0, 0, route, NULL, NULL);
	if (found == -EWOULDBLOCK)
		die("no host of the fabric has that address; see `verbena status`");
	must(found < 0 ? -found : 0, "ib_at_route_by_ip");
}

/* A REQ to the wrong port would only time out, after a minute. */
static struct ibv_sa_path_rec find_path(const struct tool *tool)
{
	uint64_t lid = tool->parameters[PARAMETER_LID];
	struct ib_at_ib_route route = { 0 };
	struct ibv_sa_path_rec path;
	int found;

	find_route(tool, &route);
	found = ib_at_paths_by_route(&route, 0, &path, 1, NULL, NULL);
	if (found == -EWOULDBLOCK)
		die("no host of the fabric has that GUID; see `verbena status`");
	must(found < 0 ? -found : 0, "ib_at_paths_by_route");
	if (lid && lid != be16toh(path.dlid))
		die("the port with that GUID has LID %u, not %" PRIu64, be16toh(path.dlid), lid);
	return path;
}

static void start_connection(struct tool *tool, struct connection *connection,
			     struct ibv_sa_path_rec *path)
{
	struct greeting greeting = {
		.magic = htobe32(GREETING_MAGIC),
		.connections = htobe32(tool->total),
		.size = htobe32(tool->size),
		.count = htobe32((uint32_t)tool->parameters[PARAMETER_COUNT]),
	};
	struct ib_cm_req_param request = {
		.primary_path = path,
		.service_id = htobe64(tool->parameters[PARAMETER_SERVICE]),
		.qp_type = IBV_QPT_RC,
		.private_data = &greeting,
		.private_data_len = sizeof(greeting),
		.remote_cm_response_timeout = (uint8_t)tool->parameters[PARAMETER_CM_TIMEOUT],
		.local_cm_response_timeout = (uint8_t)tool->parameters[PARAMETER_CM_TIMEOUT],
		.retry_count = MAX_RETRIES,
		.rnr_retry_count = RETRY_FOREVER,
		.max_cm_retries = MAX_CM_RETRIES,
	};

	connection->began_ns = clock_now_ns();
	connection->count = be32toh(greeting.count);
	connection_create_qp(tool, connection);
	request.qp_num = request.starting_psn = connection->qp->qp_num;
	must(ib_cm_create_id(tool->cm, &connection->id, connection), "ib_cm_create_id");
	must(ib_cm_send_req(connection->id, &request), "ib_cm_send_req");
}

static void finish_connection(struct tool *tool, struct connection *connection)
{
	connection_move_qp(connection, IBV_QPS_INIT);
	connection_move_qp(connection, IBV_QPS_RTR);
	connection_move_qp(connection, IBV_QPS_RTS);
	must(ib_cm_send_rtu(connection->id, NULL, 0), "ib_cm_send_rtu");
	samples_add(&connect_times, clock_now_ns() - connection->began_ns);
	tool->connected++;
}

static void explain_rejection(const struct tool *tool, const struct ib_cm_event *event)
{
	const char *text = event->private_data;

	if (event->param.rej_rcvd.reason == IB_CM_REJ_INVALID_SERVICE_ID)
		die("rejected: no server listens for service %" PRIu64 " on that host",
		    tool->parameters[PARAMETER_SERVICE]);
	if (text[0])
		die("rejected: %.*s", IB_CM_REJ_PRIVATE_DATA_SIZE, text);
}

static void on_event(struct tool *tool, const struct ib_cm_event *event)
{
	if (event->event == IB_CM_REJ_RECEIVED)
		explain_rejection(tool, event);
	if (event->event == IB_CM_REP_RECEIVED)
		finish_connection(tool, event->cm_id->context);
	else if (event->event == IB_CM_DREP_RECEIVED)
		tool->closed++;
	else
		die_of_event(event);
}

/* No two messages are alike, so an echo of another one, or on another connection, is caught. */
static void send_next(struct tool *tool, struct connection *connection)
{
	uint8_t *message = connection_buffer(tool, connection, OUTGOING);
	uint64_t random = hash_u64((uint64_t)connection->qp->qp_num << 32 | connection->posted);

	if (connection->posted == connection->count) {
		finished++;
		return;
	}
	for (size_t offset = 0; offset < tool->size; offset += sizeof(random)) {
		uint64_t word = random_next(&random);

		memcpy(message + offset, &word, min_u64(sizeof(word), tool->size - offset));
	}
	connection_receive(tool, connection, INCOMING);
	connection->began_ns = clock_now_ns();
	connection_send(tool, connection, OUTGOING, tool->size);
}

static void check_echo(struct tool *tool, const struct connection *connection)
{
	samples_add(&round_trips, clock_now_ns() - connection->began_ns);
	if (connection->last_length != tool->size ||
	    memcmp(connection_buffer(tool, connection, INCOMING),
		   connection_buffer(tool, connection, OUTGOING), tool->size))
		die("the echo of message %u on connection %td differs from what was sent",
		    connection->received, connection - tool->connections);
	tool->echoed++;
}

static void on_completion(struct tool *tool, struct connection *connection, bool is_receive)
{
	if (is_receive)
		check_echo(tool, connection);
	if (connection->sent == connection->posted && connection->received == connection->posted)
		send_next(tool, connection);
}

static void connect_all(struct tool *tool)
{
	struct ibv_sa_path_rec path = find_path(tool);
	uint64_t start_ns = clock_now_ns();

	for (uint32_t i = 0; i < tool->total; i++) {
		start_connection(tool, &tool->connections[i], &path);
		if (i % BURST == BURST - 1)
			tool_poll(tool);
	}
	while (tool->connected < tool->total)
		tool_turn(tool, -1);
	progress_erase();
	report_rate(tool->total, "connections", clock_now_ns() - start_ns);
	samples_report(&connect_times, "connection latency");
}

static void exchange_messages(struct tool *tool)
{
	uint64_t start_ns = clock_now_ns();

	for (uint32_t i = 0; i < tool->total; i++)
		send_next(tool, &tool->connections[i]);
	while (finished < tool->total)
		tool_turn(tool, -1);
	progress_erase();
	report_rate(tool->echoed, "messages", clock_now_ns() - start_ns);
	samples_report(&round_trips, "round-trip latency");
}

void run_client(struct tool *tool)
{
	static const struct role role = { on_event, on_completion };

	tool->role = &role;
	tool_make_buffers(tool, (uint32_t)tool->parameters[PARAMETER_SIZE]);
	connect_all(tool);
	if (tool->parameters[PARAMETER_COUNT])
		exchange_messages(tool);
	for (uint32_t i = 0; i < tool->total; i++)
		must(ib_cm_send_dreq(tool->connections[i].id, NULL, 0), "ib_cm_send_dreq");
	while (tool->closed < tool->total)
		tool_turn(tool, -1);
	progress_erase();
}
