/* Memory windows, and invalidation. The owner, @a, is always in this process. */
#include "harness.h"

#define START (8 * KIB)
#define LENGTH (20 * KIB)
#define BINDABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)

static struct ibv_mw *window;

static struct endpoint *open_owner(enum ibv_mw_type type, const struct config *config)
{
	struct endpoint *a =
		connect_pair(endpoint_open(config, false), open_peer(.type = config->type));

	window = ibv_alloc_mw(a->pd, type);
	assert_non_null(window);
	assert_int_equal(window->type, type);
	return warm_up(a->other)->other;
}

/* The region itself grants no remote access. */
#define open_with(type, ...) open_owner(type, CONFIG(.mr_access = BINDABLE, __VA_ARGS__))

static enum ibv_mw_type window_type(void **state)
{
	return *(enum ibv_mw_type *)*state;
}

static int free_window(void **state)
{
	if (window)
		assert_int_equal(ibv_dealloc_mw(window), 0);
	window = NULL;
	return harness_teardown(state);
}

static struct ibv_mw_bind_info range(struct endpoint *a, size_t offset, size_t length,
				     unsigned int access)
{
	return (struct ibv_mw_bind_info){ a->mr, a->self.addr + offset, length, access };
}

static uint32_t post_bind(struct endpoint *a, struct ibv_mw_bind_info info)
{
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED, .bind_info = info };
	struct ibv_send_wr wr = { .opcode = IBV_WR_BIND_MW,
				  .send_flags = IBV_SEND_SIGNALED,
				  .bind_mw = { window, ibv_inc_rkey(window->rkey), info } };

	if (window->type == IBV_MW_TYPE_1) {
		assert_int_equal(ibv_bind_mw(a->qp, window, &bind), 0);
	} else {
		assert_int_equal(post_work(a, &wr), 0);
		window->rkey = wr.bind_mw.rkey;
	}
	return window->rkey;
}

