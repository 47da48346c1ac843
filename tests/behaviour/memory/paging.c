/* On-demand paging: regions that follow the address space, even where it has holes. */
#include "harness.h"

#include <sys/mman.h>

#define LENGTH (256 * KIB)
#define ON_DEMAND (FULL_ACCESS | IBV_ACCESS_ON_DEMAND)

static uint8_t *area;

/* Puts fresh pages in the area. PROT_NONE makes a hole that nothing else can move into. */
static void map_area(size_t offset, size_t length, int protection)
{
	assert_ptr_not_equal(mmap(area + offset, length, protection,
				  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			     MAP_FAILED);
}

/* Returns an endpoint that uses the area, still a hole, in place of its buffer. */
static struct endpoint *open_on_demand(void **state)
{
	bool implicit = *(bool *)*state;
	struct endpoint *a = warm_up(open_pair());

	map_area(0, LENGTH, PROT_NONE);
	a->extra_mr = implicit ? ibv_reg_mr(a->pd, NULL, SIZE_MAX, ON_DEMAND) :
				 ibv_reg_mr(a->pd, area, LENGTH, ON_DEMAND);
	assert_non_null(a->extra_mr);
	a->self.addr = (uintptr_t)area;
	a->self.rkey = a->extra_mr->rkey;
	a->lkey = a->extra_mr->lkey;
	introduce(a, a->other);
	return warm_up(a->other)->other;
}

static void support_is_advertised(void **state)
{
	const uint32_t all = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE |
			     IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
	struct ibv_device_attr_ex device;

	assert_int_equal(ibv_query_device_ex(open_local()->context, NULL, &device), 0);
	assert_int_equal(device.odp_caps.general_caps, IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT);
	assert_int_equal(device.odp_caps.per_transport_caps.rc_odp_caps & all, all);
}

static void region_follows_new_mappings(void **state)
{
	struct endpoint *a = open_on_demand(state), *b = a->other;

	for (int round = 0; round < 3; round++) {
		map_area(0, LENGTH, PROT_READ | PROT_WRITE);
		complete_send(b, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .compare_add = 7);
		assert_int_equal(load_word(area), 7);
		pattern_fill(b->buf, LENGTH, round);
		complete_send(b, IBV_WR_RDMA_WRITE, .length = LENGTH);
		assert_pattern(area, LENGTH, round);
		complete_send(b, IBV_WR_RDMA_READ, .offset = LENGTH, .length = LENGTH);
		assert_pattern(b->buf + LENGTH, LENGTH, round);

		map_area(0, LENGTH, PROT_READ | PROT_WRITE);
		post_recv(a, .length = LENGTH);
		complete_send(b, IBV_WR_SEND, .length = LENGTH);
		expect_recv(a, 0, IBV_WC_SUCCESS);
		complete_send(a, IBV_WR_RDMA_WRITE, .length = LENGTH, .remote_offset = 2 * LENGTH);
		assert_pattern(b->buf + 2 * LENGTH, LENGTH, round);

		map_area(0, LENGTH, PROT_READ | PROT_WRITE);
		complete_send(a, IBV_WR_RDMA_READ, .length = LENGTH);
		assert_pattern(area, LENGTH, round);
	}
}

static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
					      IBV_WR_ATOMIC_FETCH_AND_ADD };

/* A request that runs into the second half of the area. */
static struct request into_second_half(enum ibv_wr_opcode opcode)
{
	size_t offset = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? LENGTH / 2 : 0;

	return (struct request){ .opcode = opcode,
				 .offset = offset,
				 .remote_offset = offset,
				 .length = offset ? 8 : LENGTH };
}

static void assert_each_opcode_fails(struct endpoint *a, bool from_peer, enum ibv_wc_status status)
{
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		struct endpoint *owner = add_connection(a);
		struct endpoint *requester = warm_up(from_peer ? owner->other : owner);
		struct request request = into_second_half(opcodes[i]);

		assert_int_equal(send_request(requester, &request), 0);
		expect_send(requester, 0, status);
	}
}

static void hole_fails_the_request_and_not_the_process(void **state)
{
	struct endpoint *a = open_on_demand(state);

	skip_under_loss("a QP that fails in mid-READ cannot repeat a lost response");
	map_area(0, LENGTH / 2, PROT_READ | PROT_WRITE);
	assert_each_opcode_fails(a, true, IBV_WC_REM_ACCESS_ERR);
	assert_each_opcode_fails(a, false, IBV_WC_LOC_PROT_ERR);

	post_recv(a, .length = LENGTH);
	post_send(a->other, IBV_WR_SEND, .length = LENGTH);
	expect_recv(a, 0, IBV_WC_LOC_PROT_ERR);
	expect_send(a->other, 0, IBV_WC_REM_OP_ERR);
}

