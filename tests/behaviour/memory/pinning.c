/* A region holds the pages that it was registered on, whatever the program does with its address.
 */
#include "giving_up.h"

#include <dlfcn.h>
#include <malloc.h>

static struct endpoint *open_warm_pair(void)
{
	return warm_up(warm_up(open_pair())->other)->other;
}

/* The mremap() of UCX 1.13 forgets its fifth argument. */
static bool lacks_fixed_remap;

static void assert_each_way_keeps_pages(struct endpoint *a, bool is_partial)
{
	for (const struct way *way = ways; way < ways + way_count; way++) {
		if (lacks_fixed_remap &&
		    !strncmp(way->name, "mremap-fixed", strlen("mremap-fixed")))
			continue;
		print_message("# %s\n", way->name);
		assert_pages_are_kept(a, way, is_partial);
	}
}

static void whole_region_outlives_its_mapping(void **state)
{
	assert_each_way_keeps_pages(open_warm_pair(), false);
}

static void part_of_a_region_outlives_its_mapping(void **state)
{
	assert_each_way_keeps_pages(open_warm_pair(), true);
}

static bool is_resident(uintptr_t address)
{
	unsigned char flags = 0;

	return !mincore(u64_to_ptr(address), 1, &flags) && flags & 1;
}

/* Returns the end of the block, and so a part that no allocator keeps its own notes in. */
static uint8_t *end_of(void *block, size_t size)
{
	assert_non_null(block);
	return u64_to_ptr(((uintptr_t)block + size - LENGTH - UNIT) & -UNIT);
}

static void assert_block_is_kept(struct endpoint *a, size_t size, void (*give_up)(void *block))
{
	uintptr_t address;
	void *block, *next;

	/* This leaves room in the heap for a region, which would otherwise follow the block. */
	register_extra(a, 0, 1, 0);
	deregister_extra(a);
	block = malloc(size);
	address = (uintptr_t)end_of(block, size);
	register_memory(a, u64_to_ptr(address));
	give_up(block);
	assert_false(is_resident(address));
	next = malloc(size);
	pattern_fill(end_of(next, size), LENGTH, 9);
	assert_region_works(a);
	assert_pattern(end_of(next, size), LENGTH, 9);
	deregister_extra(a);
	free(next);
}

static void shrink_and_free(void *block)
{
	free(realloc(block, 1));
}

static void free_and_trim(void *block)
{
	free(block);
	malloc_trim(0);
}

/* This also runs with other allocators. They all give so large a block back at once. */
static void allocator_returns_a_large_block(void **state)
{
	struct endpoint *a = open_warm_pair();

	skip_with_sanitizer("it has an allocator of its own");
	assert_block_is_kept(a, 64 * MIB, free);
	assert_block_is_kept(a, 64 * MIB, shrink_and_free);
}

static void *use_own_heap(void *a)
{
	assert_block_is_kept(a, 2 * MIB, free);
	return NULL;
}

static void trim_heaps(struct peer *test, void *unused)
{
	struct endpoint *a = connect_pair(open_local(), open_local());

	mallopt(M_MMAP_THRESHOLD, 16 * MIB);
	mallopt(M_TRIM_THRESHOLD, 128 * KIB);
	assert_block_is_kept(a, 2 * MIB, free);
	mallopt(M_TRIM_THRESHOLD, 64 * MIB);
	assert_block_is_kept(a, 2 * MIB, free_and_trim);
	mallopt(M_TRIM_THRESHOLD, 128 * KIB);
	thread_join(thread_start(use_own_heap, a));
}

static void libc_trims_its_heaps(void **state)
{
	skip_with_sanitizer("it has an allocator of its own");
	peer_join(peer_start(trim_heaps, NULL));
}

static void count_event(int type, void *event, void *count)
{
	++*(unsigned int *)count;
}

static void hook_with_ucx(struct peer *test, void *is_first)
{
	const int vm_unmapped = 1 << 17;
	struct endpoint *a = *(bool *)is_first ? NULL : connect_pair(open_local(), open_local());
	void *ucs = dlopen("libucs.so.0", RTLD_NOW);
	int (*set_handler)(int, int, void (*)(int, void *, void *), void *);
	static unsigned int count;

	assert_non_null(ucs);
	*(void **)&set_handler = dlsym(ucs, "ucm_set_event_handler");
	assert_int_equal(set_handler(vm_unmapped, 0, count_event, &count), 0);
	a = a ? a : connect_pair(open_local(), open_local());
	count = 0;
	lacks_fixed_remap = true;
	assert_each_way_keeps_pages(a, true);
	assert_block_is_kept(a, 64 * MIB, free);
	assert_true(count > way_count);
}

static void ucx_hears_of_each_change_too(void **state)
{
	skip_with_sanitizer("it has an allocator of its own");
	peer_join(peer_start(hook_with_ucx, *state));
}