static uint32_t bind_window(struct endpoint *a, unsigned int access)
{
	uint32_t rkey = post_bind(a, range(a, START, LENGTH, access));

	assert_int_equal(expect_send(a, 0, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
	return rkey;
}

static void assert_open(struct endpoint *a, uint32_t rkey)
{
	pattern_fill(a->other->buf, LENGTH, rkey);
	complete_send(a->other, IBV_WR_RDMA_WRITE, .length = LENGTH, .remote_offset = START,
		      .rkey = rkey);
	warm_up(a->other);
	assert_pattern(a->buf + START, LENGTH, rkey);
}

/* This ends the connection. */
static void assert_denied(struct endpoint *a, uint32_t rkey, size_t offset)
{
	memset(a->buf, 0, MIB);
	pattern_fill(a->other->buf, 8, 1);
	post_send(a->other, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = offset, .rkey = rkey);
	expect_send(a->other, 0, IBV_WC_REM_ACCESS_ERR);
	assert_zeros(a->buf, MIB);
}

static void window_grants_what_its_region_does_not(void **state)
{
	struct endpoint *a = open_with(window_type(state)), *b = a->other;
	uint32_t rkey = bind_window(a, REMOTE_ACCESS);

	assert_open(a, rkey);
	complete_send(b, IBV_WR_RDMA_READ, .offset = LENGTH, .length = LENGTH,
		      .remote_offset = START, .rkey = rkey);
	assert_pattern(b->buf + LENGTH, LENGTH, rkey);
	memset(a->buf + START, 0, 8);
	complete_send(b, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .remote_offset = START,
		      .rkey = rkey, .compare_add = 5);
	assert_int_equal(load_word(a->buf + START), 5);
	assert_denied(a, a->self.rkey, START);
}

static void window_works_on_uc(void **state)
{
	struct endpoint *a = open_with(window_type(state), .type = IBV_QPT_UC);

	assert_open(a, bind_window(a, IBV_ACCESS_REMOTE_WRITE));
}

static void unbound_window_grants_nothing(void **state)
{
	struct endpoint *a = open_with(window_type(state));

	assert_denied(a, window->rkey, START);
}

static void window_has_a_start(void **state)
{
	struct endpoint *a = open_with(window_type(state), .mr_access = BINDABLE | FULL_ACCESS);

	assert_denied(a, bind_window(a, REMOTE_ACCESS), START - 1);
}

static void window_has_an_end(void **state)
{
	struct endpoint *a = open_with(window_type(state), .mr_access = BINDABLE | FULL_ACCESS);

	assert_denied(a, bind_window(a, REMOTE_ACCESS), START + LENGTH - 7);
}

static void window_has_its_own_rights(void **state)
{
	struct endpoint *a = open_with(window_type(state), .mr_access = BINDABLE | FULL_ACCESS);

	assert_denied(a, bind_window(a, IBV_ACCESS_REMOTE_READ), START);
}

static void window_key_is_no_local_key(void **state)
{
	struct endpoint *a = open_with(window_type(state));
	uint32_t rkey = bind_window(a, REMOTE_ACCESS);

	post_send(a, IBV_WR_RDMA_WRITE, .offset = START, .length = 8, .lkey = rkey);
	expect_send(a, 0, IBV_WC_LOC_PROT_ERR);
}

static void bound_window_holds_its_region_until_freed(void **state)
{
	struct endpoint *a = open_with(window_type(state));
	uint32_t rkey = bind_window(a, REMOTE_ACCESS);

	assert_int_equal(ibv_dereg_mr(a->mr), EBUSY);
	assert_open(a, rkey);
	assert_int_equal(ibv_dealloc_mw(window), 0);
	window = NULL;
	assert_denied(a, rkey, START);
}

static void assert_bind_fails(struct endpoint *a, struct ibv_mw_bind_info info)
{
	struct endpoint *binder = add_connection(a);

	post_bind(binder, info);
	expect_send(binder, 0, IBV_WC_MW_BIND_ERR);
	assert_state(binder, IBV_QPS_ERR);
}

static void bind_needs_a_fitting_region(void **state)
{
	struct endpoint *a = open_with(window_type(state));
	struct ibv_mw_bind_info info = range(a, 0, KIB, IBV_ACCESS_REMOTE_WRITE);
	static const unsigned int lacking[] = { IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_MW_BIND };

	assert_bind_fails(a, range(a, MIB - 7, 8, IBV_ACCESS_REMOTE_READ));
	for (size_t i = 0; i < ARRAY_SIZE(lacking); i++) {
		register_extra(a, 0, KIB, BINDABLE & ~lacking[i]);
		info.mr = a->extra_mr;
		assert_bind_fails(a, info);
		deregister_extra(a);
	}
}

static void later_send_finds_the_window_bound(void **state)
{
	struct endpoint *a = open_with(window_type(state));
	uint32_t rkey = post_bind(a, range(a, START, LENGTH, REMOTE_ACCESS));

	post_recv(a->other);
	post_send(a, IBV_WR_SEND_WITH_IMM, .imm = rkey);
	assert_open(a, expect_recv(a->other, 0, IBV_WC_SUCCESS).imm_data);
}

static void type_1_serves_every_qp_and_rebinding_retires_the_key(void **state)
{
	struct endpoint *a = open_with(IBV_MW_TYPE_1), *second = add_connection(a);
	uint32_t old = bind_window(a, REMOTE_ACCESS), new;

	assert_open(second, old);
	new = bind_window(a, REMOTE_ACCESS);
	assert_int_not_equal(new, old);
	assert_denied(second, old, START);
	assert_open(a, new);
}

static void type_1_is_unbound_by_an_empty_range(void **state)
{
	struct endpoint *a = open_with(IBV_MW_TYPE_1);

	bind_window(a, REMOTE_ACCESS);
	post_bind(a, range(a, START, 0, REMOTE_ACCESS));
	expect_send(a, 0, IBV_WC_SUCCESS);
	assert_int_equal(ibv_dereg_mr(a->mr), 0);
	a->mr = NULL;
	assert_denied(a, window->rkey, START);
}

static void type_1_cannot_be_invalidated(void **state)
{
	struct endpoint *a = open_with(IBV_MW_TYPE_1), *second = add_connection(a);
	uint32_t rkey = bind_window(a, REMOTE_ACCESS);

	post_send(a, IBV_WR_LOCAL_INV, .imm = rkey);
	assert_int_not_equal(wait_cq(a->send_cq).status, IBV_WC_SUCCESS);
	assert_open(second, rkey);
}

static void type_2_serves_only_the_qp_that_bound_it(void **state)
{
	struct endpoint *a = open_with(IBV_MW_TYPE_2);
	uint32_t rkey = bind_window(a, REMOTE_ACCESS);

	assert_denied(warm_up(add_connection(a)->other)->other, rkey, START);
	assert_open(a, rkey);
}

static void type_2_must_be_invalid_to_be_bound(void **state)
{
	struct endpoint *a = open_with(IBV_MW_TYPE_2);
	struct ibv_mw_bind bind = { .bind_info = range(a, 0, KIB, REMOTE_ACCESS) };

	assert_int_equal(ibv_bind_mw(a->qp, window, &bind), EINVAL);
	bind_window(a, REMOTE_ACCESS);
	post_bind(a, bind.bind_info);
	expect_send(a, 0, IBV_WC_MW_BIND_ERR);
}

static void type_2_may_count_from_zero(void **state)
{
	struct endpoint *a = open_with(IBV_MW_TYPE_2);

	a->other->remote.addr = -START;
	assert_open(a, bind_window(a, REMOTE_ACCESS | IBV_ACCESS_ZERO_BASED));
}

static void local_invalidation_closes_the_window(void **state)
{
	struct endpoint *a = open_with(IBV_MW_TYPE_2);

	/* More rounds than a key has tags. */
	for (int round = 0; round < 300; round++) {
		uint32_t rkey = bind_window(a, REMOTE_ACCESS);

		complete_send(a->other, IBV_WR_RDMA_READ, .length = 8, .remote_offset = START,
			      .rkey = rkey);
		post_send(a, IBV_WR_LOCAL_INV, .imm = rkey);
		assert_int_equal(expect_send(a, 0, IBV_WC_SUCCESS).opcode, IBV_WC_LOCAL_INV);
	}
	assert_denied(a, window->rkey, START);
}

static void send_with_invalidate_closes_the_window(void **state)
{
	struct endpoint *a = open_with(IBV_MW_TYPE_2), *b = a->other;

	for (size_t length = 0; length < 200 * KIB; length = 100 * length + 10) {
		uint32_t rkey = bind_window(a, REMOTE_ACCESS);
		struct ibv_wc wc;

		assert_open(a, rkey);
		pattern_fill(b->buf, length, 1);
		post_recv(a, .length = length);
		complete_send(b, IBV_WR_SEND_WITH_INV, .length = length, .imm = rkey);
		wc = expect_recv(a, 0, IBV_WC_SUCCESS);
		assert_int_equal(wc.wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_IMM),
				 IBV_WC_WITH_INV);
		assert_int_equal(wc.invalidated_rkey, rkey);
		assert_pattern(a->buf, length, 1);
	}
	assert_denied(a, window->rkey, START);
}

static void peer_cannot_invalidate_a_region(void **state)
{
	struct endpoint *a = open_pair(), *second = add_connection(a);

	post_recv(a);
	post_send(a->other, IBV_WR_SEND_WITH_INV, .imm = a->self.rkey);
	wait_until(query_qp(a).qp_state == IBV_QPS_ERR);
	assert_int_not_equal(wait_cq(a->recv_cq).status, IBV_WC_SUCCESS);
	pattern_fill(a->other->buf, 8, 1);
	post_send(second->other, IBV_WR_RDMA_WRITE, .length = 8);
	wait_until(load_word(a->buf) == load_word(a->other->buf));
}

#define WINDOW_CASE(function, label, type)                                                 \
	{                                                                                  \
#function label, function, harness_setup, free_window, &(enum ibv_mw_type) \
		{                                                                          \
			type                                                               \
		}                                                                          \
	}
#define ON_BOTH(function) \
	WINDOW_CASE(function, "/1", IBV_MW_TYPE_1), WINDOW_CASE(function, "/2", IBV_MW_TYPE_2)
#define ONCE(function) WINDOW_CASE(function, "", 0)

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		ON_BOTH(window_grants_what_its_region_does_not),
		ON_BOTH(window_works_on_uc),
		ON_BOTH(unbound_window_grants_nothing),
		ON_BOTH(window_has_a_start),
		ON_BOTH(window_has_an_end),
		ON_BOTH(window_has_its_own_rights),
		ON_BOTH(window_key_is_no_local_key),
		ON_BOTH(bound_window_holds_its_region_until_freed),
		ON_BOTH(bind_needs_a_fitting_region),
		ON_BOTH(later_send_finds_the_window_bound),
		ONCE(type_1_serves_every_qp_and_rebinding_retires_the_key),
		ONCE(type_1_is_unbound_by_an_empty_range),
		ONCE(type_1_cannot_be_invalidated),
		ONCE(type_2_serves_only_the_qp_that_bound_it),
		ONCE(type_2_must_be_invalid_to_be_bound),
		ONCE(type_2_may_count_from_zero),
		ONCE(local_invalidation_closes_the_window),
		ONCE(send_with_invalidate_closes_the_window),
		ONCE(peer_cannot_invalidate_a_region),
	};

	return RUN_CASES(cases, argc, argv);
}
