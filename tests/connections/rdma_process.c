/*
 * Processes that die, stop and fork, and an agent that goes. librdmacm keeps its device open for
 * good, so each case runs in a child of a process that never has, and starts afresh.
 */
#include <arpa/inet.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>

#include "rdma.h"

#define SOME_PORT 7000
#define MESSAGES 50

static struct rdma_cm_id *listen_and_tell(struct peer *test)
{
	struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", SOME_PORT), 1);

	peer_meet(test);
	return listener;
}

/* Accepts one connection, and takes no notice of any other. */
static void serve_one(struct peer *test, void *argument)
{
	struct rdma_cm_id *listener = listen_and_tell(test);

	answer(listener);
	expect_cm(listener, ESTABLISHED);
	/* A child that outlives us keeps copies of all our descriptors. */
	if (argument && !_Fork()) {
		readable_within(test->fd, PATIENCE_MS);
		_exit(0);
	}
	peer_meet(test);
	peer_meet(test);
}

static void kill_server(bool has_child)
{
	struct peer *server = peer_start(serve_one, has_child ? &has_child : NULL);
	struct rdma_cm_id *connected, *offered, *held;

	peer_meet(server);
	connected = dial(ip("127.0.0.1", SOME_PORT));
	confirm(connected);
	peer_meet(server);
	offered = dial(ip("127.0.0.1", SOME_PORT));
	held = dial(ip("127.0.0.1", SOME_PORT));
	assert_no_event(held);
	peer_kill(server);
	assert_int_equal(expect_cm(connected, DISCONNECTED).event.status, 0);
	assert_int_equal(expect_cm(offered, REJECTED).event.status, REJECT_CONSUMER);
	assert_int_equal(expect_cm(held, REJECTED).event.status, REJECT_CONSUMER);
	end_id(listen_at(RDMA_PS_TCP, ip("0.0.0.0", SOME_PORT), 0));
}

static void the_death_of_a_server_disconnects_and_rejects(struct peer *test, void *argument)
{
	kill_server(false);
}

static void a_child_does_not_hide_the_death_of_its_parent(struct peer *test, void *argument)
{
	kill_server(true);
}

static void dial_and_wait(struct peer *test, void *argument)
{
	peer_meet(test);
	dial(ip("127.0.0.1", SOME_PORT));
	peer_meet(test);
}

static void the_death_of_a_client_rejects_its_request(struct peer *test, void *argument)
{
	struct peer *client = peer_start(dial_and_wait, NULL);
	struct rdma_cm_id *server = answer(listen_and_tell(client));

	peer_kill(client);
	expect_cm(server, REJECTED);
}

static void send_and_exit(struct peer *test, void *argument)
{
	static uint64_t numbers[MESSAGES];
	struct rdma_cm_id *id;
	struct ibv_mr *mr;

	peer_meet(test);
	id = route_to(new_id(RDMA_PS_TCP), ip("127.0.0.1", SOME_PORT));
	mr = add_qp(id, numbers, sizeof(numbers));
	assert_int_equal(rdma_connect(id, NULL), 0);
	expect_cm(id, ESTABLISHED);
	peer_meet(test);
	for (int i = 0; i < MESSAGES; i++) {
		numbers[i] = 100 + i;
		assert_int_equal(rdma_post_send(id, NULL, &numbers[i], 8, mr, 0), 0);
	}
	_exit(0);
}

static void what_was_sent_arrives_before_the_disconnect(struct peer *test, void *argument)
{
	static uint64_t numbers[MESSAGES];
	struct peer *client = peer_start(send_and_exit, NULL);
	struct rdma_cm_id *listener = listen_and_tell(client);
	struct rdma_cm_id *id = expect_cm(listener, CONNECT_REQUEST).event.id;
	struct ibv_mr *mr = add_qp(id, numbers, sizeof(numbers));

	for (int i = 0; i < MESSAGES; i++)
		assert_int_equal(rdma_post_recv(id, NULL, &numbers[i], 8, mr), 0);
	assert_int_equal(rdma_accept(id, NULL), 0);
	expect_cm(id, ESTABLISHED);
	peer_meet(client);
	expect_cm(id, DISCONNECTED);
	assert_int_equal(rdma_disconnect(id), 0);
	for (int i = 0; i < MESSAGES; i++) {
		assert_int_equal(wait_cq(id->recv_cq).status, IBV_WC_SUCCESS);
		assert_int_equal(numbers[i], 100 + i);
	}
	peer_join(client);
}

static void connect_afresh(struct peer *test, void *inherited)
{
	struct rdma_cm_id *id;

	assert_fails(rdma_create_id(inherited, &id, NULL, RDMA_PS_TCP), EACCES);
	rdma_destroy_event_channel(inherited);
	id = dial(ip("127.0.0.1", SOME_PORT));
	confirm(id);
	peer_meet(test);
}

static void a_child_has_channels_of_its_own(struct peer *test, void *argument)
{
	struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", SOME_PORT), 0);
	struct peer *child = peer_start(connect_afresh, listener->channel);

	answer(listener);
	expect_cm(listener, ESTABLISHED);
	peer_meet(child);
	peer_join(child);
	expect_cm(listener, DISCONNECTED);
}

static void send_number(struct peer *test, void *argument)
{
	static uint64_t number;
	struct rdma_cm_id *id = route_to(new_id(RDMA_PS_TCP), ip("127.0.0.1", SOME_PORT));
	struct ibv_mr *mr = add_qp(id, &number, sizeof(number));

	number = (uint64_t)getpid();
	assert_int_equal(rdma_connect(id, NULL), 0);
	expect_cm(id, ESTABLISHED);
	assert_int_equal(rdma_post_send(id, NULL, &number, 8, mr, IBV_SEND_SIGNALED), 0);
	assert_int_equal(wait_cq(id->send_cq).status, IBV_WC_SUCCESS);
}

