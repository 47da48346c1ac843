/* Under each profile, what the device reports can be used, and no more. */
#include <fcntl.h>

#include "harness.h"

#define OK IBV_WC_SUCCESS

/* What no query reports, as worked out from each driver's source. */
static const struct card {
	const char *name;
	uint32_t max_inline, max_inline_ud, deepest, deepest_with_inline;
	struct ibv_qp_cap granted; /* For 100 requests of one SGE each way. */
	int cqe; /* For 100. */
	int full, oversized_send, oversized_receive, early_send, early_receive;
	enum ibv_wc_status empty_write, empty_sge;
	uint32_t flush_code, access_code;
	bool is_irdma, has_extended_cq, has_extended_qp;
} cards[] = {
	/* clang-format off */
	{ "verbena0", 1024, 1024, 32768, 32768, { 100, 100, 1, 1, 32 }, 100,
	  ENOMEM, EINVAL, EINVAL, EINVAL, EINVAL, OK, OK, 0, 0, false, true, true },
	{ "mthca0", 460, 428, 16384, 16384, { 128, 128, 2, 1, 28 }, 127,
	  -1, -1, -1, 0, 0, IBV_WC_LOC_QP_OP_ERR, IBV_WC_LOC_LEN_ERR, 0, 0, false, false, false },
	{ "mlx4_0", 928, 900, 16351, 16351, { 223, 128, 2, 1, 28 }, 127,
	  ENOMEM, ENOMEM, ENOMEM, 0, 0, OK, IBV_WC_LOC_LEN_ERR, 0xf9, 0x88, false, true, false },
	{ "mlx5_0", 828, 512, 8192, 2048, { 128, 128, 1, 1, 60 }, 127,
	  ENOMEM, ENOMEM, EINVAL, ENOMEM, EINVAL, OK, OK, 0xf9, 0x88, false, true, true },
	{ "irdma0", 101, 101, 8127, 8127, { 127, 127, 1, 1, 0 }, 100,
	  ENOMEM, EINVAL, EINVAL, 0, 0, OK, OK, 0x10001, 0x10003, true, true, false },
	/* clang-format on */
};

static const struct card *card;
static struct ibv_device_attr_ex extended;
static struct ibv_device_attr device;

#define READS .max_rd_atomic = device.max_qp_rd_atom, .max_dest_rd_atomic = device.max_qp_rd_atom

/* Asserts that @create works just if the device @has the feature. */
#define assert_offered(has, create, destroy)                 \
	do {                                                 \
		void *made = create;                         \
                                                             \
		assert_int_equal(made != NULL, !!(has));     \
		if (made)                                    \
			assert_int_equal(destroy(made), 0);  \
		else                                         \
			assert_int_equal(errno, EOPNOTSUPP); \
	} while (0)

/* Asserts that @field, which is in @init, can be @most and no more. Then restores @init. */
static void assert_capacity(struct endpoint *e, struct ibv_qp_init_attr *init, uint32_t *field,
			    uint32_t most)
{
	struct ibv_qp *qp;

	*field = most + 1;
	assert_refused(ibv_create_qp(e->pd, init), EINVAL);
	*field = most;
	qp = ibv_create_qp(e->pd, init);
	assert_non_null(qp);
	assert_true(*field >= most);
	assert_true(init->cap.max_inline_data <= card->max_inline);
	assert_int_equal(ibv_destroy_qp(qp), 0);
	*init = qp_init_attributes(e);
}

static void queue_sizes(void **state)
{
	struct endpoint *a = open_local();
	struct ibv_qp_init_attr init = qp_init_attributes(a);
	struct ibv_cq *cq = ibv_create_cq(a->context, device.max_cqe, NULL, NULL,
					  a->context->num_comp_vectors - 1);

	assert_capacity(a, &init, &init.cap.max_send_sge, device.max_sge);
	assert_capacity(a, &init, &init.cap.max_recv_sge, device.max_sge);
	assert_capacity(a, &init, &init.cap.max_send_wr, card->deepest);
	assert_capacity(a, &init, &init.cap.max_recv_wr, device.max_qp_wr);
	assert_capacity(a, &init, &init.cap.max_inline_data, card->max_inline);
	init.cap.max_inline_data = card->max_inline;
	assert_capacity(a, &init, &init.cap.max_send_wr, card->deepest_with_inline);
	init.qp_type = IBV_QPT_UD;
	assert_capacity(a, &init, &init.cap.max_inline_data, card->max_inline_ud);
	assert_non_null(cq);
	assert_int_equal(ibv_resize_cq(cq, device.max_cqe + 1), EINVAL);
	assert_int_equal(ibv_destroy_cq(cq), 0);
	assert_refused(ibv_create_cq(a->context, device.max_cqe + 1, NULL, NULL, 0), EINVAL);
	assert_refused(ibv_create_cq(a->context, 1, NULL, NULL, a->context->num_comp_vectors),
		       EINVAL);
}

