/* The agent is killed, and has no chance to tidy up. */
#include <rdma/rdma_verbs.h>

#include "fabric.h"

#define RANDOM_DEATHS 30

static void established_traffic_goes_on(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *a = warm_up(open_pair(.channel = true)), *b = a->other, *second;

	peer_kill(agent);
	assert_delivers(a, b);
	assert_delivers(b, a);
	pattern_fill(a->buf, MIB, 1);
	complete_send(a, IBV_WR_RDMA_WRITE, .length = MIB);
	assert_pattern(b->buf, MIB, 1);

	/* Processes that have a link need no agent for another connection. */
	second = add_connection(a);
	assert_delivers(second, second->other);
}

static void a_death_is_still_noticed(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *a = warm_up(open_pair(.timeout = 8));

	peer_kill(agent);
	peer_kill(a->other->peer);
	assert_retries_run_out(a, IBV_WR_RDMA_WRITE);
}

static void calls_that_need_the_agent_fail_until_the_device_is_reopened(void **state)
{
	const union ibv_gid group = { .raw = { 0xff, 0x12 } };
	struct peer *agent = start_agent();
	struct endpoint *a = open_local(), *b = open_peer(), *ud = open_local(.type = IBV_QPT_UD);

	peer_kill(agent);
	introduce(a, b);
	advance_qp(a, IBV_QPS_INIT);
	assert_int_equal(
		modify_qp(a, qp_attributes(a, IBV_QPS_RTR), required_mask(IBV_QPT_RC, IBV_QPS_RTR)),
		EIO);
	assert_state(a, IBV_QPS_INIT);
	assert_int_equal(ibv_attach_mcast(ud->qp, &group, 0xc001), EIO);

	close_all_endpoints();
	a = open_pair();
	assert_delivers(a, a->other);
}

static void new_programs_start_beside_the_old(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *a = warm_up(open_pair());
	const union ibv_gid group = { .raw = { 0xff, 0x12 } };
	struct endpoint *ud = open_local(.type = IBV_QPT_UD), *newcomer;

	peer_kill(agent);
	newcomer = open_peer();
	assert_fabric_works();
	/* The new agent has given out our numbers again, and must not take us for their owners. */
	assert_int_equal(ibv_attach_mcast(ud->qp, &group, 0xc001), EIO);
	assert_delivers(a, a->other);
	assert_quiet(newcomer);
}

static void rdma_cm_keeps_its_connections_and_fails_the_rest(struct peer *test, void *unused)
{
	static char sent[] = "still here", received[sizeof(sent)];
	struct peer *agent = start_agent();
	struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", 0), 0), *server;
	struct rdma_cm_id *client =
		route_to(new_id(RDMA_PS_TCP), ip("127.0.0.1", port_of(listener)));
	struct rdma_cm_id *idle = new_id(RDMA_PS_TCP);
	struct ibv_mr *from = add_qp(client, sent, sizeof(sent)), *to;

	assert_int_equal(rdma_connect(client, NULL), 0);
	server = expect_cm(listener, CONNECT_REQUEST).event.id;
	to = add_qp(server, received, sizeof(received));
	assert_int_equal(rdma_accept(server, NULL), 0);
	expect_cm(client, ESTABLISHED);
	expect_cm(server, ESTABLISHED);
	peer_kill(agent);

	expect_cm(listener, DEVICE_REMOVAL);
	assert_fails(rdma_bind_addr(idle, ip("0.0.0.0", 0)), EIO);
	assert_int_equal(rdma_post_recv(server, NULL, received, sizeof(received), to), 0);
	assert_int_equal(rdma_post_send(client, NULL, sent, sizeof(sent), from, 0), 0);
	assert_int_equal(wait_cq(server->recv_cq).status, IBV_WC_SUCCESS);
	assert_string_equal(received, sent);
}

static void open_again_and_again(struct peer *test, void *unused)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	assert_non_null(devices);
	peer_meet(test);
	while (devices && !readable_within(test->fd, 0)) {
		struct ibv_context *context = ibv_open_device(devices[0]);

		assert_non_null(context);
		assert_int_equal(ibv_close_device(context), 0);
	}
}

static void a_program_that_is_just_joining_starts_the_next_agent(void **state)
{
	uint64_t random = harness_options.seed;

	for (int i = 0; i < RANDOM_DEATHS; i++) {
		struct peer *agent = start_agent(),
			    *joiner = peer_start(open_again_and_again, NULL);

		peer_meet(joiner);
		usleep(random_next(&random) % 2000);
		peer_kill(agent);
		peer_send(joiner, "", 1);
		peer_join(joiner);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(established_traffic_goes_on),
		CASE(a_death_is_still_noticed),
		CASE(calls_that_need_the_agent_fail_until_the_device_is_reopened),
		CASE(new_programs_start_beside_the_old),
		CHILD_CASE(rdma_cm_keeps_its_connections_and_fails_the_rest),
		CASE(a_program_that_is_just_joining_starts_the_next_agent),
	};

	return RUN_CASES(cases, argc, argv);
}
