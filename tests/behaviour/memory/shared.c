/* Regions in shared memory, which a requester maps and reaches with no help from their owner. */
#include "harness.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/shm.h>

#define PAGE (4 * KIB)
#define SIZE (4 * MIB)
/* The region leaves this much out at either end of the memory. */
#define MARGIN (2 * PAGE + 8)
#define LENGTH (SIZE - 2 * MARGIN)
/* More uses than any region needs before it is mapped. */
#define USES 40
#define STREAM 512
#define REUSED 0xfe /* No pattern holds an even byte. */

struct memory {
	uint8_t *bytes;
	char name[64]; /* What its lines in /proc/PID/maps contain. */
	int fd;
};

/* The test owns the memory, and a child that has not inherited it makes the requests. */
static struct memory memory;
static struct endpoint *owner, *requester;

static void map_file(int fd, uint8_t *place, size_t size)
{
	assert_return_code(ftruncate(fd, (off_t)size), errno);
	assert_ptr_equal(mmap(place, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0),
			 place);
}

static void in_memfd(void)
{
	strcpy(memory.name, "memfd:region");
	memory.fd = memfd_create("region", 0);
	map_file(memory.fd, memory.bytes, SIZE);
}

static void in_several_memfds(void)
{
	strcpy(memory.name, "memfd:part");
	for (size_t offset = 0; offset < SIZE; offset += SIZE / 4)
		map_file(memfd_create("part", 0), memory.bytes + offset, SIZE / 4);
}

static void in_closed_file(void)
{
	int fd;

	strcpy(memory.name, "/dev/shm/region.XXXXXX");
	fd = mkstemp(memory.name);
	map_file(fd, memory.bytes, SIZE);
	close(fd);
}

static void in_segment(void)
{
	int id = shmget(IPC_PRIVATE, SIZE, 0600);

	strcpy(memory.name, "/SYSV");
	assert_ptr_equal(shmat(id, memory.bytes, SHM_REMAP), memory.bytes);
	assert_return_code(shmctl(id, IPC_RMID, NULL), errno);
}

static void aim_at(struct ibv_mr *region, uint64_t address)
{
	assert_non_null(region);
	owner->extra_mr = region;
	requester->remote.addr = address;
	requester->remote.rkey = region->rkey;
}

static void register_memory(unsigned int access)
{
	aim_at(ibv_reg_mr(owner->pd, memory.bytes + MARGIN, LENGTH, access),
	       (uintptr_t)memory.bytes + MARGIN);
}

static void connect_ends(void)
{
	owner = open_pair(.size = SIZE, .send_depth = STREAM);
	requester = warm_up(owner->other);
}

static void set_up(void (*place)(void), unsigned int access)
{
	connect_ends();
	memory.bytes = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	place();
	register_memory(access);
}

static bool expects_mapping(void)
{
#if defined(__x86_64__)
	return harness_options.may_copy_directly;
#else
	return false;
#endif
}

/* How many bytes of the memory the requester has mapped with @permissions. */
static size_t mapped_bytes(const char *permissions)
{
	char line[512], *rest;
	size_t sum = 0;
	FILE *maps;

	snprintf(line, sizeof(line), "/proc/%d/maps", requester->peer->pid);
	maps = fopen(line, "re");
	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps)) {
		uint64_t start = strtoull(line, &rest, 16);

		if (strstr(line, memory.name) && strstr(line, permissions))
			sum += strtoull(rest + 1, NULL, 16) - start;
	}
	fclose(maps);
	return sum;
}

static void use_often(void)
{
	for (int i = 0; i < USES; i++)
		complete_send(requester, IBV_WR_RDMA_READ, .length = 8);
}

static void assert_mapped(const char *permissions)
{
	assert_int_equal(mapped_bytes(permissions), expects_mapping() ? SIZE - 4 * PAGE : 0);
}

