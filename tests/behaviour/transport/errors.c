/* A bad request on RC: the status on each side, then the error state, the flush and the event. */
#include "harness.h"

#define LENGTH 8
#define REGION_OFFSET (64 * KIB)
#define REGION_SIZE (32 * KIB)

enum {
	BAD = 1,
	FOLLOWER,
	IDLE_RECEIVE
};

/* Asserts that the request BAD of @a fails, and that it takes the QP and its queues with it. */
static void assert_send_fails(struct endpoint *a, enum ibv_wc_status status)
{
	post_recv(a, .id = IDLE_RECEIVE);
	post_send(a, IBV_WR_RDMA_WRITE, .id = FOLLOWER, .length = LENGTH, .unsignaled = true);
	expect_send(a, BAD, status);
	expect_send(a, FOLLOWER, IBV_WC_WR_FLUSH_ERR);
	expect_recv(a, IDLE_RECEIVE, IBV_WC_WR_FLUSH_ERR);
	assert_state(a, IBV_QPS_ERR);
}

static void assert_responder_failed(struct endpoint *b, enum ibv_event_type type)
{
	struct ibv_async_event event = wait_event(b);

	assert_int_equal(event.event_type, type);
	assert_ptr_equal(event.element.qp, b->qp);
	assert_state(b, IBV_QPS_ERR);
	post_recv(b, .id = IDLE_RECEIVE);
	expect_recv(b, IDLE_RECEIVE, IBV_WC_WR_FLUSH_ERR);
}

/* A connection on which any transfer at all would show in one of the buffers. */
static struct endpoint *prepare(struct endpoint *a)
{
	pattern_fill(warm_up(a)->buf, a->config.size, 1);
	return a;
}

static void assert_nothing_moved(struct endpoint *a)
{
	assert_pattern(a->buf, a->config.size, 1);
	assert_zeros(a->other->buf, a->other->config.size);
}

static void assert_access_denied(struct endpoint *a)
{
	assert_send_fails(a, IBV_WC_REM_ACCESS_ERR);
	assert_responder_failed(a->other, IBV_EVENT_QP_ACCESS_ERR);
	assert_nothing_moved(a);
}

static void assert_request_invalid(struct endpoint *a)
{
	assert_send_fails(a, IBV_WC_REM_INV_REQ_ERR);
	assert_responder_failed(a->other, IBV_EVENT_QP_REQ_ERR);
	assert_nothing_moved(a);
}

static unsigned int right_for(enum ibv_wr_opcode opcode)
{
	if (opcode == IBV_WR_RDMA_WRITE)
		return IBV_ACCESS_REMOTE_WRITE;
	return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
}

#define post_bad(a, ...) post_send(a, __VA_ARGS__, .id = BAD, .compare_add = 1, .unsignaled = true)

static void wrong_rkey_is_denied(void **state)
{
	static const uint32_t flips[] = { 0x1, 0x100, 0x80000000 };

	for (size_t i = 0; i < ARRAY_SIZE(flips); i++) {
		struct endpoint *a = prepare(open_pair());

		post_bad(a, opcode_of(state), .length = LENGTH, .rkey = a->remote.rkey ^ flips[i]);
		assert_access_denied(a);
		close_all_endpoints();
	}
}

static void stale_rkey_is_denied(void **state)
{
	struct endpoint *a = prepare(open_pair()), *b = a->other;
	uint32_t rkey = register_extra(b, 0, KIB, FULL_ACCESS).rkey;

	complete_send(a, IBV_WR_RDMA_READ, .length = LENGTH, .rkey = rkey);
	deregister_extra(b);
	register_extra(b, 0, KIB, FULL_ACCESS);
	post_bad(prepare(a), opcode_of(state), .length = LENGTH, .rkey = rkey);
	assert_access_denied(a);
}

/* The new PD goes with the device. */
static void register_in_another_pd(struct endpoint *e, void *result)
{
	struct ibv_pd *pd = ibv_alloc_pd(e->context);

	assert_non_null(pd);
	e->extra_mr = ibv_reg_mr(pd, e->buf, e->config.size, FULL_ACCESS);
	assert_non_null(e->extra_mr);
	*(struct ibv_mr *)result = *e->extra_mr;
}

static void rkey_of_another_pd_is_denied(void **state)
{
	struct endpoint *a = prepare(open_pair());
	struct ibv_mr mr = { 0 };

	run_in(a->other, register_in_another_pd, &mr, sizeof(mr));
	post_bad(a, opcode_of(state), .length = LENGTH, .rkey = mr.rkey);
	assert_access_denied(a);
}

