/* The next agent takes over rdma_cm's ids from one that was killed, wherever they stand. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "fabric.h"

#define PORT_NUMBER 20000
#define KILLS 30

static void listeners_ports_and_connections_stay(struct peer *test, void *unused)
{
	struct peer *agent = start_agent();
	struct cm_link link = open_link();
	struct rdma_cm_id *bound = new_id(RDMA_PS_TCP), *rival = new_id(RDMA_PS_TCP), *client;

	assert_int_equal(rdma_bind_addr(bound, ip("127.0.0.1", PORT_NUMBER)), 0);
	peer_kill(agent);
	assert_fails(rdma_bind_addr(rival, ip("127.0.0.1", PORT_NUMBER)), EADDRINUSE);

	client = dial(ip("127.0.0.1", port_of(link.listener)));
	answer(link.listener);
	confirm(client);
	expect_cm(link.listener, ESTABLISHED);

	assert_int_equal(rdma_disconnect(link.client), 0);
	assert_ptr_equal(expect_cm(link.server, DISCONNECTED).event.id, link.server);
	assert_no_event(link.server);
}

static void connect_and_wait(struct peer *test, void *unused)
{
	peer_meet(test);
	confirm(dial(ip("127.0.0.1", PORT_NUMBER)));
	peer_meet(test);
	pause();
}

/* Listens, lets @client dial, and returns this end of their connection. */
static struct rdma_cm_id *serve_one(struct peer *client)
{
	struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", PORT_NUMBER), 0);
	struct rdma_cm_id *server;

	peer_meet(client);
	server = answer(listener);
	expect_cm(server, ESTABLISHED);
	return server;
}

static void a_death_with_the_agents_is_reported(struct peer *test, void *unused)
{
	struct peer *agent = start_agent(), *client = peer_start(connect_and_wait, NULL);
	struct rdma_cm_id *server = serve_one(client);

	peer_meet(client);
	peer_stop(agent);
	peer_kill(client);
	peer_kill(agent);
	expect_cm(server, DISCONNECTED);
}

static void commands_that_the_agent_never_read_are_carried_out(struct peer *test, void *unused)
{
	struct peer *agent = start_agent();
	struct cm_link link = open_link();
	struct rdma_cm_id *client =
		route_to(new_id(RDMA_PS_TCP), ip("127.0.0.1", port_of(link.listener)));

	peer_stop(agent);
	assert_int_equal(rdma_disconnect(link.client), 0);
	assert_int_equal(rdma_connect(client, fresh_param()), 0);
	peer_kill(agent);
	expect_cm(link.server, DISCONNECTED);
	answer(link.listener);
	confirm(client);
	expect_cm(link.listener, ESTABLISHED);
}

static void connect_and_close_the_channel(struct peer *test, void *unused)
{
	struct rdma_cm_id *client;

	peer_meet(test);
	open_device();
	client = dial(ip("127.0.0.1", PORT_NUMBER));
	confirm(client);
	peer_meet(test);
	end_id(client);
	peer_meet(test);
	pause();
}

static void so_are_those_of_a_process_that_has_no_channel_left(struct peer *test, void *unused)
{
	struct peer *agent = start_agent(),
		    *client = peer_start(connect_and_close_the_channel, NULL);
	struct rdma_cm_id *server = serve_one(client);

	peer_stop(agent);
	peer_meet(client);
	peer_meet(client);
	peer_kill(agent);
	expect_cm(server, DISCONNECTED);
}

static void a_full_backlog_is_served(struct peer *test, void *unused)
{
	struct peer *agent = start_agent();
	struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", PORT_NUMBER), 1);
	struct rdma_cm_id *clients[3];

	for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
		clients[i] = dial(ip("127.0.0.1", PORT_NUMBER));
	end_id(route_to(new_id(RDMA_PS_TCP), ip("127.0.0.1", PORT_NUMBER))); /* A round trip. */
	peer_kill(agent);
	for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
		answer(listener);
	for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
		expect_cm(clients[i], CONNECT_RESPONSE);
	assert_no_event(listener);
}

static uint16_t join_group(struct rdma_cm_id *id, const char *group)
{
	assert_int_equal(rdma_bind_addr(id, ip("127.0.0.1", 0)), 0);
	assert_int_equal(rdma_join_multicast(id, ip(group, 0), NULL), 0);
	return expect_cm(id, MULTICAST_JOIN).event.param.ud.ah_attr.dlid;
}

static void a_group_keeps_its_lid(struct peer *test, void *unused)
{
	struct peer *agent = start_agent();
	struct rdma_cm_id *passing = new_id(RDMA_PS_UDP), *member = new_id(RDMA_PS_UDP);
	uint16_t lid;

	join_group(passing, "239.1.1.1");
	lid = join_group(member, "239.1.1.2");
	end_id(passing);
	peer_kill(agent);
	assert_int_equal(join_group(new_id(RDMA_PS_UDP), "239.1.1.2"), lid);
	assert_no_event(member);
}

static void connect_again_and_again(struct peer *test, void *count)
{
	struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", PORT_NUMBER), 0);

	while (!readable_within(test->fd, 0)) {
		struct rdma_cm_id *client = dial(ip("127.0.0.1", PORT_NUMBER));
		struct rdma_cm_id *server = answer(listener);

		confirm(client);
		expect_cm(server, ESTABLISHED);
		end_id(client);
		expect_cm(server, DISCONNECTED);
		assert_int_equal(rdma_destroy_id(server), 0);
		++*(_Atomic uint32_t *)count;
	}
}

static void no_event_is_lost_or_repeated_wherever_the_kill_falls(void **state)
{
	uint64_t random = harness_options.seed;
	_Atomic uint32_t *count = mmap(NULL, sizeof(*count), PROT_READ | PROT_WRITE,
				       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct peer *program;
	pid_t agent;

	use_new_fabric();
	program = peer_start(connect_again_and_again, count);
	for (int i = 0; i < KILLS; i++) {
		uint32_t before = *count;

		/* The last of these has been through the agent that runs now. */
		wait_until(*count >= before + 3);
		usleep(random_next(&random) % 1000);
		agent = current_agent();
		assert_int_not_equal(agent, 0);
		assert_return_code(kill(agent, SIGKILL), errno);
	}
	peer_send(program, "", 1);
	peer_join(program);
}

static void ids_fail_once_the_fabric_is_down(struct peer *test, void *unused)
{
	struct peer *agent = start_agent();
	struct cm_link link = open_link();
	struct rdma_cm_id *idle = new_id(RDMA_PS_TCP);

	stop_agent(agent);
	expect_cm(link.listener, DEVICE_REMOVAL);
	assert_fails(rdma_bind_addr(idle, ip("0.0.0.0", 0)), EIO);
	assert_int_equal(rdma_disconnect(link.client), 0);
	expect_cm(link.client, DISCONNECTED);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CHILD_CASE(listeners_ports_and_connections_stay),
		CHILD_CASE(a_death_with_the_agents_is_reported),
		CHILD_CASE(commands_that_the_agent_never_read_are_carried_out),
		CHILD_CASE(so_are_those_of_a_process_that_has_no_channel_left),
		CHILD_CASE(a_full_backlog_is_served),
		CHILD_CASE(a_group_keeps_its_lid),
		CASE(no_event_is_lost_or_repeated_wherever_the_kill_falls),
		CHILD_CASE(ids_fail_once_the_fabric_is_down),
	};

	return RUN_CASES(cases, argc, argv);
}
