/* Pages that cannot be had or kept cost a request or a registration, and never the process. */
#include "giving_up.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* As a sanitizer's allocator does it, past libc. */
static void unmap_unseen(struct area *area)
{
	const size_t size = LENGTH;
#if defined(__x86_64__)
	long result = SYS_munmap;

	__asm__ volatile("syscall"
			 : "+a"(result)
			 : "D"(area->memory), "S"(size)
			 : "rcx", "r11", "memory");
#else
	register long result __asm__("x0") = (long)area->memory;
	register long length __asm__("x1") = (long)size;
	register long number __asm__("x8") = SYS_munmap;

	__asm__ volatile("svc 0" : "+r"(result) : "r"(length), "r"(number) : "memory");
#endif
	assert_int_equal(result, 0);
}

static void empty_the_file(struct peer *test, void *area)
{
	assert_return_code(ftruncate(((struct area *)area)->fd, 0), errno);
}

enum loss {
	TRUNCATED_ELSEWHERE,
	UNMAPPED,
	REPLACED,
};

static void assert_requests_fail(struct endpoint *a, struct endpoint **connections)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct ibv_sge sge = { (uintptr_t)a->extra_mr->addr, 8, a->extra_mr->lkey };

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		struct endpoint *remote = (*connections++)->other, *local = *connections++;

		remote->remote.addr = sge.addr;
		post_send(remote, opcodes[i], .length = 8, .rkey = a->extra_mr->rkey);
		expect_send(remote, 0, IBV_WC_REM_ACCESS_ERR);
		post_send(local, opcodes[i], .sg_list = &sge, .num_sge = 1);
		expect_send(local, 0, IBV_WC_LOC_PROT_ERR);
	}
	post_send(*connections, IBV_WR_SEND, .sg_list = &sge, .num_sge = 1);
	expect_send(*connections++, 0, IBV_WC_LOC_PROT_ERR);
	post_recv(*connections, .sg_list = &sge, .num_sge = 1);
	post_send((*connections)->other, IBV_WR_SEND, .length = 8);
	expect_recv(*connections, 0, IBV_WC_LOC_PROT_ERR);
	expect_send((*connections)->other, 0, IBV_WC_REM_OP_ERR);
}

static void unseen_loss_fails_the_request(void **state)
{
	enum loss loss = *(enum loss *)*state;
	struct endpoint *a = open_pair(), *connections[8];
	struct ibv_dm *dm = NULL;
	struct area area;

	for (size_t i = 0; i < ARRAY_SIZE(connections); i++) {
		connections[i] = add_connection(a);
		assert_delivers(connections[i], connections[i]->other);
		assert_delivers(connections[i]->other, connections[i]);
	}
	/* A peer could map a file for itself, and so keep the pages. */
	(loss == TRUNCATED_ELSEWHERE ? obtain_file : obtain_private)(&area);
	register_memory(a, area.memory);
	if (loss == TRUNCATED_ELSEWHERE)
		peer_join(peer_start(empty_the_file, &area));
	else
		unmap_unseen(&area);
	if (loss == REPLACED)
		map_fresh(area.memory, LENGTH, MAP_FIXED_NOREPLACE);
	/* The library's own memory would fit the hole. */
	if (loss == UNMAPPED)
		dm = ibv_alloc_dm(a->context, &(struct ibv_alloc_dm_attr){ .length = LENGTH });
	assert_requests_fail(a, connections);
	if (loss == UNMAPPED)
		assert_int_equal(ibv_free_dm(dm), 0);
	if (loss == REPLACED)
		assert_zeros(area.memory, LENGTH);
	deregister_extra(a);
	if (loss != UNMAPPED)
		munmap(area.memory, LENGTH);
	if (loss == TRUNCATED_ELSEWHERE)
		close(area.fd);
}

/* Runs @body in a child that has a device open, and returns its status. */
static int status_of(void (*body)(void))
{
	pid_t child = fork();
	int status;

	if (!child) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
		signal(SIGSEGV, SIG_DFL);
		signal(SIGBUS, SIG_DFL);
		open_local();
		body();
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	return status;
}

static volatile uint8_t *volatile forbidden;

