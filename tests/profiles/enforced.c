/* Under each profile, what the device reports can be used, and no more. */
#include <fcntl.h>

#include "harness.h"

/* What no query reports. */
static const struct card {
	const char *name;
	uint32_t max_inline;
	int post_error; /* For a full queue. */
	enum ibv_wc_status empty_write;
	bool has_uc, has_extended_cq, has_extended_qp;
} cards[] = {
	{ "verbena0", 1024, ENOMEM, IBV_WC_SUCCESS, true, true, true },
	{ "mthca0", 460, -1, IBV_WC_LOC_QP_OP_ERR, true, false, false },
	{ "mlx4_0", 928, ENOMEM, IBV_WC_SUCCESS, true, true, false },
	{ "mlx5_0", 988, ENOMEM, IBV_WC_SUCCESS, true, true, true },
	{ "irdma0", 101, ENOMEM, IBV_WC_SUCCESS, false, true, false },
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

static void assert_capacity(struct endpoint *e, struct ibv_qp_init_attr *init, uint32_t *field,
			    uint32_t most)
{
	struct ibv_qp *qp;

	*init = qp_init_attributes(e);
	*field = most + 1;
	assert_refused(ibv_create_qp(e->pd, init), EINVAL);
	*field = most;
	qp = ibv_create_qp(e->pd, init);
	assert_non_null(qp);
	assert_int_equal(*field, most);
	assert_true(init->cap.max_inline_data <= card->max_inline);
	assert_int_equal(ibv_destroy_qp(qp), 0);
}

static void queue_sizes(void **state)
{
	struct endpoint *a = open_local();
	struct ibv_qp_init_attr init;
	struct ibv_cq *cq = ibv_create_cq(a->context, device.max_cqe, NULL, NULL,
					  a->context->num_comp_vectors - 1);

	assert_capacity(a, &init, &init.cap.max_send_sge, device.max_sge);
	assert_capacity(a, &init, &init.cap.max_recv_sge, device.max_sge);
	assert_capacity(a, &init, &init.cap.max_send_wr, device.max_qp_wr);
	assert_capacity(a, &init, &init.cap.max_recv_wr, device.max_qp_wr);
	assert_capacity(a, &init, &init.cap.max_inline_data, card->max_inline);
	assert_non_null(cq);
	assert_int_equal(ibv_resize_cq(cq, device.max_cqe + 1), EINVAL);
	assert_int_equal(ibv_destroy_cq(cq), 0);
	assert_refused(ibv_create_cq(a->context, device.max_cqe + 1, NULL, NULL, 0), EINVAL);
	assert_refused(ibv_create_cq(a->context, 1, NULL, NULL, a->context->num_comp_vectors),
		       EINVAL);
}

static void inline_data_fills_the_room_of_the_sges(void **state)
{
	for (uint32_t sges = 1; sges <= 5; sges += 4) {
		struct endpoint *a = open_pair(READS, .max_sge = sges);
		size_t room = sges == 1 ? 32 : 80;

		assert_int_equal(a->cap.max_inline_data, room);
		pattern_fill(a->buf, room, sges);
		post_recv(a->other, .length = MIB);
		complete_send(a, IBV_WR_SEND, .length = room, .flags = IBV_SEND_INLINE);
		expect_recv(a->other, 0, IBV_WC_SUCCESS);
		assert_pattern(a->other->buf, room, sges);
		assert_int_not_equal(
			try_send(a, IBV_WR_SEND, .length = room + 1, .flags = IBV_SEND_INLINE), 0);
	}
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
	assert_offered(card->has_uc, ibv_create_qp(a->pd, &uc), ibv_destroy_qp);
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
	struct endpoint *a = open_pair(READS, .send_depth = 1, .recv_depth = 1);

	post_send(a, IBV_WR_RDMA_WRITE, .length = 1);
	assert_int_equal(try_send(a, IBV_WR_RDMA_WRITE, .length = 1), card->post_error);
	post_recv(a);
	assert_int_equal(try_recv(a), card->post_error);
}

static void empty_write(void **state)
{
	struct endpoint *a = open_pair(READS);

	post_send(a, IBV_WR_RDMA_WRITE);
	expect_send(a, 0, card->empty_write);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(queue_sizes),
		CASE(inline_data_fills_the_room_of_the_sges),
		CASE(number_of_cqs),
		CASE(srq_sizes),
		CASE(path_mtu_and_read_depths),
		CASE(widest_read),
		CASE(optional_objects),
		CASE(atomics),
		CASE(full_queues),
		CASE(empty_write),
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
