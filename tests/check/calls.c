/* The checker's rules about calls that fail. */
#include <fcntl.h>

#include "scenario.h"

static void qp_without_a_cq(bool wrong)
{
	struct endpoint *a = open_local();
	struct ibv_qp_init_attr attr = qp_init_attributes(a);
	struct ibv_qp *qp;

	if (wrong)
		attr.recv_cq = NULL;
	qp = ibv_create_qp(a->pd, &attr);
	fails_if(wrong, EINVAL, qp ? ibv_destroy_qp(qp) : errno);
}

static void too_many_sges_for_the_device(bool wrong)
{
	struct endpoint *a = open_local();
	struct ibv_qp_init_attr attr = qp_init_attributes(a);
	struct ibv_qp *qp;

	attr.cap.max_send_sge = (uint32_t)query_device(a->context).max_sge + wrong;
	qp = ibv_create_qp(a->pd, &attr);
	fails_if(wrong, EINVAL, qp ? ibv_destroy_qp(qp) : errno);
}

static void raw_packet_qp(bool wrong)
{
	struct endpoint *a = open_local();
	struct ibv_qp_init_attr attr = qp_init_attributes(a);
	struct ibv_qp *qp;

	attr.qp_type = wrong ? IBV_QPT_RAW_PACKET : IBV_QPT_UD;
	qp = ibv_create_qp(a->pd, &attr);
	fails_if(wrong, EOPNOTSUPP, qp ? ibv_destroy_qp(qp) : errno);
}

static void xrc_domain_of_a_closed_file(bool wrong)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
					   wrong ? 999 : -1, O_CREAT };
	struct ibv_xrcd *xrcd = ibv_open_xrcd(open_local()->context, &attr);

	fails_if(wrong, EBADF, xrcd ? ibv_close_xrcd(xrcd) : errno);
}

static void destroy_parents_qp(struct peer *test, void *endpoint)
{
	fails_if(true, EIO, ibv_destroy_qp(((struct endpoint *)endpoint)->qp));
}

static void use_parents_context(struct peer *test, void *endpoint)
{
	struct ibv_context *context = ((struct endpoint *)endpoint)->context;

	assert_int_equal(ibv_destroy_cq(ibv_create_cq(context, 1, NULL, NULL, 0)), 0);
	assert_int_equal(ibv_close_device(context), 0);
}

static void child_uses_its_parents_qp(bool wrong)
{
	peer_join(peer_start(wrong ? destroy_parents_qp : use_parents_context, open_local()));
}

static void cq_destroyed_before_its_qp(bool wrong)
{
	struct endpoint *a = open_local();

	if (!wrong)
		destroy_qp(a);
	fails_if(wrong, EBUSY, ibv_destroy_cq(a->send_cq));
	if (!wrong)
		a->send_cq = NULL;
}

static void wrong_gid_index(bool wrong)
{
	struct endpoint *a = open_local(.type = IBV_QPT_UD);
	struct ibv_ah_attr attr = { .is_global = 1,
				    .grh.sgid_index = wrong ? 200 : 0,
				    .port_num = PORT };

	a->ah = ibv_create_ah(a->pd, &attr);
	fails_if(wrong, EINVAL, a->ah ? 0 : errno);
}

static void address_on_ethernet(struct peer *test, void *wrong)
{
	struct ibv_ah_attr attr = { .is_global = !*(bool *)wrong, .port_num = PORT };
	struct endpoint *a;

	use_roce("ethernet", 0);
	a = open_local(.type = IBV_QPT_UD);

	assert_int_equal(ibv_query_gid(a->context, PORT, 0, &attr.grh.dgid), 0);
	a->ah = ibv_create_ah(a->pd, &attr);
	fails_if(*(bool *)wrong, EINVAL, a->ah ? 0 : errno);
}

static void no_grh_on_roce(bool wrong)
{
	peer_join(peer_start(address_on_ethernet, &wrong));
}

static void query_beyond_the_ports(bool wrong)
{
	struct ibv_port_attr attr;

	fails_if(wrong, EINVAL, ibv_query_port(open_local()->context, wrong ? 9 : PORT, &attr));
}

static struct endpoint *in_state(enum ibv_qp_state state)
{
	struct endpoint *a = open_local();

