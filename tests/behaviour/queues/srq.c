/* Shared receive queues. */
#include "harness.h"

#define MANY_QPS 200
#define ROUNDS 40
#define SLOT 64

static void qps_take_receives_in_the_order_posted(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state), .srq = true);
	struct endpoint *qps[] = { a, add_connection(a), add_connection(a) };

	for (int id = 0; id < 30; id++)
		post_recv(a, .id = id, .offset = id * KIB, .length = KIB);
	for (int id = 0; id < 30; id++) {
		struct endpoint *receiver = qps[(id + id / 4) % ARRAY_SIZE(qps)];

		pattern_fill(receiver->other->buf, 900, id);
		complete_send(receiver->other, IBV_WR_SEND, .length = 900);
		expect_recv(receiver, id, IBV_WC_SUCCESS);
		assert_pattern(a->buf + id * KIB + payload_offset(a), 900, id);
	}
}

static void interleaved_long_messages_keep_their_own_receives(void **state)
{
	const size_t length = 2 * MIB;
	struct endpoint *a = open_pair(.srq = true, .size = 4 * length);
	struct endpoint *qps[] = { a, add_connection(a), add_connection(a), add_connection(a) };

	for (size_t i = 0; i < ARRAY_SIZE(qps); i++) {
		post_recv(a, .id = i, .offset = i * length, .length = length);
		pattern_fill(a->other->buf + i * length, length, qps[i]->self.qpn);
	}
	for (size_t i = 0; i < ARRAY_SIZE(qps); i++)
		post_send(qps[i]->other, IBV_WR_SEND, .offset = i * length, .length = length);
	for (size_t i = 0; i < ARRAY_SIZE(qps); i++) {
		struct ibv_wc wc = wait_cq(a->recv_cq);

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_pattern(a->buf + wc.wr_id * length, length, wc.qp_num);
	}
}

static struct ibv_srq_attr query_srq(struct endpoint *e)
{
	struct ibv_srq_attr attr;

	assert_int_equal(ibv_query_srq(e->srq, &attr), 0);
	return attr;
}

static int set_limit(struct endpoint *e, uint32_t limit)
{
	return ibv_modify_srq(e->srq, &(struct ibv_srq_attr){ .srq_limit = limit }, IBV_SRQ_LIMIT);
}