static void what_is_reported_back_can_be_used(void **state)
{
	struct endpoint *a =
		open_pair(READS, .send_depth = 100, .recv_depth = 100, .cq_depth = 100);
	size_t room = a->cap.max_inline_data;

	assert_memory_equal(&a->cap, &card->granted, sizeof(a->cap));
	assert_int_equal(a->send_cq->cqe, card->cqe);
	pattern_fill(a->buf, room, 1);
	post_recv(a->other, .length = MIB);
	complete_send(a, IBV_WR_SEND, .length = room, .flags = IBV_SEND_INLINE);
	expect_recv(a->other, 0, IBV_WC_SUCCESS);
	assert_pattern(a->other->buf, room, 1);
	assert_int_equal(try_send(a, IBV_WR_SEND, .length = room + 1, .flags = IBV_SEND_INLINE),
			 card->oversized_send);
}

static void number_of_cqs(void **state)
{
	struct ibv_context *context = open_device();

	for (int i = 0; i < device.max_cq; i++)
		assert_non_null(ibv_create_cq(context, 1, NULL, NULL, 0));
	assert_refused(ibv_create_cq(context, 1, NULL, NULL, 0), ENOMEM);
	assert_int_equal(ibv_close_device(context), 0);
}

static void srq_sizes(void **state)
{
	struct endpoint *a = open_local();
	struct ibv_srq_init_attr init = { .attr = { device.max_srq_wr, device.max_srq_sge, 0 } };
	struct ibv_srq *srq = ibv_create_srq(a->pd, &init);

	if (!device.max_srq) {
		assert_null(srq);
		assert_int_equal(errno, EOPNOTSUPP);
		return;
	}
	assert_non_null(srq);
	assert_int_equal(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 8 }, IBV_SRQ_MAX_WR),
			 device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE ? 0 : EINVAL);
	assert_int_equal(ibv_destroy_srq(srq), 0);
	init.attr = (struct ibv_srq_attr){ device.max_srq_wr + 1, 1, 0 };
	assert_refused(ibv_create_srq(a->pd, &init), EINVAL);
	init.attr = (struct ibv_srq_attr){ 1, device.max_srq_sge + 1, 0 };
	assert_refused(ibv_create_srq(a->pd, &init), EINVAL);
}

static void path_mtu_and_read_depths(void **state)
{
	struct endpoint *a = open_local(READS);
	struct ibv_qp_attr attr;

	introduce(a, open_local(READS));
	advance_qp(a, IBV_QPS_INIT);
	attr = qp_attributes(a, IBV_QPS_RTR);
	attr.path_mtu++;
	assert_int_equal(modify_qp(a, attr, required_mask(IBV_QPT_RC, IBV_QPS_RTR)), EINVAL);
	attr = qp_attributes(a, IBV_QPS_RTR);
	attr.max_dest_rd_atomic++;
	assert_int_equal(modify_qp(a, attr, required_mask(IBV_QPT_RC, IBV_QPS_RTR)), EINVAL);
	attr = qp_attributes(a, IBV_QPS_RTR);
	attr.ah_attr.is_global = 0;
	assert_int_equal(modify_qp(a, attr, required_mask(IBV_QPT_RC, IBV_QPS_RTR)),
			 a->port.link_layer == IBV_LINK_LAYER_ETHERNET ? EINVAL : 0);
	advance_qp(a, IBV_QPS_RTR);
	attr = qp_attributes(a, IBV_QPS_RTS);
	attr.max_rd_atomic = device.max_qp_init_rd_atom + 1;
	assert_int_equal(modify_qp(a, attr, required_mask(IBV_QPT_RC, IBV_QPS_RTS)), EINVAL);
	attr.max_rd_atomic--;
	assert_int_equal(modify_qp(a, attr, required_mask(IBV_QPT_RC, IBV_QPS_RTS)), 0);
}

