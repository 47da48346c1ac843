/* What is special to ibv_wr_*(). The other tests cover its opcodes when given --extended. */
#include "harness.h"

#define open_extended_pair(...) open_pair(.extended = true, __VA_ARGS__)

static void add_send(struct endpoint *e, uint64_t id)
{
	struct request request = { .opcode = IBV_WR_SEND, .id = id, .offset = 8 * id, .length = 8 };
	struct ibv_sge sge;
	struct ibv_send_wr wr = build_send(e, &request, &sge);

	pattern_fill(e->buf + 8 * id, 8, id);
	add_to_batch(ibv_qp_to_qp_ex(e->qp), &wr);
}

/* Leaves a batch of @count sends open, with ids from @first, and a receive for each. */
static struct ibv_qp_ex *start_batch(struct endpoint *a, uint64_t first, uint64_t count)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a->qp);

	for (uint64_t i = 0; i < count; i++)
		post_recv(a->other, .length = KIB);
	ibv_wr_start(qp);
	for (uint64_t id = first; id < first + count; id++)
		add_send(a, id);
	return qp;
}

static void expect_batch(struct endpoint *a, uint64_t first, uint64_t count)
{
	for (uint64_t id = first; id < first + count; id++) {
		expect_send(a, id, IBV_WC_SUCCESS);
		expect_recv(a->other, 0, IBV_WC_SUCCESS);
	}
	assert_pattern(a->other->buf + payload_offset(a), 8, first + count - 1);
	assert_quiet(a);
	assert_quiet(a->other);
}

static void batch_leaves_only_when_complete(void **state)
{
	struct endpoint *a = warm_up(open_extended_pair(.type = type_of(state)));
	struct ibv_qp_ex *qp = start_batch(a, 1, 10);

	assert_quiet(a->other);
	assert_int_equal(ibv_wr_complete(qp), 0);
	expect_batch(a, 1, 10);
}

static void abort_discards_the_batch(void **state)
{
	struct endpoint *a = open_extended_pair(.type = type_of(state), .send_depth = 5);

	for (int i = 0; i < 4; i++)
		ibv_wr_abort(start_batch(a, 100, 5));
	assert_int_equal(ibv_wr_complete(start_batch(a, 1, 5)), 0);
	expect_batch(a, 1, 5);
}

static void batch_that_overflows_posts_nothing(void **state)
{
	struct endpoint *a = open_extended_pair(.send_depth = 5);

	assert_int_equal(ibv_wr_complete(start_batch(a, 100, a->cap.max_send_wr + 1)), ENOMEM);
	assert_int_equal(ibv_wr_complete(start_batch(a, 1, a->cap.max_send_wr)), 0);
	expect_batch(a, 1, a->cap.max_send_wr);
}

static void bad_request_spoils_its_whole_batch(void **state)
{
	struct endpoint *a = open_extended_pair();
	struct ibv_sge pieces[MAX_PIECES] = { 0 };
	struct ibv_qp_ex *qp = start_batch(a, 100, 2);

	ibv_wr_send(qp);
	ibv_wr_set_sge_list(qp, a->cap.max_send_sge + 1, pieces);
	add_send(a, 102);
	assert_int_equal(ibv_wr_complete(qp), EINVAL);

	qp = start_batch(a, 100, 2);
	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, a->buf, a->cap.max_inline_data + 1);
	assert_int_equal(ibv_wr_complete(qp), EINVAL);

	assert_int_equal(ibv_wr_complete(start_batch(a, 1, 2)), 0);
	expect_batch(a, 1, 2);
}

static void both_ways_of_posting_share_the_queue(void **state)
{
	struct endpoint *a = open_extended_pair();

	for (int i = 0; i < 10; i++) {
		a->config.extended = i % 2;
		post_send(a, IBV_WR_RDMA_WRITE, .id = i, .length = 8);
	}
	for (int i = 0; i < 10; i++)
		expect_send(a, i, IBV_WC_SUCCESS);
}

static void only_what_the_type_can_do_may_be_asked_for(void **state)
{
	struct endpoint *a = open_local(.type = type_of(state), .extended = true);
	struct ibv_qp_init_attr_ex init = qp_init_attributes_ex(a);

	init.send_ops_flags =
		type_of(state) == IBV_QPT_RC ? IBV_QP_EX_WITH_TSO : IBV_QP_EX_WITH_RDMA_READ;
	assert_refused(ibv_create_qp_ex(a->context, &init), EOPNOTSUPP);
	assert_null(ibv_qp_to_qp_ex(open_local(.extended = false)->qp));
}

static void post_atomic_write(struct endpoint *a, size_t remote_offset, uint64_t value)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a->qp);

	ibv_wr_start(qp);
	qp->wr_id = 0;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_atomic_write(qp, a->remote.rkey, a->remote.addr + remote_offset, &value);
	assert_int_equal(ibv_wr_complete(qp), 0);
}

static void atomic_write_follows_earlier_writes(void **state)
{
	struct endpoint *a = warm_up(open_extended_pair()), *b = a->other;

	for (uint64_t round = 1; round < 50; round++) {
		pattern_fill(a->buf, 200 * KIB, round);
		post_send(a, IBV_WR_RDMA_WRITE, .length = 200 * KIB, .remote_offset = KIB,
			  .unsignaled = true);
		post_atomic_write(a, 8, hash_u64(round));
		wait_until(load_word(b->buf + 8) == hash_u64(round));
		assert_pattern(b->buf + KIB, 200 * KIB, round);
		assert_int_equal(expect_send(a, 0, IBV_WC_SUCCESS).opcode, IBV_WC_ATOMIC_WRITE);
	}
	assert_zeros(b->buf, 8);
	assert_zeros(b->buf + 16, 8);
}

static void atomic_write_needs_alignment_and_the_right_to_write(void **state)
{
	struct endpoint *a = open_extended_pair();

	post_atomic_write(a, 4, 1);
	expect_send(a, 0, IBV_WC_REM_INV_REQ_ERR);
	assert_zeros(a->other->buf, 16);

	a = open_extended_pair(.mr_access = FULL_ACCESS & ~IBV_ACCESS_REMOTE_WRITE);
	post_atomic_write(a, 0, 1);
	expect_send(a, 0, IBV_WC_REM_ACCESS_ERR);
	assert_zeros(a->other->buf, 16);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE_ON_RC_UC_UD(batch_leaves_only_when_complete),
		CASE_ON_RC_UC_UD(abort_discards_the_batch),
		CASE(batch_that_overflows_posts_nothing),
		CASE(bad_request_spoils_its_whole_batch),
		CASE(both_ways_of_posting_share_the_queue),
		CASE_ON_RC_UC_UD(only_what_the_type_can_do_may_be_asked_for),
		CASE(atomic_write_follows_earlier_writes),
		CASE(atomic_write_needs_alignment_and_the_right_to_write),
	};

	return RUN_CASES(cases, argc, argv);
}
