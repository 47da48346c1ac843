/*
 * `verbena fault`, as verbs see it. This process is on the host "alpha", and its peer on "beta",
 * which with --udp is in another fabric.
 */
#include <fcntl.h>
#include <signal.h>

#include "command.h"

#define PHYSICAL_POLLING 2
#define PHYSICAL_DISABLED 3
#define PHYSICAL_LINK_UP 5

/* Retries take 8 ms with the first, and outlast any case with the second. */
#define HASTY .timeout = 8
#define PATIENT .timeout = 18

#define open_hosts(...)                                                 \
	(mend(), connect_pair(open_local(.host = "alpha", __VA_ARGS__), \
			      open_peer(.host = "beta", __VA_ARGS__)))

/* For a fault on beta. */
#define far_fault(format, ...) fault("--fabric %s " format, far_fabric(), ##__VA_ARGS__)

static void mend(void)
{
	fault("clear");
	if (harness_options.udp)
		far_fault("clear");
}

enum cut {
	OWN_LINK,
	PEERS_LINK,
	PARTITION,
};

#define CASE_CUT(function, which) CASE_WITH(function, #which, &(enum cut){ which })
#define CASE_CUTS(function) \
	CASE_CUT(function, OWN_LINK), CASE_CUT(function, PEERS_LINK), CASE_CUT(function, PARTITION)

static void make_cut(void **state, struct endpoint *a)
{
	switch (*(enum cut *)*state) {
	case OWN_LINK:
		fault("link down alpha");
		expect_event(a, IBV_EVENT_PORT_ERR);
		break;
	case PEERS_LINK:
		far_fault("link down beta");
		expect_event(a->other, IBV_EVENT_PORT_ERR);
		break;
	case PARTITION:
		fault("partition alpha%s", harness_options.udp ? "" : " beta");
	}
}

static struct ibv_port_attr port_of(const struct endpoint *e)
{
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(e->context, PORT, &port), 0);
	return port;
}

/* The command has returned, so there is nothing to wait for. */
static void expect_event_at_once(struct ibv_context *context, enum ibv_event_type type)
{
	struct ibv_async_event event;

	assert_true(readable_within(context->async_fd, 0));
	assert_int_equal(ibv_get_async_event(context, &event), 0);
	assert_int_equal(event.event_type, type);
	if (type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_PORT_ACTIVE)
		assert_int_equal(event.element.port_num, PORT);
	ibv_ack_async_event(&event);
}

static void every_context_hears_of_its_own_link(void **state)
{
	struct endpoint *a = open_hosts(), *second = open_local(), *late;

	fault("link down alpha");
	assert_int_equal(port_of(a).state, IBV_PORT_DOWN);
	assert_int_equal(port_of(a).phys_state,
			 harness_options.udp ? PHYSICAL_DISABLED : PHYSICAL_POLLING);
	expect_event_at_once(a->context, IBV_EVENT_PORT_ERR);
	expect_event_at_once(second->context, IBV_EVENT_PORT_ERR);
	late = open_local();
	fault("link down alpha");
	fault("link up alpha");
	assert_int_equal(port_of(a).state, IBV_PORT_ACTIVE);
	assert_int_equal(port_of(a).phys_state, PHYSICAL_LINK_UP);
	assert_int_equal(port_of(a).lid, a->self.lid);
	expect_event_at_once(a->context, IBV_EVENT_PORT_ACTIVE);
	expect_event_at_once(late->context, IBV_EVENT_PORT_ACTIVE);
	assert_quiet(a);
	assert_quiet(a->other);
	assert_delivers(a, a->other);
}

static void a_stopped_process_misses_no_event(void **state)
{
	struct endpoint *b = open_hosts()->other;

	peer_stop(b->peer);
	for (int i = 0; i < 5; i++) {
		far_fault("link down beta");
		far_fault("link up beta");
	}
	peer_continue(b->peer);
	for (int i = 0; i < 5; i++) {
		expect_event(b, IBV_EVENT_PORT_ERR);
		expect_event(b, IBV_EVENT_PORT_ACTIVE);
	}
	assert_quiet(b);
}