static void limit_gives_one_event_for_each_arming(void **state)
{
	struct endpoint *a = open_pair(.srq = true);

	assert_int_equal(set_limit(a, query_srq(a).max_wr + 1), EINVAL);
	for (int round = 0; round < 2; round++) {
		for (int i = 0; i < 8; i++)
			post_recv(a);
		assert_int_equal(set_limit(a, 5), 0);
		for (int left = 7; left >= 0; left--) {
			assert_int_equal(query_srq(a).srq_limit, left >= 4 ? 5 : 0);
			complete_send(a->other, IBV_WR_SEND);
			expect_recv(a, 0, IBV_WC_SUCCESS);
			if (left == 4) {
				struct ibv_async_event event = wait_event(a);

				assert_int_equal(event.event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
				assert_ptr_equal(event.element.srq, a->srq);
			}
			assert_false(readable_within(a->context->async_fd, 0));
		}
	}
}

static void posting_is_bounded(void **state)
{
	struct endpoint *a = open_pair(.srq = true, .recv_depth = 13);
	struct ibv_srq_attr attr = query_srq(a);
	struct ibv_sge pieces[MAX_PIECES] = { 0 };
	struct ibv_recv_wr wr = { 0 }, *bad = NULL;

	assert_int_equal(ibv_post_recv(a->qp, &wr, &bad), EINVAL);
	assert_ptr_equal(bad, &wr);
	assert_int_equal(try_recv(a, .sg_list = pieces, .num_sge = (int)attr.max_sge + 1), EINVAL);
	for (uint32_t i = 0; i < attr.max_wr; i++)
		post_recv(a);
	assert_int_equal(try_recv(a), ENOMEM);
	complete_send(a->other, IBV_WR_SEND);
	expect_recv(a, 0, IBV_WC_SUCCESS);
	post_recv(a);
	assert_int_equal(try_recv(a), ENOMEM);
}

static void resize_works_if_advertised(void **state)
{
	struct endpoint *a = open_pair(.srq = true, .recv_depth = 5);
	struct ibv_srq_attr attr = { .max_wr = 40 };
	struct ibv_device_attr device = query_device(a->context);
	int result;

	post_recv(a, .id = 0);
	result = ibv_modify_srq(a->srq, &attr, IBV_SRQ_MAX_WR);
	assert_int_equal(!result, !!(device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE));
	for (int id = 1; id < (result ? 5 : 40); id++)
		post_recv(a, .id = id);
	for (int id = 0; id < (result ? 5 : 40); id++) {
		complete_send(a->other, IBV_WR_SEND);
		expect_recv(a, id, IBV_WC_SUCCESS);
	}
}

static void dry_srq_is_not_ready(void **state)
{
	struct endpoint *a = open_pair(.srq = true, .rnr_retry = 1);

	post_send(a, IBV_WR_SEND);
	expect_send(a, 0, IBV_WC_RNR_RETRY_EXC_ERR);
}

static void failed_qp_leaves_the_receives_to_the_others(void **state)
{
	struct endpoint *a = open_pair(.srq = true), *doomed = add_connection(a);
	struct ibv_async_event event;

	post_recv(a, .id = 1);
	set_state(doomed, IBV_QPS_ERR);
	event = wait_event(a);
	assert_int_equal(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
	assert_ptr_equal(event.element.qp, doomed->qp);
	assert_quiet(a);
	complete_send(a->other, IBV_WR_SEND);
	expect_recv(a, 1, IBV_WC_SUCCESS);
}

static void destroyed_qp_returns_its_slots(void **state)
{
	struct endpoint *a = open_pair(.srq = true, .recv_depth = 4);

	for (uint32_t i = 0; i < 3 * query_srq(a).max_wr; i++) {
		struct endpoint *doomed = add_connection(a);

		post_recv(a);
		complete_send(doomed->other, IBV_WR_SEND);
		close_endpoint(doomed);
	}
	assert_delivers(a->other, a);
}

struct crowd {
	struct ibv_qp *qps[MANY_QPS];
};

/* Each message holds its round. Random pauses make messages race with the receiver's arming. */
static void send_on_every_qp(struct endpoint *e, void *argument)
{
	struct crowd *crowd = argument;
	uint64_t random = harness_options.seed;
	struct endpoint view = *e;

	for (uint64_t i = 0; i < ROUNDS * MANY_QPS; i++) {
		view.qp = crowd->qps[i % MANY_QPS];
		pattern_fill(e->buf, SLOT, i / MANY_QPS);
		post_send(&view, IBV_WR_SEND, .length = SLOT, .flags = IBV_SEND_INLINE);
		if (i >= MANY_QPS)
			assert_int_equal(wait_cq(e->send_cq).status, IBV_WC_SUCCESS);
		if (random_next(&random) % 16 == 0)
			usleep(random_next(&random) % 100);
	}
}

static size_t drain(struct endpoint *a, struct endpoint **qps, uint64_t *rounds)
{
	struct ibv_wc wc;
	size_t count;

	for (count = 0; ibv_poll_cq(a->recv_cq, 1, &wc); count++) {
		size_t i = 0;

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		while (qps[i]->self.qpn != wc.qp_num)
			assert_true(++i < MANY_QPS);
		assert_pattern(a->buf + wc.wr_id * SLOT, SLOT, rounds[i]++);
		post_recv(a, .id = wc.wr_id, .offset = wc.wr_id * SLOT, .length = SLOT);
	}
	return count;
}

static void many_qps_give_one_event_for_each_arming(void **state)
{
	struct config *config = CONFIG(.srq = true, .channel = true, .recv_depth = 500,
				       .max_inline = SLOT, .send_depth = MANY_QPS + 1);
	struct endpoint *a =
		connect_pair(endpoint_open(config, false), endpoint_open(config, true));
	struct endpoint *qps[MANY_QPS];
	uint64_t rounds[MANY_QPS] = { 0 };
	size_t received = 0;
	struct crowd crowd;

	for (size_t i = 0; i < MANY_QPS; i++) {
		qps[i] = add_connection(a);
		crowd.qps[i] = qps[i]->other->qp;
	}
	for (size_t i = 0; i < config->recv_depth; i++)
		post_recv(a, .id = i, .offset = i * SLOT, .length = SLOT);
	start_in(a->other, send_on_every_qp, &crowd, sizeof(crowd));
	for (;;) {
		size_t before_arming = received;

		arm_cq(a->recv_cq, false);
		received += drain(a, qps, rounds);
		if (received == ROUNDS * MANY_QPS)
			break;
		/* None is lost, there is no second one, and none comes without a completion. */
		assert_true(readable_within(a->channel->fd, PATIENCE_MS));
		take_cq_event(a->channel);
		assert_false(readable_within(a->channel->fd, 0));
		received += drain(a, qps, rounds);
		assert_true(received > before_arming);
	}
	finish_in(a->other, &crowd, sizeof(crowd));
	for (size_t i = 0; i < MANY_QPS; i++)
		assert_int_equal(rounds[i], ROUNDS);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE_ON(qps_take_receives_in_the_order_posted, RC),
		CASE_ON(qps_take_receives_in_the_order_posted, UD),
		CASE(interleaved_long_messages_keep_their_own_receives),
		CASE(limit_gives_one_event_for_each_arming),
		CASE(posting_is_bounded),
		CASE(resize_works_if_advertised),
		CASE(dry_srq_is_not_ready),
		CASE(failed_qp_leaves_the_receives_to_the_others),
		CASE(destroyed_qp_returns_its_slots),
		CASE(many_qps_give_one_event_for_each_arming),
	};

	return RUN_CASES(cases, argc, argv);
}
