/* The checker's rules about keys and memory. */
#include "scenario.h"

static void send_from_deregistered_region(bool wrong)
{
	struct endpoint *a = open_pair();
	uint32_t lkey = register_extra(a, 0, 64, 0).lkey;

	if (wrong)
		deregister_extra(a);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 64, .lkey = lkey);
	sent_unless(wrong, LOC_PROT_ERR, a);
}

/* Programs often deregister under receives that will never be used. */
static void receive_into_deregistered_region(bool wrong)
{
	struct endpoint *a = open_pair(), *b = a->other;

	post_recv(b, .length = 64, .lkey = register_extra(b, 0, 64, FULL_ACCESS).lkey);
	deregister_extra(b);
	post_send(a, wrong ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, .length = 64);
	sent_unless(wrong, REM_OP_ERR, a);
	if (wrong)
		expect_recv(b, 0, IBV_WC_LOC_PROT_ERR);
}

static void write_to_deregistered_region(bool wrong)
{
	struct endpoint *a = open_pair();
	uint32_t rkey = register_extra(a->other, 0, 64, FULL_ACCESS).rkey;

	if (wrong)
		deregister_extra(a->other);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 64, .rkey = rkey);
	sent_unless(wrong, REM_ACCESS_ERR, a);
}

/* The responder fails first, and takes the requester with it: they are one QP. */
static void wrong_rkey_to_itself(bool wrong)
{
	struct endpoint *a = open_local();

	introduce(a, a);
	advance_qp(a, IBV_QPS_RTS);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = 8,
		  .rkey = a->remote.rkey + (wrong ? 0x1000 : 0));
	assert_int_equal(wait_cq(a->send_cq).status != IBV_WC_SUCCESS, wrong);
}

static void wrong_rkey_from_a_failed_qp(bool wrong)
{
	struct endpoint *a = warm_up(open_pair()), *b = a->other;

	peer_stop(b->peer);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8, .rkey = a->remote.rkey + (wrong ? 0x1000 : 0));
	set_state(a, IBV_QPS_ERR);
	expect_send(a, 0, IBV_WC_WR_FLUSH_ERR);
	peer_continue(b->peer);
	if (wrong)
		expect_event(b, IBV_EVENT_QP_ACCESS_ERR);
}

static void own_key_as_rkey(bool wrong)
{
	struct endpoint *a = open_pair();

	/* The peer has no key with this index, whatever its tag. */
	uint32_t own = register_extra(a, 0, 64, FULL_ACCESS).lkey;

	post_send(a, IBV_WR_RDMA_READ, .length = 64, .rkey = wrong ? own : a->remote.rkey);
	sent_unless(wrong, REM_ACCESS_ERR, a);
}

static void unreliable_write_out_of_bounds(bool wrong)
{
	struct endpoint *a = open_pair(.type = IBV_QPT_UC);

	post_recv(a->other);
	complete_send(a, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = MIB - 8 + wrong);
	complete_send(a, IBV_WR_SEND);
	expect_recv(a->other, 0, IBV_WC_SUCCESS);
}

static void key_of_another_domain(bool wrong)
{
	struct endpoint *a = open_pair();
	struct ibv_pd *other = ibv_alloc_pd(a->context);

	a->extra_mr = ibv_reg_mr(wrong ? other : a->pd, a->buf, 64, 0);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 64, .lkey = a->extra_mr->lkey);
	sent_unless(wrong, LOC_PROT_ERR, a);
	deregister_extra(a);
	assert_int_equal(ibv_dealloc_pd(other), 0);
}

static void read_without_permission(bool wrong)
{
	struct endpoint *a = open_pair();
	unsigned int access = FULL_ACCESS & ~(wrong ? IBV_ACCESS_REMOTE_READ : 0);

	post_send(a, IBV_WR_RDMA_READ, .length = 64,
		  .rkey = register_extra(a->other, 0, 64, access).rkey);
	sent_unless(wrong, REM_ACCESS_ERR, a);
}

static void write_one_byte_too_far(bool wrong)
{
	struct endpoint *a = open_pair();

	post_send(a, IBV_WR_RDMA_WRITE, .length = 64, .remote_offset = MIB - 64 + wrong);
	sent_unless(wrong, REM_ACCESS_ERR, a);
}

static void deregistered_before_completion(bool wrong)
{
	struct endpoint *a = open_pair();

	post_send(a, IBV_WR_RDMA_WRITE, .length = 64, .lkey = register_extra(a, 0, 64, 0).lkey);
	if (!wrong)
		expect_send(a, 0, IBV_WC_SUCCESS);
	deregister_extra(a);
	if (wrong)
		expect_send(a, 0, IBV_WC_SUCCESS);
}

static void one_byte_of_many_changed(bool wrong)
{
	struct endpoint *a = open_pair();

	post_send(a, IBV_WR_RDMA_WRITE, .length = 700001);
	a->buf[wrong ? 333333 : 700001]++;
	expect_send(a, 0, IBV_WC_SUCCESS);
}

