/* XRC: one connection reaches the SRQs of a domain, in whichever process they are. */
#include "harness.h"

#include <fcntl.h>
#include <stdlib.h>

#include "../../faults/command.h"

#define LENGTH (300 * KIB)

/* The file that names the domain, which children inherit. */
static int domain_fd = -1;

static struct ibv_xrcd *open_domain(struct ibv_context *context, int fd, int flags)
{
	struct ibv_xrcd_init_attr attr = { .comp_mask = IBV_XRCD_INIT_ATTR_FD |
							IBV_XRCD_INIT_ATTR_OFLAGS,
					   .fd = fd,
					   .oflags = flags };

	return ibv_open_xrcd(context, &attr);
}

static void create_srq(struct endpoint *e, void *fd)
{
	struct ibv_srq_init_attr_ex attr = {
		.attr = { .max_wr = 64, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = e->pd,
		.cq = e->recv_cq,
	};

	e->xrcd = attr.xrcd = open_domain(e->context, *(int *)fd, O_CREAT);
	assert_non_null(e->xrcd);
	e->srq = ibv_create_srq_ex(e->context, &attr);
	assert_non_null(e->srq);
	assert_int_equal(ibv_get_srq_num(e->srq, &e->self.srqn), 0);
}

static struct endpoint *with_srq(struct endpoint *e, int fd)
{
	skip_over_udp("a RoCE port has no XRC");
	run_in(e, create_srq, &fd, sizeof(fd));
	return e;
}

static void create_target(struct endpoint *e, void *unused)
{
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = e->xrcd };

	replace_qp(e, ibv_create_qp_ex(e->context, &init));
}

/* Connects a new sender, which it returns, to a target QP that @b creates. */
static struct endpoint *connect_to(struct endpoint *b)
{
	struct endpoint *a = open_local(.type = IBV_QPT_XRC_SEND, .timeout = 10);

	run_in(b, create_target, NULL, 0);
	return connect_pair(a, b);
}

struct scene {
	struct endpoint *sender, *target, *owner; /* Of the target QP, and of the SRQ. */
};

static void aim(struct endpoint *sender, struct endpoint *owner)
{
	sender->remote.srqn = owner->self.srqn;
	sender->remote.addr = owner->self.addr;
	sender->remote.rkey = owner->self.rkey;
	/* Its completions carry the number of the target QP. */
	owner->self.qpn = sender->remote.qpn;
}

static struct scene set_scene(void **state)
{
	bool apart = *(bool *)*state;
	struct scene s = { .target = with_srq(open_peer(), domain_fd) };

	s.owner = apart ? with_srq(open_peer(), domain_fd) : s.target;
	s.sender = connect_to(s.target);
	aim(s.sender, s.owner);
	return s;
}

static void every_opcode_reaches_the_srqs_process(void **state)
{
	struct scene s = set_scene(state);
	struct endpoint *a = s.sender, *b = s.owner;

	complete_send(a, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .compare_add = 5);
	complete_send(a, IBV_WR_ATOMIC_CMP_AND_SWP, .length = 8, .compare_add = 5, .swap = 9);
	assert_int_equal(load_word(a->buf), 5);
	assert_int_equal(load_word(b->buf), 9);
	for (size_t length = 0; length <= LENGTH; length = 5 * length + 3) {
		pattern_fill(a->buf, length, 1);
		post_recv(b, .length = length);
		complete_send(a, IBV_WR_SEND_WITH_IMM, .length = length, .imm = 77);
		assert_int_equal(expect_recv(b, 0, IBV_WC_SUCCESS).imm_data, 77);
		assert_pattern(b->buf, length, 1);

		pattern_fill(a->buf, length, 2);
		post_recv(b);
		complete_send(a, IBV_WR_RDMA_WRITE_WITH_IMM, .length = length);
		assert_int_equal(expect_recv(b, 0, IBV_WC_SUCCESS).byte_len, length);
		assert_pattern(b->buf, length, 2);

		pattern_fill(a->buf, length, 3);
		complete_send(a, IBV_WR_RDMA_WRITE, .length = length);
		complete_send(a, IBV_WR_RDMA_READ, .offset = LENGTH, .length = length);
		assert_pattern(a->buf + LENGTH, length, 3);
	}
}