static void region_without_the_right_is_denied(void **state)
{
	unsigned int access = FULL_ACCESS & ~right_for(opcode_of(state));
	struct endpoint *a = prepare(open_pair(.mr_access = access));

	post_bad(a, opcode_of(state), .length = LENGTH);
	assert_access_denied(a);
}

static void assert_range_denied(enum ibv_wr_opcode opcode, size_t offset, size_t length)
{
	struct endpoint *a = prepare(open_pair());
	struct ibv_mr mr = register_extra(a->other, REGION_OFFSET, REGION_SIZE, FULL_ACCESS);

	post_bad(a, opcode, .length = length, .remote_offset = offset, .rkey = mr.rkey);
	assert_access_denied(a);
	close_all_endpoints();
}

static void range_outside_the_region_is_denied(void **state)
{
	enum ibv_wr_opcode opcode = opcode_of(state);

	assert_range_denied(opcode, REGION_OFFSET - LENGTH, LENGTH);
	assert_range_denied(opcode, REGION_OFFSET + REGION_SIZE, LENGTH);
	if (right_for(opcode) == IBV_ACCESS_REMOTE_ATOMIC)
		return;
	assert_range_denied(opcode, REGION_OFFSET - 1, LENGTH);
	assert_range_denied(opcode, REGION_OFFSET + 1, REGION_SIZE);
	assert_range_denied(opcode, REGION_OFFSET, REGION_SIZE + 1);
}

static void range_that_wraps_around_is_denied(void **state)
{
	struct endpoint *a = prepare(open_pair());

	a->remote.addr = UINT64_MAX - 7;
	post_bad(a, opcode_of(state), .length = 16);
	assert_access_denied(a);
}

static void whole_region_is_within_reach(void **state)
{
	struct endpoint *a = warm_up(open_pair()), *b = a->other;
	struct ibv_mr mr = register_extra(b, 4097, 5000, FULL_ACCESS);

	pattern_fill(a->buf, 5000, 1);
	complete_send(a, IBV_WR_RDMA_WRITE, .length = 5000, .remote_offset = 4097, .rkey = mr.rkey);
	complete_send(a, IBV_WR_RDMA_READ, .offset = MIB - 5000, .length = 5000,
		      .remote_offset = 4097, .rkey = mr.rkey);
	assert_pattern(a->buf + MIB - 5000, 5000, 1);
}

static void empty_rdma_checks_no_key(void **state)
{
	struct endpoint *a = warm_up(open_pair());

	a->remote.addr = 0;
	complete_send(a, opcode_of(state), .rkey = ~a->remote.rkey);
	assert_delivers(a, a->other);
}

static void denied_write_with_immediate_fails_its_receive(void **state)
{
	struct endpoint *a = prepare(open_pair()), *b = a->other;

	post_recv(b, .id = BAD);
	post_bad(a, IBV_WR_RDMA_WRITE_WITH_IMM, .length = LENGTH, .rkey = ~a->remote.rkey);
	assert_send_fails(a, IBV_WC_REM_ACCESS_ERR);
	expect_recv(b, BAD, IBV_WC_LOC_ACCESS_ERR);
	assert_state(b, IBV_QPS_ERR);
	assert_nothing_moved(a);
}

static void qp_without_the_right_refuses(void **state)
{
	struct endpoint *a = prepare(open_pair());
	struct ibv_qp_attr attr = { .qp_access_flags =
					    REMOTE_ACCESS & ~right_for(opcode_of(state)) };

	assert_int_equal(modify_qp(a->other, attr, IBV_QP_ACCESS_FLAGS), 0);
	post_bad(a, opcode_of(state), .length = LENGTH);
	assert_request_invalid(a);
}

static void misaligned_atomic_is_invalid(void **state)
{
	struct endpoint *a = prepare(open_pair());

	post_bad(a, opcode_of(state), .length = LENGTH, .remote_offset = 4);
	assert_request_invalid(a);
}

static void responder_without_resources_refuses(void **state)
{
	struct endpoint *a = prepare(open_pair(.max_dest_rd_atomic = 0));

	post_bad(a, opcode_of(state), .length = LENGTH);
	assert_request_invalid(a);
}

static void more_reads_than_the_responder_allows_are_invalid(void **state)
{
	struct endpoint *a = warm_up(open_pair(.size = 32 * MIB, .max_dest_rd_atomic = 1));
	struct ibv_wc wc;

	skip_over_udp("pacing keeps a second long READ back until the first is answered");
	for (int i = 0; i < 16; i++)
		post_send(a, IBV_WR_RDMA_READ, .length = 32 * MIB, .unsignaled = i < 15);
	/* The answers to earlier READs may have been cut short. */
	wc = wait_cq(a->send_cq);
	assert_int_not_equal(wc.status, IBV_WC_SUCCESS);
	assert_state(a, IBV_QPS_ERR);
	assert_responder_failed(a->other, IBV_EVENT_QP_REQ_ERR);
}

