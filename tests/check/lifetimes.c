/* The checker's rules about what is used beyond its time. */
#include "scenario.h"

#define SMALL .size = (4 * KIB)

static void open_from_a_list(struct peer *test, void *wrong)
{
	struct ibv_device **list = ibv_get_device_list(NULL), *device = list[0];
	struct ibv_context *context;

	if (*(bool *)wrong)
		ibv_free_device_list(list);
	context = ibv_open_device(device);
	assert_non_null(context);
	assert_int_equal(ibv_close_device(context), 0);
}

/* It comes first: a device that has once been opened needs no list. */
static void opened_after_the_list(bool wrong)
{
	peer_join(peer_start(open_from_a_list, &wrong));
}

static void deregistered_twice(bool wrong)
{
	struct endpoint *a = open_local(SMALL);
	struct ibv_mr *mr = ibv_reg_mr(a->pd, a->buf, 8, 0);

	if (wrong)
		assert_int_equal(ibv_dereg_mr(mr), 0);
	fails_if(wrong, ENOENT, ibv_dereg_mr(mr));
}

static void domain_after_its_context(bool wrong)
{
	struct ibv_context *context = open_device();
	struct ibv_pd *pd = ibv_alloc_pd(context);

	if (wrong)
		assert_int_equal(ibv_close_device(context), 0);
	fails_if(wrong, ENOENT, ibv_dealloc_pd(pd));
	if (!wrong)
		assert_int_equal(ibv_close_device(context), 0);
}

static void channel_after_its_context(bool wrong)
{
	struct ibv_context *context = open_device();
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);

	open_local(SMALL);
	if (wrong)
		assert_int_equal(ibv_close_device(context), 0);
	assert_int_equal(ibv_destroy_comp_channel(channel), 0);
	if (!wrong)
		assert_int_equal(ibv_close_device(context), 0);
}

static int start_again(struct endpoint *e, struct ibv_cq_ex *cq)
{
	int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });

	return error == ENOENT ? 0 : error;
}

static int poll_plainly(struct endpoint *e, struct ibv_cq_ex *cq)
{
	return -ibv_poll_cq(ibv_cq_ex_to_cq(cq), 1, &(struct ibv_wc){ 0 });
}

static int destroy_its_qp(struct endpoint *e, struct ibv_cq_ex *cq)
{
	int error = ibv_destroy_qp(e->qp);

	if (!error)
		e->qp = NULL;
	return error;
}

static void after_a_batch(bool wrong, int (*use)(struct endpoint *e, struct ibv_cq_ex *cq))
{
	struct endpoint *a = open_local(SMALL);
	struct ibv_cq_ex *cq =
		ibv_create_cq_ex(a->context, &(struct ibv_cq_init_attr_ex){ .cqe = 64 });
	struct ibv_qp_init_attr attr = qp_init_attributes(a);

	attr.recv_cq = ibv_cq_ex_to_cq(cq);
	replace_qp(a, ibv_create_qp(a->pd, &attr));
	advance_qp(a, IBV_QPS_INIT);
	post_recv(a);
	set_state(a, IBV_QPS_ERR);
	assert_int_equal(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }), 0);
	if (!wrong)
		ibv_end_poll(cq);
	fails_if(wrong, EDEADLK, use(a, cq));
	if (wrong)
		ibv_end_poll(cq);
	if (a->qp)
		destroy_qp(a);
	assert_int_equal(ibv_destroy_cq(attr.recv_cq), 0);
}

static void batch_inside_a_batch(bool wrong)
{
	after_a_batch(wrong, start_again);
}

static void poll_inside_a_batch(bool wrong)
{
	after_a_batch(wrong, poll_plainly);
}

static void destroy_inside_a_batch(bool wrong)
{
	after_a_batch(wrong, destroy_its_qp);
}

/* The receive comes late, but before the stall is long enough for a finding of its own. */
static void receives_not_posted_after_a_reset(bool wrong)
{
	struct endpoint *a = open_pair(SMALL), *b = a->other;

	post_recv(b);
	set_state(b, IBV_QPS_RESET);
	advance_qp(b, IBV_QPS_RTS);
	if (!wrong)
		post_recv(b);
	post_send(a, IBV_WR_SEND);
	if (wrong) {
		let_it_hang(wrong);
		post_recv(b);
	}
	expect_send(a, 0, IBV_WC_SUCCESS);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SCENARIO(opened_after_the_list, "warning", "device-after-list",
			 "ibv_open_device: *; called"),
		SCENARIO(deregistered_twice, "error", "stale-object",
			 "ibv_dereg_mr: *; called; destroyed; registered"),
		SCENARIO(domain_after_its_context, "error", "stale-object",
			 "ibv_dealloc_pd: *; destroyed; created"),
		SCENARIO(channel_after_its_context, "error", "stale-object",
			 "ibv_destroy_comp_channel: *has been closed"),
		SCENARIO(batch_inside_a_batch, "error", "poll-batch-open", "ibv_start_poll: "),
		SCENARIO(poll_inside_a_batch, "error", "poll-batch-open", "ibv_poll_cq: "),
		SCENARIO(destroy_inside_a_batch, "error", "poll-batch-open",
			 "ibv_destroy_qp: *; CQ created"),
		SCENARIO(receives_not_posted_after_a_reset, "warning", "receives-discarded",
			 "; reset; QP created"),
	};

	return RUN_CASES(cases, argc, argv);
}