/* The first child inherits librdmacm's context and PD, and the second a QP and a region too. */
static void a_child_moves_data_on_the_device_that_librdmacm_has_open(struct peer *test,
								     void *argument)
{
	struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, ip("127.0.0.1", SOME_PORT), 0);
	static uint64_t number;

	for (int i = 0; i < 2; i++) {
		struct peer *child = peer_start(send_number, NULL);
		struct rdma_cm_id *id = expect_cm(listener, CONNECT_REQUEST).event.id;
		struct ibv_mr *mr = add_qp(id, &number, sizeof(number));

		assert_int_equal(rdma_post_recv(id, NULL, &number, 8, mr), 0);
		assert_int_equal(rdma_accept(id, NULL), 0);
		expect_cm(id, ESTABLISHED);
		assert_int_equal(wait_cq(id->recv_cq).status, IBV_WC_SUCCESS);
		assert_int_equal(number, child->pid);
		peer_join(child);
		expect_cm(id, DISCONNECTED);
	}
}

static void listen_and_exec(struct peer *test, void *argument)
{
	serve_one(test, NULL);
	execlp("sleep", "sleep", "60", NULL);
}

static void exec_ends_the_connections(struct peer *test, void *argument)
{
	struct peer *server = peer_start(listen_and_exec, NULL);
	struct rdma_cm_id *id;

	peer_meet(server);
	id = dial(ip("127.0.0.1", SOME_PORT));
	confirm(id);
	peer_meet(server);
	peer_meet(server);
	expect_cm(id, DISCONNECTED);
	peer_kill(server);
}

static void a_program_that_closes_everything_can_start_again(struct peer *test, void *argument)
{
	struct cm_link link;

	listen_at(RDMA_PS_TCP, ip("0.0.0.0", SOME_PORT), 0);
	closefrom(test->fd + 1);
	end_id(listen_at(RDMA_PS_TCP, ip("0.0.0.0", SOME_PORT), 0));
	link = open_link();
	close_link(&link);
}

static struct sockaddr *over_udp(unsigned int number)
{
	return ip(inet_ntoa(roce_address(number)), SOME_PORT);
}

static void listen_twice(struct peer *test, void *argument)
{
	struct rdma_cm_id *second;

	use_roce("far", 1);
	second = new_id(RDMA_PS_TCP);
	end_id(listen_at(RDMA_PS_TCP, over_udp(1), 0));
	peer_meet(test);
	peer_meet(test);
	assert_int_equal(rdma_bind_addr(second, over_udp(1)), 0);
	assert_int_equal(rdma_listen(second, 0), 0);
	answer(second);
	expect_cm(second, ESTABLISHED);
	peer_meet(test);
}

static void a_request_by_udp_waits_for_the_next_listener_too(struct peer *test, void *argument)
{
	struct peer *server = peer_start(listen_twice, NULL);
	struct rdma_cm_id *id;

	use_roce("near", 2);
	peer_meet(server);
	id = dial(over_udp(1));
	assert_int_equal(expect_cm(id, REJECTED).event.status, REJECT_NO_LISTENER);
	id = dial(over_udp(1));
	peer_meet(server);
	confirm(id);
	peer_meet(server);
	peer_join(server);
}

static void take_the_agent_down(struct peer *test, void *argument)
{
	execlp("sh", "sh", "-c", "exec \"$VERBENA\" down", NULL);
	fail();
}

static void without_the_agent_calls_fail_and_nothing_hangs(struct peer *test, void *argument)
{
	struct cm_link link;
	struct rdma_cm_id *waiting, *idle;

	setenv("VERBENA_FABRIC", "doomed", 1);
	link = open_link();
	waiting = dial(ip("127.0.0.1", port_of(link.listener)));
	expect_cm(link.listener, CONNECT_REQUEST);
	idle = new_id(RDMA_PS_TCP);
	peer_join(peer_start(take_the_agent_down, NULL));

	assert_int_equal(expect_cm(waiting, UNREACHABLE).event.status, -ETIMEDOUT);
	assert_ptr_equal(expect_cm(link.listener, DEVICE_REMOVAL).event.id, link.listener);
	assert_no_event(link.client);
	assert_fails(rdma_bind_addr(idle, ip("0.0.0.0", 0)), EIO);
	assert_int_equal(rdma_disconnect(link.client), 0);
	assert_int_equal(expect_cm(link.client, DISCONNECTED).event.status, -ETIMEDOUT);
	end_id(waiting);
	end_id(idle);
	close_link(&link);
}

static const struct CMUnitTest cases[] = {
	CHILD_CASE(the_death_of_a_server_disconnects_and_rejects),
	CHILD_CASE(a_child_does_not_hide_the_death_of_its_parent),
	CHILD_CASE(the_death_of_a_client_rejects_its_request),
	CHILD_CASE(what_was_sent_arrives_before_the_disconnect),
	CHILD_CASE(a_child_has_channels_of_its_own),
	CHILD_CASE(a_child_moves_data_on_the_device_that_librdmacm_has_open),
	CHILD_CASE(exec_ends_the_connections),
	CHILD_CASE(a_program_that_closes_everything_can_start_again),
	CHILD_CASE(a_request_by_udp_waits_for_the_next_listener_too),
	CHILD_CASE(without_the_agent_calls_fail_and_nothing_hangs),
};

int main(int argc, char **argv)
{
	return RUN_CASES(cases, argc, argv);
}
