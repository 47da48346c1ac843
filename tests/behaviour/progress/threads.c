/* Verbs called from several threads at once. */
#include "harness.h"

#include <sched.h>
#include <stdatomic.h>

#define THREADS 4
#define EACH 5000

struct worker {
	struct endpoint *e;
	uint64_t index;
};

static void run_workers(void *(*body)(void *), struct endpoint *const *endpoints, size_t stride)
{
	struct worker workers[THREADS];
	pthread_t threads[THREADS];

	for (size_t i = 0; i < THREADS; i++) {
		workers[i] = (struct worker){ .e = endpoints[i * stride], .index = i };
		threads[i] = thread_start(body, &workers[i]);
	}
	for (size_t i = 0; i < THREADS; i++)
		thread_join(threads[i]);
}

static atomic_uchar completions[THREADS * EACH];
static atomic_uint completion_count;

static void reap_sends(struct endpoint *e)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(e->send_cq, 1, &wc)) {
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_int_equal(completions[wc.wr_id]++, 0);
		completion_count++;
	}
}

static void *post_and_poll(void *argument)
{
	struct worker *w = argument;

	for (uint64_t id = w->index * EACH; id < (w->index + 1) * EACH; id++) {
		int result;

		pattern_fill(w->e->buf + 8 * id, 8, id);
		wait_until((reap_sends(w->e),
			    result = try_send(w->e, IBV_WR_SEND_WITH_IMM, .id = id, .imm = id,
					      .offset = 8 * id, .length = 8)) != ENOMEM);
		assert_int_equal(result, 0);
	}
	wait_until((reap_sends(w->e), completion_count == THREADS * EACH));
	return NULL;
}

static void receive_in_each_threads_order(struct endpoint *b, void *unused)
{
	uint32_t next[THREADS] = { 0 };

	for (size_t slot = 0; slot < b->config.recv_depth; slot++)
		post_recv(b, .id = slot, .offset = 8 * slot, .length = 8);
	for (int i = 0; i < THREADS * EACH; i++) {
		struct ibv_wc wc = wait_cq(b->recv_cq);

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_int_equal(wc.imm_data % EACH, next[wc.imm_data / EACH]++);
		assert_pattern(b->buf + 8 * wc.wr_id, 8, wc.imm_data);
		post_recv(b, .id = wc.wr_id, .offset = 8 * wc.wr_id, .length = 8);
	}
}

static void threads_share_a_qp_and_a_cq(void **state)
{
	struct endpoint *a = open_pair();

	start_in(a->other, receive_in_each_threads_order, NULL, 0);
	run_workers(post_and_poll, &a, 0);
	finish_in(a->other, NULL, 0);
}

static void *ping(void *argument)
{
	struct worker *w = argument;
	struct endpoint *e = w->e;

	/* Half of the threads poll, and half sleep. */
	for (size_t i = 0; i < EACH / 10; i++) {
		size_t length = 1 + i * 131 % (64 * KIB);

		pattern_fill(e->buf, length, i);
		post_send(e, IBV_WR_RDMA_WRITE, .length = length, .unsignaled = true);
		post_send(e, IBV_WR_RDMA_READ, .offset = MIB / 2, .length = length);
		assert_int_equal((w->index % 2 ? sleep_on_cq : wait_cq)(e->send_cq).status,
				 IBV_WC_SUCCESS);
		assert_pattern(e->buf + MIB / 2, length, i);
	}
	return NULL;
}

static void polling_and_sleeping_threads_all_progress(void **state)
{
	struct endpoint *endpoints[THREADS];

	for (size_t i = 0; i < THREADS; i++)
		endpoints[i] = open_pair(.channel = true);
	run_workers(ping, endpoints, 1);
}

