/* RC when nobody answers, or when the receiver is not ready. */
#include "harness.h"

/* 4 tries of 4 ms. */
#define IMPATIENT .timeout = 10, .retry_cnt = 3

/* Connects the two after the test has spoilt what they know of each other. */
static void bring_up(struct endpoint *a)
{
	advance_qp(a, IBV_QPS_RTS);
	advance_qp(a->other, IBV_QPS_RTS);
}

static void wrong_qp_number_gets_no_answer(void **state)
{
	static const uint32_t flips[] = { 0x20, 0x400000 };

	for (size_t i = 0; i < ARRAY_SIZE(flips); i++) {
		struct endpoint *a = open_local(IMPATIENT);

		introduce(a, open_peer());
		a->remote.qpn ^= flips[i];
		bring_up(a);
		assert_retries_run_out(a, opcode_of(state));
		assert_quiet(a->other);
	}
}

static void wrong_address_gets_no_answer(void **state)
{
	struct endpoint *a = open_local(IMPATIENT);

	introduce(a, open_peer());
	a->remote.lid ^= 0x40;
	a->remote.gid.raw[15] ^= 0x40;
	bring_up(a);
	assert_retries_run_out(a, opcode_of(state));
}

static void qp_of_another_type_does_not_answer(void **state)
{
	struct endpoint *a = connect_pair(open_local(IMPATIENT), open_peer(.type = type_of(state)));

	post_recv(a->other, .length = KIB);
	assert_retries_run_out(a, IBV_WR_SEND);
	assert_quiet(a->other);
}

static void assert_psn_is_rejected(struct endpoint *a, enum ibv_wr_opcode opcode)
{
	pattern_fill(a->buf, 8, 1);
	post_recv(a->other, .length = 8);
	post_send(a, opcode, .length = 8, .compare_add = 1);
	expect_send(a, 0, IBV_WC_RETRY_EXC_ERR);
	assert_state(a, IBV_QPS_ERR);
	assert_pattern(a->buf, 8, 1);
	assert_zeros(a->other->buf, 8);
	assert_quiet(a->other);
	assert_state(a->other, IBV_QPS_RTS);
}

static void psn_from_the_future_is_rejected(void **state)
{
	struct endpoint *a = open_local(IMPATIENT);

	introduce(a, open_peer());
	a->self.psn += 5;
	bring_up(a);
	assert_psn_is_rejected(a, opcode_of(state));
}

static void psn_is_checked_again_after_the_peer_reconnects(void **state)
{
	struct endpoint *a = warm_up(open_pair(IMPATIENT)), *b = a->other;

	complete_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	set_state(b, IBV_QPS_RESET);
	b->remote.psn -= 1000;
	advance_qp(b, IBV_QPS_RTS);
	sleep_ms(5);
	assert_psn_is_rejected(a, opcode_of(state));
}

static void psn_from_the_past_is_taken_for_a_duplicate(void **state)
{
	struct endpoint *a = open_local(IMPATIENT), *b = open_peer();

	introduce(a, b);
	a->self.psn -= 1000;
	bring_up(a);
	pattern_fill(a->buf, 8, 1);
	post_recv(b, .length = 8);
	for (int i = 0; i < 3; i++) {
		/* Adapters differ on whether the answer to a duplicate completes the request. */
		post_send(a, opcode_of(state), .length = 8);
		wait_cq(a->send_cq);
		sleep_ms(5);
	}
	assert_quiet(b);
	assert_zeros(b->buf, 8);
}

static void lone_writes_and_reads_keep_the_psns_in_step(void **state)
{
	struct endpoint *a = warm_up(open_pair(IMPATIENT));

	skip_under_loss(FEW_RETRIES);
	for (size_t length = 1; length <= MIB; length *= 16) {
		complete_send(a, IBV_WR_RDMA_WRITE, .length = length);
		complete_send(a, IBV_WR_RDMA_READ, .length = length);
		assert_delivers(a, a->other);
		sleep_ms(5);
	}
}

static void destroyed_qp_does_not_answer(void **state)
{
	struct endpoint *a = warm_up(open_pair(IMPATIENT));

	destroy_qp(a->other);
	assert_retries_run_out(a, opcode_of(state));
}

static void qp_that_left_rts_does_not_answer(void **state)
{
	static const enum ibv_qp_state states[] = { IBV_QPS_ERR, IBV_QPS_RESET };

	for (size_t i = 0; i < ARRAY_SIZE(states); i++) {
		struct endpoint *a = warm_up(open_pair(IMPATIENT));

		set_state(a->other, states[i]);
		assert_retries_run_out(a, opcode_of(state));
	}
}

static void every_retry_count_is_finite(void **state)
{
	for (int count = 0; count <= 7; count++) {
		struct endpoint *a = open_local(.timeout = 10, .retry_cnt = count);

		introduce(a, open_peer());
		advance_qp(a, IBV_QPS_RTS);
		assert_retries_run_out(a, IBV_WR_SEND);
	}
}