static void moved_pages_stay_the_programs_too(void **state)
{
	struct endpoint *a = open_warm_pair();
	struct area area, target;

	obtain_private(&area);
	obtain_private(&target);
	register_memory(a, area.memory);
	assert_ptr_equal(
		mremap(area.memory, LENGTH, LENGTH, MREMAP_MAYMOVE | MREMAP_FIXED, target.memory),
		target.memory);
	assert_region_works(a);
	assert_pattern(target.memory, LENGTH, 3);
	deregister_extra(a);
	assert_pattern(target.memory, LENGTH, 3);
	munmap(target.memory, LENGTH);
}

static size_t count_mappings_of_files(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t count = 0;
	char line[512];

	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, "given-up") != NULL;
	fclose(maps);
	return count;
}

static void unmapped_file_is_reached_until_deregistration(void **state)
{
	struct endpoint *a = open_warm_pair();
	struct area area;

	obtain_file(&area);
	register_memory(a, area.memory);
	assert_return_code(madvise(area.memory, LENGTH, MADV_DONTNEED), errno);
	assert_return_code(munmap(area.memory, LENGTH), errno);
	assert_region_works(a);
	assert_int_equal(pread(area.fd, a->buf, LENGTH, 0), LENGTH);
	assert_pattern(a->buf, LENGTH, 3);
	assert_int_equal(count_mappings_of_files(), 1);
	deregister_extra(a);
	assert_int_equal(count_mappings_of_files(), 0);
	close(area.fd);
}

static void protection_does_not_bind_the_adapter(void **state)
{
	static const int protections[] = { PROT_READ, PROT_NONE };
	struct endpoint *a = open_warm_pair();

	for (size_t i = 0; i < 2 * ARRAY_SIZE(protections); i++) {
		struct area area;

		(i % 2 ? obtain_shared : obtain_private)(&area);
		register_memory(a, area.memory);
		assert_return_code(mprotect(area.memory + UNIT, 2 * UNIT, protections[i / 2]),
				   errno);
		assert_region_works(a);
		assert_return_code(mprotect(area.memory, LENGTH, PROT_READ | PROT_WRITE), errno);
		assert_pattern(area.memory, LENGTH, 3);
		pattern_fill(area.memory, LENGTH, 1);
		assert_region_works(a);
		deregister_extra(a);
		munmap(area.memory, LENGTH);
	}
}

static void refused_call_changes_nothing(void **state)
{
	struct endpoint *a = open_warm_pair();
	struct area area;

	skip_with_sanitizer("its mlock() does nothing");
	obtain_private(&area);
	register_memory(a, area.memory);
	assert_ptr_equal(mmap(area.memory, LENGTH, PROT_READ, MAP_PRIVATE | MAP_FIXED, -1, 0),
			 MAP_FAILED);
	assert_int_equal(errno, EBADF);
	assert_int_equal(munmap(area.memory + 1, UNIT), -1);
	assert_ptr_equal(mremap(area.memory, LENGTH, UNIT, MREMAP_FIXED, NULL), MAP_FAILED);
	assert_return_code(mlock(area.memory, 1), errno);
	assert_int_equal(madvise(area.memory, UNIT, MADV_DONTNEED), -1);
	assert_int_equal(errno, EINVAL);
	assert_pattern(area.memory, LENGTH, 1);
	assert_region_works(a);
	assert_pattern(area.memory, LENGTH, 3);
	deregister_extra(a);
	munmap(area.memory, LENGTH);
}

static void regions_share_the_pages_that_both_had(void **state)
{
	struct endpoint *a = open_warm_pair(), *b = a->other;
	struct ibv_mr *inner, *later;
	struct area area;

	obtain_private(&area);
	register_memory(a, area.memory);
	inner = ibv_reg_mr(a->pd, area.memory + UNIT + 1, UNIT, FULL_ACCESS);
	map_fresh(area.memory, LENGTH, MAP_FIXED);
	later = ibv_reg_mr(a->pd, area.memory, LENGTH, FULL_ACCESS);
	assert_true(inner && later);

	pattern_fill(b->buf, UNIT, 5);
	complete_send(b, IBV_WR_RDMA_WRITE, .length = UNIT, .remote_offset = UNIT + 1);
	deregister_extra(a);
	complete_send(b, IBV_WR_RDMA_READ, .offset = UNIT, .length = UNIT,
		      .remote_offset = UNIT + 1, .rkey = inner->rkey);
	assert_pattern(b->buf + UNIT, UNIT, 5);
	complete_send(b, IBV_WR_RDMA_READ, .length = LENGTH, .rkey = later->rkey);
	assert_zeros(b->buf, LENGTH);
	assert_int_equal(ibv_dereg_mr(inner) | ibv_dereg_mr(later), 0);
	munmap(area.memory, LENGTH);
}