/* A patient QP warms up, so that only the cut can make it fail. */
static void become_hasty(struct endpoint *a)
{
	const struct ibv_qp_attr attr = { .timeout = 10, .retry_cnt = 1 };

	set_state(a, IBV_QPS_SQD);
	a->config.timeout = attr.timeout;
	a->config.retry_cnt = attr.retry_cnt;
	assert_int_equal(modify_qp(a, attr, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT), 0);
	set_state(a, IBV_QPS_RTS);
}

/* On rings, this WRITE would be a direct copy. */
static void retries_run_out(void **state)
{
	struct endpoint *a = warm_up(open_hosts(PATIENT));
	uint64_t start_ns;

	become_hasty(a);
	make_cut(state, a);
	pattern_fill(a->buf, 8, 1);
	start_ns = clock_now_ns();
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	expect_send(a, 0, IBV_WC_RETRY_EXC_ERR);
	assert_in_range(clock_now_ns() - start_ns, retry_time_ns(a), UINT64_MAX);
	assert_zeros(a->other->buf, 8);
	assert_state(a->other, IBV_QPS_RTS);
}

static void a_connection_outlasts_a_short_cut(void **state)
{
	struct endpoint *a = warm_up(open_hosts(PATIENT)), *b = a->other;

	make_cut(state, a);
	pattern_fill(a->buf, 100 * KIB, 1);
	post_recv(b, .offset = MIB / 2, .length = KIB);
	post_send(a, IBV_WR_RDMA_WRITE, .id = 1, .length = 100 * KIB);
	post_send(a, IBV_WR_SEND, .id = 2, .length = 8);
	assert_quiet(b);
	assert_zeros(b->buf, 100 * KIB);
	mend();
	/* A later packet shows the gap, so that the timer need not. */
	post_send(a, IBV_WR_RDMA_READ, .id = 3, .offset = MIB / 2, .length = 100 * KIB);
	for (int id = 1; id <= 3; id++)
		expect_send(a, id, IBV_WC_SUCCESS);
	expect_recv(b, 0, IBV_WC_SUCCESS);
	assert_pattern(a->buf + MIB / 2, 100 * KIB, 1);
}

static void unreliable_messages_are_lost(void **state)
{
	struct endpoint *a = open_hosts(.type = type_of(state)), *b = a->other;

	fault("partition alpha");
	post_recv(b, .length = KIB);
	post_recv(a, .length = KIB);
	complete_send(a, IBV_WR_SEND, .length = 8);
	complete_send(b, IBV_WR_SEND, .length = 8);
	assert_quiet(b);
	assert_quiet(a);
	fault("heal alpha");
	complete_send(a, IBV_WR_SEND, .length = 16);
	assert_int_equal(expect_recv(b, 0, IBV_WC_SUCCESS).byte_len, payload_offset(b) + 16);
}

static void a_cut_ends_the_wait_for_a_stopped_peer(void **state)
{
	struct endpoint *a;

	if (harness_options.udp)
		skip();
	a = open_hosts(HASTY);
	peer_stop(a->other->peer);
	post_send(a, IBV_WR_SEND);
	assert_quiet(a);
	fault("partition alpha beta");
	expect_send(a, 0, IBV_WC_RETRY_EXC_ERR);
}

static const union ibv_gid group_gid = { .raw = { 0xff, 0x12, [15] = 1 } };
#define GROUP_LID 0xc100

static void join_group(struct endpoint *e, void *unused)
{
	struct ibv_ah_attr path = { .dlid = GROUP_LID, .port_num = PORT };

	path.is_global = true;
	path.grh.dgid = group_gid;
	assert_int_equal(ibv_attach_mcast(e->qp, &group_gid, GROUP_LID), 0);
	assert_int_equal(ibv_destroy_ah(e->ah), 0);
	e->ah = ibv_create_ah(e->pd, &path);
	e->remote.qpn = 0xffffff;
	post_recv(e, .length = KIB);
}