static void max_rd_atomic_of_zero_acts_as_one(void **state)
{
	struct endpoint *a = open_pair(.max_rd_atomic = 0, .max_dest_rd_atomic = 1);

	pattern_fill(a->other->buf, MIB, 1);
	for (int i = 0; i < 8; i++)
		post_send(a, IBV_WR_RDMA_READ, .length = MIB, .unsignaled = i < 7);
	expect_send(a, 0, IBV_WC_SUCCESS);
	assert_pattern(a->buf, MIB, 1);
}

static void different_mtus_are_invalid(void **state)
{
	for (int larger = 0; larger < 2; larger++) {
		struct endpoint *a = open_local(.mtu = larger ? IBV_MTU_1024 : IBV_MTU_256);

		prepare(connect_pair(a, open_peer(.mtu = IBV_MTU_512)));
		post_bad(a, IBV_WR_RDMA_WRITE, .length = 8 * KIB);
		assert_request_invalid(a);
		close_all_endpoints();
	}
}

static void assert_receive_fails(struct endpoint *b, enum ibv_wc_status status)
{
	expect_recv(b, BAD, status);
	expect_recv(b, IDLE_RECEIVE, IBV_WC_WR_FLUSH_ERR);
	assert_state(b, IBV_QPS_ERR);
}

static void short_receive_fails_both_sides(void **state)
{
	static const size_t rooms[] = { 0, 100, 4096, 300000 };

	for (size_t i = 0; i < ARRAY_SIZE(rooms); i++) {
		struct endpoint *a = prepare(open_pair()), *b = a->other;

		post_recv(b, .id = BAD, .length = rooms[i]);
		post_recv(b, .id = IDLE_RECEIVE, .length = MIB);
		post_bad(a, IBV_WR_SEND, .length = rooms[i] + 1);
		assert_send_fails(a, IBV_WC_REM_INV_REQ_ERR);
		assert_receive_fails(b, IBV_WC_LOC_LEN_ERR);
		assert_zeros(b->buf + rooms[i], KIB);
		close_all_endpoints();
	}
}

/* The ways in which a local buffer can be unfit. Each returns one of LENGTH bytes. */
typedef struct ibv_sge spoiler(struct endpoint *e);

static struct ibv_sge with_key(struct endpoint *e, size_t offset, uint32_t lkey)
{
	return (struct ibv_sge){ .addr = e->self.addr + offset, .length = LENGTH, .lkey = lkey };
}

static struct ibv_sge wrong_lkey(struct endpoint *e)
{
	return with_key(e, 0, e->lkey ^ 1);
}

static struct ibv_sge stale_lkey(struct endpoint *e)
{
	uint32_t lkey = register_extra(e, 0, KIB, FULL_ACCESS).lkey;

	deregister_extra(e);
	return with_key(e, 0, lkey);
}

static struct ibv_sge another_pd(struct endpoint *e)
{
	struct ibv_mr mr = { 0 };

	run_in(e, register_in_another_pd, &mr, sizeof(mr));
	return with_key(e, 0, mr.lkey);
}

static struct ibv_sge past_the_end(struct endpoint *e)
{
	return with_key(e, 0, register_extra(e, 0, LENGTH - 1, FULL_ACCESS).lkey);
}

static struct ibv_sge before_the_start(struct endpoint *e)
{
	return with_key(e, 0, register_extra(e, 1, KIB, FULL_ACCESS).lkey);
}

static struct ibv_sge read_only(struct endpoint *e)
{
	return with_key(e, 0, register_extra(e, 0, KIB, 0).lkey);
}

/* A source may be read-only, so that one comes last. */
static spoiler *const spoilers[] = { wrong_lkey,   stale_lkey,	     another_pd,
				     past_the_end, before_the_start, read_only };

static void unfit_local_buffer_is_a_protection_error(void **state)
{
	enum ibv_wr_opcode opcode = opcode_of(state);
	bool is_source = opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE;

	for (size_t i = 0; i < ARRAY_SIZE(spoilers) - is_source; i++) {
		struct endpoint *a = prepare(open_pair());
		struct ibv_sge sge = spoilers[i](a);

		post_bad(a, opcode, .sg_list = &sge, .num_sge = 1);
		if (is_source) {
			assert_send_fails(a, IBV_WC_LOC_PROT_ERR);
			assert_nothing_moved(a);
		} else {
			expect_send(a, BAD, IBV_WC_LOC_PROT_ERR);
			assert_state(a, IBV_QPS_ERR);
			assert_pattern(a->buf, KIB, 1);
		}
		assert_state(a->other, IBV_QPS_RTS);
		close_all_endpoints();
	}
}