static void dry_srq_is_waited_for(void **state)
{
	struct scene s = set_scene(state);

	pattern_fill(s.sender->buf, LENGTH, 1);
	post_send(s.sender, IBV_WR_SEND, .length = LENGTH);
	assert_quiet(s.sender);
	post_recv(s.owner, .length = LENGTH);
	expect_recv(s.owner, 0, IBV_WC_SUCCESS);
	assert_pattern(s.owner->buf, LENGTH, 1);
	expect_send(s.sender, 0, IBV_WC_SUCCESS);
}

static void wrong_key_fails_the_connection(void **state)
{
	struct scene s = set_scene(state);

	post_send(s.sender, IBV_WR_RDMA_WRITE, .length = 8, .rkey = ~s.owner->self.rkey);
	expect_send(s.sender, 0, IBV_WC_REM_ACCESS_ERR);
	wait_until(query_qp(s.target).qp_state == IBV_QPS_ERR);
}

static void stopped_process_is_waited_for(void **state)
{
	struct scene s = set_scene(state);

	post_recv(s.owner, .length = KIB);
	peer_stop(s.owner->peer);
	post_send(s.sender, IBV_WR_SEND, .length = KIB);
	sleep_ms(200);
	assert_quiet(s.sender);
	peer_continue(s.owner->peer);
	expect_send(s.sender, 0, IBV_WC_SUCCESS);
}

static void dead_process_fails_the_request(void **state)
{
	struct scene s = set_scene(state);

	assert_delivers(s.sender, s.owner);
	post_recv(s.owner, .length = KIB);
	peer_kill(s.owner->peer);
	post_send(s.sender, IBV_WR_SEND, .length = KIB);
	assert_int_not_equal(wait_cq(s.sender->send_cq).status, IBV_WC_SUCCESS);
}

static void queued_messages_fan_out_in_order(void **state)
{
	struct endpoint *owners[] = { with_srq(open_peer(), domain_fd),
				      with_srq(open_peer(), domain_fd),
				      with_srq(open_local(), domain_fd) };
	struct endpoint *a = connect_to(owners[0]);
	const size_t slot = 16 * KIB, count = 60;

	for (size_t id = 0; id < count; id++)
		post_recv(owners[id % 3], .id = id, .offset = id * slot, .length = slot);
	for (size_t id = 0; id < count; id++) {
		aim(a, owners[id % 3]);
		pattern_fill(a->buf + id * slot, id * 250, id);
		post_send(a, IBV_WR_SEND, .id = id, .offset = id * slot, .length = id * 250);
	}
	for (size_t id = 0; id < count; id++) {
		expect_send(a, id, IBV_WC_SUCCESS);
		expect_recv(owners[id % 3], id, IBV_WC_SUCCESS);
		assert_pattern(owners[id % 3]->buf + id * slot, id * 250, id);
	}
}

static void srq_outside_the_domain_is_denied(void **state)
{
	struct endpoint *stranger = with_srq(open_peer(), -1);
	uint32_t numbers[] = { stranger->self.srqn, stranger->self.srqn ^ 0x400000 };

	post_recv(stranger, .length = KIB);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		struct endpoint *a = connect_to(with_srq(open_peer(), domain_fd));

		a->remote.srqn = numbers[i];
		post_send(a, IBV_WR_SEND, .length = 8);
		expect_send(a, 0, IBV_WC_REM_ACCESS_ERR);
	}
	assert_quiet(stranger);
}

static struct ibv_qp *open_target(struct endpoint *e, uint32_t qpn)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = qpn,
		.xrcd = e->xrcd,
		.qp_type = IBV_QPT_XRC_RECV,
	};

	return ibv_open_qp(e->context, &attr);
}

/* Returns an endpoint of this process that has opened the target QP of @creator. */
static struct endpoint *share_target(struct endpoint *creator)
{
	struct endpoint *a = connect_to(creator), *b = with_srq(open_local(), domain_fd);

