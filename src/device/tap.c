#include "device/tap.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/log.h"
#include "control/capture.h"
#include "device/queues/qp.h"

/* A process has one engine at a time. This outlives it, for the sake of finish_at_exit(). */
static struct {
	struct engine *engine;
	struct settings settings;
	uint64_t id;
	_Atomic pid_t recorder; /* This process while it records, and then 0. */
	struct guarded_fd socket;
	struct transport_ops ops;

	/* Between begin_packet() and end_packet(). */
	struct packet packet;
	const struct ibv_ah_attr *destination;
	const uint8_t *payload;

	struct capture_record record;
} tap;

static void warn(const char *reason)
{
	log_error("warning: the capture to %.500s has stopped: %s", tap.settings.pcap, reason);
}

/*
 * Stops recording, waits until the file has all that was recorded, and says if it has not. It has a
 * connection of its own, and so needs no lock.
 */
static void finish(void)
{
	struct message message;
	struct client client;

	if (atomic_exchange(&tap.recorder, 0) != getpid())
		return;
	if (client_connect(&client, &tap.settings)) {
		warn("the fabric's agent has gone");
		return;
	}
	message_init(&message, REQUEST_CAPTURE_FLUSH, &tap.id, sizeof(tap.id));
	if (client_call(&client, &message, 0, 0))
		warn(message.body);
	client_close(&client);
}

/* This runs after those with no priority, which may still send. */
__attribute__((destructor(200))) static void finish_at_exit(void)
{
	if (tap.recorder)
		finish();
}

/* Prints the cause of a failure. */
static int obtain_socket(void)
{
	int error, file = capture_file_open(tap.settings.pcap, false);
	struct message message;

	if (file < 0)
		return file;
	message_init(&message, REQUEST_CAPTURE, NULL, 0);
	message_add_fd(&message, file);
	error = session_call(&tap.engine->session, &message, sizeof(tap.id), 1);
	sys_close(file);
	if (error) {
		warn(message.size ? message.body : strerror(-error));
		return error;
	}
	memcpy(&tap.id, message.body, sizeof(tap.id));
	guarded_fd_adopt(&tap.socket, sys_above_stdio(message.fds[0]));
	return 0;
}

/* Waits for room, since a capture with gaps would mislead. */
static long send_record(int socket)
{
	for (;;) {
		long sent = sys_call(sendto, socket, &tap.record, capture_record_size(&tap.record),
				     MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);

		if (sent != -EAGAIN)
			return sent;
		if (!sys_wait_fd(socket, POLLOUT, clock_now_ns() + AGENT_PATIENCE_S * NS_PER_S))
			return -ETIMEDOUT;
	}
}

static void submit(void)
{
	long sent;

	if (!tap.recorder)
		return;
	if (guarded_fd_get(&tap.socket) < 0 && obtain_socket()) {
		tap.recorder = 0;
		return;
	}
	sent = send_record(tap.socket.fd);
	if (sent == -EPIPE || sent == -ECONNRESET) {
		finish();
	} else if (sent < 0) {
		tap.recorder = 0;
		warn(strerror((int)-sent));
	}
}

/* A datagram's own GRH, which is in its payload, takes the place of the one in @route. */
static void record(struct frame_route route, struct packet packet, const uint8_t *payload)
{
	if (packet.flags & PACKET_HAS_GRH) {
		if (packet.length < GRH_SIZE)
			return;
		(route.is_ethernet ? roce_decode_grh : grh_decode)(&route.grh, payload);
		route.is_global = true;
		packet.length -= GRH_SIZE;
		payload += GRH_SIZE;
	}
	for (uint32_t i = 0, count = frame_count(&packet); i < count && tap.recorder; i++) {
		capture_record_frame(&tap.record, &route, &packet, payload, i);
		submit();
	}
}

