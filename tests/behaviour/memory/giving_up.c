#include "giving_up.h"

#include <fcntl.h>

#include <sys/shm.h>
#include <sys/syscall.h>

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

static uint8_t *map(int flags, int fd)
{
	void *memory = mmap(NULL, LENGTH, READ_WRITE, flags, fd, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

void map_fresh(void *address, size_t length, int flags)
{
	assert_ptr_equal(mmap(address, length, READ_WRITE, PRIVATE | flags, -1, 0), address);
}

void obtain_private(struct area *area)
{
	area->memory = map(PRIVATE, -1);
}

void obtain_shared(struct area *area)
{
	area->memory = map(MAP_SHARED | MAP_ANONYMOUS, -1);
}

static void map_file(struct area *area, int flags)
{
	area->fd = memfd_create("given-up", MFD_CLOEXEC);
	assert_return_code(ftruncate(area->fd, LENGTH), errno);
	area->memory = map(flags, area->fd);
}

void obtain_file(struct area *area)
{
	map_file(area, MAP_SHARED);
}

static void obtain_private_file(struct area *area)
{
	map_file(area, MAP_PRIVATE);
}

static void *attach_segment(void *address, int flags)
{
	int id = shmget(IPC_PRIVATE, LENGTH, 0600);
	void *memory = shmat(id, address, flags);

	assert_return_code(shmctl(id, IPC_RMID, NULL), errno);
	assert_int_not_equal((intptr_t)memory, -1);
	return memory;
}

static void obtain_segment(struct area *area)
{
	area->memory = attach_segment(NULL, 0);
}

static void obtain_from_break(struct area *area)
{
	void *volatile room = malloc(UNIT);

	/* Now libc has no reason to move the break as well. */
	free(room);
	area->block = sbrk(0);
	area->memory = u64_to_ptr(align_up((uintptr_t)area->block, UNIT));
	assert_return_code(brk(area->memory + LENGTH), errno);
}

static void unmap(struct area *area, size_t offset, size_t length)
{
	assert_return_code(munmap(area->memory + offset, length), errno);
	map_fresh(area->memory + offset, length, MAP_FIXED_NOREPLACE);
}

static void unmap_by_number(struct area *area, size_t offset, size_t length)
{
	assert_return_code(syscall(SYS_munmap, area->memory + offset, length), errno);
	map_fresh(area->memory + offset, length, MAP_FIXED_NOREPLACE);
}

static void map_over(struct area *area, size_t offset, size_t length)
{
	map_fresh(area->memory + offset, length, MAP_FIXED);
}

static void remap_over(struct area *area, size_t offset, size_t length)
{
	uint8_t *target = area->memory + offset;

	assert_ptr_equal(
		mremap(map(PRIVATE, -1), LENGTH, length, MREMAP_MAYMOVE | MREMAP_FIXED, target),
		target);
}

static void remap_away_and_unmap(struct area *area, size_t offset, size_t length)
{
	uint8_t *target = map(PRIVATE, -1);

	assert_ptr_equal(mremap(area->memory + offset, length, length,
				MREMAP_MAYMOVE | MREMAP_FIXED, target),
			 target);
	map_fresh(area->memory + offset, length, MAP_FIXED_NOREPLACE);
	assert_return_code(munmap(target, LENGTH), errno);
}

static void shrink(struct area *area, size_t offset, size_t length)
{
	offset = max_u64(offset, UNIT);
	assert_ptr_equal(mremap(area->memory, LENGTH, offset, 0), area->memory);
	map_fresh(area->memory + offset, LENGTH - offset, MAP_FIXED_NOREPLACE);
	map_fresh(area->memory, UNIT, MAP_FIXED);
}

static void protect_and_unmap(struct area *area, size_t offset, size_t length)
{
	assert_return_code(mprotect(area->memory + offset, length, PROT_NONE), errno);
	unmap(area, offset, length);
}

static void discard(struct area *area, size_t offset, size_t length)
{
	assert_return_code(madvise(area->memory + offset, length, MADV_DONTNEED), errno);
}

static void discard_lazily(struct area *area, size_t offset, size_t length)
{
	assert_return_code(madvise(area->memory + offset, length, MADV_FREE), errno);
}

static void remove_from_file(struct area *area, size_t offset, size_t length)
{
	assert_return_code(madvise(area->memory + offset, length, MADV_REMOVE), errno);
}

static void punch_hole(struct area *area, size_t offset, size_t length)
{
	assert_return_code(fallocate(area->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				     (off_t)offset, (off_t)length),
			   errno);
}

static void truncate_file(struct area *area, size_t offset, size_t length)
{
	assert_return_code(ftruncate(area->fd, (off_t)offset), errno);
	assert_return_code(ftruncate(area->fd, LENGTH), errno);
}

static void unmap_and_truncate_by_name(struct area *area, size_t offset, size_t length)
{
	char path[64];

	unmap(area, offset, length);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", area->fd);
	assert_return_code(truncate(path, (off_t)offset), errno);
	assert_return_code(truncate(path, LENGTH), errno);
}

static void detach(struct area *area, size_t offset, size_t length)
{
	assert_return_code(shmdt(area->memory), errno);
	map_fresh(area->memory, LENGTH, MAP_FIXED_NOREPLACE);
}

static void attach_over(struct area *area, size_t offset, size_t length)
{
	attach_segment(area->memory, SHM_REMAP);
}

static void lower_break(struct area *area, size_t offset, size_t length)
{
	assert_ptr_equal(sbrk(-(intptr_t)(LENGTH - offset)), area->memory + LENGTH);
	assert_return_code(brk(area->memory + LENGTH), errno);
}

const struct way ways[] = {
	{ "munmap", obtain_private, unmap, false },
	{ "munmap-shared", obtain_shared, unmap, false },
	{ "munmap-private-file", obtain_private_file, unmap, false },
	{ "munmap-protected", obtain_private, protect_and_unmap, false },
	{ "syscall", obtain_private, unmap_by_number, false },
	{ "mmap", obtain_private, map_over, false },
	{ "mremap-fixed-over", obtain_private, remap_over, false },
	{ "mremap-fixed-away", obtain_private, remap_away_and_unmap, false },
	{ "mremap-shrink", obtain_private, shrink, false },
	{ "dontneed", obtain_private, discard, false },
	{ "dontneed-private-file", obtain_private_file, discard, false },
	{ "free", obtain_private, discard_lazily, false },
	{ "remove", obtain_shared, remove_from_file, false },
	{ "fallocate", obtain_file, punch_hole, false },
	{ "ftruncate", obtain_file, truncate_file, false },
	{ "ftruncate-private", obtain_private_file, truncate_file, false },
	{ "truncate-unmapped", obtain_file, unmap_and_truncate_by_name, false },
	{ "shmdt", obtain_segment, detach, true },
	{ "shmat", obtain_segment, attach_over, true },
	{ "brk", obtain_from_break, lower_break, false },
};
const size_t way_count = ARRAY_SIZE(ways);

void register_memory(struct endpoint *a, uint8_t *memory)
{
	pattern_fill(memory, LENGTH, 1);
	a->extra_mr = ibv_reg_mr(a->pd, memory, LENGTH, FULL_ACCESS | IBV_ACCESS_MW_BIND);
	assert_non_null(a->extra_mr);
	a->other->remote.addr = (uintptr_t)memory;
	a->other->remote.rkey = a->extra_mr->rkey;
}

void assert_region_works(struct endpoint *a)
{
	struct ibv_sge sge = { (uintptr_t)a->extra_mr->addr, LENGTH, a->extra_mr->lkey };
	struct endpoint *b = a->other;
	uint64_t word;

	complete_send(b, IBV_WR_RDMA_READ, .length = LENGTH);
	assert_pattern(b->buf, LENGTH, 1);

	pattern_fill(b->buf, LENGTH, 2);
	complete_send(b, IBV_WR_RDMA_WRITE, .length = LENGTH);
	complete_send(a, IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1, .remote_offset = LENGTH);
	assert_pattern(b->buf + LENGTH, LENGTH, 2);

	word = load_word(b->buf + UNIT + 8);
	for (uint64_t i = 0; i < 2; i++) {
		complete_send(b, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8,
			      .remote_offset = UNIT + 8, .compare_add = 5);
		assert_int_equal(load_word(b->buf), word + 5 * i);
	}

	pattern_fill(b->buf, LENGTH, 4);
	complete_send(a, IBV_WR_RDMA_READ, .sg_list = &sge, .num_sge = 1);
	post_recv(b, .offset = LENGTH, .length = LENGTH);
	complete_send(a, IBV_WR_SEND, .sg_list = &sge, .num_sge = 1);
	expect_recv(b, 0, IBV_WC_SUCCESS);
	assert_pattern(b->buf + LENGTH, LENGTH, 4);

	pattern_fill(b->buf, LENGTH, 3);
	post_recv(a, .sg_list = &sge, .num_sge = 1);
	complete_send(b, IBV_WR_SEND, .length = LENGTH);
	expect_recv(a, 0, IBV_WC_SUCCESS);
	complete_send(b, IBV_WR_RDMA_READ, .offset = LENGTH, .length = LENGTH);
	assert_pattern(b->buf + LENGTH, LENGTH, 3);
}

void assert_pages_are_kept(struct endpoint *a, const struct way *way, bool is_partial)
{
	size_t offset = is_partial && !way->is_all_or_nothing ? UNIT : 0;
	size_t length = LENGTH - 2 * offset;
	struct area area = { .fd = -1 };

	way->obtain(&area);
	register_memory(a, area.memory);
	way->give_up(&area, offset, length);
	pattern_fill(area.memory + offset, length, 9);
	assert_region_works(a);
	assert_pattern(area.memory + offset, length, 9);
	if (offset && way->give_up != shrink)
		assert_pattern(area.memory, offset, 3);
	deregister_extra(a);
	assert_pattern(area.memory + offset, length, 9);
	if (!area.block)
		munmap(area.memory, LENGTH);
	close(area.fd);
}
