/* A stopped agent holds up only the calls that need its answer. */
#include <fcntl.h>

#include "fabric.h"

static void traffic_goes_on_when_another_peer_dies(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *third = open_peer(), *a = warm_up(open_pair());
	struct endpoint *to_third = warm_up(connect_pair(open_local(.timeout = 8), third));

	peer_stop(agent);
	peer_kill(third->peer);
	assert_retries_run_out(to_third, IBV_WR_RDMA_WRITE);
	assert_delivers(a, a->other);
	assert_delivers(a->other, a);
	peer_continue(agent);
}

static void objects_and_connections_come_and_go(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *a = warm_up(open_pair()), *second;

	peer_stop(agent);
	second = add_connection(a);
	assert_delivers(second, second->other);
	assert_state(second, IBV_QPS_RTS);
	assert_int_equal(ibv_query_port(a->context, PORT, &a->port), 0);
	register_extra(a, 0, KIB, FULL_ACCESS);
	close_all_endpoints();
	peer_continue(agent);
}

static void a_message_to_a_new_peer_waits_and_holds_up_no_other(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *stranger = open_peer(.type = type_of(state)), *a = warm_up(open_pair());
	struct endpoint *waiting = open_local(.type = type_of(state));

	peer_stop(agent);
	connect_pair(waiting, stranger);
	post_recv(stranger, .length = KIB);
	post_send(waiting, IBV_WR_SEND, .length = 8);
	assert_delivers(a, a->other);
	assert_delivers(a->other, a);
	peer_continue(agent);
	expect_send(waiting, 0, IBV_WC_SUCCESS);
	expect_recv(stranger, 0, IBV_WC_SUCCESS);
}

static void *attach_to_group(void *endpoint)
{
	const struct endpoint *e = endpoint;
	const union ibv_gid gid = { .raw = { 0xff, 0x12 } };

	assert_int_equal(ibv_attach_mcast(e->qp, &gid, 0xc100), 0);
	assert_int_equal(ibv_detach_mcast(e->qp, &gid, 0xc100), 0);
	return NULL;
}

static void *open_xrc_domain(void *endpoint)
{
	const struct endpoint *e = endpoint;
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					   O_CREAT };
	struct ibv_xrcd *xrcd = ibv_open_xrcd(e->context, &attr);

	assert_non_null(xrcd);
	assert_int_equal(ibv_close_xrcd(xrcd), 0);
	return NULL;
}

static void *use_up_qp_numbers(void *endpoint)
{
	static struct ibv_qp *qps[1100];
	const struct endpoint *e = endpoint;
	struct ibv_qp_init_attr attr = qp_init_attributes(e);

	for (size_t i = 0; i < ARRAY_SIZE(qps); i++)
		assert_non_null(qps[i] = ibv_create_qp(e->pd, &attr));
	for (size_t i = 0; i < ARRAY_SIZE(qps); i++)
		assert_int_equal(ibv_destroy_qp(qps[i]), 0);
	return NULL;
}

typedef void *thread_main(void *argument);

static void a_thread_that_waits_for_the_agent_holds_up_no_traffic(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *a = warm_up(open_pair()), *ud = open_local(.type = IBV_QPT_UD);
	pthread_t thread;

	peer_stop(agent);
	thread = thread_start(*(thread_main **)*state, ud);
	for (int i = 0; i < 5; i++) {
		assert_blocked(thread);
		assert_delivers(a, a->other);
		assert_delivers(a->other, a);
	}
	peer_continue(agent);
	thread_join(thread);
}

#define WAITING(function)                                                           \
	CASE_WITH(a_thread_that_waits_for_the_agent_holds_up_no_traffic, #function, \
		  &(thread_main *){ function })

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(traffic_goes_on_when_another_peer_dies),
		CASE(objects_and_connections_come_and_go),
		CASE_ON(a_message_to_a_new_peer_waits_and_holds_up_no_other, RC),
		CASE_ON(a_message_to_a_new_peer_waits_and_holds_up_no_other, UD),
		WAITING(attach_to_group),
		WAITING(open_xrc_domain),
		WAITING(use_up_qp_numbers),
	};

	return RUN_CASES(cases, argc, argv);
}
