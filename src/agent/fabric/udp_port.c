#include "agent/fabric/udp_port.h"

#include <linux/filter.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "agent/fabric/capture.h"
#include "agent/fabric/counters.h"
#include "agent/fabric/host.h"
#include "base/clock.h"
#include "base/shm.h"
#include "control/capture.h"
#include "link/last_ack.h"
#include "link/udp/udp.h"

/* After the last process has gone, its peers get this many more chances to hear of that. */
#define DREQ_REPEATS 3
#define DREQ_REPEAT_NS (200 * NS_PER_MS)

/*
 * The filter names a socket by its place in the group, and closing one would move another. So a
 * socket stays for the next process, and meanwhile the agent reads it, as it does the first.
 */
struct port_socket {
	struct watch watch;
	struct udp_socket socket;
	struct roce_port *port;
	const struct process *process;
};

struct roce_port {
	struct agent *agent;
	struct host *host;
	struct timer closing;
	unsigned int dreq_repeats;
	uint32_t psn;
	int queue_fd;
	uint32_t socket_count;
	struct port_socket sockets[1 + MAX_PROCESSES];
	struct udp udp;
};

static struct roce_port *port_of(struct udp *udp)
{
	return container_of(udp, struct roce_port, udp);
}

/* Returns 0, the agent's own socket, if no process of this host has the number. */
static uint32_t socket_for(const struct roce_port *port, uint32_t qpn)
{
	struct block_owner owner = directory_owner(port->agent->directory, qpn);
	const struct process *process = process_by_id(port->agent, owner.process);

	return process && process->host == port->host ? process->udp_socket : 0;
}

static bool is_for_another(struct udp *udp, uint32_t qpn)
{
	return socket_for(port_of(udp), qpn);
}

static void count(struct udp *udp, enum counter counter, uint64_t amount)
{
	port_of(udp)->host->counters[counter] += amount;
}

static void deliver(struct udp *udp, const struct udp_arrival *arrival)
{
	const struct roce_port *port = port_of(udp);
	const struct packet *packet = &arrival->packet;
	const struct udp_frame *frame = &arrival->frame;
	struct in6_addr source;
	struct mad mad;

	if (packet->dest_qpn != GSI_QPN || packet->opcode != (SERVICE_UD | OP_SEND_ONLY) ||
	    packet->qkey != GSI_QKEY || (packet->pkey | 0x8000) != DEFAULT_PKEY ||
	    packet->length != MAD_SIZE || port_path_breaks(port->agent, NULL, port->host)) {
		count(udp, COUNTER_RECEIVE_DROPS, 1);
		return;
	}
	port_counters_add_mad(NULL, port->host);
	capture_udp(port->agent, port->host, &frame->envelope, frame->bytes, frame->size,
		    capture_origin(frame->envelope.ip.sgid, GSI_QPN));
	memcpy(&source, frame->envelope.ip.sgid, GID_SIZE);
	memcpy(&mad, arrival->payload, MAD_SIZE);
	if (!port->agent->hooks->receive_mad(port->agent, port->host, &source, &mad))
		count(udp, COUNTER_RECEIVE_DROPS, 1);
}

static void tap(struct udp *udp, const struct udp_frame *frame)
{
	capture_udp(port_of(udp)->agent, port_of(udp)->host, &frame->envelope, frame->bytes,
		    frame->size, 0);
}

void roce_port_send(const struct host *host, const struct in6_addr *address, const struct mad *mad,
		    bool is_corrupt)
{
	struct roce_port *port = host->roce;
	struct packet packet;
	uint8_t *payload;

	if (!port || port_path_breaks(port->agent, host, NULL))
		return;
	packet = mad_packet(port->psn++);
	packet.flags |= is_corrupt ? PACKET_IS_CORRUPT : 0;
	payload = udp_begin(&port->udp, &packet, address, 0, 0);
	if (!payload) {
		count(&port->udp, COUNTER_SEND_DROPS, 1);
		return;
	}
	memcpy(payload, mad, MAD_SIZE);
	udp_end(&port->udp);
	udp_flush(&port->udp);
}

static void read_socket(struct watch *watch, uint32_t events)
{
	struct port_socket *slot = container_of(watch, struct port_socket, watch);

	udp_receive(&slot->port->udp, &slot->socket);
}

/*
 * The filter tries ranges of blocks in rising order. If it does not fit, or the kernel takes none,
 * packets reach other sockets, and are forwarded from there. A number that nobody has goes to some
 * process too, whose checker may know what was meant.
 */