static void window_follows_its_region(void **state)
{
	struct endpoint *a = open_warm_pair();
	struct ibv_mw *mw = ibv_alloc_mw(a->pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED };
	struct area area;

	obtain_private(&area);
	register_memory(a, area.memory);
	bind.bind_info = (struct ibv_mw_bind_info){ a->extra_mr, (uintptr_t)area.memory, LENGTH,
						    REMOTE_ACCESS };
	assert_int_equal(ibv_bind_mw(a->qp, mw, &bind), 0);
	expect_send(a, 0, IBV_WC_SUCCESS);
	a->other->remote.rkey = mw->rkey;
	map_fresh(area.memory, LENGTH, MAP_FIXED);
	assert_region_works(a);
	assert_zeros(area.memory, LENGTH);
	assert_int_equal(ibv_dealloc_mw(mw), 0);
	deregister_extra(a);
	munmap(area.memory, LENGTH);
}

static void only_a_new_translation_takes_new_pages(void **state)
{
	struct endpoint *a = open_warm_pair();
	struct area area;

	obtain_private(&area);
	register_memory(a, area.memory);
	map_fresh(area.memory, LENGTH, MAP_FIXED);
	assert_int_equal(
		ibv_rereg_mr(a->extra_mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS),
		0);
	assert_region_works(a);
	assert_zeros(area.memory, LENGTH);

	pattern_fill(area.memory, LENGTH, 1);
	assert_int_equal(ibv_rereg_mr(a->extra_mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL,
				      area.memory, LENGTH, 0),
			 0);
	a->other->remote.rkey = a->extra_mr->rkey;
	assert_region_works(a);
	assert_pattern(area.memory, LENGTH, 3);
	deregister_extra(a);
	munmap(area.memory, LENGTH);
}

#define ADDITIONS 100

static void add_and_write(struct endpoint *e, void *unused)
{
	for (int i = 0; i < ADDITIONS; i++) {
		complete_send(e, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .compare_add = 1);
		complete_send(e, IBV_WR_RDMA_WRITE, .length = LENGTH - 8, .remote_offset = 8);
	}
}

static void no_write_is_lost_or_strays_meanwhile(void **state)
{
	struct endpoint *a = open_warm_pair(), *b = a->other;
	uint64_t random = harness_options.seed;
	struct area area;

	if (!b->peer)
		skip();
	obtain_private(&area);
	register_memory(a, area.memory);
	memset(area.memory, 0, 8);
	memset(b->buf, 0xff, LENGTH);
	start_in(b, add_and_write, NULL, 0);
	wait_until(load_word(area.memory) > random_next(&random) % (ADDITIONS / 2));
	for (size_t offset = 0; offset < LENGTH; offset += UNIT)
		map_fresh(area.memory + offset, UNIT, MAP_FIXED);
	finish_in(b, NULL, 0);
	assert_zeros(area.memory, LENGTH);
	complete_send(b, IBV_WR_RDMA_READ, .length = 8);
	assert_int_equal(load_word(b->buf), ADDITIONS);
	deregister_extra(a);
	munmap(area.memory, LENGTH);
}

/* A cache that uses userfaultfd would never resolve a fault of the adapter's. */
static void registration_leaves_no_page_missing(void **state)
{
	const size_t size = 4 * MIB;
	struct endpoint *a = open_local();
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_false(is_resident((uintptr_t)memory + size / 2));
	a->extra_mr = ibv_reg_mr(a->pd, memory, size, FULL_ACCESS);
	for (size_t offset = 0; offset < size; offset += UNIT)
		assert_true(is_resident((uintptr_t)memory + offset));
	deregister_extra(a);
	munmap(memory, size);
}

static void unmap_own_copy(struct peer *test, void *memory)
{
	assert_pattern(memory, LENGTH, 1);
	assert_return_code(munmap(memory, LENGTH), errno);
}

static void child_gives_up_only_its_own_pages(void **state)
{
	struct endpoint *a = open_warm_pair();
	struct area area;

	obtain_private(&area);
	register_memory(a, area.memory);
	peer_join(peer_start(unmap_own_copy, area.memory));
	assert_region_works(a);
	assert_pattern(area.memory, LENGTH, 3);
	deregister_extra(a);
	munmap(area.memory, LENGTH);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		/* Before this process has opened the device, and so before its child has our hooks.
		 */
		CASE_WITH(ucx_hears_of_each_change_too, "first", &(bool){ true }),
		CASE_WITH(ucx_hears_of_each_change_too, "last", &(bool){ false }),
		/* Before another case has moved the break. */
		CASE(libc_trims_its_heaps),
		CASE(whole_region_outlives_its_mapping),
		CASE(part_of_a_region_outlives_its_mapping),
		CASE(allocator_returns_a_large_block),
		CASE(moved_pages_stay_the_programs_too),
		CASE(unmapped_file_is_reached_until_deregistration),
		CASE(protection_does_not_bind_the_adapter),
		CASE(refused_call_changes_nothing),
		CASE(regions_share_the_pages_that_both_had),
		CASE(window_follows_its_region),
		CASE(only_a_new_translation_takes_new_pages),
		CASE(no_write_is_lost_or_strays_meanwhile),
		CASE(registration_leaves_no_page_missing),
		CASE(child_gives_up_only_its_own_pages),
	};

	/* Meson has free() overwrite each block. */
	mallopt(M_PERTURB, 0);
	return RUN_CASES(cases, argc, argv);
}