static uint64_t apply(enum ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap)
{
	complete_send(requester, opcode, .length = 8, .compare_add = compare_add, .swap = swap);
	return load_word(requester->buf);
}

static void assert_atomics_are_direct(void)
{
	uint64_t before = fabric_counter("direct_copies");
	uint64_t start = apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 5, 0);

	assert_int_equal(apply(IBV_WR_ATOMIC_CMP_AND_SWP, start, 1), start + 5);
	assert_int_equal(apply(IBV_WR_ATOMIC_CMP_AND_SWP, start + 5, 7), start + 5);
	assert_int_equal(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0), 7);
	assert_int_equal(fabric_counter("direct_copies") - before, expects_mapping() ? 4 : 0);
}

static void only_the_region_is_mapped_until_it_goes(void **state)
{
	static const size_t lengths[] = { 1, 2, 4, 7, 8, 100, LENGTH };

	set_up(*(void (**)(void)) * state, FULL_ACCESS);
	use_often();
	if (!strncmp(memory.name, "/dev/shm", 8))
		unlink(memory.name);
	assert_mapped("rw-s");
	for (const size_t *length = lengths; length < lengths + ARRAY_SIZE(lengths); length++) {
		size_t offset = LENGTH - *length;

		pattern_fill(requester->buf, *length, *length);
		complete_send(requester, IBV_WR_RDMA_WRITE, .length = *length,
			      .remote_offset = offset);
		assert_pattern(memory.bytes + MARGIN + offset, *length, *length);
		pattern_fill(memory.bytes + MARGIN + offset, *length, *length + 1);
		complete_send(requester, IBV_WR_RDMA_READ, .length = *length,
			      .remote_offset = offset);
		assert_pattern(requester->buf, *length, *length + 1);
	}
	assert_atomics_are_direct();
	assert_int_equal(load_word(memory.bytes + MARGIN), 8);
	assert_zeros(memory.bytes, MARGIN);
	assert_zeros(memory.bytes + SIZE - MARGIN, MARGIN);
	deregister_extra(owner);
	wait_until(!mapped_bytes("rw-s"));
}

static void in_huge_file(void)
{
	strcpy(memory.name, "memfd:huge");
	memory.fd = memfd_create("huge", MFD_HUGETLB);
	memory.bytes = ftruncate(memory.fd, SIZE) ?
			       MAP_FAILED :
			       mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memory.fd, 0);
}

static void in_huge_segment(void)
{
	int id = shmget(IPC_PRIVATE, SIZE, SHM_HUGETLB | 0600);

	strcpy(memory.name, "/SYSV");
	memory.bytes = shmat(id, NULL, 0);
	shmctl(id, IPC_RMID, NULL);
}

static void a_huge_page_is_mapped_whole(void **state)
{
	uint8_t *word;

	connect_ends();
	(*(void (**)(void)) * state)();
	skip_if(memory.bytes == MAP_FAILED, "there are no free huge pages of 2 MiB");
	word = memory.bytes + SIZE / 2 + 3 * PAGE;
	aim_at(ibv_reg_mr(owner->pd, word, PAGE, FULL_ACCESS), (uintptr_t)word);
	use_often();
	assert_int_equal(mapped_bytes("rw-s"), expects_mapping() ? SIZE / 2 : 0);
	assert_atomics_are_direct();
	assert_int_equal(load_word(word), 8);
	deregister_extra(owner);
	wait_until(!mapped_bytes("rw-s"));
}

static void device_memory_is_shared(void **state)
{
	struct ibv_dm *dm;
	uint64_t word;

	connect_ends();
	dm = ibv_alloc_dm(owner->context, &(struct ibv_alloc_dm_attr){ .length = PAGE });
	assert_non_null(dm);
	aim_at(ibv_reg_dm_mr(owner->pd, dm, 64, 64, FULL_ACCESS | IBV_ACCESS_ZERO_BASED), 0);
	use_often();
	assert_atomics_are_direct();
	assert_int_equal(ibv_memcpy_from_dm(&word, dm, 64, sizeof(word)), 0);
	assert_int_equal(word, 8);
	deregister_extra(owner);
	assert_int_equal(ibv_free_dm(dm), 0);
}