void roce_port_steer(const struct host *host)
{
	struct sock_filter code[BPF_MAXINSNS] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, BTH_DEST_QPN_OFFSET),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, QPN_MASK),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, GSI_QPN, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, 0),
		BPF_STMT(BPF_ALU | BPF_DIV | BPF_K, BLOCK_NUMBERS),
	};
	struct sock_fprog program = { .len = 5, .filter = code };
	const struct roce_port *port = host->roce;
	uint32_t last_slot = 0;

	if (!port)
		return;
	for (uint32_t block = 1; block < FABRIC_BLOCKS && program.len < BPF_MAXINSNS - 2; block++) {
		uint32_t slot = socket_for(port, block * BLOCK_NUMBERS);

		if (!slot)
			continue;
		if (slot == last_slot)
			program.len -= 2;
		last_slot = slot;
		code[program.len++] =
			(struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, block, 1, 0);
		code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, slot);
	}
	code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, last_slot);
	setsockopt(port->sockets[0].watch.fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program,
		   sizeof(program));
}

static int share_port(int fd)
{
	return setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){ 1 }, sizeof(int)) ? -errno : 0;
}

/* A datagram socket that is connected to itself, so that nobody else can send to it. */
static int open_queue(void)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	socklen_t size = sizeof(address);
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address.sun_family)) ||
	    getsockname(fd, (struct sockaddr *)&address, &size) ||
	    connect(fd, (struct sockaddr *)&address, size)) {
		sys_close(fd);
		return -1;
	}
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ INT_MAX }, sizeof(int));
	return fd;
}

static void queue_socket(const struct roce_port *port, int fd)
{
	struct message message;

	message_init(&message, REQUEST_ROCE_SOCKET, NULL, 0);
	message_add_fd(&message, fd);
	if (message_send(port->queue_fd, &message))
		agent_counts(port->agent)->is_incomplete = true;
}

static int keep_socket(struct roce_port *port, int fd)
{
	struct port_socket *slot = &port->sockets[port->socket_count];

	*slot = (struct port_socket){ .watch = { .fd = fd, .ready = read_socket }, .port = port };
	udp_socket_adopt(&slot->socket, fd);
	if (loop_watch(&port->agent->loop, &slot->watch, EPOLLIN))
		return -ENOMEM;
	port->socket_count++;
	return 0;
}

/* Binds the socket that came with @call, and keeps it. */
static int add_socket(struct roce_port *port, struct call *call)
{
	const struct host_spec *spec = &port->host->spec;
	int fd = call->request.fds[0];
	/* The first is bound alone, or it would join the group of another fabric of this user's. */
	int error = port->socket_count ? share_port(fd) : 0;

	if (!error)
		error = udp_bind(fd, &spec->address, spec->netdev.index);
	if (!error)
		error = share_port(fd);
	if (error == -EADDRINUSE)
		return refuse(call, error,
			      "UDP port %d is taken, by another fabric, another program or the "
			      "kernel's Soft-RoCE; `ss -uap 'sport = %d'` shows which",
			      ROCE_PORT, ROCE_PORT);
	if (error)
		return refuse(call, error, "cannot bind UDP port %d: %s", ROCE_PORT,
			      strerror(-error));
	if (keep_socket(port, fd))
		return refuse(call, -ENOMEM, "the agent cannot watch another socket");
	queue_socket(port, fd);
	call->request.fds[0] = -1;
	return 0;
}

static bool has_processes(const struct roce_port *port)
{
	list_for_each(process, &port->agent->processes, struct process, node) {
		if (process->host == port->host)
			return true;
	}
	return false;
}

static void close_if_unused(struct timer *timer, uint64_t now_ns)
{
	struct roce_port *port = container_of(timer, struct roce_port, closing);

	if (has_processes(port))
		return;
	if (port->dreq_repeats++ < DREQ_REPEATS &&
	    port->agent->hooks->repeat_dreqs(port->agent, port->host))
		timer_start(&port->agent->loop, timer, now_ns + DREQ_REPEAT_NS);
	else
		roce_port_close(port->host);
}

/* Takes over @queue_fd, even if it fails. */
static struct roce_port *create_port(struct agent *agent, struct host *host, int queue_fd)
{
	struct roce_port *port = queue_fd < 0 ? NULL : pages_alloc(sizeof(*port));

	if (!port) {
		sys_close(queue_fd);
		return NULL;
	}
	port->agent = agent;
	port->host = host;
	port->queue_fd = queue_fd;
	timer_init(&port->closing, close_if_unused);
	host->roce = port;
	return port;
}

static void start_port(struct roce_port *port)
{
	static const struct udp_ops ops = { is_for_another, deliver, count, NULL };
	const struct host_spec *spec = &port->host->spec;

	udp_init(&port->udp, &ops, port->sockets[0].watch.fd, &spec->address, spec->netdev.index);
	port->udp.tap = tap;
}

static int open_port(struct call *call, struct host *host)
{
	struct roce_port *port = create_port(call->agent, host, open_queue());
	int error;

	if (!port)
		return refuse(call, -ENOMEM, "the agent is out of memory or descriptors");
	error = add_socket(port, call);
	if (error) {
		roce_port_close(host);
		return error;
	}
	start_port(port);
	/* Packets for an earlier run's QPs then find none, and a stranger has more to guess. */
	sys_call(getrandom, &agent_counts(call->agent)->last_block, sizeof(uint16_t),
		 GRND_NONBLOCK);
	return 0;
}