/* Builds a whole connection of its own in the shared PD, uses it once, and takes it apart. */
static void *churn(void *argument)
{
	struct worker *w = argument;

	for (int i = 0; i < EACH / 20; i++) {
		struct endpoint e = *w->e;
		struct ibv_qp_init_attr init;

		e.buf += w->index * 4 * KIB;
		e.mr = ibv_reg_mr(e.pd, e.buf, 4 * KIB, FULL_ACCESS);
		e.send_cq = e.recv_cq = ibv_create_cq(e.context, 4, NULL, NULL, 0);
		init = qp_init_attributes(&e);
		e.qp = ibv_create_qp(e.pd, &init);
		e.lkey = e.mr->lkey;
		e.self.rkey = e.mr->rkey;
		e.self.addr = (uintptr_t)e.buf;
		e.self.qpn = e.qp->qp_num;
		connect_pair(&e, &e);

		pattern_fill(e.buf, KIB, i);
		assert_int_equal(ibv_resize_cq(e.send_cq, 8), 0);
		complete_send(&e, IBV_WR_RDMA_WRITE, .length = KIB, .remote_offset = KIB);
		assert_pattern(e.buf + KIB, KIB, i);
		assert_int_equal(ibv_destroy_qp(e.qp), 0);
		assert_int_equal(ibv_destroy_cq(e.send_cq), 0);
		assert_int_equal(ibv_dereg_mr(e.mr), 0);
	}
	return NULL;
}

static void objects_come_and_go_beside_traffic(void **state)
{
	struct endpoint *a = open_local();
	struct worker busy = { .e = open_pair() };
	pthread_t traffic = thread_start(ping, &busy);

	run_workers(churn, &a, 0);
	thread_join(traffic);
}

static void *open_and_close(void *unused)
{
	for (int i = 0; i < 50; i++) {
		struct ibv_context *context = open_device();

		assert_int_equal(ibv_dealloc_pd(ibv_alloc_pd(context)), 0);
		assert_int_equal(ibv_close_device(context), 0);
	}
	return NULL;
}

static void threads_open_and_close_the_device(void **state)
{
	struct endpoint *a = NULL;

	run_workers(open_and_close, &a, 0);
	a = open_pair();
	assert_delivers(a, a->other);
}

static void *open_for_the_caller(void *peer)
{
	return warm_up(connect_pair(open_local(), peer));
}

static void objects_outlive_the_thread_that_made_them(void **state)
{
	struct endpoint *b = open_peer();
	struct endpoint *a = thread_join(thread_start(open_for_the_caller, b));

	assert_delivers(a, b);
	assert_delivers(b, a);
}

#define TURNS 100

static atomic_int turns_begun, turns_sent;

static void *send_in_turn(void *endpoint)
{
	for (int turn = 1; turn <= TURNS; turn++) {
		while (turns_begun < turn)
			sched_yield();
		complete_send(endpoint, IBV_WR_SEND);
		turns_sent = turn;
	}
	return NULL;
}

/*
 * Programs take an empty CQ to mean that nothing has completed, and then act on other news, such as
 * a disconnection. A poll that gave up the core after it had looked would make that stale in every
 * turn. Preemption does so rarely.
 */
static void empty_poll_is_fresh_on_a_shared_core(void **state)
{
	struct endpoint *a = connect_pair(open_local(), open_local());
	cpu_set_t allowed, one = { 0 };
	pthread_t sender;
	struct ibv_wc wc;
	int stale = 0;

	assert_return_code(sched_getaffinity(0, sizeof(allowed), &allowed), errno);
	CPU_SET(sched_getcpu(), &one);
	assert_return_code(sched_setaffinity(0, sizeof(one), &one), errno);
	sender = thread_start(send_in_turn, a->other);
	for (int turn = 1; turn <= TURNS; turn++) {
		post_recv(a);
		turns_begun = turn;
		while (!ibv_poll_cq(a->recv_cq, 1, &wc))
			stale += turns_sent == turn;
	}
	thread_join(sender);
	assert_return_code(sched_setaffinity(0, sizeof(allowed), &allowed), errno);
	assert_in_range(stale, 0, TURNS / 4);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(threads_open_and_close_the_device),
		CASE(threads_share_a_qp_and_a_cq),
		CASE(polling_and_sleeping_threads_all_progress),
		CASE(empty_poll_is_fresh_on_a_shared_core),
		CASE(objects_come_and_go_beside_traffic),
		CASE(objects_outlive_the_thread_that_made_them),
	};

	return RUN_CASES(cases, argc, argv);
}