static void multicast_reaches_only_its_own_side(void **state)
{
	struct endpoint *a, *c;

	if (harness_options.udp)
		skip();
	a = open_hosts(.type = IBV_QPT_UD);
	c = open_peer(.type = IBV_QPT_UD, .host = "gamma");
	connect_pair(c, c);
	run_in(a, join_group, NULL, 0);
	run_in(a->other, join_group, NULL, 0);
	run_in(c, join_group, NULL, 0);
	fault("partition alpha beta");
	complete_send(a, IBV_WR_SEND, .length = 8);
	expect_recv(a, 0, IBV_WC_SUCCESS);
	expect_recv(c, 0, IBV_WC_SUCCESS);
	assert_quiet(a->other);
	close_device_only(c);
	close_device_only(a->other);
	close_device_only(a);
}

static void a_lone_side_is_apart_from_later_hosts(void **state)
{
	struct endpoint *a, *late;

	if (harness_options.udp)
		skip();
	a = open_hosts(HASTY);
	fault("partition alpha,beta");
	assert_delivers(a, a->other);
	late = open_peer(.host = "latecomer", HASTY);
	assert_retries_run_out(connect_pair(open_sibling(a), late), IBV_WR_RDMA_WRITE);
}

static void power_loss_kills_and_tells_nobody(void **state)
{
	struct endpoint *a = warm_up(open_hosts(PATIENT));
	struct peer *peer = a->other->peer;
	int status;

	become_hasty(a);
	peer_stop(peer);
	far_fault("power off beta");
	assert_int_equal(waitpid(peer->pid, &status, 0), peer->pid);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	peer->pid = 0;
	assert_quiet(a);
	assert_retries_run_out(a, IBV_WR_RDMA_WRITE);

	far_fault("power on beta");
	a->config.timeout = 18;
	a->config.retry_cnt = 7;
	a = connect_pair(open_sibling(a), open_peer(.host = "beta", PATIENT));
	assert_delivers(a, a->other);
}

static void a_qp_is_forced_into_error(void **state)
{
	struct endpoint *a = open_hosts(.type = type_of(state)), *bystander = add_connection(a);
	struct ibv_async_event event;

	post_recv(a, .id = 1);
	fault("qp error %u", a->self.qpn);
	assert_true(readable_within(a->context->async_fd, 0));
	event = wait_event(a);
	assert_int_equal(event.event_type, IBV_EVENT_QP_FATAL);
	assert_ptr_equal(event.element.qp, a->qp);
	expect_recv(a, 1, IBV_WC_WR_FLUSH_ERR);
	assert_state(a, IBV_QPS_ERR);
	fault("qp error 0x%x", a->self.qpn);
	assert_quiet(a);
	assert_delivers(bystander, bystander->other);

	set_state(a, IBV_QPS_RESET);
	set_state(a->other, IBV_QPS_RESET);
	assert_delivers(connect_pair(a, a->other), a->other);
	destroy_qp(bystander);
	assert_int_equal(try_fault("qp error %u", bystander->self.qpn), 1);
}

static void a_qp_on_an_srq_reaches_its_last_request(void **state)
{
	struct endpoint *a = open_hosts(.srq = true);

	fault("qp error %u", a->self.qpn);
	expect_event_at_once(a->context, IBV_EVENT_QP_FATAL);
	expect_event_at_once(a->context, IBV_EVENT_QP_LAST_WQE_REACHED);
}

/* Otherwise a direct copy would reach it, and a request in its ring would wait for ever. */
static void a_stopped_process_fails_at_once(void **state)
{
	struct endpoint *a = warm_up(open_hosts(PATIENT)), *b = a->other;
	bool is_fatal = *state;

	become_hasty(a);
	post_recv(b, .id = 1);
	peer_stop(b->peer);
	if (is_fatal)
		far_fault("device fatal beta");
	else
		far_fault("qp error %u", b->self.qpn);
	pattern_fill(a->buf, 8, 1);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	expect_send(a, 0, IBV_WC_RETRY_EXC_ERR);
	peer_continue(b->peer);
	expect_event(b, is_fatal ? IBV_EVENT_DEVICE_FATAL : IBV_EVENT_QP_FATAL);
	expect_recv(b, 1, IBV_WC_WR_FLUSH_ERR);
	assert_zeros(b->buf, 8);
}

