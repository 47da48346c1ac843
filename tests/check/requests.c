/* The checker's rules about requests that fail, and about two ends that disagree. */
#include <fcntl.h>

#include "scenario.h"

#define IMPATIENT .timeout = 8, .retry_cnt = 1

static void datagram_beyond_the_mtu(bool wrong)
{
	struct endpoint *a = open_pair(.type = IBV_QPT_UD);

	post_recv(a->other, .length = 5000);
	post_send(a, IBV_WR_SEND, .length = 4096 + wrong);
	sent_unless(wrong, LOC_LEN_ERR, a);
}

static void receive_one_byte_short(bool wrong)
{
	struct endpoint *a = open_pair(.srq = true);

	post_recv(a->other, .length = 64 - wrong);
	post_send(a, IBV_WR_SEND, .length = 64);
	sent_unless(wrong, REM_INV_REQ_ERR, a);
}

static void no_room_for_the_grh(bool wrong)
{
	struct endpoint *a = open_pair(.type = IBV_QPT_UD);

	post_recv(a->other, .length = wrong ? 64 : 64 + GRH_SIZE);
	complete_send(a, IBV_WR_SEND, .length = 64);
	expect_recv(a->other, 0, wrong ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS);
}

static void qp_forbids_writes(bool wrong)
{
	struct endpoint *a = open_pair(.qp_access = wrong ? 0 : IBV_ACCESS_REMOTE_WRITE);

	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	sent_unless(wrong, REM_INV_REQ_ERR, a);
}

static void responder_allows_no_reads(bool wrong)
{
	struct endpoint *a = open_pair(.max_rd_atomic = 1, .max_dest_rd_atomic = !wrong);

	post_send(a, IBV_WR_RDMA_READ, .length = 8);
	sent_unless(wrong, REM_INV_REQ_ERR, a);
}

static void atomic_off_by_four(bool wrong)
{
	struct endpoint *a = open_pair();

	post_send(a, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .remote_offset = wrong ? 4 : 8);
	sent_unless(wrong, REM_INV_REQ_ERR, a);
}

/* Returns a sender that has been introduced to a target, and its SRQ, in this process. */
static struct endpoint *open_xrc_ends(void)
{
	struct endpoint *a = open_local(.type = IBV_QPT_XRC_SEND, .timeout = 8), *b = open_local();
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					     O_CREAT };
	struct ibv_srq_init_attr_ex srq = {
		.attr = { 1, 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = b->pd,
		.xrcd = b->xrcd = ibv_open_xrcd(b->context, &domain),
		.cq = b->recv_cq,
	};
	struct ibv_qp_init_attr_ex target = { .qp_type = IBV_QPT_XRC_RECV,
					      .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					      .xrcd = b->xrcd };

	b->srq = ibv_create_srq_ex(b->context, &srq);
	assert_int_equal(ibv_get_srq_num(b->srq, &b->self.srqn), 0);
	replace_qp(b, ibv_create_qp_ex(b->context, &target));
	introduce(a, b);
	return a;
}

static void wrong_psn_for_an_xrc_target(bool wrong)
{
	struct endpoint *a = open_xrc_ends();

	advance_qp(a->other, IBV_QPS_RTS);
	a->self.psn += wrong;
	advance_qp(a, IBV_QPS_RTS);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	sent_unless(wrong, RETRY_EXC_ERR, a);
}

static void wrong_srq_number(bool wrong)
{
	struct endpoint *a = open_xrc_ends();

	connect_pair(a, a->other);
	a->remote.srqn += wrong;
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	sent_unless(wrong, REM_ACCESS_ERR, a);
}

static void no_receive_and_few_retries(bool wrong)
{
	struct endpoint *a = open_pair(.rnr_retry = 2);

	if (!wrong)
		post_recv(a->other);
	post_send(a, IBV_WR_SEND);
	sent_unless(wrong, RNR_RETRY_EXC_ERR, a);
}

static void one_completion_too_many(bool wrong)
{
	struct endpoint *a = open_pair(.cq_depth = wrong ? 1 : 2);

	post_recv(a);
	post_recv(a);
	post_send(a->other, IBV_WR_SEND, .unsignaled = true);
	complete_send(a->other, IBV_WR_SEND);
}

static void opcode_of_a_flushed_request(bool wrong)
{
	struct endpoint *a = open_local();
	struct ibv_cq_ex *cq =
		ibv_create_cq_ex(a->context, &(struct ibv_cq_init_attr_ex){ .cqe = 1 });
	struct ibv_qp_init_attr attr = qp_init_attributes(a);

	attr.recv_cq = ibv_cq_ex_to_cq(cq);
	replace_qp(a, ibv_create_qp(a->pd, &attr));
	advance_qp(a, IBV_QPS_INIT);
	post_recv(a);
	set_state(a, IBV_QPS_ERR);
	assert_int_equal(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }), 0);
	assert_int_equal(ibv_wc_read_qp_num(cq), a->qp->qp_num);
	if (wrong)
		assert_int_not_equal(ibv_wc_read_opcode(cq), IBV_WC_RECV);
	ibv_end_poll(cq);
	destroy_qp(a);
	assert_int_equal(ibv_destroy_cq(attr.recv_cq), 0);
}

