/* The checker's rules about the pages behind a region. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "scenario.h"

#define PAGE (64 * KIB)

/* Registers two pages, of which the result names the first. */
static struct ibv_sge map_region(struct endpoint *e)
{
	void *memory =
		mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	e->extra_mr = ibv_reg_mr(e->pd, memory, 2 * PAGE, FULL_ACCESS);
	assert_non_null(e->extra_mr);
	return (struct ibv_sge){ (uintptr_t)memory, 8, e->extra_mr->lkey };
}

/* The right program gives up only the page that it no longer uses. */
static void unmap_page(struct endpoint *e, bool is_first)
{
	assert_return_code(munmap((char *)e->extra_mr->addr + (is_first ? 0 : PAGE), PAGE), errno);
}

static void send_from_unmapped_memory(bool wrong)
{
	struct endpoint *a = open_pair();
	struct ibv_sge sge = map_region(a);

	unmap_page(a, wrong);
	complete_send(a, IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1);
}

static void read_into_discarded_memory(bool wrong)
{
	struct endpoint *a = open_pair();
	struct ibv_sge sge = map_region(a);

	madvise(a->extra_mr->addr, PAGE, wrong ? MADV_DONTNEED : MADV_WILLNEED);
	complete_send(a, IBV_WR_RDMA_READ, .sg_list = &sge, .num_sge = 1);
}

static void receive_into_unmapped_memory(bool wrong)
{
	struct endpoint *a = open_pair();
	struct ibv_sge sge = map_region(a);

	post_recv(a, .sg_list = &sge, .num_sge = 1);
	unmap_page(a, wrong);
	complete_send(a->other, IBV_WR_SEND, .length = 8);
	expect_recv(a, 0, IBV_WC_SUCCESS);
}

static void peer_writes_to_unmapped_memory(bool wrong)
{
	struct endpoint *a = open_pair(), *b = a->other;
	struct ibv_sge sge = map_region(a);

	b->remote.addr = sge.addr;
	unmap_page(a, wrong);
	complete_send(b, IBV_WR_RDMA_WRITE, .length = 8, .rkey = sge.lkey);
}

static void peer_adds_to_protected_memory(bool wrong)
{
	struct endpoint *a = open_pair(), *b = a->other;
	struct ibv_sge sge = map_region(a);

	b->remote.addr = sge.addr;
	assert_return_code(mprotect(a->extra_mr->addr, PAGE, PROT_NONE), errno);
	unmap_page(a, wrong);
	complete_send(b, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .rkey = sge.lkey);
}

static void unmapped_before_completion(bool wrong)
{
	struct endpoint *a = open_pair();
	struct ibv_sge sge = map_region(a);

	post_send(a, IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1);
	unmap_page(a, wrong);
	expect_send(a, 0, IBV_WC_SUCCESS);
}

/* A right cache deregisters after the memory has gone, but before the address is used again. */
static void cached_region_of_a_freed_block(bool wrong)
{
	const size_t size = 64 * MIB;
	struct endpoint *a = open_pair();
	void *block = malloc(size);
	struct ibv_sge sge = { (uintptr_t)block, 8, 0 };

	a->extra_mr = ibv_reg_mr(a->pd, block, size, FULL_ACCESS);
	free(block);
	block = malloc(size);
	if (!wrong) {
		deregister_extra(a);
		a->extra_mr = ibv_reg_mr(a->pd, block, size, FULL_ACCESS);
		sge.addr = (uintptr_t)block;
	}
	sge.lkey = a->extra_mr->lkey;
	complete_send(a, IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1);
	free(block);
}

static void fork_beside_a_region(struct peer *test, void *wrong)
{
	volatile char *memory =
		mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pid_t child;
	int status;

	assert_int_equal(ibv_fork_init(), 0);
	assert_int_equal(ibv_is_fork_initialized(), IBV_FORK_ENABLED);
	assert_non_null(ibv_reg_mr(open_local()->pd, (void *)memory, 100, FULL_ACCESS));
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	child = fork();
	if (!child)
		_exit(memory[*(bool *)wrong ? 3000 : PAGE]);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(WTERMSIG(status), *(bool *)wrong ? SIGSEGV : 0);
}

static void child_touches_a_withheld_page(bool wrong)
{
	peer_join(peer_start(fork_beside_a_region, &wrong));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SCENARIO(send_from_unmapped_memory, "error", "mr-unmapped",
			 "munmap() took*reads those*RDMA_WRITE*; posted; given up; registered"),
		SCENARIO(read_into_discarded_memory, "error", "mr-unmapped",
			 "madvise() took*writes to*RDMA_READ*; posted; given up; registered"),
		SCENARIO(receive_into_unmapped_memory, "error", "mr-unmapped",
			 "ibv_post_recv: *; posted; given up; registered"),
		SCENARIO(peer_writes_to_unmapped_memory, "error", "mr-unmapped",
			 "the peer's *RDMA_WRITE*; posted; given up; registered"),
		SCENARIO(peer_adds_to_protected_memory, "error", "mr-unmapped",
			 "munmap() took*one from the peer*; given up; registered"),
		SCENARIO(unmapped_before_completion, "error", "mr-unmapped",
			 "before the request completed*; posted; given up; registered"),
		SCENARIO(cached_region_of_a_freed_block, "error", "mr-unmapped",
			 "; posted; given up; registered"),
		SCENARIO(child_touches_a_withheld_page, "error", "fork-withheld-page",
			 "; touched; registered"),
	};

	return RUN_CASES(cases, argc, argv);
}
