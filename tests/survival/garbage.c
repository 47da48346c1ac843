/*
 * A client sends the agent nonsense. It finds out each request's size by trying, so it covers every
 * type that there is. It never hands over a network socket, so nothing can leave the fabric.
 */
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/shm.h"
#include "control/cm_protocol.h"
#include "control/fault_protocol.h"
#include "control/session.h"
#include "fabric.h"
#include "wire/cm_ip.h"

#define REQUESTS_OF_EACH_TYPE 200
#define CM_COMMANDS 20000
#define BYSTANDERS_PORT 7000
#define VANDALS_HOST "vandal"

static uint64_t random_state;

static uint32_t below(uint64_t limit)
{
	return (uint32_t)(random_next(&random_state) % limit);
}

/* Mostly zeroes and small numbers, which get past more checks than noise does. */
static void spoil(void *bytes, size_t size)
{
	for (size_t count = size ? below(1 + (2 * size >> below(10))) + below(2) : 0; count;
	     count--) {
		const uint8_t values[] = { 0, 1, (uint8_t)below(8), 0xff, (uint8_t)below(256) };

		((uint8_t *)bytes)[below(size)] = values[below(ARRAY_SIZE(values))];
	}
}

static struct settings vandals_settings(void)
{
	struct settings settings;

	setenv(ENV_HOST, VANDALS_HOST, 1);
	assert_int_equal(settings_from_environment(&settings), 0);
	return settings;
}

static struct session *join(void)
{
	const struct settings settings = vandals_settings();
	static struct session session;

	assert_int_equal(session_join(&session, &settings), 0);
	return &session;
}

/* The other end of a pipe or a socket stays open, and is never read. */
static int odd_descriptor(void)
{
	static int fds[6];

	if (!fds[0]) {
		int ends[2];

		fds[0] = open("/dev/null", O_RDWR);
		fds[1] = eventfd(1, 0);
		fds[2] = shm_create("odd", sizeof(struct process_view));
		fds[3] = shm_create("odd", 100);
		assert_return_code(pipe(ends), errno);
		fds[4] = ends[1];
		assert_return_code(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), errno);
		fds[5] = ends[1];
	}
	return fds[below(ARRAY_SIZE(fds))];
}

struct shape {
	uint16_t type;
	size_t size, fd_count;
};

/* Returns the reply's status. The agent has to answer, whatever the request. */
static int ask(struct client *client, struct shape shape, const void *body)
{
	struct message message;
	int socket = guarded_fd_get(&client->socket);

	message_init(&message, shape.type, body, shape.size);
	while (message.fd_count < shape.fd_count)
		message_add_fd(&message, odd_descriptor());
	assert_int_equal(message_send(socket, &message), 0);
	assert_true(readable_within(socket, PATIENCE_MS));
	assert_int_equal(message_receive(socket, &message), 0);
	message_close_fds(&message);
	return message.header.status;
}

/* A first try with a body of all ones, which names nothing, tells a wrong shape by EPROTO. */
static struct shape find_shape(struct client *client, uint16_t type)
{
	uint8_t ones[MESSAGE_MAX_BODY];

	memset(ones, 0xff, sizeof(ones));
	for (size_t size = 0; size <= MESSAGE_MAX_BODY; size++) {
		for (size_t fd_count = 0; fd_count <= MESSAGE_MAX_FDS; fd_count++) {
			const struct shape shape = { type, size, fd_count };

			if (ask(client, shape, ones) != -EPROTO)
				return shape;
		}
	}
	fail_msg("request %u is refused in every shape", type);
	return (struct shape){ 0 };
}

/* Anyone may order a fault, and it would rightly harm the first two hosts: ours. */
static void aim_elsewhere(struct fault_request *fault)
{
	fault->action = below(FAULT_ACTION_COUNT + 1);
	fault->hosts.bits[0] &= ~UINT64_C(3);
	fault->qpn |= 0x800000;
}