static struct endpoint *introduced(void)
{
	struct endpoint *a = open_local(IMPATIENT, .psn = 500);

	introduce(a, open_peer(IMPATIENT));
	return a;
}

static void connect_and_write(struct endpoint *a, bool wrong)
{
	advance_qp(a, IBV_QPS_RTS);
	advance_qp(a->other, IBV_QPS_RTS);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	sent_unless(wrong, RETRY_EXC_ERR, a);
}

static void peer_expects_an_earlier_psn(bool wrong)
{
	struct endpoint *a = introduced();

	a->other->remote.psn = wrong ? 0 : 500;
	connect_and_write(a, wrong);
}

static void peer_expects_a_later_psn(bool wrong)
{
	struct endpoint *a = introduced();

	a->other->remote.psn += wrong ? 100 : 0;
	connect_and_write(a, wrong);
}

static void qp_number_of_nobody(bool wrong)
{
	struct endpoint *a = introduced();

	a->remote.qpn ^= wrong ? 0x800000 : 0;
	connect_and_write(a, wrong);
}

static void qp_number_off_by_one(bool wrong)
{
	struct endpoint *a = introduced();

	a->remote.qpn += wrong;
	connect_and_write(a, wrong);
}

static void peer_answers_another_qp(bool wrong)
{
	struct endpoint *a = introduced();

	a->other->remote.qpn += wrong;
	connect_and_write(a, wrong);
}

static void wrong_lid(bool wrong)
{
	struct endpoint *a = introduced();

	a->remote.lid += wrong;
	connect_and_write(a, wrong);
}

static void peer_has_the_wrong_lid(bool wrong)
{
	struct endpoint *a = introduced();

	a->other->remote.lid += wrong;
	connect_and_write(a, wrong);
}

static void different_mtus(bool wrong)
{
	struct endpoint *a = connect_pair(open_local(.mtu = IBV_MTU_2048),
					  open_peer(.mtu = wrong ? IBV_MTU_1024 : IBV_MTU_2048));

	post_send(a, IBV_WR_RDMA_WRITE, .length = 1025);
	sent_unless(wrong, REM_INV_REQ_ERR, a);
}

/* A peer that is late, but within the retries, is no mistake. */
static void peer_stays_in_init(bool wrong)
{
	struct endpoint *a = open_local(.timeout = wrong ? 8 : 17);

	introduce(a, open_peer());
	advance_qp(a, IBV_QPS_RTS);
	advance_qp(a->other, IBV_QPS_INIT);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	if (!wrong) {
		sleep_ms(QUIET_MS);
		advance_qp(a->other, IBV_QPS_RTR);
	}
	sent_unless(wrong, RETRY_EXC_ERR, a);
}

static void peer_killed(bool wrong)
{
	struct endpoint *a = warm_up(open_pair(IMPATIENT));

	if (wrong)
		peer_kill(a->other->peer);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	sent_unless(wrong, RETRY_EXC_ERR, a);
}

static void peer_destroys_its_qp(bool wrong)
{
	struct endpoint *a = open_pair(IMPATIENT);

	if (wrong)
		destroy_qp(a->other);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	sent_unless(wrong, RETRY_EXC_ERR, a);
}

static void wrong_qkey(bool wrong)
{
	struct endpoint *a = open_pair(.type = IBV_QPT_UD);

	post_recv(a->other, .length = 100);
	complete_send(a, IBV_WR_SEND, .qkey = QKEY + wrong);
	if (wrong)
		complete_send(a, IBV_WR_SEND);
	expect_recv(a->other, 0, IBV_WC_SUCCESS);
}

static void datagram_finds_no_receive(bool wrong)
{
	struct endpoint *a = open_pair(.type = IBV_QPT_UD);

	if (!wrong)
		post_recv(a->other, .length = 100);
	complete_send(a, IBV_WR_SEND);
	assert_state(a->other, IBV_QPS_RTS);
}

/* The peer is this program again, without the checker. It has a QP in @state, and sends nothing. */
static void serve_unchecked(enum ibv_qp_state state)
{
	struct endpoint *b = open_local();

	assert_int_equal(write(STDIN_FILENO, &b->self, sizeof(b->self)), sizeof(b->self));
	assert_int_equal(read(STDIN_FILENO, &b->remote, sizeof(b->remote)), sizeof(b->remote));
	advance_qp(b, state);
	assert_int_equal(write(STDIN_FILENO, &state, sizeof(state)), sizeof(state));
	while (read(STDIN_FILENO, &state, sizeof(state)) > 0)
		;
}