	introduce(a, a);
	advance_qp(a, state);
	return a;
}

static void skipped_state(bool wrong)
{
	struct endpoint *a = in_state(wrong ? IBV_QPS_INIT : IBV_QPS_RTR);

	fails_if(wrong, EINVAL,
		 modify_qp(a, qp_attributes(a, IBV_QPS_RTS),
			   required_mask(IBV_QPT_RC, IBV_QPS_RTS)));
}

static void attribute_missing(bool wrong)
{
	struct endpoint *a = in_state(IBV_QPS_INIT);
	int mask = required_mask(IBV_QPT_RC, IBV_QPS_RTR) & ~(wrong ? IBV_QP_RQ_PSN : 0);

	fails_if(wrong, EINVAL, modify_qp(a, qp_attributes(a, IBV_QPS_RTR), mask));
}

static void retry_count_too_large(bool wrong)
{
	struct endpoint *a = in_state(IBV_QPS_RTR);
	struct ibv_qp_attr attr = qp_attributes(a, IBV_QPS_RTS);

	attr.retry_cnt = 7 + wrong;
	assert_int_equal(modify_qp(a, attr, required_mask(IBV_QPT_RC, IBV_QPS_RTS)), 0);
	assert_int_equal(query_qp(a).retry_cnt, wrong ? 0 : 7);
}

static void send_before_rts(bool wrong)
{
	fails_if(wrong, EINVAL,
		 try_send(in_state(wrong ? IBV_QPS_RTR : IBV_QPS_RTS), IBV_WR_RDMA_WRITE));
}

static void read_on_uc(bool wrong)
{
	struct endpoint *a = open_pair(.type = wrong ? IBV_QPT_UC : IBV_QPT_RC);

	/* The ibv_wr_*() calls of a QP are only those of its type. */
	fails_if(wrong && a->config.extended, EINVAL, try_send(a, IBV_WR_RDMA_READ, .length = 8));
	if (!wrong || !a->config.extended)
		sent_unless(wrong, LOC_QP_OP_ERR, a);
}

static void read_with_a_depth_of_zero(bool wrong)
{
	struct endpoint *a = open_pair(.max_rd_atomic = !wrong);

	complete_send(a, IBV_WR_RDMA_READ, .length = 8);
}

static void too_many_sges_for_the_qp(bool wrong)
{
	struct endpoint *a = open_pair(.max_sge = 2);
	struct ibv_sge sges[] = { piece_of(a, 0, 8), piece_of(a, 8, 8), piece_of(a, 16, 8) };

	fails_if(wrong, EINVAL,
		 try_send(a, IBV_WR_RDMA_WRITE, .sg_list = sges, .num_sge = 2 + wrong));
	complete_send(a, IBV_WR_RDMA_WRITE);
}

static void too_much_inline(bool wrong)
{
	struct endpoint *a = open_pair(.max_inline = 64);

	fails_if(wrong, EINVAL,
		 try_send(a, IBV_WR_RDMA_WRITE, .length = a->cap.max_inline_data + wrong,
			  .flags = IBV_SEND_INLINE, .unsignaled = true));
	complete_send(a, IBV_WR_RDMA_WRITE);
}

static void completion_not_polled(bool wrong)
{
	struct endpoint *a = open_pair(.send_depth = 1);

	post_send(a, IBV_WR_RDMA_WRITE);
	if (!wrong)
		expect_send(a, 0, IBV_WC_SUCCESS);
	fails_if(wrong, ENOMEM, try_send(a, IBV_WR_RDMA_WRITE));
	expect_send(a, 0, IBV_WC_SUCCESS);
}

static void nothing_signaled(bool wrong)
{
	struct endpoint *a = open_pair(.send_depth = 2);

	post_send(a, IBV_WR_RDMA_WRITE, .unsignaled = true);
	post_send(a, IBV_WR_RDMA_WRITE, .unsignaled = wrong);
	if (!wrong)
		expect_send(a, 0, IBV_WC_SUCCESS);
	fails_if(wrong, ENOMEM, try_send(a, IBV_WR_RDMA_WRITE));
}

