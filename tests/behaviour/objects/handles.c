/* What the kernel's side of verbs does for every card: handles, and the descriptors for events. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>

#include "harness.h"

/* Evaluates @statement while the handle of @object is one that nothing has. */
#define with_wrong_handle(object, statement) \
	do {                                 \
		(object)->handle ^= 1 << 30; \
		statement;                   \
		(object)->handle ^= 1 << 30; \
	} while (0)

static void wrong_handle_destroys_nothing(void **state)
{
	struct endpoint *a = open_pair(.type = IBV_QPT_UD, .srq = true);
	struct ibv_mw *mw = ibv_alloc_mw(a->pd, IBV_MW_TYPE_1);

	with_wrong_handle(a->qp, assert_int_equal(ibv_destroy_qp(a->qp), ENOENT));
	with_wrong_handle(a->ah, assert_int_equal(ibv_destroy_ah(a->ah), ENOENT));
	with_wrong_handle(a->srq, assert_int_equal(ibv_destroy_srq(a->srq), ENOENT));
	with_wrong_handle(a->send_cq, assert_int_equal(ibv_destroy_cq(a->send_cq), ENOENT));
	with_wrong_handle(a->mr, assert_int_equal(ibv_dereg_mr(a->mr), ENOENT));
	with_wrong_handle(mw, assert_int_equal(ibv_dealloc_mw(mw), ENOENT));
	with_wrong_handle(a->pd, assert_int_equal(ibv_dealloc_pd(a->pd), ENOENT));
	assert_int_equal(ibv_dealloc_mw(mw), 0);
	skip_under_loss(UNRELIABLE);
	assert_delivers(a, a->other);
}

static void wrong_handle_makes_and_changes_nothing(void **state)
{
	struct endpoint *a = open_pair(.srq = true);
	struct ibv_qp_init_attr init = qp_init_attributes(a);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct ibv_ah_attr path = path_to_remote(a);

	with_wrong_handle(a->pd, assert_refused(ibv_reg_mr(a->pd, a->buf, 8, 0), EINVAL));
	with_wrong_handle(a->pd, assert_refused(ibv_alloc_mw(a->pd, IBV_MW_TYPE_2), EINVAL));
	with_wrong_handle(a->pd, assert_refused(ibv_create_srq(a->pd, &srq), EINVAL));
	with_wrong_handle(a->pd, assert_refused(ibv_create_ah(a->pd, &path), EINVAL));
	with_wrong_handle(a->pd, assert_refused(ibv_create_qp(a->pd, &init), EINVAL));
	with_wrong_handle(a->recv_cq, assert_refused(ibv_create_qp(a->pd, &init), EINVAL));
	with_wrong_handle(a->srq, assert_refused(ibv_create_qp(a->pd, &init), EINVAL));
	with_wrong_handle(a->srq, assert_int_equal(ibv_query_srq(a->srq, &srq.attr), EINVAL));
	with_wrong_handle(a->send_cq, assert_int_equal(ibv_resize_cq(a->send_cq, 256), EINVAL));
	with_wrong_handle(a->qp, assert_int_equal(modify_qp(a, attr, IBV_QP_STATE), EINVAL));
	with_wrong_handle(a->qp, assert_int_equal(ibv_query_qp(a->qp, &attr, 0, &init), EINVAL));
	assert_delivers(a, a->other);
}

static void posting_needs_no_handle(void **state)
{
	struct endpoint *a = open_pair(.mr_access = FULL_ACCESS | IBV_ACCESS_MW_BIND);
	struct ibv_mw *mw = ibv_alloc_mw(a->pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED,
				    .bind_info = { a->mr, (uintptr_t)a->buf, 8, REMOTE_ACCESS } };

	with_wrong_handle(a->qp, complete_send(a, IBV_WR_RDMA_WRITE, .length = 8));
	mw->handle++;
	assert_int_equal(ibv_bind_mw(a->qp, mw, &bind), 0);
	expect_send(a, 0, IBV_WC_SUCCESS);
	mw->handle--;
	complete_send(a->other, IBV_WR_RDMA_WRITE, .length = 8, .rkey = mw->rkey);
	assert_int_equal(ibv_dealloc_mw(mw), 0);
}

static void only_the_object_itself_will_do(void **state)
{
	struct endpoint *a = open_local(), *b = open_local();
	struct ibv_pd *spare = ibv_alloc_pd(a->context), copy = *spare;

	assert_int_equal(ibv_dealloc_pd(&copy), ENOENT);
	assert_int_equal(ibv_dealloc_pd(NULL), ENOENT);
	spare->context = b->context;
	assert_int_equal(ibv_dealloc_pd(spare), ENOENT);
	spare->context = a->context;
	assert_int_equal(ibv_dealloc_pd(spare), 0);
	assert_int_equal(ibv_dealloc_pd(spare), ENOENT);
}

