/* Completion queues: polling, resizing and overrun. */
#include "harness.h"

#define DEPTH 10

/* Leaves @count completions in the receive CQ of @a, with ids from @first. */
static void add_completions(struct endpoint *a, int first, int count)
{
	for (int id = first; id < first + count; id++) {
		post_recv(a, .id = id);
		complete_send(a->other, IBV_WR_SEND);
	}
	sleep_ms(QUIET_MS);
}

static void expect_completions(struct endpoint *a, int first, int count)
{
	for (int id = first; id < first + count; id++)
		expect_recv(a, id, IBV_WC_SUCCESS);
}

static void poll_returns_no_more_than_asked(void **state)
{
	struct endpoint *a = open_pair();
	struct ibv_wc wc[8] = { [3].wr_id = 99 };

	assert_int_equal(ibv_poll_cq(a->recv_cq, 8, wc), 0);
	add_completions(a, 0, 7);
	assert_int_equal(ibv_poll_cq(a->recv_cq, 0, wc), 0);
	assert_int_equal(ibv_poll_cq(a->recv_cq, 3, wc), 3);
	assert_int_equal(wc[3].wr_id, 99);
	assert_int_equal(ibv_poll_cq(a->recv_cq, 5, wc + 3), 4);
	for (int i = 0; i < 7; i++)
		assert_int_equal(wc[i].wr_id, i);
}

static void full_cq_is_not_an_overrun(void **state)
{
	struct endpoint *a = open_pair(.cq_depth = DEPTH);

	assert_true(a->recv_cq->cqe >= DEPTH);
	for (int round = 0; round < 3; round++) {
		add_completions(a, 0, a->recv_cq->cqe);
		expect_completions(a, 0, a->recv_cq->cqe);
	}
	assert_quiet(a);
}

static void resize_keeps_the_completions(void **state)
{
	struct endpoint *a = open_pair(.cq_depth = DEPTH);
	struct ibv_cq *cq = a->recv_cq;

	add_completions(a, 0, DEPTH);
	expect_completions(a, 0, 7);
	add_completions(a, DEPTH, 7); /* They wrap around. */
	assert_int_equal(ibv_resize_cq(cq, 50), 0);
	assert_true(cq->cqe >= 50);
	add_completions(a, DEPTH + 7, 40);
	expect_completions(a, 7, 45);

	assert_int_equal(ibv_resize_cq(cq, 5), 0);
	assert_in_range(cq->cqe, 5, 49);
	expect_completions(a, 52, 5);
	assert_delivers(a->other, a);
}

static void resize_refuses_to_lose_completions(void **state)
{
	struct endpoint *a = open_pair();
	struct ibv_device_attr device = query_device(a->context);
	int before = a->recv_cq->cqe;

	add_completions(a, 0, 20);
	assert_int_equal(ibv_resize_cq(a->recv_cq, 3), EINVAL);
	assert_int_equal(ibv_resize_cq(a->recv_cq, 0), EINVAL);
	assert_int_equal(ibv_resize_cq(a->recv_cq, device.max_cqe + 1), EINVAL);
	assert_int_equal(a->recv_cq->cqe, before);
	expect_completions(a, 0, 20);
}

static void overrun_kills_the_cq_and_its_qps(void **state)
{
	struct endpoint *a = open_pair(.cq_depth = DEPTH), *idle = open_sibling(a);
	struct endpoint *bystander = open_pair();
	struct ibv_qp *first, *second;
	struct ibv_async_event event;
	struct ibv_wc wc;

	connect_pair(idle, open_sibling(a->other));
	add_completions(a, 0, a->recv_cq->cqe);
	post_recv(a);
	post_send(a->other, IBV_WR_SEND);
	event = wait_event(a);
	assert_int_equal(event.event_type, IBV_EVENT_CQ_ERR);
	assert_ptr_equal(event.element.cq, a->recv_cq);

	event = wait_event(a);
	assert_int_equal(event.event_type, IBV_EVENT_QP_FATAL);
	first = event.element.qp;
	event = wait_event(a);
	assert_int_equal(event.event_type, IBV_EVENT_QP_FATAL);
	second = event.element.qp;
	assert_ptr_equal(first == a->qp ? second : first, idle->qp);
	assert_ptr_equal(first == a->qp ? first : second, a->qp);
	assert_state(a, IBV_QPS_ERR);
	assert_state(idle, IBV_QPS_ERR);

	expect_completions(a, 0, a->recv_cq->cqe);
	assert_true(ibv_poll_cq(a->recv_cq, 1, &wc) < 0);
	assert_delivers(bystander, bystander->other);
}

static void send_completions_overrun_too(void **state)
{
	struct endpoint *a = open_pair(.cq_depth = DEPTH);
	struct ibv_async_event event;

	for (int i = 0; i <= a->send_cq->cqe; i++)
		post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	event = wait_event(a);
	assert_int_equal(event.event_type, IBV_EVENT_CQ_ERR);
	assert_ptr_equal(event.element.cq, a->send_cq);
}

static void destroyed_qp_takes_only_its_own_completions(void **state)
{
	struct endpoint *a = open_pair();
	struct endpoint *doomed = add_connection(a);

	for (int id = 0; id < 3; id++) {
		add_completions(doomed, 100, 2);
		add_completions(a, id, 1);
	}
	close_endpoint(doomed);
	expect_completions(a, 0, 3);
	assert_quiet(a);
}

/* Each round leaves gaps that the next has to close, since the CQ is full with every one. */
static void removed_completions_leave_their_room(void **state)
{
	struct endpoint *a = open_pair(.cq_depth = 8);
	int depth = a->recv_cq->cqe;

	for (int id = 0; id < 4; id++) {
		struct endpoint *first = add_connection(a), *second = add_connection(a);

		add_completions(first, 100, 1);
		add_completions(second, 200, 1);
		add_completions(a, id, 1);
		add_completions(first, 100, depth - id - 3);
		close_endpoint(first);
		add_completions(second, 200, depth - id - 2);
		if (id == 3)
			assert_int_equal(ibv_resize_cq(a->recv_cq, 4 * depth), 0);
		close_endpoint(second);
	}
	expect_completions(a, 0, 4);
	assert_quiet(a);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(poll_returns_no_more_than_asked),
		CASE(full_cq_is_not_an_overrun),
		CASE(resize_keeps_the_completions),
		CASE(resize_refuses_to_lose_completions),
		CASE(overrun_kills_the_cq_and_its_qps),
		CASE(send_completions_overrun_too),
		CASE(destroyed_qp_takes_only_its_own_completions),
		CASE(removed_completions_leave_their_room),
	};

	return RUN_CASES(cases, argc, argv);
}