int serve_roce_port(struct call *call)
{
	struct host *host = call->client->process->host;
	int error;

	if (!host->spec.uses_udp)
		return refuse(call, -EINVAL, "host '%s' has no RoCE address", host->spec.name);
	error = host->roce ? 0 : open_port(call, host);
	if (host->roce)
		message_add_fd(&call->reply, host->roce->queue_fd);
	return error;
}

/* Only peeks at the queue, which so stays whole if this agent dies too. */
static int keep_queued_sockets(struct roce_port *port)
{
	struct message message;
	int error = 0;

	setsockopt(port->queue_fd, SOL_SOCKET, SO_PEEK_OFF, &(int){ 0 }, sizeof(int));
	while (!error && !(error = message_peek(port->queue_fd, &message))) {
		if (message.fd_count != 1 || port->socket_count == ARRAY_SIZE(port->sockets))
			error = -EBADMSG;
		else
			error = keep_socket(port, message.fds[0]);
		if (error)
			message_close_fds(&message);
	}
	return error == -EAGAIN && port->socket_count ? 0 : error;
}

static void give_socket(struct roce_port *port, struct process *process, uint32_t place)
{
	loop_unwatch(&port->agent->loop, &port->sockets[place].watch);
	port->sockets[place].process = process;
	process->udp_socket = (uint16_t)place;
}

int serve_roce_restore(struct call *call)
{
	struct host *host = call->client->process->host;
	struct roce_port *port;

	if (!host->spec.uses_udp)
		return refuse(call, -EINVAL, "host '%s' has no RoCE address", host->spec.name);
	if (host->roce)
		return 0;
	port = create_port(call->agent, host, call->request.fds[0]);
	call->request.fds[0] = -1;
	if (!port || keep_queued_sockets(port)) {
		roce_port_close(host);
		return refuse(call, -ENOMEM, "the agent cannot take over the UDP port");
	}
	start_port(port);
	list_for_each(process, &call->agent->processes, struct process, node) {
		if (process->host == host && process->udp_socket &&
		    process->udp_socket < port->socket_count)
			give_socket(port, process, process->udp_socket);
	}
	roce_port_steer(host);
	return 0;
}

int serve_roce_socket(struct call *call)
{
	struct process *process = call->client->process;
	struct roce_port *port = process->host->roce;
	uint32_t place = 1;
	int error;

	if (!port)
		return refuse(call, -EINVAL, "this process can have no RoCE socket");
	/* One whose program has closed its socket gets the same again. */
	if (process->udp_socket && process->udp_socket < port->socket_count)
		place = process->udp_socket;
	while (place < port->socket_count && port->sockets[place].process &&
	       port->sockets[place].process != process)
		place++;
	error = place == port->socket_count ? add_socket(port, call) : 0;
	if (error)
		return error;
	give_socket(port, process, place);
	process_save(call->agent, process);
	roce_port_steer(process->host);
	message_add_fd(&call->reply, port->sockets[place].watch.fd);
	return 0;
}

static void send_last_acks(struct udp *udp, const struct process_view *view)
{
	for (int i = 0; i < VIEW_LAST_ACKS; i++) {
		const struct view_ack *shown = &view->last_acks[i];
		struct packet ack;

		if (last_ack_read(shown, &ack) && last_ack_goes_outside(shown) &&
		    udp_begin(udp, &ack, &shown->destination, shown->traffic_class, 0))
			udp_end(udp);
	}
	udp_flush(udp);
}

void roce_port_release(struct process *process)
{
	struct roce_port *port = process->host->roce;
	struct port_socket *slot;

	if (!port)
		return;
	port->dreq_repeats = 0;
	timer_start(&port->agent->loop, &port->closing, clock_now_ns() + DREQ_REPEAT_NS);
	slot = &port->sockets[process->udp_socket];
	if (slot->process != process)
		return;
	if (!port_path_breaks(port->agent, port->host, NULL))
		send_last_acks(&port->udp, process->view);
	slot->process = NULL;
	process->udp_socket = 0;
	udp_socket_adopt(&slot->socket, slot->watch.fd);
	loop_watch(&port->agent->loop, &slot->watch, EPOLLIN);
	roce_port_steer(process->host);
}

void roce_port_close(struct host *host)
{
	struct roce_port *port = host->roce;

	if (!port)
		return;
	timer_stop(&port->closing);
	while (port->socket_count--) {
		loop_unwatch(&port->agent->loop, &port->sockets[port->socket_count].watch);
		sys_close(port->sockets[port->socket_count].watch.fd);
	}
	sys_close(port->queue_fd);
	pages_free(port, sizeof(*port));
	host->roce = NULL;
}