static void exec_unchecked(struct peer *test, void *role)
{
	setenv("VERBENA_CHECK", "off", 1);
	dup2(test->fd, STDIN_FILENO);
	execl("/proc/self/exe", "requests", (const char *)role, NULL);
}

static struct endpoint *open_to_unchecked(const char *role)
{
	struct endpoint *a = open_local(IMPATIENT);
	struct peer *peer = peer_start(exec_unchecked, (void *)role);
	enum ibv_qp_state state;

	peer_receive(peer, &a->remote, sizeof(a->remote));
	peer_send(peer, &a->self, sizeof(a->self));
	peer_receive(peer, &state, sizeof(state));
	advance_qp(a, IBV_QPS_RTS);
	return a;
}

static void unchecked_peer_refuses(bool wrong)
{
	struct endpoint *a = open_to_unchecked("--ready");

	post_send(a, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = MIB - 8 + wrong);
	sent_unless(wrong, REM_ACCESS_ERR, a);
}

static void unchecked_peer_is_silent(bool wrong)
{
	struct endpoint *a = open_to_unchecked(wrong ? "--unready" : "--ready");

	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	sent_unless(wrong, RETRY_EXC_ERR, a);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SCENARIO(datagram_beyond_the_mtu, "error", "wr-length",
			 "4097 bytes, not at most 4096"),
		SCENARIO(receive_one_byte_short, "error", "recv-too-short",
			 "ibv_post_send: the peer's *64 bytes*has 63"),
		SCENARIO(no_room_for_the_grh, "error", "ud-grh-room",
			 "ibv_post_recv: *104 bytes*; posted"),
		SCENARIO(qp_forbids_writes, "error", "qp-access",
			 "lack IBV_ACCESS_REMOTE_WRITE*QP modified"),
		SCENARIO(responder_allows_no_reads, "error", "rd-atomic-exceeded",
			 "max_dest_rd_atomic, 0"),
		SCENARIO(atomic_off_by_four, "error", "atomic-misaligned", "4 is not 8 aligned"),
		SCENARIO(wrong_psn_for_an_xrc_target, "error", "psn-mismatch", "expects"),
		SCENARIO(wrong_srq_number, "error", "xrc-srq-unknown", "has no SRQ"),
		SCENARIO(no_receive_and_few_retries, "error", "rnr-retry-exceeded",
			 "receive queue is empty*rnr_retry is 2"),
		SCENARIO(one_completion_too_many, "error", "cq-overrun",
			 "all 1 entries*CQ created"),
		SCENARIO(opcode_of_a_flushed_request, "warning", "wc-undefined-field",
			 "ibv_wc_read_opcode"),
		SCENARIO(peer_expects_an_earlier_psn, "error", "psn-mismatch",
			 "from PSN 500, but *expects 0;"),
		SCENARIO(peer_expects_a_later_psn, "error", "psn-mismatch",
			 "from PSN 500, but *expects 600;"),
		SCENARIO(qp_number_of_nobody, "error", "qpn-mismatch",
			 "no process has that QP number"),
		SCENARIO(qp_number_off_by_one, "error", "qpn-mismatch", "no such QP"),
		SCENARIO(peer_answers_another_qp, "error", "qpn-mismatch", "not to this one"),
		SCENARIO(wrong_lid, "error", "address-mismatch", "another LID"),
		SCENARIO(peer_has_the_wrong_lid, "error", "address-mismatch",
			 "the peer's *connected to LID"),
		SCENARIO(different_mtus, "error", "mtu-mismatch",
			 "MTU 2048 do not fit path MTU 1024"),
		SCENARIO(peer_stays_in_init, "error", "peer-not-ready", "is in INIT"),
		SCENARIO(peer_killed, "warning", "peer-gone", "has ended"),
		SCENARIO(peer_destroys_its_qp, "warning", "peer-gone",
			 "has been destroyed*QP destroyed"),
		SCENARIO(wrong_qkey, "error", "qkey-mismatch",
			 "0x11223345: this QP's is 0x11223344"),
		SCENARIO(datagram_finds_no_receive, "warning", "message-dropped",
			 "no receive is posted"),
		SCENARIO(unchecked_peer_refuses, "error", "completion-failed",
			 "remote access error"),
		SCENARIO(unchecked_peer_is_silent, "warning", "retry-exceeded", "gave up on PSN"),
	};

	if (argc == 2 && (!strcmp(argv[1], "--ready") || !strcmp(argv[1], "--unready"))) {
		serve_unchecked(strcmp(argv[1], "--ready") ? IBV_QPS_INIT : IBV_QPS_RTR);
		return 0;
	}
	return RUN_CASES(cases, argc, argv);
}
