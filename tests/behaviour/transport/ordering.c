/* The order in which requests take effect and complete. */
#include "harness.h"

#define SLOT (96 * KIB)
#define BATCH 40

static void fence_waits_for_an_earlier_read(void **state)
{
	const size_t length = 2 * MIB;
	struct endpoint *a = warm_up(open_pair(.size = 2 * length)), *b = a->other;

	for (int round = 0; round < 10; round++) {
		/* Without the fence, the WRITE would send what the READ has yet to replace. */
		pattern_fill(b->buf, length, round);
		post_send(a, IBV_WR_RDMA_READ, .length = length, .unsignaled = true);
		complete_send(a, IBV_WR_RDMA_WRITE, .length = length, .remote_offset = length,
			      .flags = IBV_SEND_FENCE);
		assert_pattern(b->buf + length, length, round);
	}
}

static void fence_waits_for_an_earlier_atomic(void **state)
{
	struct endpoint *a = open_pair(), *b = a->other;

	for (uint64_t round = 0; round < 100; round++) {
		post_send(a, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .compare_add = 1,
			  .unsignaled = true);
		complete_send(a, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = 8,
			      .flags = IBV_SEND_FENCE);
		assert_int_equal(load_word(b->buf + 8), round);
	}
}

static void read_sees_an_earlier_write(void **state)
{
	struct endpoint *a = warm_up(open_pair(.size = 2 * MIB));

	for (size_t length = 1; length <= MIB; length *= 4) {
		pattern_fill(a->buf, length, length);
		post_send(a, IBV_WR_RDMA_WRITE, .length = length, .unsignaled = true);
		complete_send(a, IBV_WR_RDMA_READ, .offset = MIB, .length = length);
		assert_pattern(a->buf + MIB, length, length);
	}
}

static void write_does_not_overtake_a_send_that_waits(void **state)
{
	struct endpoint *a = warm_up(open_pair(.min_rnr_timer = 16)), *b = a->other;

	pattern_fill(a->buf, 8, 1);
	post_send(a, IBV_WR_SEND, .id = 1);
	sleep_ms(5);
	post_send(a, IBV_WR_RDMA_WRITE, .id = 2, .length = 8);
	assert_quiet(a);
	assert_zeros(b->buf, 8);
	post_recv(b);
	expect_send(a, 1, IBV_WC_SUCCESS);
	expect_send(a, 2, IBV_WC_SUCCESS);
	assert_pattern(b->buf, 8, 1);
}

static void receive_completes_after_earlier_writes_landed(void **state)
{
	struct endpoint *b = open_pair(.type = type_of(state)), *a = b->other;

	for (size_t length = 1; length <= 256 * KIB; length *= 2) {
		pattern_fill(a->buf, length, length);
		post_recv(b);
		post_send(a, IBV_WR_RDMA_WRITE, .length = length, .unsignaled = true);
		post_send(a, IBV_WR_SEND);
		expect_recv(b, 0, IBV_WC_SUCCESS);
		assert_pattern(b->buf, length, length);
		expect_send(a, 0, IBV_WC_SUCCESS);
	}
}

static bool takes_receive(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static struct request random_request(uint64_t slot, uint64_t *random)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_WRITE_WITH_IMM,
						      IBV_WR_RDMA_READ };
	struct request r = { .id = slot, .offset = slot * SLOT, .remote_offset = slot * SLOT };

	r.opcode = opcodes[random_next(random) % ARRAY_SIZE(opcodes)];
	r.length = random_next(random) % SLOT;
	r.length >>= random_next(random) % 16;
	r.unsignaled = slot < BATCH - 1 && random_next(random) % 3 == 0;
	r.flags = random_next(random) % 8 ? 0 : IBV_SEND_FENCE;
	r.imm = random_next(random);
	return r;
}

static void run_mixed_batch(struct endpoint *a, struct endpoint *b, uint64_t *random)
{
	struct request batch[BATCH], *r;

	for (r = batch; r < batch + BATCH; r++) {
		*r = random_request(r - batch, random);
		pattern_fill((r->opcode == IBV_WR_RDMA_READ ? b : a)->buf + r->offset, r->length,
			     r->imm);
	}
	for (r = batch; r < batch + BATCH; r++)
		assert_int_equal(send_request(a, r), 0);
	/* The receives come late, so some requests are sent more than once. */
	for (r = batch; r < batch + BATCH; r++) {
		if (takes_receive(r->opcode))
			post_recv(b, .id = r->id, .offset = r->offset, .length = SLOT);
	}
	for (r = batch; r < batch + BATCH; r++) {
		if (!r->unsignaled)
			expect_send(a, r->id, IBV_WC_SUCCESS);
		if (takes_receive(r->opcode))
			assert_int_equal(expect_recv(b, r->id, IBV_WC_SUCCESS).byte_len, r->length);
	}
	for (r = batch; r < batch + BATCH; r++) {
		assert_pattern(a->buf + r->offset, r->length, r->imm);
		assert_pattern(b->buf + r->offset, r->length, r->imm);
	}
}

static void mixed_requests_complete_in_order(void **state)
{
	struct endpoint *a = open_pair(.size = BATCH * SLOT, .mtu = IBV_MTU_1024, .psn = 0xffff00,
				       .max_rd_atomic = 2, .max_dest_rd_atomic = 2);
	uint64_t random = harness_options.seed;

	for (int round = 0; round < 50; round++)
		run_mixed_batch(a, a->other, &random);
	assert_quiet(a);
	assert_quiet(a->other);
}

static void message_may_straddle_the_last_psn(void **state)
{
	const size_t length = 100 * KIB;
	enum ibv_wr_opcode opcode = opcode_of(state);
	struct endpoint *a = open_pair(.psn = 0xfffffd), *b = a->other;

	pattern_fill(opcode == IBV_WR_RDMA_READ ? b->buf : a->buf, length, 1);
	post_recv(b, .length = length);
	complete_send(a, opcode, .length = length);
	if (opcode != IBV_WR_SEND)
		complete_send(a, IBV_WR_SEND);
	expect_recv(b, 0, IBV_WC_SUCCESS);
	assert_pattern(a->buf, length, 1);
	assert_pattern(b->buf, length, 1);
	assert_delivers(a, b);
}

static void qp_may_be_connected_to_itself(void **state)
{
	struct endpoint *a = open_local(.type = type_of(state));

	connect_pair(a, a);
	pattern_fill(a->buf, KIB, 1);
	post_recv(a, .offset = 8 * KIB - payload_offset(a), .length = 2 * KIB);
	complete_send(a, IBV_WR_SEND, .length = KIB);
	expect_recv(a, 0, IBV_WC_SUCCESS);
	assert_pattern(a->buf + 8 * KIB, KIB, 1);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(fence_waits_for_an_earlier_read),
		CASE(fence_waits_for_an_earlier_atomic),
		CASE(read_sees_an_earlier_write),
		CASE(write_does_not_overtake_a_send_that_waits),
		CASE_ON_RC_UC(receive_completes_after_earlier_writes_landed),
		CASE(mixed_requests_complete_in_order),
		CASE_FOR(message_may_straddle_the_last_psn, SEND),
		CASE_FOR(message_may_straddle_the_last_psn, RDMA_WRITE),
		CASE_FOR(message_may_straddle_the_last_psn, RDMA_READ),
		CASE_ON_RC_UC_UD(qp_may_be_connected_to_itself),
	};

	return RUN_CASES(cases, argc, argv);
}
