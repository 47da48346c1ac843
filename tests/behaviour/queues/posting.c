/* What the posting verbs accept, and when a slot of a work queue is free again. */
#include "harness.h"

#define DEPTH 13

static void fill_receive_queue(struct endpoint *e)
{
	for (uint32_t i = 0; i < e->cap.max_recv_wr; i++)
		post_recv(e, .id = i, .length = 100);
}

/* Sends messages, and waits until each has been received. */
static void send_and_deliver(struct endpoint *a, uint32_t count, bool unsignaled)
{
	for (uint32_t i = 0; i < count; i++) {
		post_recv(a->other, .id = i, .length = 100);
		post_send(a, IBV_WR_SEND, .id = i, .length = 8, .unsignaled = unsignaled);
		expect_recv(a->other, i, IBV_WC_SUCCESS);
	}
}

static void send_slot_is_freed_only_by_polling(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state), .send_depth = DEPTH);

	assert_true(a->cap.max_send_wr >= DEPTH);
	send_and_deliver(a, a->cap.max_send_wr, false);
	sleep_ms(QUIET_MS);
	for (uint32_t i = 0; i < a->cap.max_send_wr; i++) {
		assert_int_equal(try_send(a, IBV_WR_SEND), ENOMEM);
		expect_send(a, i, IBV_WC_SUCCESS);
		send_and_deliver(a, 1, false);
	}
}

static void unsignaled_sends_alone_fill_the_queue_for_good(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state), .send_depth = DEPTH);

	send_and_deliver(a, a->cap.max_send_wr, true);
	assert_quiet(a);
	assert_int_equal(try_send(a, IBV_WR_SEND), ENOMEM);
}

static void polled_completion_frees_earlier_unsignaled_slots_only(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state), .send_depth = DEPTH);

	send_and_deliver(a, 4, true);
	send_and_deliver(a, 1, false);
	send_and_deliver(a, a->cap.max_send_wr - 5, true);
	assert_int_equal(try_send(a, IBV_WR_SEND), ENOMEM);
	expect_send(a, 0, IBV_WC_SUCCESS);
	send_and_deliver(a, 5, true);
	assert_int_equal(try_send(a, IBV_WR_SEND), ENOMEM);
}

static void lone_writes_hold_their_slots_too(void **state)
{
	struct endpoint *a = warm_up(open_pair(.send_depth = DEPTH));

	for (uint32_t i = 0; i < a->cap.max_send_wr; i++) {
		memset(a->buf, (int)i + 1, 8);
		post_send(a, IBV_WR_RDMA_WRITE, .id = i, .length = 8);
		wait_until(load_word(a->other->buf) == load_word(a->buf));
	}
	assert_int_equal(try_send(a, IBV_WR_RDMA_WRITE, .length = 8), ENOMEM);
	expect_send(a, 0, IBV_WC_SUCCESS);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
}

static void receive_slot_is_freed_only_by_polling(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state), .recv_depth = DEPTH), *b = a->other;

	fill_receive_queue(b);
	assert_int_equal(try_recv(b), ENOMEM);
	complete_send(a, IBV_WR_SEND, .length = 8);
	sleep_ms(QUIET_MS);
	assert_int_equal(try_recv(b), ENOMEM);
	expect_recv(b, 0, IBV_WC_SUCCESS);
	post_recv(b);
	assert_int_equal(try_recv(b), ENOMEM);
}

static void signal_all_completes_unsignaled_sends(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state), .signal_all = true);

	send_and_deliver(a, 3, true);
	for (int i = 0; i < 3; i++)
		expect_send(a, i, IBV_WC_SUCCESS);
}

/* Chains @count sends of eight bytes, whose ids count from 0. */
static void chain_sends(struct endpoint *e, struct ibv_send_wr *list, uint32_t count,
			struct ibv_sge *sge)
{
	for (uint32_t i = 0; i < count; i++) {
		struct request request = { .opcode = IBV_WR_SEND, .id = i, .length = 8 };

		list[i] = build_send(e, &request, sge);
		list[i].next = i + 1 < count ? &list[i + 1] : NULL;
	}
}

static void assert_only_the_first_arrive(struct endpoint *a, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		expect_send(a, i, IBV_WC_SUCCESS);
		expect_recv(a->other, i, IBV_WC_SUCCESS);
	}
	assert_quiet(a);
	assert_quiet(a->other);
}