/* The way between this port and @peer, in either direction. */
static struct frame_route route_of(const struct ibv_ah_attr *peer, bool is_outbound, uint16_t slid)
{
	const struct port *port = &tap.engine->port;
	struct frame_route route = {
		.is_ethernet = port->is_ethernet,
		.is_global = peer->is_global,
		.slid = slid,
		.grh = { .traffic_class = peer->grh.traffic_class,
			 .hop_limit = peer->grh.hop_limit,
			 .flow_label = peer->grh.flow_label },
	};

	if (peer->is_global) {
		memcpy(is_outbound ? route.grh.sgid : route.grh.dgid,
		       port->gids[peer->grh.sgid_index].raw, GID_SIZE);
		memcpy(is_outbound ? route.grh.dgid : route.grh.sgid, peer->grh.dgid.raw, GID_SIZE);
	}
	return route;
}

static void *begin_packet(struct transport *transport, const struct packet *packet,
			  const struct ibv_ah_attr *destination)
{
	void *payload = qp_transport_ops.begin_packet(transport, packet, destination);

	tap.packet = *packet;
	tap.destination = destination;
	tap.payload = payload;
	return payload;
}

static void end_packet(struct transport *transport)
{
	if (!tap.engine->lanes[0].outgoing.is_udp)
		record(route_of(tap.destination, true, session_lid(&tap.engine->session)),
		       tap.packet, tap.payload);
	qp_transport_ops.end_packet(transport);
}

const struct transport_ops *tap_transport_ops(void)
{
	return &tap.ops;
}

/* The rings carry no GRH for a connection, so the QP's own address stands in for its peer's. */
void tap_ring_arrival(const struct ring_pair *pair, const struct arrival *arrival)
{
	struct ibv_ah_attr peer = { 0 };
	const struct qp *qp;

	if (pair->view->capture_id == tap.id)
		return;
	qp = qp_find(tap.engine, arrival->packet.dest_qpn);
	if (qp && qp->transport.service != SERVICE_UD)
		peer = qp->transport.attr.ah_attr;
	if (tap.engine->port.is_ethernet && !peer.is_global) {
		peer.is_global = 1;
		peer.grh.sgid_index = ADDRESS_GID_INDEX;
		peer.grh.hop_limit = ROCE_HOP_LIMIT;
		memcpy(&peer.grh.dgid, &tap.engine->session.directory->hosts[pair->host].address,
		       GID_SIZE);
	}
	record(route_of(&peer, false, arrival->slid), arrival->packet, arrival->payload);
}

void tap_udp_arrival(const struct qp *qp, const struct udp_arrival *arrival)
{
	bool is_connected = qp && opcode_service(arrival->packet.opcode) != SERVICE_UD;
	uint32_t sender = is_connected ? qp->transport.attr.dest_qp_num : arrival->packet.src_qpn;

	capture_record_udp(&tap.record, &arrival->envelope, udp_arrival_bytes(arrival),
			   arrival->size, capture_origin(arrival->envelope.ip.sgid, sender));
	submit();
}

void tap_udp_departure(struct udp *udp, const struct envelope *envelope, const uint8_t *packet,
		       size_t size)
{
	capture_record_udp(&tap.record, envelope, packet, size, 0);
	submit();
}

void tap_start(struct engine *engine)
{
	struct process_view *view = engine->session.view;

	tap.engine = engine;
	tap.settings = engine->session.settings;
	if (obtain_socket())
		return;
	tap.ops = qp_transport_ops;
	tap.ops.begin_packet = begin_packet;
	tap.ops.end_packet = end_packet;
	tap.recorder = getpid();
	view->capture_id = tap.id;
	view->pid_namespace = 0; /* A direct copy, by either side, would make no packet. */
	engine->is_tapped = true;
}

void tap_stop(struct engine *engine)
{
	finish();
	guarded_fd_close(&tap.socket);
	engine->is_tapped = false;
}

void tap_disown(void)
{
	tap.recorder = 0;
	guarded_fd_close(&tap.socket);
}
