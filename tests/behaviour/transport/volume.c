/* The longest message, and a very long stream. */
#include "harness.h"

/* Fewer where each costs a system call or a check. The PSN wraps half-way all the same. */
#define WRITES                                                                           \
	(harness_options.udp || harness_options.is_lossy || harness_options.is_checked ? \
		 500000U :                                                               \
		 10000000U)
/* Neither is a power of two, and the send queue is signaled at a step that divides neither. */
#define SEND_DEPTH 1000
#define RECV_DEPTH 1500
#define SIGNAL_STEP 37
/* The sender is never more than both queues ahead of the receiver. */
#define SLOTS (SEND_DEPTH + RECV_DEPTH + 1)

#define LONGEST_LIMIT_S 540

/* On a busy machine, this may take more than the usual patience. */
static struct ibv_wc move_longest(struct endpoint *a, enum ibv_wr_opcode opcode, size_t offset)
{
	struct ibv_wc wc;

	post_send(a, opcode, .offset = offset, .length = GIB);
	while (!ibv_poll_cq(a->send_cq, 1, &wc))
		sleep_ms(1);
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	return wc;
}

static void longest_message_arrives(void **state)
{
	struct endpoint *a = open_pair(.size = GIB + 1), *b = a->other;

	alarm(LONGEST_LIMIT_S);
	/* Each step shifts the bytes by one, so the one before cannot have done its work. */
	pattern_fill(warm_up(a)->buf, GIB, 1);
	post_recv(b, .offset = 1, .length = GIB);
	move_longest(a, IBV_WR_SEND, 0);
	assert_int_equal(expect_recv(b, 0, IBV_WC_SUCCESS).byte_len, GIB);
	assert_pattern(b->buf + 1, GIB, 1);

	move_longest(a, IBV_WR_RDMA_WRITE, 0);
	assert_pattern(b->buf, GIB, 1);

	assert_int_equal(move_longest(a, IBV_WR_RDMA_READ, 1).byte_len, GIB);
	assert_pattern(a->buf + 1, GIB, 1);
}

static void longer_message_is_a_length_error(void **state)
{
	struct endpoint *a = open_pair(.size = GIB + 1, .max_sge = 5);
	struct ibv_sge whole = piece_of(a, 0, GIB);
	struct ibv_sge wrapping[] = { whole, whole, whole, whole, piece_of(a, 0, 8) };
	struct endpoint *second = add_connection(a);

	post_send(a, opcode_of(state), .length = GIB + 1);
	expect_send(a, 0, IBV_WC_LOC_LEN_ERR);
	assert_state(a, IBV_QPS_ERR);
	/* In 32 bits, these add up to 8. */
	post_send(second, opcode_of(state), .sg_list = wrapping, .num_sge = ARRAY_SIZE(wrapping));
	expect_send(second, 0, IBV_WC_LOC_LEN_ERR);
}

static void receive_stream(struct endpoint *b, void *unused)
{
	for (uint64_t i = 0; i < RECV_DEPTH; i++)
		post_recv(b, .id = i);
	for (uint64_t next = 0; next < WRITES;) {
		struct ibv_wc batch[16];
		int count;

		wait_until(count = ibv_poll_cq(b->recv_cq, ARRAY_SIZE(batch), batch));
		assert_in_range(count, 1, ARRAY_SIZE(batch));
		for (struct ibv_wc *wc = batch; wc < batch + count; wc++, next++) {
			struct ibv_recv_wr wr = { .wr_id = next + RECV_DEPTH }, *bad;

			if (wc->status || wc->wr_id != next || wc->imm_data != next ||
			    wc->byte_len != 8 ||
			    load_word(b->buf + next % SLOTS * 8) != hash_u64(next))
				fail_msg("write %llu: status %d, id %llu, immediate %u",
					 (unsigned long long)next, wc->status,
					 (unsigned long long)wc->wr_id, wc->imm_data);
			assert_int_equal(ibv_post_recv(b->qp, &wr, &bad), 0);
		}
	}
}

static void post_numbered_write(struct endpoint *a, uint64_t number)
{
	size_t offset = number % SLOTS * 8;
	struct request request = { .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
				   .id = number,
				   .imm = number,
				   .offset = offset,
				   .remote_offset = offset,
				   .length = 8,
				   .unsignaled =
					   (number + 1) % SIGNAL_STEP && number + 1 < WRITES };
	struct ibv_sge sge;
	struct ibv_send_wr wr = build_send(a, &request, &sge), *bad;

	*(uint64_t *)(a->buf + offset) = hash_u64(number);
	assert_int_equal(ibv_post_send(a->qp, &wr, &bad), 0);
}

static void stream_of_writes_completes_in_order(void **state)
{
	struct endpoint *a = open_pair(.send_depth = SEND_DEPTH, .recv_depth = RECV_DEPTH,
				       .psn = 0x1000000 - WRITES / 2);
	uint64_t posted = 0, completed = 0;

	start_in(a->other, receive_stream, NULL, 0);
	while (completed < WRITES) {
		while (posted < min_u64(completed + SEND_DEPTH, WRITES))
			post_numbered_write(a, posted++);
		completed = min_u64(completed + SIGNAL_STEP, WRITES);
		expect_send(a, completed - 1, IBV_WC_SUCCESS);
	}
	finish_in(a->other, NULL, 0);
	assert_int_equal(query_qp(a->other).rq_psn, WRITES / 2);
	assert_quiet(a);
	assert_quiet(a->other);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(longest_message_arrives),
		CASE_FOR(longer_message_is_a_length_error, SEND),
		CASE_FOR(longer_message_is_a_length_error, RDMA_WRITE),
		CASE_FOR(longer_message_is_a_length_error, RDMA_READ),
		CASE(stream_of_writes_completes_in_order),
	};

	return RUN_CASES(cases, argc, argv);
}