static void assert_refused_with(enum ibv_wc_status status, struct request request)
{
	assert_int_equal(send_request(requester, &request), 0);
	expect_send(requester, 0, status);
}

static void a_region_for_reading_is_mapped_for_reading(void **state)
{
	set_up(in_memfd, IBV_ACCESS_REMOTE_READ);
	use_often();
	assert_mapped("r--s");
	assert_refused_with(IBV_WC_REM_ACCESS_ERR,
			    (struct request){ .opcode = IBV_WR_RDMA_WRITE, .length = 8 });
}

static void bounds_hold_within_a_mapped_page(void **state)
{
	set_up(in_memfd, FULL_ACCESS);
	use_often();
	pattern_fill(requester->buf, 8, 1);
	assert_refused_with(IBV_WC_REM_ACCESS_ERR, (struct request){ .opcode = IBV_WR_RDMA_WRITE,
								     .length = 8,
								     .remote_offset = LENGTH - 7 });
	assert_zeros(memory.bytes, SIZE);
}

static void a_region_keeps_its_pages_when_others_take_their_address(void **state)
{
	const uint8_t *first;

	set_up(in_memfd, FULL_ACCESS);
	use_often();
	first = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, memory.fd, 0);
	in_memfd();
	assert_int_equal(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 3, 0), 0);
	deregister_extra(owner);
	register_memory(FULL_ACCESS);
	use_often();
	assert_int_equal(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 4, 0), 0);
	assert_int_equal(load_word(first + MARGIN), 3);
	assert_int_equal(load_word(memory.bytes + MARGIN), 4);
}

static void truncate_file(struct peer *test, void *argument)
{
	assert_return_code(ftruncate(memory.fd, 0), errno);
}

static void a_truncated_file_fails_the_request(void **state)
{
	set_up(in_memfd, FULL_ACCESS);
	use_often();
	assert_mapped("rw-s");
	peer_join(peer_start(truncate_file, NULL));
	assert_refused_with(IBV_WC_REM_ACCESS_ERR,
			    (struct request){ .opcode = opcode_of(state), .length = 8 });
}

static void lock_file(struct endpoint *e, void *path)
{
	struct flock whole = { .l_type = F_WRLCK };

	assert_return_code(fcntl(open(path, O_RDWR), F_SETLK, &whole), errno);
}

static void the_requester_keeps_its_lock_on_the_file(void **state)
{
	struct flock whole = { .l_type = F_WRLCK };
	char path[64];

	set_up(in_memfd, FULL_ACCESS);
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", getpid(), memory.fd);
	run_in(requester, lock_file, path, sizeof(path));
	use_often();
	assert_mapped("rw-s");
	assert_return_code(fcntl(memory.fd, F_GETLK, &whole), errno);
	assert_int_equal(whole.l_pid, requester->peer->pid);
}

/* All in one list, so that each has others before and behind it. */
static void post_stream(struct endpoint *e, void *request)
{
	static struct ibv_send_wr wrs[STREAM];
	static struct ibv_sge sges[STREAM];

	for (size_t i = 0; i < STREAM; i++) {
		wrs[i] = build_send(e, request, &sges[i]);
		wrs[i].next = i + 1 < STREAM ? &wrs[i + 1] : NULL;
		sges[i].addr += i * sizeof(uint64_t);
	}
	assert_int_equal(post_work(e, wrs), 0);
	for (size_t i = 0; i < STREAM; i++)
		assert_int_equal(wait_cq(e->send_cq).status, IBV_WC_SUCCESS);
}

