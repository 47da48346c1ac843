/*
 * Racy programs, each of which always gets away with it on the usual adapter, and not on a lazy
 * one.
 */
#include "faulty.h"

#define TRIES 200

/* Runs with both ends in one process, and returns whether the race has shown. */
typedef bool race(struct endpoint *a);

static bool buffer_reused_before_completion(struct endpoint *a)
{
	a->buf[0] = 1;
	post_send(a, IBV_WR_RDMA_WRITE, .length = 1);
	a->buf[0] = 2;
	expect_send(a, 0, IBV_WC_SUCCESS);
	return a->other->buf[0] != 1;
}

static bool flag_sent_on_another_qp(struct endpoint *a)
{
	struct endpoint *second = add_connection(a);
	bool is_missing;

	a->buf[0]++;
	post_recv(second->other, .offset = KIB);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 1);
	post_send(second, IBV_WR_SEND);
	expect_recv(second->other, 0, IBV_WC_SUCCESS);
	is_missing = a->other->buf[0] != a->buf[0];
	wait_cq(a->send_cq);
	wait_cq(a->send_cq);
	return is_missing;
}

static bool reply_expected_after_send_completion(struct endpoint *a)
{
	struct ibv_wc first;

	post_recv(a, .id = 2);
	post_recv(a->other, .id = 3);
	post_send(a, IBV_WR_SEND, .id = 1);
	expect_recv(a->other, 3, IBV_WC_SUCCESS);
	post_send(a->other, IBV_WR_SEND, .id = 4);
	expect_send(a->other, 4, IBV_WC_SUCCESS);
	first = wait_cq(a->send_cq);
	wait_cq(a->send_cq);
	return first.wr_id != 1;
}

static bool length_taken_from_send_completion(struct endpoint *a)
{
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	return expect_send(a, 0, IBV_WC_SUCCESS).byte_len != 8;
}

static bool immediate_read_without_its_flag(struct endpoint *a)
{
	post_recv(a->other, .id = 1);
	complete_send(a, IBV_WR_SEND);
	return expect_recv(a->other, 1, IBV_WC_SUCCESS).imm_data;
}

static bool completion_expected_to_go_with_its_qp(struct endpoint *a)
{
	struct endpoint *doomed = add_connection(a);

	post_recv(doomed);
	set_state(doomed, IBV_QPS_ERR);
	destroy_qp(doomed);
	return ibv_poll_cq(a->recv_cq, 1, &(struct ibv_wc){ 0 });
}

static bool lkey_given_as_rkey(struct endpoint *a)
{
	post_send(a, IBV_WR_RDMA_WRITE, .length = 1, .rkey = a->other->lkey);
	return wait_cq(a->send_cq).status == IBV_WC_REM_ACCESS_ERR;
}

static bool grh_read_without_its_flag(struct endpoint *a)
{
	post_recv(a->other, .length = 100);
	complete_send(a, IBV_WR_SEND, .length = 8);
	expect_recv(a->other, 0, IBV_WC_SUCCESS);
	return count_leading_zeros(a->other->buf, GRH_SIZE) < GRH_SIZE;
}

struct racy {
	race *race;
	enum ibv_qp_type type;
};

static bool ever_shows(const struct racy *racy, const char *spec)
{
	bool has_shown = false;
	struct endpoint *a;

	setenv("VERBENA_FAULT", spec, 1);
	setenv("VERBENA_SEED", test_seed(), 1);
	a = connect_pair(open_local(.type = racy->type, .one_cq = true),
			 open_local(.type = racy->type, .one_cq = true));
	for (int i = 0; i < TRIES && !has_shown; i++)
		has_shown = racy->race(a);
	close_all_endpoints();
	return has_shown;
}

static void only_lazy_shows(void **state)
{
	assert_false(ever_shows(*state, "none"));
	assert_true(ever_shows(*state, "lazy"));
}

#define RACE(function, type) \
	CASE_WITH(only_lazy_shows, #function, (&(struct racy){ function, IBV_QPT_##type }))

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		RACE(buffer_reused_before_completion, RC),
		RACE(flag_sent_on_another_qp, RC),
		RACE(reply_expected_after_send_completion, RC),
		RACE(length_taken_from_send_completion, RC),
		RACE(immediate_read_without_its_flag, RC),
		RACE(completion_expected_to_go_with_its_qp, RC),
		RACE(lkey_given_as_rkey, RC),
		RACE(grh_read_without_its_flag, UD),
	};

	return RUN_CASES(cases, argc, argv);
}