static void widest_read(void **state)
{
	struct endpoint *a = open_pair(READS, .max_sge = device.max_sge);
	struct ibv_sge pieces[MAX_PIECES];

	for (size_t i = 0; i < ARRAY_SIZE(pieces); i++)
		pieces[i] = piece_of(a, 8 * i, 8);
	pattern_fill(a->other->buf, KIB, 1);
	complete_send(a, IBV_WR_RDMA_READ, .sg_list = pieces, .num_sge = device.max_sge_rd);
	assert_pattern(a->buf, (size_t)8 * device.max_sge_rd, 1);
	if (device.max_sge_rd < device.max_sge) {
		post_send(a, IBV_WR_RDMA_READ, .sg_list = pieces, .num_sge = device.max_sge_rd + 1);
		expect_send(a, 0, IBV_WC_LOC_QP_OP_ERR);
	}
}

static void optional_objects(void **state)
{
	struct endpoint *a = open_local();
	struct ibv_xrcd_init_attr xrcd = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					   O_CREAT };
	struct ibv_cq_init_attr_ex cq = { .cqe = 1 };
	struct ibv_qp_init_attr uc = qp_init_attributes(a);
	struct ibv_qp_init_attr_ex qp = qp_init_attributes_ex(a);

	uc.qp_type = IBV_QPT_UC;
	qp.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	qp.send_ops_flags = IBV_QP_EX_WITH_SEND;
	assert_offered(!card->is_irdma, ibv_create_qp(a->pd, &uc), ibv_destroy_qp);
	assert_offered(card->has_extended_qp, ibv_create_qp_ex(a->context, &qp), ibv_destroy_qp);
	assert_offered(card->has_extended_cq, ibv_create_cq_ex(a->context, &cq), ibv_destroy_cq);
	assert_offered(device.max_mw, ibv_alloc_mw(a->pd, IBV_MW_TYPE_1), ibv_dealloc_mw);
	assert_offered(device.device_cap_flags & IBV_DEVICE_XRC, ibv_open_xrcd(a->context, &xrcd),
		       ibv_close_xrcd);
	assert_offered(extended.odp_caps.general_caps,
		       ibv_reg_mr(a->pd, a->buf, 8, IBV_ACCESS_ON_DEMAND), ibv_dereg_mr);
	assert_offered(extended.max_dm_size,
		       ibv_alloc_dm(a->context, &(struct ibv_alloc_dm_attr){ .length = 8 }),
		       ibv_free_dm);
}

static void atomics(void **state)
{
	struct endpoint *a = open_pair(READS);
	int error = try_send(a, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .compare_add = 5);

	assert_int_equal(error, device.atomic_cap == IBV_ATOMIC_NONE ? EINVAL : 0);
	if (!error)
		expect_send(a, 0, IBV_WC_SUCCESS);
	assert_int_equal(load_word(a->other->buf), error ? 0 : 5);
}

static void full_queues(void **state)
{
	struct endpoint *a = open_pair(READS, .send_depth = 3, .recv_depth = 3);

	for (uint32_t i = 0; i < a->cap.max_send_wr; i++)
		post_send(a, IBV_WR_RDMA_WRITE, .length = 1, .unsignaled = true);
	assert_int_equal(try_send(a, IBV_WR_RDMA_WRITE, .length = 1), card->full);
	for (uint32_t i = 0; i < a->cap.max_recv_wr; i++)
		post_recv(a);
	assert_int_equal(try_recv(a), card->full);
}

static void empty_requests(void **state)
{
	struct endpoint *a = open_pair(READS), *b = open_pair(READS);
	struct ibv_sge empty = piece_of(b, 0, 0);

	post_send(a, IBV_WR_RDMA_WRITE);
	expect_send(a, 0, card->empty_write);
	post_recv(b->other);
	post_send(b, IBV_WR_SEND, .sg_list = &empty, .num_sge = 1);
	expect_send(b, 0, card->empty_sge);
}

static void oversized_requests(void **state)
{
	struct endpoint *a = open_pair(READS);
	struct ibv_sge pieces[] = { piece_of(a, 0, 8), piece_of(a, 8, 8), piece_of(a, 16, 8) };

	assert_int_equal(try_send(a, IBV_WR_SEND, .sg_list = pieces, .num_sge = 3),
			 card->oversized_send);
	assert_int_equal(try_recv(a, .sg_list = pieces, .num_sge = 3), card->oversized_receive);
}

static void early_requests(void **state)
{
	struct endpoint *a = open_local(READS), *b = open_peer(READS);

	assert_int_equal(try_recv(a, .id = 1, .length = 8), card->early_receive);
	assert_int_equal(try_send(a, IBV_WR_RDMA_WRITE, .id = 1, .length = 8), card->early_send);
	connect_pair(a, b);
	complete_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	post_recv(a, .id = 2, .length = 8);
	complete_send(b, IBV_WR_SEND, .length = 8);
	expect_recv(a, card->early_receive ? 2 : 1, IBV_WC_SUCCESS);
}