static void unfit_receive_buffer_fails_both_sides(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(spoilers); i++) {
		struct endpoint *a = prepare(open_pair()), *b = a->other;
		struct ibv_sge sge = spoilers[i](b);

		post_recv(b, .id = BAD, .sg_list = &sge, .num_sge = 1);
		post_recv(b, .id = IDLE_RECEIVE, .length = KIB);
		post_bad(a, IBV_WR_SEND, .length = LENGTH);
		assert_send_fails(a, IBV_WC_REM_OP_ERR);
		assert_receive_fails(b, IBV_WC_LOC_PROT_ERR);
		assert_nothing_moved(a);
		close_all_endpoints();
	}
}

static void lkey_is_checked_when_the_request_executes(void **state)
{
	struct endpoint *a = prepare(open_pair()), *b = a->other;

	post_send(a, IBV_WR_SEND);
	post_bad(a, IBV_WR_RDMA_WRITE, .length = LENGTH, .lkey = register_extra(a, 0, KIB, 0).lkey);
	deregister_extra(a);
	query_qp(b); /* The peer has now turned away every copy that was sent with the key. */
	post_recv(b);
	expect_send(a, 0, IBV_WC_SUCCESS);
	assert_send_fails(a, IBV_WC_LOC_PROT_ERR);
}

static void atomic_of_another_length_is_a_length_error(void **state)
{
	struct endpoint *a = prepare(open_pair());

	post_bad(a, opcode_of(state), .length = 4);
	assert_send_fails(a, IBV_WC_LOC_LEN_ERR);
}

static void earlier_requests_succeed_and_other_qps_live_on(void **state)
{
	struct endpoint *a = open_pair(), *b = a->other;
	struct endpoint *neighbour = add_connection(a);

	pattern_fill(a->buf, MIB, 1);
	post_send(a, IBV_WR_RDMA_WRITE, .length = MIB / 2, .unsignaled = true);
	post_send(a, IBV_WR_RDMA_WRITE, .length = MIB);
	post_bad(a, IBV_WR_RDMA_WRITE, .length = LENGTH, .rkey = ~a->remote.rkey);
	expect_send(a, 0, IBV_WC_SUCCESS);
	assert_send_fails(a, IBV_WC_REM_ACCESS_ERR);
	assert_pattern(b->buf, MIB, 1);
	assert_delivers(neighbour, neighbour->other);
}

#define FOR_RDMA(function) CASE_FOR(function, RDMA_WRITE), CASE_FOR(function, RDMA_READ)
#define FOR_ATOMICS(function) \
	CASE_FOR(function, ATOMIC_FETCH_AND_ADD), CASE_FOR(function, ATOMIC_CMP_AND_SWP)
#define FOR_ONE_SIDED(function) FOR_RDMA(function), FOR_ATOMICS(function)

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		FOR_ONE_SIDED(wrong_rkey_is_denied),
		FOR_ONE_SIDED(stale_rkey_is_denied),
		FOR_ONE_SIDED(rkey_of_another_pd_is_denied),
		FOR_ONE_SIDED(region_without_the_right_is_denied),
		FOR_ONE_SIDED(range_outside_the_region_is_denied),
		FOR_RDMA(range_that_wraps_around_is_denied),
		CASE(whole_region_is_within_reach),
		FOR_RDMA(empty_rdma_checks_no_key),
		CASE(denied_write_with_immediate_fails_its_receive),
		FOR_ONE_SIDED(qp_without_the_right_refuses),
		FOR_ATOMICS(misaligned_atomic_is_invalid),
		CASE_FOR(responder_without_resources_refuses, RDMA_READ),
		FOR_ATOMICS(responder_without_resources_refuses),
		CASE(more_reads_than_the_responder_allows_are_invalid),
		CASE(max_rd_atomic_of_zero_acts_as_one),
		CASE(different_mtus_are_invalid),
		CASE(short_receive_fails_both_sides),
		CASE_FOR(unfit_local_buffer_is_a_protection_error, SEND),
		FOR_ONE_SIDED(unfit_local_buffer_is_a_protection_error),
		CASE(unfit_receive_buffer_fails_both_sides),
		CASE(lkey_is_checked_when_the_request_executes),
		FOR_ATOMICS(atomic_of_another_length_is_a_length_error),
		CASE(earlier_requests_succeed_and_other_qps_live_on),
	};

	return RUN_CASES(cases, argc, argv);
}
