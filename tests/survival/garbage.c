/*
 * A client sends the agent nonsense. It finds out each request's size by trying, so it covers every
 * type that there is. It never hands over a network socket, so nothing can leave the fabric.
 */
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/shm.h"
#include "control/protocol/fault.h"
#include "garbage.h"

#define REQUESTS_OF_EACH_TYPE 200
#define VANDALS_HOST "vandal"

static uint64_t random_state;

uint32_t below(uint64_t limit)
{
	return (uint32_t)(random_next(&random_state) % limit);
}

void spoil(void *bytes, size_t size)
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

struct session *join(void)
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
			body.about_host = (struct sysfs_request){ .host = settings->host,
								  .profile = settings->profile };
		spoil(&body, shape.size);
		if (shape.type == REQUEST_FAULT)
			aim_elsewhere(&body.fault);
		ask(client, shape, &body);
	}
}

static void send_every_request(struct peer *test, void *unused)
{
	const struct settings settings = vandals_settings();

	for (enum request_type type = 0; type < REQUEST_TYPE_COUNT; type++) {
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
		ask(&session->client, (struct shape){ REQUEST_RINGS, sizeof(peer), 0 }, &peer);
		ask(&session->client, (struct shape){ REQUEST_RINGS_TAKEN, sizeof(peer), 0 },
		    &peer);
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
	struct cm_link link = open_link();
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
		NONSENSE(send_every_request),	      NONSENSE(send_noise),
		NONSENSE(send_cm_commands),	      NONSENSE(send_mads),
		NONSENSE(offer_a_pipe_to_capture_to), NONSENSE(ask_for_links_again_and_again),
	};

	return RUN_CASES(cases, argc, argv);
}