static void send_bodies(struct client *client, struct shape shape, const struct settings *settings)
{
	for (int i = 0; i < REQUESTS_OF_EACH_TYPE / 2; i++) {
		union {
			struct sysfs_request about_host;
			struct fault_request fault;
			uint8_t bytes[MESSAGE_MAX_BODY];
		} body = { .bytes = { 0 } };

		/* Many requests start with a host. */
		if (below(2))
			body.about_host =
				(struct sysfs_request){ settings->host, settings->profile };
		spoil(&body, shape.size);
		if (shape.type == REQUEST_FAULT)
			aim_elsewhere(&body.fault);
		ask(client, shape, &body);
	}
}

static void send_every_request(struct peer *test, void *unused)
{
	const struct settings settings = vandals_settings();

	for (uint16_t type = 0; type < REQUEST_TYPE_COUNT; type++) {
		struct session *member;
		struct client visitor;
		struct shape shape;

		if (type == REQUEST_DOWN)
			continue;
		member = join();
		assert_int_equal(client_connect(&visitor, &settings), 0);
		shape = find_shape(&visitor, type);
		send_bodies(&visitor, shape, &settings);
		send_bodies(&member->client, shape, &settings);
		client_close(&visitor);
		session_leave(member);
	}
}

static void send_noise(struct peer *test, void *unused)
{
	const struct settings settings = vandals_settings();

	for (int i = 0; i < REQUESTS_OF_EACH_TYPE; i++) {
		uint8_t noise[2 * MESSAGE_MAX_BODY];
		struct client client;

		assert_int_equal(client_connect(&client, &settings), 0);
		assert_int_equal(ask(&client, (struct shape){ REQUEST_TYPE_COUNT + i, 0, 0 }, NULL),
				 -EPROTO);
		pattern_fill(noise, sizeof(noise), i);
		/* It reads no reply, until the agent hangs up on it or it has had enough. */
		for (int count = i % 10 ? 1 : 1000; count; count--)
			send(client.socket.fd, noise, below(sizeof(noise) >> below(10)),
			     MSG_NOSIGNAL | MSG_DONTWAIT);
		client_close(&client);
	}
}

static struct cm_send plausible_send(const struct address *bystander)
{
	struct cm_message message = {
		.type = below(2) ? CM_REQ : below(CM_TYPE_COUNT),
		.service_id = cm_ip_service_id(RDMA_PS_TCP, BYSTANDERS_PORT + below(2)),
		.qpn = 0x800000 + below(1000),
		.mtu = IBV_MTU_1024,
		.private_data = { 0, 4 << 4 }, /* The header of rdma_cm, for IPv4. */
	};
	struct cm_send send = { .peer.lid = bystander->lid, .is_rdma_cm = (uint8_t)below(2) };

	memcpy(&message.primary.remote_gid, &bystander->gid, sizeof(bystander->gid));
	cm_message_encode(&message, &send.mad);
	return send;
}

static void discard_input(int fd)
{
	char bytes[4096];

	while (recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT) > 0)
		continue;
}

static void open_cm_sockets(struct session *session, int ours[2])
{
	struct message message;
	int theirs[2];

	message_init(&message, REQUEST_CM, NULL, 0);
	for (int i = 0; i < 2; i++) {
		int ends[2];

		assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), errno);
		ours[i] = ends[0];
		message_add_fd(&message, theirs[i] = ends[1]);
	}
	assert_int_equal(session_call(session, &message, sizeof(struct cm_host), 0), 0);
	close(theirs[0]);
	close(theirs[1]);
}

static void send_cm_commands(struct peer *test, void *bystander)
{
	struct session *session = join();
	int sockets[2] = { -1, -1 };

	for (int i = 0; i < CM_COMMANDS; i++) {
		struct cm_command command = { .key = below(20),
					      .type = below(CM_COMMAND_COUNT + 4) };

		if (i % 1000 == 0) {
			close(sockets[0]);
			close(sockets[1]);
			open_cm_sockets(session, sockets);
		}
		if (command.type > CM_COMMAND_COUNT)
			command.type = CM_COMMAND_SEND;
		if (command.type == CM_COMMAND_SEND)
			command.send = plausible_send(bystander);
		else if (command.type == CM_COMMAND_BIND)
			command.bind =
				(struct cm_bind){ .family = AF_INET, .port_space = RDMA_PS_TCP };
		if (below(4) == 0)
			command.key += CM_KEY_OF_AGENT;
		spoil(&command, below(2) ? sizeof(command) : sizeof(command) / 6);
		/* Towards the end of a session, commands are cut short and so get out of step. */
		send(sockets[0], &command, sizeof(command) - (i % 1000 > 980), MSG_NOSIGNAL);
		discard_input(sockets[0]);
		if (i / 1000 % 2)
			discard_input(sockets[1]);
	}
}

