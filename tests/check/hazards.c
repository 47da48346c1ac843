/* The rules of --check=pedantic. */
#include <sys/resource.h>

#include "scenario.h"

#define SMALL .size = (4 * KIB)

static void closed_with_objects_left(bool wrong)
{
	struct endpoint *a = open_local(SMALL);

	if (wrong)
		close_device_only(a);
}

static void registered_twice_over_the_limit(bool wrong)
{
	size_t page = (size_t)getpagesize();
	struct endpoint *a = open_local(.size = 2 * page);
	struct rlimit saved;

	assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &saved), 0);
	assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 3 * page, saved.rlim_max }),
			 0);
	register_extra(a, 0, page + wrong, 0);
	assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &saved), 0);
}

static void shared_cq_one_short(bool wrong)
{
	open_local(SMALL, .one_cq = true, .cq_depth = 128 - wrong);
}

static void destroyed_with_a_completion_left(bool wrong)
{
	struct endpoint *a = open_pair(SMALL);

	post_recv(a);
	set_state(a, IBV_QPS_ERR);
	if (!wrong)
		expect_recv(a, 0, IBV_WC_WR_FLUSH_ERR);
}

static void deregistered_before_the_qp_is_gone(bool wrong)
{
	struct endpoint *a = open_pair(SMALL);

	post_recv(a, .length = 8, .lkey = register_extra(a, 0, 8, FULL_ACCESS).lkey);
	if (!wrong)
		destroy_qp(a);
	deregister_extra(a);
}

static void requester_deeper_than_responder(bool wrong)
{
	struct endpoint *a = open_pair(SMALL, .max_rd_atomic = 4 + wrong, .max_dest_rd_atomic = 4);

	complete_send(a, IBV_WR_RDMA_READ, .length = 8);
}

static void empty_message_as_an_sge(bool wrong)
{
	struct endpoint *a = open_pair(SMALL);
	struct ibv_sge sge = piece_of(a, 0, 0);

	post_recv(a->other, .length = 8);
	complete_send(a, IBV_WR_SEND, .sg_list = &sge, .num_sge = wrong);
	expect_recv(a->other, 0, IBV_WC_SUCCESS);
}

static void receive_one_byte_too_long(bool wrong)
{
	struct endpoint *a = open_pair(SMALL);

	post_recv(a, .length = 4 * KIB + wrong);
	complete_send(a->other, IBV_WR_SEND, .length = 8);
	expect_recv(a, 0, IBV_WC_SUCCESS);
}

static void address_destroyed_before_the_poll(bool wrong)
{
	struct endpoint *a = open_pair(SMALL, .type = IBV_QPT_UD);

	post_recv(a->other, .length = KIB);
	post_send(a, IBV_WR_SEND, .length = 8);
	if (!wrong)
		expect_send(a, 0, IBV_WC_SUCCESS);
	assert_int_equal(ibv_destroy_ah(a->ah), 0);
	a->ah = NULL;
	if (wrong)
		expect_send(a, 0, IBV_WC_SUCCESS);
	expect_recv(a->other, 0, IBV_WC_SUCCESS);
}

static void more_sges_than_an_e810_has(bool wrong)
{
	open_local(SMALL, .max_sge = 6 + wrong);
}

static void deep_queue_with_inline_data(bool wrong)
{
	open_local(SMALL, .send_depth = 6554 - !wrong, .max_inline = 64);
}

static void more_inline_than_was_asked_for(bool wrong)
{
	struct endpoint *a = open_pair(SMALL, .max_inline = wrong ? 0 : 32);

	complete_send(a, IBV_WR_RDMA_WRITE, .length = 32, .flags = IBV_SEND_INLINE);
}

static void atomic_without_asking(bool wrong)
{
	struct endpoint *a = open_pair(SMALL);

	complete_send(a, wrong ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_RDMA_READ, .length = 8);
}

static void qp_used_again_after_a_reset(bool wrong)
{
	struct endpoint *a = open_pair(SMALL);

	set_state(a, IBV_QPS_RESET);
	advance_qp(wrong ? a : open_local(SMALL), IBV_QPS_INIT);
}

static void fixed_responder_depth(bool wrong)
{
	open_pair(SMALL, .max_rd_atomic = 4, .max_dest_rd_atomic = 4 + wrong);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SCENARIO(closed_with_objects_left, "warning", "leak",
			 "1 QP, 1 memory region, 2 CQs, 1 protection domain"),
		SCENARIO(registered_twice_over_the_limit, "warning", "memlock-limit",
			 "KiB are registered"),
		SCENARIO(shared_cq_one_short, "warning", "cq-too-small",
			 "127 entries*128 requests"),
		SCENARIO(destroyed_with_a_completion_left, "warning", "completions-discarded",
			 "1 of its"),
		SCENARIO(deregistered_before_the_qp_is_gone, "warning", "mr-under-receive",
			 "; called; posted"),
		SCENARIO(empty_message_as_an_sge, "warning", "empty-sge", "ibv_post_send: "),
		SCENARIO(receive_one_byte_too_long, "warning", "recv-past-region",
			 "4097 bytes*has 4096*; registered; posted"),
		SCENARIO(address_destroyed_before_the_poll, "warning", "ah-in-use",
			 "; called; AH created"),
		SCENARIO(more_sges_than_an_e810_has, "warning", "card-would-refuse",
			 "ibv_create_qp: this would fail on e810: max_send_sge is 7"),
		SCENARIO(deep_queue_with_inline_data, "warning", "card-would-refuse",
			 "on connectx6, connectx7: *takes 320 bytes, and at most 6553 fit"),
		SCENARIO(more_inline_than_was_asked_for, "warning", "card-would-refuse",
			 "ibv_post_send: *on connectx3, e810, mthca: *28 inline bytes"),
		SCENARIO(atomic_without_asking, "warning", "card-would-refuse",
			 "on e810: *atomics = no"),
		SCENARIO(qp_used_again_after_a_reset, "warning", "card-would-refuse",
			 "ibv_modify_qp: *on e810: *reset_is_final = yes"),
		SCENARIO(fixed_responder_depth, "warning", "card-would-refuse",
			 "ibv_modify_qp: *on mthca: max_dest_rd_atomic is 5"),
		SCENARIO(requester_deeper_than_responder, "warning", "rd-atomic-mismatch",
			 "is 5, but*is 4"),
	};

	return RUN_CASES(cases, argc, argv);
}