static void touch_forbidden_page(void)
{
	forbidden = mmap(NULL, UNIT, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	*forbidden = 1;
}

static void send_own_signal(void)
{
	kill(getpid(), SIGBUS);
	pause();
}

static void allow_page(int number, siginfo_t *info, void *context)
{
	sigset_t blocked;

	sigprocmask(SIG_BLOCK, NULL, &blocked);
	if (info->si_addr != forbidden || !sigismember(&blocked, SIGUSR1))
		_exit(1);
	mprotect(info->si_addr, UNIT, PROT_READ | PROT_WRITE);
}

static void handle_one_fault(void)
{
	struct sigaction old, action = { .sa_sigaction = allow_page,
					 .sa_flags = (int)(SA_SIGINFO | SA_RESETHAND) };

	sigaddset(&action.sa_mask, SIGUSR1);
	if (sigaction(SIGSEGV, &action, &old) || old.sa_handler != SIG_DFL ||
	    sigaction(SIGSEGV, NULL, &old) || old.sa_sigaction != allow_page ||
	    (old.sa_flags & action.sa_flags) != action.sa_flags)
		_exit(2);
	touch_forbidden_page();
	if (signal(SIGSEGV, SIG_DFL) != SIG_DFL)
		_exit(3);
}

static void leave(int number)
{
	_exit(7);
}

static void overflow_the_stack(void)
{
	static char stack[256 * KIB];

	sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) }, NULL);
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = leave, .sa_flags = SA_ONSTACK },
		  NULL);
	setrlimit(RLIMIT_STACK, &(struct rlimit){ MIB, MIB });
	for (;;)
		*(volatile char *)alloca(KIB) = 1;
}

static void programs_own_faults_are_its_own(void **state)
{
	assert_int_equal(WTERMSIG(status_of(touch_forbidden_page)), SIGSEGV);
	assert_int_equal(WTERMSIG(status_of(send_own_signal)), SIGBUS);
	assert_int_equal(status_of(handle_one_fault), 0);
	assert_int_equal(WEXITSTATUS(status_of(overflow_the_stack)), 7);
}

#define NO_NAMESPACE 77

static bool write_text(const char *path, const char *text)
{
	FILE *file = fopen(path, "we");

	return file && fputs(text, file) >= 0 && !fclose(file);
}

static bool keep_id(const char *path, unsigned int id)
{
	char line[32];

	snprintf(line, sizeof(line), "%u %u 1", id, id);
	return write_text(path, line);
}

/* Returns a file on a tmpfs of 1 MiB that no other process sees. */
static int open_on_small_tmpfs(void)
{
	uid_t user = getuid();
	gid_t group = getgid();
	int fd;

	if (unshare(CLONE_NEWUSER | CLONE_NEWNS) || !write_text("/proc/self/setgroups", "deny") ||
	    !keep_id("/proc/self/uid_map", user) || !keep_id("/proc/self/gid_map", group) ||
	    mount("small", "/dev/shm", "tmpfs", 0, "size=1m"))
		_exit(NO_NAMESPACE);
	fd = open("/dev/shm", O_TMPFILE | O_RDWR, 0600);
	umount2("/dev/shm", MNT_DETACH);
	return fd;
}

static void register_beyond_the_room(struct peer *test, void *unused)
{
	int fd = open_on_small_tmpfs();
	struct ibv_pd *pd = open_local()->pd;
	uint8_t *memory = mmap(NULL, 4 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	assert_return_code(ftruncate(fd, 4 * MIB), errno);
	memory[4 * MIB - 1] = 1;
	assert_non_null(ibv_reg_mr(pd, memory, MIB / 2, FULL_ACCESS));
	assert_refused(ibv_reg_mr(pd, memory, 4 * MIB, FULL_ACCESS), EFAULT);
	assert_refused(ibv_reg_mr(pd, memory, 4 * MIB, IBV_ACCESS_REMOTE_READ), EFAULT);
}

static void file_without_room_is_a_fault(void **state)
{
	struct peer *child = peer_start(register_beyond_the_room, NULL);
	siginfo_t info;

	assert_return_code(waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOWAIT), errno);
	if (info.si_status == NO_NAMESPACE)
		skip();
	peer_join(child);
}

#define CASE_OF(way) CASE_WITH(unseen_loss_fails_the_request, #way, &(enum loss){ way })

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE_OF(TRUNCATED_ELSEWHERE),
		CASE_OF(UNMAPPED),
		CASE_OF(REPLACED),
		CASE(programs_own_faults_are_its_own),
		CASE(file_without_room_is_a_fault),
	};

	return RUN_CASES(cases, argc, argv);
}