/* If the agent wrote its records there, it would block as soon as the pipe was full. */
static void offer_a_pipe_to_capture_to(struct peer *test, void *unused)
{
	struct message message;
	int ends[2];

	assert_return_code(pipe(ends), errno);
	message_init(&message, REQUEST_CAPTURE, NULL, 0);
	message_add_fd(&message, ends[1]);
	assert_int_equal(session_call(join(), &message, sizeof(uint64_t), 1), -EINVAL);
}

static void ask_for_links_again_and_again(struct peer *test, void *argument)
{
	const struct address *bystander = argument;
	struct session *session = join();
	uint32_t peer = directory_owner(session->directory, bystander->qpn).process;
	int before = holdings_of(scarcity()->agent).descriptors;

	for (int i = 0; i < 100; i++) {
		ask(&session->client, (struct shape){ REQUEST_LINK, sizeof(peer), 0 }, &peer);
		ask(&session->client, (struct shape){ REQUEST_LINK_TAKEN, sizeof(peer), 0 }, &peer);
	}
	assert_in_range(holdings_of(scarcity()->agent).descriptors, 0, before + 4);
}

static void refuse_all_requests(struct rdma_cm_id *listener)
{
	struct rdma_cm_event *event;

	while (!rdma_get_cm_event(listener->channel, &event)) {
		struct rdma_cm_id *id = event->id;

		assert_int_equal(event->event, RDMA_CM_EVENT_CONNECT_REQUEST);
		assert_int_equal(rdma_ack_cm_event(event), 0);
		assert_int_equal(rdma_destroy_id(id), 0);
	}
}

/* The bystanders have a connection of each kind, and a listener. One of them is stopped. */
static void stand_by(struct peer *test, void *mischief)
{
	struct endpoint *a = open_pair(), *b = a->other;
	struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", BYSTANDERS_PORT), 0);
	struct link link = open_link();
	struct peer *vandal;

	assert_return_code(fcntl(listener->channel->fd, F_SETFL, O_NONBLOCK), errno);
	peer_stop(b->peer);
	vandal = peer_start(*(peer_main **)mischief, &b->self);
	while (!readable_within(vandal->fd, 1))
		refuse_all_requests(listener);
	peer_join(vandal);
	peer_continue(b->peer);

	assert_delivers(a, b);
	assert_delivers(b, a);
	assert_quiet(a);
	assert_no_event(link.client);
	assert_int_equal(rdma_disconnect(link.client), 0);
	expect_cm(link.server, DISCONNECTED);
	close_all_endpoints();
}

static void nonsense_harms_nobody_else(void **state)
{
	struct peer *agent = start_agent();
	struct holdings before = holdings_when_idle(agent);

	random_state = harness_options.seed;
	peer_join(peer_start(stand_by, *state));
	assert_fabric_works();
	/* Hosts stay, and connections wait out the times that their requests gave. */
	before.blocks = LONG_MAX;
	assert_returns_to(agent->pid, before);
	stop_agent(agent);
}

#define NONSENSE(function) \
	CASE_WITH(nonsense_harms_nobody_else, #function, &(peer_main *){ function })

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		NONSENSE(send_every_request),
		NONSENSE(send_noise),
		NONSENSE(send_cm_commands),
		NONSENSE(offer_a_pipe_to_capture_to),
		NONSENSE(ask_for_links_again_and_again),
	};

	return RUN_CASES(cases, argc, argv);
}