static void assert_verbs_fail(struct endpoint *a)
{
	struct ibv_ah_attr path = path_to_remote(a);
	struct ibv_qp_init_attr init = qp_init_attributes(a);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RESET };

	assert_int_equal(ibv_query_device(a->context, &(struct ibv_device_attr){ 0 }), EIO);
	assert_int_equal(ibv_query_port(a->context, PORT, &(struct ibv_port_attr){ 0 }), EIO);
	assert_refused(ibv_alloc_pd(a->context), EIO);
	assert_refused(ibv_reg_mr(a->pd, a->buf, KIB, 0), EIO);
	assert_refused(ibv_create_cq(a->context, 1, NULL, NULL, 0), EIO);
	assert_refused(ibv_create_ah(a->pd, &path), EIO);
	assert_refused(ibv_create_qp(a->pd, &init), EIO);
	assert_int_equal(ibv_resize_cq(a->send_cq, 1000), EIO);
	assert_int_equal(ibv_query_srq(a->srq, &(struct ibv_srq_attr){ 0 }), EIO);
	assert_int_equal(ibv_modify_qp(a->qp, &attr, IBV_QP_STATE), EIO);
	assert_int_equal(ibv_query_qp(a->qp, &attr, IBV_QP_STATE, &init), EIO);
}

/* Closing the endpoint asserts that every destroy call succeeds. */
static void a_fatal_device_can_only_be_closed(void **state)
{
	struct endpoint *a = open_hosts(.srq = true), *fresh;

	fault("device fatal alpha");
	expect_event_at_once(a->context, IBV_EVENT_DEVICE_FATAL);
	expect_event_at_once(a->context, IBV_EVENT_QP_LAST_WQE_REACHED);
	assert_verbs_fail(a);
	post_send(a, IBV_WR_SEND, .id = 1);
	expect_send(a, 1, IBV_WC_WR_FLUSH_ERR);
	assert_quiet(a->other);

	fresh = connect_pair(open_local(), open_sibling(a->other));
	assert_delivers(fresh, fresh->other);
	fault("link down alpha");
	expect_event_at_once(fresh->context, IBV_EVENT_PORT_ERR);
	assert_int_equal(ibv_get_async_event(a->context, &(struct ibv_async_event){ 0 }), -1);
	assert_verbs_fail(a);
}

static void *await_completion(void *channel)
{
	struct ibv_cq *cq;
	void *context;

	assert_int_equal(ibv_get_cq_event(channel, &cq, &context), -1);
	assert_int_equal(errno, EIO);
	return NULL;
}

static void a_fatal_device_wakes_those_who_wait(void **state)
{
	struct endpoint *a = open_hosts(.channel = true);
	pthread_t first = thread_start(await_completion, a->channel);
	pthread_t second = thread_start(await_completion, a->channel);
	struct ibv_async_event event;

	assert_blocked(first);
	fault("device fatal alpha");
	thread_join(first);
	thread_join(second);
	expect_event_at_once(a->context, IBV_EVENT_DEVICE_FATAL);
	assert_int_equal(ibv_get_async_event(a->context, &event), -1);
	assert_int_equal(errno, EIO);
	fcntl(a->context->async_fd, F_SETFL, O_NONBLOCK);
	assert_int_equal(ibv_get_async_event(a->context, &event), -1);
	assert_int_equal(errno, EIO);
	assert_true(readable_within(a->channel->fd, 0));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(every_context_hears_of_its_own_link),
		CASE(a_stopped_process_misses_no_event),
		CASE_CUTS(retries_run_out),
		CASE_CUTS(a_connection_outlasts_a_short_cut),
		CASE_ON(unreliable_messages_are_lost, UC),
		CASE_ON(unreliable_messages_are_lost, UD),
		CASE(a_cut_ends_the_wait_for_a_stopped_peer),
		CASE(multicast_reaches_only_its_own_side),
		CASE(a_lone_side_is_apart_from_later_hosts),
		CASE(power_loss_kills_and_tells_nobody),
		CASE_ON_RC_UC_UD(a_qp_is_forced_into_error),
		CASE(a_qp_on_an_srq_reaches_its_last_request),
		CASE_WITH(a_stopped_process_fails_at_once, "qp", NULL),
		CASE_WITH(a_stopped_process_fails_at_once, "device", "fatal"),
		CASE(a_fatal_device_can_only_be_closed),
		CASE(a_fatal_device_wakes_those_who_wait),
	};

	return RUN_CASES(cases, argc, argv);
}