	assert_null(open_target(with_srq(open_local(), -1), creator->self.qpn));
	assert_null(open_target(b, a->self.qpn));
	replace_qp(b, open_target(b, creator->self.qpn));
	assert_int_equal(b->self.qpn, creator->self.qpn);
	aim(a, b);
	b->other = a;
	return b;
}

static void another_process_may_open_the_target(void **state)
{
	struct endpoint *creator = with_srq(open_peer(), domain_fd), *b = share_target(creator);

	assert_int_equal(query_qp(b).dest_qp_num, b->other->self.qpn);
	assert_delivers(b->other, b);
	destroy_qp(b);
	assert_delivers(b->other, b);
}

static void assert_target_has_gone(struct endpoint *b)
{
	assert_refused(open_target(b, b->other->remote.qpn), EINVAL);
	post_recv(b, .length = KIB);
	post_send(b->other, IBV_WR_SEND);
	expect_send(b->other, 0, IBV_WC_RETRY_EXC_ERR);
}

static void target_lives_while_anyone_has_a_handle(void **state)
{
	struct endpoint *creator =
		with_srq(*(bool *)*state ? open_peer() : open_local(), domain_fd);
	struct endpoint *b = share_target(creator);

	assert_delivers(b->other, b);
	close_endpoint(creator);
	assert_delivers(b->other, b);
	destroy_qp(b);
	assert_target_has_gone(b);
}

static void target_outlives_a_killed_creator(void **state)
{
	struct endpoint *creator = with_srq(open_peer(), domain_fd), *b = share_target(creator);
	struct endpoint *a = b->other;

	aim(a, creator);
	assert_delivers(a, creator);
	peer_kill(creator->peer);
	aim(a, b);
	assert_delivers(a, b);
	assert_state(b, IBV_QPS_RTS);
}

static void target_goes_with_its_last_process(void **state)
{
	struct endpoint *creator = with_srq(open_peer(), domain_fd), *b = share_target(creator);
	struct ibv_qp *handle;

	destroy_qp(b);
	peer_kill(creator->peer);
	wait_until(!(handle = open_target(b, creator->self.qpn)) || ibv_destroy_qp(handle));
	assert_target_has_gone(b);
}

static void any_handle_changes_the_target(void **state)
{
	struct endpoint *creator = with_srq(open_peer(), domain_fd), *b = share_target(creator);
	struct endpoint *a = b->other;

	assert_delivers(a, b);
	set_state(b, IBV_QPS_RESET);
	assert_state(creator, IBV_QPS_RESET);
	set_state(a, IBV_QPS_RESET);
	a->self.psn = 77;
	b->config.qp_access = IBV_ACCESS_REMOTE_WRITE;
	connect_pair(a, b);
	assert_int_equal(query_qp(creator).qp_access_flags, IBV_ACCESS_REMOTE_WRITE);
	assert_int_equal(query_qp(creator).rq_psn, 77);
	aim(a, creator);
	assert_delivers(a, creator);
	assert_int_equal(query_qp(b).rq_psn, query_qp(a).sq_psn);
}

static void every_handle_gets_the_events(void **state)
{
	struct endpoint *creator = with_srq(open_peer(), domain_fd), *b = share_target(creator);

	post_send(b->other, IBV_WR_RDMA_WRITE, .length = 8, .rkey = ~b->self.rkey);
	expect_send(b->other, 0, IBV_WC_REM_ACCESS_ERR);
	expect_event(b, IBV_EVENT_QP_ACCESS_ERR);
	expect_event(creator, IBV_EVENT_QP_ACCESS_ERR);
	wait_until(query_qp(creator).qp_state == IBV_QPS_ERR);
}

static void assert_status_says(const char *pattern)
{
	char command[100];

	snprintf(command, sizeof(command), "\"$VERBENA\" status | grep -q '%s'", pattern);
	assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c): it is our own text. */
}