static void read_only_page_cannot_be_written(void **state)
{
	struct endpoint *a = open_on_demand(state), *second = add_connection(a);

	map_area(0, LENGTH, PROT_READ);
	complete_send(a->other, IBV_WR_RDMA_READ, .length = LENGTH);
	post_send(a->other, IBV_WR_RDMA_WRITE, .length = 8);
	expect_send(a->other, 0, IBV_WC_REM_ACCESS_ERR);
	post_send(second->other, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .compare_add = 1);
	expect_send(second->other, 0, IBV_WC_REM_ACCESS_ERR);
}

static void freed_memory_fails_the_request(void **state)
{
	const size_t size = 64 * MIB; /* So large that free() unmaps it. */
	struct endpoint *a = open_pair(), *b = warm_up(a->other);
	void *memory = malloc(size);

	b->remote.addr = (uintptr_t)memory + MIB;
	a->extra_mr = ibv_reg_mr(a->pd, memory, size, ON_DEMAND);
	assert_non_null(a->extra_mr);
	complete_send(b, IBV_WR_RDMA_READ, .length = KIB, .rkey = a->extra_mr->rkey);
	free(memory);
	if (!msync(u64_to_ptr(b->remote.addr & -(64 * KIB)), 1, MS_ASYNC))
		skip(); /* This allocator keeps it. */
	post_send(b, IBV_WR_RDMA_READ, .length = KIB, .rkey = a->extra_mr->rkey);
	expect_send(b, 0, IBV_WC_REM_ACCESS_ERR);
}

static void assert_memory_may_vanish(struct endpoint *a, enum ibv_wr_opcode opcode)
{
	uint64_t random = harness_options.seed;

	for (int round = 0; round < 15; round++) {
		struct endpoint *requester = add_connection(a)->other;
		struct request request = into_second_half(opcode);

		map_area(0, LENGTH, PROT_READ | PROT_WRITE);
		start_in(requester, repeat_until_refused, &request, sizeof(request));
		usleep(random_next(&random) % 3000);
		map_area(0, LENGTH, PROT_NONE);
		finish_in(requester, &request, sizeof(request));
		assert_state(requester, IBV_QPS_ERR);
	}
}

static void memory_may_vanish_under_a_request(void **state)
{
	struct endpoint *a = open_on_demand(state);

	assert_memory_may_vanish(a, IBV_WR_RDMA_WRITE);
	assert_memory_may_vanish(a, IBV_WR_RDMA_READ);
	assert_memory_may_vanish(a, IBV_WR_ATOMIC_FETCH_AND_ADD);
}

static int prefetch(struct endpoint *a, struct ibv_sge sge)
{
	return ibv_advise_mr(a->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH,
			     &sge, 1);
}

static bool is_resident(void *page)
{
	unsigned char flags = 0;

	assert_return_code(mincore(page, 1, &flags), errno);
	return flags & 1;
}

static void advice_brings_pages_in(void **state)
{
	struct endpoint *a = open_on_demand(state);
	struct ibv_sge pinned = { .addr = (uintptr_t)a->buf, .length = 8, .lkey = a->mr->lkey };

	assert_int_equal(prefetch(a, piece_of(a, 0, LENGTH)), EFAULT);
	map_area(0, LENGTH, PROT_READ | PROT_WRITE);
	pattern_fill(area, KIB, 1);
	assert_false(is_resident(area + LENGTH / 2));
	assert_int_equal(prefetch(a, piece_of(a, 0, LENGTH)), 0);
	assert_true(is_resident(area + LENGTH / 2));
	assert_pattern(area, KIB, 1);
	assert_int_not_equal(prefetch(a, pinned), 0);
}

#define ON_BOTH(function)                                  \
	CASE_WITH(function, "explicit", &(bool){ false }), \
		CASE_WITH(function, "implicit", &(bool){ true })

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(support_is_advertised),
		ON_BOTH(region_follows_new_mappings),
		ON_BOTH(hole_fails_the_request_and_not_the_process),
		ON_BOTH(read_only_page_cannot_be_written),
		CASE(freed_memory_fails_the_request),
		ON_BOTH(memory_may_vanish_under_a_request),
		ON_BOTH(advice_brings_pages_in),
	};

	area = mmap(NULL, LENGTH, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return RUN_CASES(cases, argc, argv);
}