static void changed_without_inline(bool wrong)
{
	struct endpoint *a = open_pair(.type = IBV_QPT_UD, .max_inline = 64);

	post_recv(a->other, .length = 200);
	post_send(a, IBV_WR_SEND, .length = 64, .flags = wrong ? 0 : IBV_SEND_INLINE);
	a->buf[63]++;
	expect_send(a, 0, IBV_WC_SUCCESS);
}

static void unsignaled_changed_in_flight(bool wrong)
{
	struct endpoint *a = open_pair();

	post_send(a, IBV_WR_SEND, .length = 64, .unsignaled = true);
	a->buf[0] += wrong;
	post_recv(a->other, .length = 64);
	complete_send(a, IBV_WR_RDMA_WRITE);
	a->buf[0]++;
	complete_send(a, IBV_WR_RDMA_WRITE);
}

/* An answer proves that the request has arrived, even one that only shows in memory. */
static void changed_before_the_answer(bool wrong)
{
	struct endpoint *a = open_pair(), *b = a->other;

	post_recv(b, .length = 8);
	post_send(a, IBV_WR_SEND, .length = 8);
	a->buf[0] += wrong;
	expect_recv(b, 0, IBV_WC_SUCCESS);
	b->buf[64] = 1;
	complete_send(b, IBV_WR_RDMA_WRITE, .offset = 64, .remote_offset = 64, .length = 8);
	wait_until(load_word(a->buf + 64));
	a->buf[0]++;
	expect_send(a, 0, IBV_WC_SUCCESS);
}

/* Benchmarks send and receive through one buffer. */
static void changed_by_the_program_not_the_peer(bool wrong)
{
	struct endpoint *a = open_pair(), *b = a->other;

	post_send(a, IBV_WR_SEND, .length = 8);
	a->buf[0] += wrong;
	memset(b->buf, 7, 8);
	complete_send(b, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = wrong ? 8 : 0);
	post_recv(b, .length = 8);
	expect_send(a, 0, IBV_WC_SUCCESS);
}

static void window_bound_twice(bool wrong)
{
	struct endpoint *a = open_pair(.mr_access = FULL_ACCESS | IBV_ACCESS_MW_BIND);
	struct ibv_mw *mw = ibv_alloc_mw(a->pd, IBV_MW_TYPE_2);
	struct ibv_send_wr bind = {
		.opcode = IBV_WR_BIND_MW,
		.bind_mw = { mw,
			     ibv_inc_rkey(mw->rkey),
			     { a->mr, a->self.addr, 64, REMOTE_ACCESS } },
	};

	assert_int_equal(post_work(a, &bind), 0);
	if (!wrong)
		complete_send(a, IBV_WR_LOCAL_INV, .imm = bind.bind_mw.rkey);
	bind.send_flags = IBV_SEND_SIGNALED;
	assert_int_equal(post_work(a, &bind), 0);
	sent_unless(wrong, MW_BIND_ERR, a);
	assert_int_equal(ibv_dealloc_mw(mw), 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SCENARIO(
			send_from_deregistered_region, "error", "mr-stale-lkey",
			"a deregistered region; RDMA_WRITE of 64 bytes*; posted; deregistered; registered"),
		SCENARIO(receive_into_deregistered_region, "error", "mr-stale-lkey",
			 "ibv_post_recv: *; posted; deregistered; registered"),
		SCENARIO(write_to_deregistered_region, "error", "mr-stale-rkey",
			 "the peer's *remote access error; posted; deregistered; registered"),
		SCENARIO(wrong_rkey_to_itself, "error", "mr-stale-rkey", "rkey", .is_once = true),
		SCENARIO(wrong_rkey_from_a_failed_qp, "error", "mr-stale-rkey",
			 "one from the peer's qp", .is_once = true),
		SCENARIO(own_key_as_rkey, "error", "mr-stale-rkey", "a key of this side's own"),
		SCENARIO(unreliable_write_out_of_bounds, "error", "mr-bounds",
			 "ends 1 byte before*one from the peer"),
		SCENARIO(key_of_another_domain, "error", "mr-wrong-pd", "posted; registered"),
		SCENARIO(read_without_permission, "error", "mr-access",
			 "the peer's *lacks IBV_ACCESS_REMOTE_READ"),
		SCENARIO(write_one_byte_too_far, "error", "mr-bounds",
			 "the peer's *ends 1 byte before"),
		SCENARIO(deregistered_before_completion, "error", "mr-in-use",
			 "posted; deregistered"),
		SCENARIO(one_byte_of_many_changed, "error", "send-buffer-changed",
			 "of 700001 bytes"),
		SCENARIO(changed_without_inline, "error", "send-buffer-changed",
			 "SEND of 64 bytes"),
		SCENARIO(unsignaled_changed_in_flight, "error", "send-buffer-changed",
			 "SEND of 64 bytes"),
		SCENARIO(changed_before_the_answer, "error", "send-buffer-changed",
			 "SEND of 8 bytes"),
		SCENARIO(changed_by_the_program_not_the_peer, "error", "send-buffer-changed",
			 "SEND of 8 bytes"),
		SCENARIO(window_bound_twice, "error", "mw-bind", "must be invalidated"),
	};

	return RUN_CASES(cases, argc, argv);
}
