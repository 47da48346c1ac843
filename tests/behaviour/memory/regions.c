/* Regions beyond the plain kind: changed, with addresses of their own, null, in device memory. */
#include "harness.h"

#include <sys/mman.h>

#define LENGTH (20 * KIB)

/* Has the peer write LENGTH bytes at @iova of a region of @a, over a new connection. */
static void write_region(struct endpoint *a, const struct ibv_mr *mr, uint64_t iova,
			 enum ibv_wc_status status)
{
	struct endpoint *writer = warm_up(add_connection(a)->other);

	pattern_fill(writer->buf, LENGTH, iova);
	writer->remote.addr = iova;
	post_send(writer, IBV_WR_RDMA_WRITE, .length = LENGTH, .rkey = mr->rkey);
	expect_send(writer, 0, status);
}

static void reregistration_moves_a_region(void **state)
{
	struct endpoint *a = open_pair();
	uint64_t old = a->self.addr, new = old + 100 * KIB + 1;

	register_extra(a, 0, LENGTH, FULL_ACCESS);
	write_region(a, a->extra_mr, old, IBV_WC_SUCCESS);
	assert_int_equal(ibv_rereg_mr(a->extra_mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL,
				      u64_to_ptr(new), 2 * LENGTH, 0),
			 0);
	assert_ptr_equal(a->extra_mr->addr, new);
	assert_int_equal(a->extra_mr->length, 2 * LENGTH);
	write_region(a, a->extra_mr, new + LENGTH, IBV_WC_SUCCESS);
	assert_pattern(u64_to_ptr(new + LENGTH), LENGTH, new + LENGTH);
	write_region(a, a->extra_mr, old, IBV_WC_REM_ACCESS_ERR);
}