static void fault_and_status_know_a_target_without_its_creator(void **state)
{
	struct endpoint *creator = with_srq(open_peer(), domain_fd), *b = share_target(creator);

	close_endpoint(creator);
	assert_status_says("Nothing is held up");
	fault("qp error %u", b->self.qpn);
	expect_event(b, IBV_EVENT_QP_FATAL);
	assert_state(b, IBV_QPS_ERR);
	assert_status_says("connected to .* is in ERR");
	post_send(b->other, IBV_WR_RDMA_WRITE, .length = 8);
	expect_send(b->other, 0, IBV_WC_RETRY_EXC_ERR);
}

/* Has the sender alone start again, from @psn. */
static void restart_sender(struct scene s, uint32_t psn)
{
	set_state(s.sender, IBV_QPS_RESET);
	s.sender->self.psn = psn;
	advance_qp(s.sender, IBV_QPS_RTS);
}

static void assert_psn_is_refused(struct scene s)
{
	post_recv(s.owner, .length = KIB);
	post_send(s.sender, IBV_WR_SEND);
	expect_send(s.sender, 0, IBV_WC_RETRY_EXC_ERR);
	assert_quiet(s.owner);
}

static void wrong_starting_psn_is_refused(void **state)
{
	struct scene s = set_scene(state);

	restart_sender(s, s.sender->self.psn + 5);
	assert_psn_is_refused(s);
}

static void psn_carries_over_from_another_process(void **state)
{
	struct scene s = set_scene(state);

	aim(s.sender, s.target);
	assert_delivers(s.sender, s.target);
	aim(s.sender, s.owner);
	restart_sender(s, query_qp(s.sender).sq_psn);
	assert_delivers(s.sender, s.owner);
	restart_sender(s, query_qp(s.sender).sq_psn + 5);
	assert_psn_is_refused(s);
}

static void domain_lives_while_a_process_holds_it(void **state)
{
	struct ibv_context *context = open_local()->context;
	struct endpoint *holder;
	struct ibv_xrcd *xrcd;

	holder = with_srq(open_peer(), domain_fd);
	assert_null(open_domain(context, domain_fd, O_CREAT | O_EXCL));
	xrcd = open_domain(context, domain_fd, 0);
	assert_non_null(xrcd);
	assert_int_equal(ibv_close_xrcd(xrcd), 0);

	peer_kill(holder->peer);
	wait_until(xrcd = open_domain(context, domain_fd, O_CREAT | O_EXCL));
	assert_int_equal(ibv_close_xrcd(xrcd), 0);
	assert_null(open_domain(context, domain_fd, 0));
}

static void domain_in_use_is_busy(void **state)
{
	struct endpoint *b = with_srq(open_local(), -1);

	assert_int_equal(ibv_close_xrcd(b->xrcd), EBUSY);
	destroy_qp(b);
	assert_int_equal(ibv_destroy_cq(b->recv_cq), EBUSY);
	assert_delivers(connect_to(b), b);
}

#define ON_BOTH(function)                                  \
	CASE_WITH(function, "together", &(bool){ false }), \
		CASE_WITH(function, "apart", &(bool){ true })

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		ON_BOTH(every_opcode_reaches_the_srqs_process),
		ON_BOTH(dry_srq_is_waited_for),
		ON_BOTH(wrong_key_fails_the_connection),
		ON_BOTH(stopped_process_is_waited_for),
		ON_BOTH(dead_process_fails_the_request),
		CASE(queued_messages_fan_out_in_order),
		CASE(srq_outside_the_domain_is_denied),
		CASE(another_process_may_open_the_target),
		ON_BOTH(target_lives_while_anyone_has_a_handle),
		CASE(target_outlives_a_killed_creator),
		CASE(target_goes_with_its_last_process),
		CASE(any_handle_changes_the_target),
		CASE(every_handle_gets_the_events),
		CASE(fault_and_status_know_a_target_without_its_creator),
		ON_BOTH(wrong_starting_psn_is_refused),
		ON_BOTH(psn_carries_over_from_another_process),
		CASE(domain_lives_while_a_process_holds_it),
		CASE(domain_in_use_is_busy),
	};

	domain_fd = fileno(tmpfile());
	return RUN_CASES(cases, argc, argv);
}