static void send_list_stops_at_the_bad_request(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state));
	struct ibv_send_wr list[5], *bad = NULL;
	struct ibv_sge sge[MAX_PIECES] = { 0 };

	fill_receive_queue(a->other);
	chain_sends(a, list, ARRAY_SIZE(list), sge);
	list[3].num_sge = (int)a->cap.max_send_sge + 1;
	assert_int_equal(ibv_post_send(a->qp, list, &bad), EINVAL);
	assert_ptr_equal(bad, &list[3]);
	assert_only_the_first_arrive(a, 3);
}

static void send_list_stops_where_the_queue_is_full(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state), .send_depth = DEPTH);
	struct ibv_send_wr list[4 * DEPTH], *bad = NULL;
	struct ibv_sge sge;

	fill_receive_queue(a->other);
	chain_sends(a, list, ARRAY_SIZE(list), &sge);
	assert_int_equal(ibv_post_send(a->qp, list, &bad), ENOMEM);
	assert_ptr_equal(bad, &list[a->cap.max_send_wr]);
	assert_only_the_first_arrive(a, a->cap.max_send_wr);
}

static void receive_list_stops_at_the_bad_request(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state), .recv_depth = DEPTH);
	struct ibv_recv_wr list[4 * DEPTH], *bad = NULL;
	struct ibv_sge sge[MAX_PIECES] = { piece_of(a, 0, 100) };

	for (size_t i = 0; i < ARRAY_SIZE(list); i++)
		list[i] = (struct ibv_recv_wr){ .wr_id = i,
						.sg_list = sge,
						.num_sge = 1,
						.next = i + 1 < ARRAY_SIZE(list) ? &list[i + 1] :
										   NULL };
	list[2].num_sge = (int)a->cap.max_recv_sge + 1;
	assert_int_equal(ibv_post_recv(a->qp, list, &bad), EINVAL);
	assert_ptr_equal(bad, &list[2]);

	list[2].num_sge = 1;
	assert_int_equal(ibv_post_recv(a->qp, bad, &bad), ENOMEM);
	assert_ptr_equal(bad, &list[a->cap.max_recv_wr]);

	set_state(a, IBV_QPS_ERR);
	for (uint32_t i = 0; i < a->cap.max_recv_wr; i++)
		expect_recv(a, i, IBV_WC_WR_FLUSH_ERR);
	assert_quiet(a);
}

static void requests_may_be_reused_once_posted(void **state)
{
	struct endpoint *a = open_pair(), *b = a->other;
	struct ibv_send_wr wr, *bad;
	struct ibv_sge sge;

	pattern_fill(a->buf, 8, 1);
	chain_sends(a, &wr, 1, &sge);
	assert_int_equal(ibv_post_send(a->qp, &wr, &bad), 0);
	memset(&wr, 0xff, sizeof(wr));
	memset(&sge, 0xff, sizeof(sge));
	sleep_ms(5); /* With no receive posted, the message has to be sent again. */
	post_recv(b, .length = 8);
	assert_only_the_first_arrive(a, 1);
	assert_pattern(b->buf, 8, 1);
}

static void inline_data_needs_no_key_and_has_a_limit(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state), .max_inline = 100, .max_sge = 2);
	uint32_t limit = a->cap.max_inline_data;
	uint8_t message[2 * KIB];
	struct ibv_sge sge[] = { { .addr = (uintptr_t)message, .length = 30 },
				 { .addr = (uintptr_t)message + 30, .length = limit - 29 } };

	pattern_fill(message, limit, 1);
	post_recv(a->other, .length = 2 * KIB);
	assert_int_equal(
		try_send(a, IBV_WR_SEND, .sg_list = sge, .num_sge = 2, .flags = IBV_SEND_INLINE),
		EINVAL);
	sge[1].length--;
	complete_send(a, IBV_WR_SEND, .sg_list = sge, .num_sge = 2, .flags = IBV_SEND_INLINE);
	expect_recv(a->other, 0, IBV_WC_SUCCESS);
	assert_pattern(a->other->buf + payload_offset(a), limit, 1);
}