static void timeout_of_zero_never_fires(void **state)
{
	struct endpoint *a = open_local(.timeout = 0, .retry_cnt = 0);

	introduce(a, open_peer());
	advance_qp(a, IBV_QPS_RTS);
	post_send(a, IBV_WR_SEND);
	sleep_ms(200);
	assert_quiet(a);
	set_state(a, IBV_QPS_ERR);
	expect_send(a, 0, IBV_WC_WR_FLUSH_ERR);
}

static void retry_reaches_a_peer_that_connects_late(void **state)
{
	struct endpoint *a = open_local(.timeout = 17), *b = open_peer();

	introduce(a, b);
	advance_qp(a, IBV_QPS_RTS);
	advance_qp(b, IBV_QPS_INIT);
	post_recv(b, .length = MIB);
	pattern_fill(a->buf, MIB, 1);
	post_send(a, IBV_WR_SEND, .length = MIB);
	assert_quiet(b);
	advance_qp(b, IBV_QPS_RTS);
	/* The sender makes no call until the message has arrived. */
	expect_recv(b, 0, IBV_WC_SUCCESS);
	assert_pattern(b->buf, MIB, 1);
	expect_send(a, 0, IBV_WC_SUCCESS);
}

static void rnr_retries_run_out_at_the_receivers_pace(void **state)
{
	const uint64_t timer_ns = 2560 * NS_PER_US; /* What 16 stands for. */

	for (int count = 0; count < 7; count += 3) {
		struct endpoint *a = open_local(.rnr_retry = count);
		uint64_t start_ns;

		connect_pair(a, open_peer(.min_rnr_timer = 16));
		start_ns = clock_now_ns();
		post_send(a, opcode_of(state), .id = 1, .length = 8);
		post_send(a, IBV_WR_SEND, .id = 2);
		expect_send(a, 1, IBV_WC_RNR_RETRY_EXC_ERR);
		assert_in_range(clock_now_ns() - start_ns, count * timer_ns, UINT64_MAX);
		expect_send(a, 2, IBV_WC_WR_FLUSH_ERR);
		assert_state(a, IBV_QPS_ERR);
		assert_state(a->other, IBV_QPS_RTS);
	}
}

static void rnr_retry_of_seven_waits_for_ever(void **state)
{
	struct endpoint *a = open_pair(IMPATIENT), *b = a->other;

	pattern_fill(a->buf, 100 * KIB, 1);
	post_send(a, opcode_of(state), .length = 100 * KIB);
	sleep_ms(100);
	assert_quiet(a);
	post_recv(b, .length = MIB);
	post_recv(b, .id = 1, .length = MIB);
	assert_int_equal(expect_recv(b, 0, IBV_WC_SUCCESS).byte_len, 100 * KIB);
	assert_pattern(b->buf, 100 * KIB, 1);
	expect_send(a, 0, IBV_WC_SUCCESS);
	assert_quiet(b);
}

static void success_restores_the_rnr_count(void **state)
{
	/* 28 stands for 164 ms, so each message gets through on its first or second retry. */
	struct endpoint *a = open_pair(.rnr_retry = 4, .min_rnr_timer = 28), *b = a->other;

	for (int i = 0; i < 5; i++) {
		post_send(a, IBV_WR_SEND);
		sleep_ms(10);
		post_recv(b);
		expect_send(a, 0, IBV_WC_SUCCESS);
	}
}

#define FOR_SEND_AND_WRITE(function) CASE_FOR(function, SEND), CASE_FOR(function, RDMA_WRITE)
#define FOR_EACH_KIND(function)                                      \
	FOR_SEND_AND_WRITE(function), CASE_FOR(function, RDMA_READ), \
		CASE_FOR(function, ATOMIC_FETCH_AND_ADD)
#define FOR_RECEIVED(function) CASE_FOR(function, SEND), CASE_FOR(function, RDMA_WRITE_WITH_IMM)

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		FOR_SEND_AND_WRITE(wrong_qp_number_gets_no_answer),
		FOR_SEND_AND_WRITE(wrong_address_gets_no_answer),
		CASE_ON(qp_of_another_type_does_not_answer, UC),
		CASE_ON(qp_of_another_type_does_not_answer, UD),
		FOR_EACH_KIND(psn_from_the_future_is_rejected),
		FOR_EACH_KIND(psn_is_checked_again_after_the_peer_reconnects),
		FOR_SEND_AND_WRITE(psn_from_the_past_is_taken_for_a_duplicate),
		CASE(lone_writes_and_reads_keep_the_psns_in_step),
		FOR_EACH_KIND(destroyed_qp_does_not_answer),
		FOR_EACH_KIND(qp_that_left_rts_does_not_answer),
		CASE(every_retry_count_is_finite),
		CASE(timeout_of_zero_never_fires),
		CASE(retry_reaches_a_peer_that_connects_late),
		FOR_RECEIVED(rnr_retries_run_out_at_the_receivers_pace),
		FOR_RECEIVED(rnr_retry_of_seven_waits_for_ever),
		CASE(success_restores_the_rnr_count),
	};

	return RUN_CASES(cases, argc, argv);
}