static void reregistration_changes_the_rights(void **state)
{
	struct endpoint *a = open_pair();

	for (int round = 0; round < 4; round++) {
		int access = round % 2 ? FULL_ACCESS : IBV_ACCESS_REMOTE_READ;

		assert_int_equal(
			ibv_rereg_mr(a->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, access), 0);
		write_region(a, a->mr, a->self.addr,
			     round % 2 ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
	}
}

static void reregistration_changes_the_pd(void **state)
{
	struct endpoint *a = open_pair();
	struct ibv_pd *pd = ibv_alloc_pd(a->context);

	assert_int_equal(ibv_rereg_mr(a->mr, IBV_REREG_MR_CHANGE_PD, pd, NULL, 0, 0), 0);
	assert_ptr_equal(a->mr->pd, pd);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	write_region(a, a->mr, a->self.addr, IBV_WC_REM_ACCESS_ERR);

	assert_int_equal(ibv_rereg_mr(a->mr, IBV_REREG_MR_CHANGE_PD, a->pd, NULL, 0, 0), 0);
	assert_int_equal(ibv_dealloc_pd(pd), 0);
	write_region(a, a->mr, a->self.addr, IBV_WC_SUCCESS);
}

static void bad_reregistration_is_refused(void **state)
{
	struct endpoint *a = open_pair();
	void *sealed = mmap(NULL, LENGTH, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_int_equal(ibv_rereg_mr(a->mr, 1 << 10, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
	assert_int_equal(ibv_rereg_mr(a->mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, a->buf, 0, 0),
			 IBV_REREG_MR_ERR_INPUT);
	write_region(a, a->mr, a->self.addr, IBV_WC_SUCCESS);
	assert_int_equal(
		ibv_rereg_mr(a->mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, sealed, LENGTH, 0),
		IBV_REREG_MR_ERR_CMD);
	assert_int_equal(errno, EFAULT);
	munmap(sealed, LENGTH);
}

/* Sends LENGTH bytes from @iova of the extra region, and checks them in the peer's buffer. */
static void assert_region_holds(struct endpoint *a, uint64_t iova, uint64_t seed)
{
	struct ibv_sge sge = { .addr = iova, .length = LENGTH, .lkey = a->extra_mr->lkey };

	complete_send(a, IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1,
		      .remote_offset = MIB / 2);
	assert_pattern(a->other->buf + MIB / 2, LENGTH, seed);
}

static void iova_replaces_the_address_on_both_sides(void **state)
{
	static const uint64_t bases[] = { 0, 0x123400000000, 0xffffffff00000000 };

	for (size_t i = 0; i < ARRAY_SIZE(bases); i++) {
		struct endpoint *a = open_pair();
		uint64_t iova = bases[i];

		a->extra_mr = ibv_reg_mr_iova(a->pd, a->buf, LENGTH + 5, iova, FULL_ACCESS);
		assert_non_null(a->extra_mr);
		write_region(a, a->extra_mr, iova + 5, IBV_WC_SUCCESS);
		assert_pattern(a->buf + 5, LENGTH, iova + 5);
		assert_region_holds(a, iova + 5, iova + 5);
		write_region(a, a->extra_mr, iova + 6, IBV_WC_REM_ACCESS_ERR);
		write_region(a, a->extra_mr, a->self.addr, IBV_WC_REM_ACCESS_ERR);
	}
}

static void null_region_reads_as_zeros_and_swallows_writes(void **state)
{
	struct endpoint *a = warm_up(open_pair(.max_sge = 3)), *b = a->other;
	struct ibv_sge pieces[] = { piece_of(a, 0, 8), piece_of(a, 8, LENGTH),
				    piece_of(a, 8 + LENGTH, 8) };

	a->extra_mr = ibv_alloc_null_mr(a->pd);
	assert_non_null(a->extra_mr);
	pieces[1].lkey = a->extra_mr->lkey;

	pattern_fill(b->buf, LENGTH + 16, 1);
	complete_send(a, IBV_WR_RDMA_READ, .sg_list = pieces, .num_sge = 3);
	assert_pattern(a->buf, 8, 1);
	assert_zeros(a->buf + 8, LENGTH);
	assert_memory_equal(a->buf + 8 + LENGTH, b->buf + 8 + LENGTH, 8);

	pieces[1].addr = 0;
	post_recv(a, .sg_list = &pieces[1], .num_sge = 1);
	complete_send(b, IBV_WR_SEND, .length = LENGTH);
	assert_int_equal(expect_recv(a, 0, IBV_WC_SUCCESS).byte_len, LENGTH);

	complete_send(a, IBV_WR_RDMA_WRITE, .sg_list = pieces, .num_sge = 3);
	assert_pattern(b->buf, 8, 1);
	assert_zeros(b->buf + 8, LENGTH);
	write_region(a, a->extra_mr, a->self.addr, IBV_WC_REM_ACCESS_ERR);
}

static struct ibv_dm *alloc_dm(struct endpoint *a, size_t length)
{
	return ibv_alloc_dm(a->context, &(struct ibv_alloc_dm_attr){ .length = length });
}

static void device_memory_is_reached_by_copies_and_by_keys(void **state)
{
	struct endpoint *a = open_pair();
	struct ibv_dm *dm = alloc_dm(a, 2 * LENGTH);

	assert_non_null(dm);
	a->extra_mr =
		ibv_reg_dm_mr(a->pd, dm, KIB, LENGTH + 64, FULL_ACCESS | IBV_ACCESS_ZERO_BASED);
	assert_non_null(a->extra_mr);
	write_region(a, a->extra_mr, 64, IBV_WC_SUCCESS);
	assert_int_equal(ibv_memcpy_from_dm(a->buf, dm, KIB + 64, LENGTH), 0);
	assert_pattern(a->buf, LENGTH, 64);

	pattern_fill(a->buf, LENGTH, 2);
	assert_int_equal(ibv_memcpy_to_dm(dm, KIB, a->buf, LENGTH), 0);
	assert_region_holds(a, 0, 2);
	write_region(a, a->extra_mr, 65, IBV_WC_REM_ACCESS_ERR);

	assert_int_equal(ibv_free_dm(dm), EBUSY);
	deregister_extra(a);
	assert_int_equal(ibv_free_dm(dm), 0);
}

static void device_memory_is_copied_in_whole_words(void **state)
{
	struct endpoint *a = open_local();
	struct ibv_dm *dm = alloc_dm(a, 64);

	assert_non_null(dm);
	assert_int_equal(ibv_memcpy_to_dm(dm, 4, a->buf, 4), 0);
	assert_int_equal(ibv_memcpy_to_dm(dm, 3, a->buf, 4), EINVAL);
	assert_int_equal(ibv_memcpy_to_dm(dm, 4, a->buf, 3), EINVAL);
	assert_int_equal(ibv_memcpy_from_dm(a->buf, dm, 4, 3), EINVAL);
	assert_int_equal(ibv_free_dm(dm), 0);
}

static void use_device_memory(struct peer *test, void *endpoint)
{
	struct endpoint *a = endpoint;
	struct ibv_device_attr_ex device;
	struct ibv_dm *dm;
	char copy[8];

	assert_int_equal(ibv_query_device_ex(a->context, NULL, &device), 0);
	dm = alloc_dm(a, device.max_dm_size);
	assert_non_null(dm);
	assert_int_equal(ibv_memcpy_to_dm(dm, 0, "a child", 8), 0);
	assert_int_equal(ibv_memcpy_from_dm(copy, dm, 0, 8), 0);
	assert_string_equal(copy, "a child");
	assert_int_equal(ibv_free_dm(dm), 0);
}

static void child_gets_device_memory_from_an_inherited_context(void **state)
{
	peer_join(peer_start(use_device_memory, open_local()));
}

static void device_memory_is_bounded(void **state)
{
	struct endpoint *a = open_local();
	struct ibv_device_attr_ex device;
	struct ibv_dm *dm;

	assert_int_equal(ibv_query_device_ex(a->context, NULL, &device), 0);
	assert_null(alloc_dm(a, device.max_dm_size + 1));
	for (int round = 0; round < 2; round++) {
		size_t size = device.max_dm_size;

		dm = alloc_dm(a, size);
		assert_non_null(dm);
		assert_int_equal(ibv_memcpy_to_dm(dm, size - 8, a->buf, 8), 0);
		assert_int_not_equal(ibv_memcpy_to_dm(dm, size - 8, a->buf, 12), 0);
		assert_int_not_equal(ibv_memcpy_from_dm(a->buf, dm, UINT64_MAX - 3, 8), 0);
		assert_refused(ibv_reg_dm_mr(a->pd, dm, 8, size, IBV_ACCESS_ZERO_BASED), EINVAL);
		assert_refused(ibv_reg_dm_mr(a->pd, dm, 0, size, 0), EINVAL);
		assert_int_equal(ibv_free_dm(dm), 0);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(reregistration_moves_a_region),
		CASE(reregistration_changes_the_rights),
		CASE(reregistration_changes_the_pd),
		CASE(bad_reregistration_is_refused),
		CASE(iova_replaces_the_address_on_both_sides),
		CASE(null_region_reads_as_zeros_and_swallows_writes),
		CASE(device_memory_is_reached_by_copies_and_by_keys),
		CASE(device_memory_is_copied_in_whole_words),
		CASE(child_gets_device_memory_from_an_inherited_context),
		CASE(device_memory_is_bounded),
	};

	return RUN_CASES(cases, argc, argv);
}
