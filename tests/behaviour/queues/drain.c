/* The SQD state. unreliable.c covers SQE. */
#include "harness.h"

static void drain(struct endpoint *a)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };

	assert_int_equal(modify_qp(a, attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
}

static void expect_drained(struct endpoint *a)
{
	struct ibv_async_event event = wait_event(a);

	assert_int_equal(event.event_type, IBV_EVENT_SQ_DRAINED);
	assert_ptr_equal(event.element.qp, a->qp);
	assert_false(query_qp(a).sq_draining);
}

static void sends_wait_and_receives_go_on(void **state)
{
	struct endpoint *a = warm_up(open_pair(.type = type_of(state))), *b = a->other;

	drain(a);
	expect_drained(a);
	post_recv(b, .length = KIB);
	post_send(a, IBV_WR_SEND, .id = 1);
	assert_quiet(b);
	assert_quiet(a);

	post_recv(a, .length = KIB);
	complete_send(b, IBV_WR_SEND);
	expect_recv(a, 0, IBV_WC_SUCCESS);

	set_state(a, IBV_QPS_RTS);
	expect_recv(b, 0, IBV_WC_SUCCESS);
	expect_send(a, 1, IBV_WC_SUCCESS);
}

static void lone_write_waits_too(void **state)
{
	struct endpoint *a = warm_up(open_pair());

	pattern_fill(a->buf, 8, 1);
	set_state(a, IBV_QPS_SQD);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	assert_quiet(a); /* No event either, since none was asked for. */
	assert_zeros(a->other->buf, 8);
	set_state(a, IBV_QPS_ERR);
	expect_send(a, 0, IBV_WC_WR_FLUSH_ERR);
}

static void message_under_way_is_finished_first(void **state)
{
	struct endpoint *a = warm_up(open_pair(.size = 16 * MIB)), *b = a->other;

	pattern_fill(a->buf, 16 * MIB, 1);
	post_send(a, IBV_WR_SEND, .id = 1, .length = 16 * MIB);
	sleep_ms(5);
	drain(a);
	post_send(a, IBV_WR_SEND, .id = 2);
	assert_quiet(a);
	assert_true(query_qp(a).sq_draining);

	post_recv(b, .length = 16 * MIB);
	post_recv(b);
	expect_drained(a);
	expect_send(a, 1, IBV_WC_SUCCESS);
	expect_recv(b, 0, IBV_WC_SUCCESS);
	assert_pattern(b->buf, 16 * MIB, 1);
	assert_quiet(b);
	set_state(a, IBV_QPS_RTS);
	expect_send(a, 2, IBV_WC_SUCCESS);
}

static void drained_qp_takes_new_attributes(void **state)
{
	struct endpoint *a = open_pair();

	drain(a);
	expect_drained(a);
	assert_int_equal(modify_qp(a, (struct ibv_qp_attr){ .rnr_retry = 0 }, IBV_QP_RNR_RETRY), 0);
	set_state(a, IBV_QPS_RTS);
	post_send(a, IBV_WR_SEND);
	expect_send(a, 0, IBV_WC_RNR_RETRY_EXC_ERR);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE_ON_RC_UC_UD(sends_wait_and_receives_go_on),
		CASE(lone_write_waits_too),
		CASE(message_under_way_is_finished_first),
		CASE(drained_qp_takes_new_attributes),
	};

	return RUN_CASES(cases, argc, argv);
}