static void closed_context_is_refused(void **state)
{
	struct ibv_context *context = open_device();

	assert_int_equal(ibv_close_device(context), 0);
	assert_refused(ibv_alloc_pd(context), EINVAL);
	assert_refused(ibv_create_cq(context, 1, NULL, NULL, 0), EINVAL);
	assert_int_equal(ibv_close_device(context), -1);
}

static short readiness(int fd)
{
	struct pollfd entry = { .fd = fd, .events = POLLIN | POLLOUT };

	poll(&entry, 1, 0);
	return entry.revents;
}

static void descriptors_are_never_writable(void **state)
{
	struct endpoint *a = open_pair(.channel = true);

	assert_int_equal(readiness(a->context->async_fd), 0);
	assert_int_equal(readiness(a->channel->fd), 0);
	arm_cq(a->send_cq, false);
	complete_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	assert_int_equal(readiness(a->channel->fd), POLLIN);
	take_cq_event(a->channel);
	assert_int_equal(readiness(a->channel->fd), 0);
}

static _Atomic int signals;

static void count_signal(int number)
{
	signals++;
}

static void every_event_sends_sigio(void **state)
{
	struct endpoint *a = open_pair(.channel = true);

	signal(SIGIO, count_signal);
	assert_int_equal(fcntl(a->channel->fd, F_SETOWN, getpid()), 0);
	assert_int_equal(fcntl(a->channel->fd, F_SETFL, O_ASYNC), 0);
	for (int events = 1; events <= 2; events++) {
		arm_cq(a->send_cq, false);
		complete_send(a, IBV_WR_RDMA_WRITE, .length = 8);
		wait_until(signals == events);
	}
	assert_int_equal(fcntl(a->channel->fd, F_SETFL, 0), 0);
	signal(SIGIO, SIG_DFL);
}

static void *wait_for_event(void *channel)
{
	struct ibv_cq *cq;
	void *context;

	assert_int_equal(ibv_get_cq_event(channel, &cq, &context), -1);
	assert_int_equal(errno, EIO);
	return NULL;
}

static void closing_the_device_ends_a_wait(void **state)
{
	struct ibv_context *context = open_device();
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	pthread_t waiter = thread_start(wait_for_event, channel);
	int fd = channel->fd;

	assert_blocked(waiter);
	assert_int_equal(ibv_close_device(context), 0);
	thread_join(waiter);
	wait_for_event(channel);
	assert_int_not_equal(fcntl(fd, F_GETFD), -1);
	assert_int_equal(ibv_destroy_comp_channel(channel), 0);
	assert_int_equal(fcntl(fd, F_GETFD), -1);
}

static void region_needs_a_page(void **state)
{
	struct endpoint *a = open_local();

	assert_refused(ibv_reg_mr(a->pd, NULL, 0, IBV_ACCESS_LOCAL_WRITE), EINVAL);
	assert_refused(ibv_reg_mr(a->pd, a->buf, 0, IBV_ACCESS_LOCAL_WRITE), EINVAL);
}

static void only_ethernet_has_mac_addresses(void **state)
{
	struct endpoint *a = open_pair(.type = IBV_QPT_UD);
	bool is_ethernet = a->port.link_layer == IBV_LINK_LAYER_ETHERNET;
	struct ibv_ah_attr path = path_to_remote(a);
	uint8_t mac[ETHERNET_LL_SIZE];
	uint16_t vlan;

	assert_int_equal(ibv_resolve_eth_l2_from_gid(a->context, &path, mac, &vlan),
			 is_ethernet ? 0 : -EINVAL);
	if (!is_ethernet)
		return;
	assert_int_equal(vlan, UINT16_MAX);
	assert_memory_equal(mac + 2, path.grh.dgid.raw + 12, 4);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(wrong_handle_destroys_nothing), CASE(wrong_handle_makes_and_changes_nothing),
		CASE(posting_needs_no_handle),	     CASE(only_the_object_itself_will_do),
		CASE(closed_context_is_refused),     CASE(descriptors_are_never_writable),
		CASE(every_event_sends_sigio),	     CASE(closing_the_device_ends_a_wait),
		CASE(region_needs_a_page),	     CASE(only_ethernet_has_mac_addresses),
	};

	return RUN_CASES(cases, argc, argv);
}