static void failed_completions(void **state)
{
	struct endpoint *a = open_pair(READS);
	struct ibv_wc refused, flushed;

	post_recv(a);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = MIB);
	refused = expect_send(a, 0, IBV_WC_REM_ACCESS_ERR);
	flushed = expect_recv(a, 0, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(refused.vendor_err, card->access_code);
	assert_int_equal(flushed.vendor_err, card->flush_code);
	assert_int_equal(flushed.qp_num, a->qp->qp_num);
	assert_int_equal(!!(flushed.opcode & IBV_WC_RECV), card->is_irdma);
	assert_int_equal(!(refused.opcode & IBV_WC_RECV), card->is_irdma);
}

static void completions_of_a_reset_qp(void **state)
{
	struct endpoint *a = open_pair(READS);
	struct ibv_wc wc;

	post_recv(a);
	set_state(a, IBV_QPS_ERR);
	set_state(a, IBV_QPS_RESET);
	assert_int_equal(ibv_poll_cq(a->recv_cq, 1, &wc), card->is_irdma);
	assert_int_equal(modify_qp(a, qp_attributes(a, IBV_QPS_INIT),
				   required_mask(IBV_QPT_RC, IBV_QPS_INIT)),
			 card->is_irdma ? EINVAL : 0);
	if (card->is_irdma) {
		a = open_local(READS);
		advance_qp(a, IBV_QPS_INIT);
	}
	for (uint32_t i = 0; i < a->cap.max_recv_wr; i++)
		post_recv(a);
	assert_int_equal(try_recv(a), card->full);
	set_state(a, IBV_QPS_ERR);
	destroy_qp(a);
	assert_int_equal(ibv_poll_cq(a->recv_cq, 1, &wc), 0);
}

static void wide_timeout(void **state)
{
	struct endpoint *a = open_local(READS, .timeout = 32 + 14, .rnr_retry = 8 + 3);
	bool is_card = card != cards;

	introduce(a, a);
	advance_qp(a, IBV_QPS_RTR);
	assert_int_equal(
		modify_qp(a, qp_attributes(a, IBV_QPS_RTS), required_mask(IBV_QPT_RC, IBV_QPS_RTS)),
		is_card ? 0 : EINVAL);
	assert_int_equal(query_qp(a).timeout, is_card ? 14 : 0);
	assert_int_equal(query_qp(a).rnr_retry, is_card ? 3 : 0);
}

static void key_of_a_bound_window(void **state)
{
	struct endpoint *a = open_pair(READS, .mr_access = FULL_ACCESS | IBV_ACCESS_MW_BIND);
	struct ibv_send_wr wr = { .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED };
	struct ibv_mw *mw = ibv_alloc_mw(a->pd, IBV_MW_TYPE_2);
	uint32_t old;

	assert_int_equal(mw != NULL, device.max_mw != 0);
	if (!mw)
		return;
	old = mw->rkey;
	wr.bind_mw.mw = mw;
	wr.bind_mw.rkey = ibv_inc_rkey(old);
	wr.bind_mw.bind_info =
		(struct ibv_mw_bind_info){ a->mr, (uintptr_t)a->buf, 8, REMOTE_ACCESS };
	assert_int_equal(post_work(a, &wr), 0);
	expect_send(a, 0, IBV_WC_SUCCESS);
	assert_int_equal(mw->rkey, card->is_irdma ? wr.bind_mw.rkey : old);
	assert_int_equal(ibv_dealloc_mw(mw), 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(queue_sizes),
		CASE(what_is_reported_back_can_be_used),
		CASE(number_of_cqs),
		CASE(srq_sizes),
		CASE(path_mtu_and_read_depths),
		CASE(widest_read),
		CASE(optional_objects),
		CASE(atomics),
		CASE(full_queues),
		CASE(empty_requests),
		CASE(oversized_requests),
		CASE(early_requests),
		CASE(failed_completions),
		CASE(completions_of_a_reset_qp),
		CASE(wide_timeout),
		CASE(key_of_a_bound_window),
	};
	struct ibv_context *context = open_device();

	for (size_t i = 0; i < ARRAY_SIZE(cards); i++) {
		if (!strcmp(cards[i].name, ibv_get_device_name(context->device)))
			card = &cards[i];
	}
	if (!card || ibv_query_device_ex(context, NULL, &extended))
		return EXIT_FAILURE;
	device = extended.orig_attr;
	ibv_close_device(context);
	return RUN_CASES(cases, argc, argv);
}