static void one_receive_too_many(bool wrong)
{
	struct endpoint *a = open_pair(.recv_depth = wrong ? 1 : 2);

	post_recv(a, .length = 8);
	fails_if(wrong, ENOMEM, try_recv(a, .length = 8));
}

static void remote_write_alone(bool wrong)
{
	struct endpoint *a = open_local();

	a->extra_mr = ibv_reg_mr(a->pd, a->buf, 8,
				 IBV_ACCESS_REMOTE_WRITE | (wrong ? 0 : IBV_ACCESS_LOCAL_WRITE));
	fails_if(wrong, EINVAL, a->extra_mr ? 0 : errno);
}

static void constant_registered_for_writing(bool wrong)
{
	static const char constant[] = "read-only";
	struct endpoint *a = open_local();

	a->extra_mr = ibv_reg_mr(a->pd, (void *)constant, sizeof(constant),
				 wrong ? IBV_ACCESS_LOCAL_WRITE : 0);
	fails_if(wrong, EFAULT, a->extra_mr ? 0 : errno);
}

static void all_packets_dropped_on_request(bool wrong)
{
	struct endpoint *a;

	setenv("VERBENA_FAULT", wrong ? "drop=100%" : "duplicate=100%", 1);
	setenv("VERBENA_SEED", "1", 1);
	a = connect_pair(open_local(.timeout = 1), open_local());
	unsetenv("VERBENA_FAULT");
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	sent_unless(wrong, RETRY_EXC_ERR, a);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SCENARIO(qp_without_a_cq, "error", "bad-argument",
			 "ibv_create_qp: *receive CQ*(EINVAL); ; called"),
		SCENARIO(too_many_sges_for_the_device, "warning", "device-limit",
			 "max_send_sge is 33"),
		SCENARIO(raw_packet_qp, "warning", "unsupported", "no QP type 8"),
		SCENARIO(xrc_domain_of_a_closed_file, "warning", "call-failed",
			 "ibv_open_xrcd: *999"),
		SCENARIO(all_packets_dropped_on_request, "warning", "injected-fault",
			 "--fault was losing packets"),
		SCENARIO(child_uses_its_parents_qp, "warning", "forked-child", "ibv_destroy_qp"),
		SCENARIO(cq_destroyed_before_its_qp, "error", "object-busy",
			 "ibv_destroy_cq: this CQ*such as this QP*; called; QP created"),
		SCENARIO(wrong_gid_index, "error", "port-index", "GID index is 200"),
		SCENARIO(query_beyond_the_ports, "warning", "port-index",
			 "ibv_query_port: port_num is 9"),
		SCENARIO(no_grh_on_roce, "error", "roce-grh", "ibv_create_ah: is_global is 0"),
		SCENARIO(skipped_state, "error", "qp-transition",
			 "from INIT to RTS*; called; QP modified"),
		SCENARIO(attribute_missing, "error", "qp-attr-mask", "needs IBV_QP_RQ_PSN"),
		SCENARIO(retry_count_too_large, "error", "qp-attr-range",
			 "ibv_modify_qp: *IBV_QP_RETRY_CNT is 8*becomes 0"),
		SCENARIO(send_before_rts, "error", "qp-not-ready", "before it is in RTS"),
		SCENARIO(read_on_uc, "error", "wr-opcode", "no opcode 4"),
		SCENARIO(read_with_a_depth_of_zero, "warning", "rd-atomic-zero",
			 "; posted; QP modified"),
		SCENARIO(too_many_sges_for_the_qp, "error", "wr-sge-count",
			 "num_sge is 3*; called; QP modified; QP created"),
		SCENARIO(too_much_inline, "error", "wr-inline", "65 inline bytes"),
		SCENARIO(completion_not_polled, "warning", "sq-full", "depth 1 is full"),
		SCENARIO(nothing_signaled, "warning", "sq-unsignaled", "all 2 requests"),
		SCENARIO(one_receive_too_many, "warning", "rq-full", "ibv_post_recv: *depth 1"),
		SCENARIO(remote_write_alone, "error", "mr-access-flags", "ibv_reg_mr: "),
		SCENARIO(constant_registered_for_writing, "warning", "mr-bad-memory",
			 "not writable"),
	};

	return RUN_CASES(cases, argc, argv);
}
