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
		SCENARIO(requester_deeper_than_responder, "warning", "rd-atomic-mismatch",
			 "is 5, but*is 4"),
	};

	return RUN_CASES(cases, argc, argv);
}