static void assert_stream_leaves_the_ring(struct request request, uint64_t least_direct)
{
	uint64_t before = fabric_counter("direct_copies");

	run_in(requester, post_stream, &request, sizeof(request));
	if (expects_mapping())
		assert_in_range(fabric_counter("direct_copies") - before, least_direct, STREAM);
}

static void a_stream_of_atomics_leaves_the_ring_in_order(void **state)
{
	set_up(in_memfd, FULL_ACCESS);
	assert_stream_leaves_the_ring((struct request){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
							.length = 8,
							.compare_add = 1 },
				      STREAM - 128);
	for (size_t i = 0; i < STREAM; i++)
		assert_int_equal(load_word(requester->buf + i * sizeof(uint64_t)), i);
}

static void a_stream_of_long_writes_leaves_the_ring_sooner(void **state)
{
	set_up(in_memfd, FULL_ACCESS);
	pattern_fill(requester->buf + (STREAM - 1) * sizeof(uint64_t), 32 * KIB, 1);
	assert_stream_leaves_the_ring(
		(struct request){ .opcode = IBV_WR_RDMA_WRITE, .length = 32 * KIB }, STREAM - 16);
	assert_pattern(memory.bytes + MARGIN, 32 * KIB, 1);
}

/* The requester spends nearly all its time in the copy, and so that is where it stops. */
static void a_stopped_copy_does_not_outlive_its_region(void **state)
{
	for (int round = 0; round < 4; round++) {
		struct request job = { .opcode = IBV_WR_RDMA_WRITE, .length = LENGTH };

		set_up(in_memfd, FULL_ACCESS);
		use_often();
		pattern_fill(requester->buf, LENGTH, 1);
		start_in(requester, repeat_until_refused, &job, sizeof(job));
		wait_until(memory.bytes[SIZE - MARGIN - 1]);
		peer_stop(requester->peer);
		deregister_extra(owner);
		memset(memory.bytes, REUSED, SIZE);
		peer_continue(requester->peer);
		finish_in(requester, &job, sizeof(job));
		assert_int_equal(memory.bytes[0], REUSED);
		assert_int_equal(memcmp(memory.bytes, memory.bytes + 1, SIZE - 1), 0);
		close_endpoint(requester);
		close_endpoint(owner);
	}
}

/* The next case's child must not inherit the memory. */
static int forget_memory(void **state)
{
	int result = harness_teardown(state);

	if (memory.bytes)
		munmap(memory.bytes, SIZE);
	memory = (struct memory){ 0 };
	return result;
}

#define CASE_IN(function, place) CASE_WITH(function, #place, &(void (*)(void)){ in_##place })

int main(int argc, char **argv)
{
	struct CMUnitTest cases[] = {
		CASE_IN(only_the_region_is_mapped_until_it_goes, memfd),
		CASE_IN(only_the_region_is_mapped_until_it_goes, several_memfds),
		CASE_IN(only_the_region_is_mapped_until_it_goes, closed_file),
		CASE_IN(only_the_region_is_mapped_until_it_goes, segment),
		CASE_IN(a_huge_page_is_mapped_whole, huge_file),
		CASE_IN(a_huge_page_is_mapped_whole, huge_segment),
		CASE(device_memory_is_shared),
		CASE(a_region_for_reading_is_mapped_for_reading),
		CASE(bounds_hold_within_a_mapped_page),
		CASE_FOR(a_truncated_file_fails_the_request, RDMA_WRITE),
		CASE_FOR(a_truncated_file_fails_the_request, ATOMIC_FETCH_AND_ADD),
		CASE(the_requester_keeps_its_lock_on_the_file),
		CASE(a_stream_of_atomics_leaves_the_ring_in_order),
		CASE(a_stream_of_long_writes_leaves_the_ring_sooner),
		CASE(a_region_keeps_its_pages_when_others_take_their_address),
		CASE(a_stopped_copy_does_not_outlive_its_region),
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		cases[i].teardown_func = forget_memory;
	return RUN_CASES(cases, argc, argv);
}
