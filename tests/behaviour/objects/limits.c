/* Each limit that the device reports can be reached, and cannot be passed. */
#include "harness.h"

#define INLINE_LIMIT 1024 /* No query reports it. */

static struct ibv_device_attr device;

#define assert_qp_refused(e, field, value)                             \
	do {                                                           \
		struct ibv_qp_init_attr init = qp_init_attributes(e);  \
                                                                       \
		init.cap.field = value;                                \
		assert_refused(ibv_create_qp((e)->pd, &init), EINVAL); \
	} while (0)

static void too_large_a_size_is_invalid(void **state)
{
	struct endpoint *a = open_local();
	struct ibv_srq_init_attr deep = { .attr = { .max_wr = device.max_srq_wr + 1,
						    .max_sge = 1 } };
	struct ibv_srq_init_attr wide = { .attr = { .max_wr = 1,
						    .max_sge = device.max_srq_sge + 1 } };

	assert_qp_refused(a, max_send_sge, device.max_sge + 1);
	assert_qp_refused(a, max_recv_sge, device.max_sge + 1);
	assert_qp_refused(a, max_send_wr, device.max_qp_wr + 1);
	assert_qp_refused(a, max_recv_wr, device.max_qp_wr + 1);
	assert_qp_refused(a, max_send_wr, UINT32_MAX);
	assert_qp_refused(a, max_inline_data, INLINE_LIMIT + 1);
	assert_refused(ibv_create_srq(a->pd, &deep), EINVAL);
	assert_refused(ibv_create_srq(a->pd, &wide), EINVAL);
	assert_refused(ibv_create_cq(a->context, device.max_cqe + 1, NULL, NULL, 0), EINVAL);
}

/* Lists @count neighbouring pieces of eight bytes, from the @slot-th run of that many. */
static void list_pieces(struct endpoint *e, struct ibv_sge *pieces, int count, size_t slot)
{
	for (int i = 0; i < count; i++)
		pieces[i] = piece_of(e, 8 * (slot * count + i), 8);
}

static void fill_and_empty(struct endpoint *b, int depth, int width)
{
	struct endpoint *a = b->other;
	struct ibv_sge pieces[MAX_PIECES];

	pattern_fill(a->buf, a->config.size, 1);
	for (int id = 0; id < depth; id++) {
		list_pieces(a, pieces, width, id);
		post_send(a, IBV_WR_SEND, .id = id, .sg_list = pieces, .num_sge = width);
	}
	for (int id = 0; id < depth; id++) {
		list_pieces(b, pieces, width, id);
		post_recv(b, .id = id, .sg_list = pieces, .num_sge = width);
	}
	list_pieces(a, pieces, width + 1, 0);
	assert_int_equal(try_send(a, IBV_WR_SEND), ENOMEM);
	assert_int_equal(try_recv(b), ENOMEM);
	for (int id = 0; id < depth; id++) {
		expect_send(a, id, IBV_WC_SUCCESS);
		expect_recv(b, id, IBV_WC_SUCCESS);
	}
	assert_pattern(b->buf, b->config.size, 1);
	assert_int_equal(try_send(a, IBV_WR_SEND, .sg_list = pieces, .num_sge = width + 1), EINVAL);
	assert_int_equal(try_recv(b, .sg_list = pieces, .num_sge = width + 1), EINVAL);
}

static void deepest_and_widest_queues_work(void **state)
{
	for (int srq = 0; srq < 2; srq++) {
		int depth = srq ? device.max_srq_wr : device.max_qp_wr;
		int width = srq ? device.max_srq_sge : device.max_sge;
		struct config *config = CONFIG(.send_depth = depth, .recv_depth = depth, .srq = srq,
					       .max_sge = width, .max_inline = INLINE_LIMIT,
					       .size = (size_t)8 * depth * width);

		fill_and_empty(
			connect_pair(endpoint_open(config, false), endpoint_open(config, false)),
			depth, width);
	}
}

static void widest_read_works(void **state)
{
	struct endpoint *a = open_pair(.max_sge = device.max_sge_rd);
	struct ibv_sge pieces[MAX_PIECES];

	list_pieces(a, pieces, device.max_sge_rd, 0);
	pattern_fill(a->other->buf, KIB, 1);
	complete_send(a, IBV_WR_RDMA_READ, .sg_list = pieces, .num_sge = device.max_sge_rd);
	assert_pattern(a->buf, (size_t)8 * device.max_sge_rd, 1);
}

static void longest_inline_message_works(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state), .max_inline = INLINE_LIMIT);

	pattern_fill(a->buf, INLINE_LIMIT, 1);
	post_recv(a->other, .length = MIB);
	complete_send(a, IBV_WR_SEND, .length = INLINE_LIMIT, .flags = IBV_SEND_INLINE);
	expect_recv(a->other, 0, IBV_WC_SUCCESS);
	assert_pattern(a->other->buf + payload_offset(a), INLINE_LIMIT, 1);
}