static void inline_request_cannot_fetch(void **state)
{
	struct endpoint *a = open_pair(.max_inline = 64);

	assert_int_equal(try_send(a, opcode_of(state), .length = 8, .flags = IBV_SEND_INLINE),
			 EINVAL);
	assert_delivers(a, a->other);
}

static void unknown_opcode_is_refused(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state));

	assert_int_equal(try_send(a, IBV_WR_TSO, .length = 8), EINVAL);
	assert_int_equal(try_send(a, IBV_WR_DRIVER1, .length = 8), EINVAL);
	assert_int_equal(try_send(a, 1000, .length = 8), EINVAL);
	assert_delivers(a, a->other);
}

static void assert_fails_on(enum ibv_qp_type type, enum ibv_wr_opcode opcode)
{
	struct endpoint *a = open_pair(.type = type, .extended = false);

	post_send(a, opcode, .id = 7, .length = 8, .unsignaled = true);
	expect_send(a, 7, IBV_WC_LOC_QP_OP_ERR);
	assert_state(a, IBV_QPS_SQE);
}

static void opcode_of_another_type_completes_in_error(void **state)
{
	assert_fails_on(IBV_QPT_UC, IBV_WR_RDMA_READ);
	assert_fails_on(IBV_QPT_UC, IBV_WR_ATOMIC_FETCH_AND_ADD);
	assert_fails_on(IBV_QPT_UD, IBV_WR_ATOMIC_CMP_AND_SWP);
	assert_fails_on(IBV_QPT_UD, IBV_WR_RDMA_WRITE);
	assert_fails_on(IBV_QPT_UD, IBV_WR_RDMA_WRITE_WITH_IMM);
}

static void refused_post_leaves_errno_alone(void **state)
{
	struct endpoint *a = open_local();
	struct ibv_recv_wr *bad_receive;
	struct ibv_send_wr *bad_send;

	errno = ENAMETOOLONG;
	assert_int_equal(ibv_post_send(a->qp, &(struct ibv_send_wr){ 0 }, &bad_send), EINVAL);
	assert_int_equal(ibv_post_recv(a->qp, &(struct ibv_recv_wr){ 0 }, &bad_receive), EINVAL);
	assert_int_equal(errno, ENAMETOOLONG);
}

static void posting_waits_for_the_right_state(void **state)
{
	struct endpoint *a = open_local(.type = type_of(state));
	struct endpoint *b = open_peer(.type = type_of(state));

	connect_pair(a, b);
	set_state(a, IBV_QPS_RESET);
	assert_int_equal(try_recv(a), EINVAL);
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) {
		assert_int_equal(try_send(a, IBV_WR_SEND), EINVAL);
		advance_qp(a, next);
		post_recv(a, .id = next, .length = 100);
	}
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) {
		complete_send(b, IBV_WR_SEND, .length = 8);
		expect_recv(a, next, IBV_WC_SUCCESS);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE_ON_RC_UC_UD(send_slot_is_freed_only_by_polling),
		CASE_ON_RC_UC_UD(unsignaled_sends_alone_fill_the_queue_for_good),
		CASE_ON_RC_UC_UD(polled_completion_frees_earlier_unsignaled_slots_only),
		CASE(lone_writes_hold_their_slots_too),
		CASE_ON_RC_UC_UD(receive_slot_is_freed_only_by_polling),
		CASE_ON_RC_UC_UD(signal_all_completes_unsignaled_sends),
		CASE_ON_RC_UC_UD(send_list_stops_at_the_bad_request),
		CASE_ON_RC_UC_UD(send_list_stops_where_the_queue_is_full),
		CASE_ON_RC_UC_UD(receive_list_stops_at_the_bad_request),
		CASE(requests_may_be_reused_once_posted),
		CASE_ON_RC_UC_UD(inline_data_needs_no_key_and_has_a_limit),
		CASE_FOR(inline_request_cannot_fetch, RDMA_READ),
		CASE_FOR(inline_request_cannot_fetch, ATOMIC_FETCH_AND_ADD),
		CASE_ON_RC_UC_UD(unknown_opcode_is_refused),
		CASE(opcode_of_another_type_completes_in_error),
		CASE(refused_post_leaves_errno_alone),
		CASE_ON_RC_UC_UD(posting_waits_for_the_right_state),
	};

	return RUN_CASES(cases, argc, argv);
}
