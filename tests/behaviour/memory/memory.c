/* Any memory can be registered, and memory that is not there cannot. */
#include "harness.h"

#include <fcntl.h>
#include <sys/mman.h>

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
#define LENGTH (200 * KIB + 3)
#define HUGE_PAGE (2 * MIB)

static uint8_t *map(size_t size, int protection, int flags, int fd)
{
	void *memory = mmap(NULL, size, protection, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

static int temporary_file(size_t size)
{
	char path[] = "/tmp/verbena-test.XXXXXX";
	int fd = mkostemp(path, O_CLOEXEC);

	assert_return_code(fd, errno);
	unlink(path);
	assert_return_code(ftruncate(fd, (off_t)size), errno);
	return fd;
}

/* Has the peer write, read and send to LENGTH bytes at @memory, which lie within @mr. */
static void exercise_region(struct endpoint *a, const struct ibv_mr *mr, uint8_t *memory)
{
	struct endpoint *b = a->other;
	struct ibv_sge sge = { .addr = (uintptr_t)memory, .length = LENGTH, .lkey = mr->lkey };

	b->remote.addr = sge.addr;
	pattern_fill(warm_up(b)->buf, LENGTH, 1);
	complete_send(b, IBV_WR_RDMA_WRITE, .length = LENGTH, .rkey = mr->rkey);
	assert_pattern(memory, LENGTH, 1);

	pattern_fill(memory, LENGTH, 2);
	complete_send(b, IBV_WR_RDMA_READ, .length = LENGTH, .rkey = mr->rkey);
	assert_pattern(b->buf, LENGTH, 2);

	pattern_fill(b->buf, LENGTH, 3);
	post_recv(a, .sg_list = &sge, .num_sge = 1);
	complete_send(b, IBV_WR_SEND, .length = LENGTH);
	expect_recv(a, 0, IBV_WC_SUCCESS);
	assert_pattern(memory, LENGTH, 3);

	complete_send(a, IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1, .remote_offset = LENGTH);
	assert_pattern(b->buf + LENGTH, LENGTH, 3);
}

static void exercise(uint8_t *memory)
{
	struct endpoint *a = open_pair();

	a->extra_mr = ibv_reg_mr(a->pd, memory, LENGTH, FULL_ACCESS);
	assert_non_null(a->extra_mr);
	exercise_region(a, a->extra_mr, memory);
	deregister_extra(a);
}

static void heap_can_be_registered(void **state)
{
	uint8_t *memory = malloc(LENGTH + 1);

	exercise(memory + 1);
	free(memory);
}

static void stack_can_be_registered(void **state)
{
	uint8_t memory[LENGTH];

	exercise(memory);
}

static void static_data_can_be_registered(void **state)
{
	static uint8_t memory[LENGTH];

	exercise(memory);
}

static void writes_to_a_shared_file_reach_the_file(void **state)
{
	static uint8_t contents[LENGTH];
	int fd = temporary_file(LENGTH);
	uint8_t *memory = map(LENGTH, PROT_READ | PROT_WRITE, MAP_SHARED, fd);

	exercise(memory);
	assert_int_equal(pread(fd, contents, LENGTH, 0), LENGTH);
	assert_memory_equal(contents, memory, LENGTH);
	munmap(memory, LENGTH);
	close(fd);
}

static void region_may_span_mappings_of_different_kinds(void **state)
{
	int fd = temporary_file(LENGTH);
	uint8_t *memory = map(LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd);

	assert_ptr_not_equal(mmap(memory + PAGE, PAGE, PROT_READ | PROT_WRITE,
				  MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			     MAP_FAILED);
	exercise(memory);
	munmap(memory, LENGTH);
	close(fd);
}

static void transparent_huge_pages_can_be_registered(void **state)
{
	uint8_t *memory = map(3 * HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, -1);

	if (madvise(memory, 3 * HUGE_PAGE, MADV_HUGEPAGE))
		skip();
	exercise(u64_to_ptr(align_up((uintptr_t)memory, HUGE_PAGE) + HUGE_PAGE - LENGTH / 2));
	munmap(memory, 3 * HUGE_PAGE);
}

static void hugetlb_pages_can_be_registered(void **state)
{
	uint8_t *memory = mmap(NULL, HUGE_PAGE, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);

	if (memory == MAP_FAILED)
		skip();
	exercise(memory);
	munmap(memory, HUGE_PAGE);
}

static void many_gib_are_registered_without_being_touched(void **state)
{
	const size_t size = 64 * GIB;
	struct endpoint *a = open_pair();
	uint8_t *memory = map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, -1);
	unsigned char resident = 1;

	a->extra_mr = ibv_reg_mr(a->pd, memory, size, FULL_ACCESS);
	assert_non_null(a->extra_mr);
	assert_return_code(mincore(memory + size / 3 / PAGE * PAGE, PAGE, &resident), errno);
	assert_false(resident & 1);
	exercise_region(a, a->extra_mr, memory + 4 * GIB - LENGTH / 2);
	exercise_region(a, a->extra_mr, memory + size - LENGTH);
	deregister_extra(a);
	munmap(memory, size);
}

static void constant_data_can_be_sent(void **state)
{
	static const char text[] = "This lies in a page that cannot be written.";
	struct endpoint *a = open_pair(), *b = a->other;

	a->extra_mr = ibv_reg_mr(a->pd, (void *)text, sizeof(text), IBV_ACCESS_REMOTE_READ);
	assert_non_null(a->extra_mr);
	b->remote.addr = (uintptr_t)text;
	complete_send(b, IBV_WR_RDMA_READ, .length = sizeof(text), .rkey = a->extra_mr->rkey);
	assert_string_equal(b->buf, text);
}

static void overlapping_regions_are_independent(void **state)
{
	struct endpoint *a = open_pair();

	assert_int_not_equal(register_extra(a, 0, MIB, 0).lkey, a->lkey);
	deregister_extra(a);
	exercise_region(a, a->mr, a->buf);
}

static void registered_memory_is_still_the_programs(void **state)
{
	struct endpoint *a = open_pair();

	exercise_region(a, a->mr, a->buf);
	assert_return_code(madvise(a->buf, MIB, MADV_DONTNEED), errno);
	assert_zeros(a->buf, MIB);
}

static void unmapped_memory_is_a_fault(void **state)
{
	struct ibv_pd *pd = open_local()->pd;
	uint8_t *memory = map(100 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, -1);

	munmap(memory + 50 * PAGE, PAGE);
	for (unsigned int access = 0; access <= IBV_ACCESS_LOCAL_WRITE; access++) {
		assert_refused(ibv_reg_mr(pd, memory + 50 * PAGE, 1, access), EFAULT);
		assert_refused(ibv_reg_mr(pd, memory, 50 * PAGE + 1, access), EFAULT);
		assert_refused(ibv_reg_mr(pd, memory + 51 * PAGE - 1, PAGE, access), EFAULT);
		assert_refused(ibv_reg_mr(pd, memory, 100 * PAGE, access), EFAULT);
		assert_refused(ibv_reg_mr(pd, NULL, PAGE, access), EFAULT);
	}
	assert_int_equal(ibv_dereg_mr(ibv_reg_mr(pd, memory, 50 * PAGE, FULL_ACCESS)), 0);
	munmap(memory, 50 * PAGE);
	munmap(memory + 51 * PAGE, 49 * PAGE);
}

static void missing_permission_is_a_fault(void **state)
{
	struct ibv_pd *pd = open_local()->pd;
	uint8_t *memory = map(100 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, -1);

	assert_int_equal(ibv_dereg_mr(ibv_reg_mr(pd, memory, 100 * PAGE, FULL_ACCESS)), 0);
	assert_return_code(mprotect(memory + 50 * PAGE, PAGE, PROT_READ), errno);
	assert_refused(ibv_reg_mr(pd, memory, 100 * PAGE, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	assert_refused(ibv_reg_mr(pd, memory + 50 * PAGE, 1, FULL_ACCESS), EFAULT);
	assert_refused(ibv_reg_mr(pd, memory + 50 * PAGE, 1, IBV_ACCESS_MW_BIND), EFAULT);
	assert_int_equal(ibv_dereg_mr(ibv_reg_mr(pd, memory, 100 * PAGE, IBV_ACCESS_REMOTE_READ)),
			 0);
	assert_return_code(mprotect(memory + 50 * PAGE, PAGE, PROT_NONE), errno);
	assert_refused(ibv_reg_mr(pd, memory, 100 * PAGE, 0), EFAULT);
	munmap(memory, 100 * PAGE);
}

static void file_mapping_past_the_end_is_a_fault(void **state)
{
	struct ibv_pd *pd = open_local()->pd;
	int fd = temporary_file(PAGE + 1);

	for (int shared = 0; shared < 2; shared++) {
		uint8_t *memory = map(4 * PAGE, PROT_READ | PROT_WRITE,
				      shared ? MAP_SHARED : MAP_PRIVATE, fd);

		assert_refused(ibv_reg_mr(pd, memory, 2 * PAGE + 1, 0), EFAULT);
		assert_refused(ibv_reg_mr(pd, memory, 4 * PAGE, FULL_ACCESS), EFAULT);
		assert_int_equal(ibv_dereg_mr(ibv_reg_mr(pd, memory, 2 * PAGE, 0)), 0);
		munmap(memory, 4 * PAGE);
	}
	close(fd);
}

static void senseless_registration_is_invalid(void **state)
{
	struct endpoint *a = open_local();

	assert_refused(ibv_reg_mr(a->pd, a->buf, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	assert_refused(ibv_reg_mr(a->pd, a->buf, 8, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	assert_refused(ibv_reg_mr(a->pd, a->buf, 8, 1 << 19), EINVAL);
	assert_refused(ibv_reg_mr(a->pd, a->buf, SIZE_MAX - 8, 0), EINVAL);
	/* Flags in the optional range are hints, which a device may ignore. */
	register_extra(a, 0, 8, FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(heap_can_be_registered),
		CASE(stack_can_be_registered),
		CASE(static_data_can_be_registered),
		CASE(writes_to_a_shared_file_reach_the_file),
		CASE(region_may_span_mappings_of_different_kinds),
		CASE(transparent_huge_pages_can_be_registered),
		CASE(hugetlb_pages_can_be_registered),
		CASE(many_gib_are_registered_without_being_touched),
		CASE(constant_data_can_be_sent),
		CASE(overlapping_regions_are_independent),
		CASE(registered_memory_is_still_the_programs),
		CASE(unmapped_memory_is_a_fault),
		CASE(missing_permission_is_a_fault),
		CASE(file_mapping_past_the_end_is_a_fault),
		CASE(senseless_registration_is_invalid),
	};

	return RUN_CASES(cases, argc, argv);
}