static void most_reads_in_flight_work(void **state)
{
	struct endpoint *a = open_pair(.max_rd_atomic = device.max_qp_init_rd_atom,
				       .max_dest_rd_atomic = device.max_qp_rd_atom);

	pattern_fill(a->other->buf, MIB, 1);
	for (uint32_t id = 0; id < a->cap.max_send_wr; id++)
		post_send(a, IBV_WR_RDMA_READ, .id = id, .length = MIB);
	for (uint32_t id = 0; id < a->cap.max_send_wr; id++)
		expect_send(a, id, IBV_WC_SUCCESS);
	assert_pattern(a->buf, MIB, 1);
}

static void largest_cq_holds_that_many(void **state)
{
	struct endpoint *a = open_local(.cq_depth = device.max_cqe, .one_cq = true,
					.recv_depth = device.max_qp_wr);
	struct endpoint *qp = NULL;
	struct ibv_wc wc;

	for (int id = 0; id < device.max_cqe; id++) {
		struct ibv_recv_wr wr = { .wr_id = id }, *bad;

		if (id % device.max_qp_wr == 0) {
			qp = open_sibling(a);
			advance_qp(qp, IBV_QPS_INIT);
			set_state(qp, IBV_QPS_ERR);
		}
		assert_int_equal(ibv_post_recv(qp->qp, &wr, &bad), 0);
	}
	for (int id = 0; id < device.max_cqe; id++) {
		assert_int_equal(ibv_poll_cq(a->recv_cq, 1, &wc), 1);
		assert_int_equal(wc.wr_id, id);
	}
	assert_quiet(a);
}

/* Creates objects until there are @limit, counting the @existing ones. Returns the new ones. */
#define EXHAUST(limit, existing, create)                             \
	({                                                           \
		int count = (limit) - (existing);                    \
		void **made = calloc(count + 1, sizeof(*made));      \
                                                                     \
		for (int i = count - 1; i >= 0; i--)                 \
			assert_non_null(made[i] = (create));         \
		assert_refused(create, ENOMEM);                      \
		made; /* The newest is first, and NULL ends them. */ \
	})

#define RELEASE(objects, destroy)                              \
	do {                                                   \
		void **list = objects;                         \
                                                               \
		for (void **object = list; *object; object++)  \
			assert_int_equal(destroy(*object), 0); \
		free(list);                                    \
	} while (0)

static void every_pd_cq_srq_ah_and_window_can_be_made(void **state)
{
	struct endpoint *a = open_pair();
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct ibv_ah_attr path = path_to_remote(a);

	RELEASE(EXHAUST(device.max_pd, 1, ibv_alloc_pd(a->context)), ibv_dealloc_pd);
	RELEASE(EXHAUST(device.max_cq, 2, ibv_create_cq(a->context, 1, NULL, NULL, 0)),
		ibv_destroy_cq);
	RELEASE(EXHAUST(device.max_srq, 0, ibv_create_srq(a->pd, &srq)), ibv_destroy_srq);
	RELEASE(EXHAUST(device.max_ah, 0, ibv_create_ah(a->pd, &path)), ibv_destroy_ah);
	RELEASE(EXHAUST(device.max_mw, 0, ibv_alloc_mw(a->pd, IBV_MW_TYPE_1)), ibv_dealloc_mw);
	open_local(.srq = true); /* Destroying them has made room again. */
}

static void last_region_works(void **state)
{
	struct endpoint *a = open_pair(), *b = a->other;
	void **regions = EXHAUST(device.max_mr, 1, ibv_reg_mr(a->pd, a->buf, 8, FULL_ACCESS));
	struct ibv_mr *last = regions[0];

	pattern_fill(b->buf, 8, 1);
	complete_send(warm_up(b), IBV_WR_RDMA_WRITE, .length = 8, .rkey = last->rkey);
	assert_pattern(a->buf, 8, 1);
	RELEASE(regions, ibv_dereg_mr);
}

static void last_qp_works(void **state)
{
	struct endpoint *b = open_peer(), *a = open_local(.send_depth = 1, .recv_depth = 1);
	struct ibv_qp_init_attr init = qp_init_attributes(a);
	void **qps = EXHAUST(device.max_qp, 1, ibv_create_qp(a->pd, &init));

	replace_qp(a, qps[0]);
	qps[0] = ibv_create_qp(a->pd, &init);
	connect_pair(a, b);
	assert_delivers(a, b);
	assert_delivers(b, a);
	RELEASE(qps, ibv_destroy_qp);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(too_large_a_size_is_invalid),
		CASE(deepest_and_widest_queues_work),
		CASE(widest_read_works),
		CASE_ON_RC_UC_UD(longest_inline_message_works),
		CASE(most_reads_in_flight_work),
		CASE(largest_cq_holds_that_many),
		CASE(every_pd_cq_srq_ah_and_window_can_be_made),
		CASE(last_region_works),
		CASE(last_qp_works),
	};
	struct ibv_context *context = open_device();

	device = query_device(context);
	ibv_close_device(context);
	return RUN_CASES(cases, argc, argv);
}
