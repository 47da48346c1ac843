/*
 * Usage: confined STEP...
 *
 * A verbs program that takes the steps of a daemon or a sandbox, in the order given. It exits with
 * 1, and says why, if one goes wrong.
 */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../examples/bugs/loopback.h"
#include "base/util.h"

#define NOBODY 65534
#define WORKERS 3
/* More than the program and the library have open together. */
#define REUSED_FDS 32
#define ON_CALL(number, action) \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1), BPF_STMT(BPF_RET | BPF_K, action)

static struct loopback loop;
static struct ibv_xrcd *xrcd;
static struct rdma_cm_id *id;

static void open_device(void)
{
	loop = open_loopback();
}

static void transfer(void)
{
	static char outbox[64] = "payload", inbox[64];
	struct ibv_mr *from = register_memory(&loop, outbox, sizeof(outbox));
	struct ibv_mr *to = register_memory(&loop, inbox, sizeof(inbox));
	struct ibv_wc wc;

	must(!ibv_req_notify_cq(loop.cq, 0), "ibv_req_notify_cq");
	post_write(&loop, from, to);
	while (!ibv_poll_cq(loop.cq, 1, &wc))
		sched_yield();
	must(!wc.status && !strcmp(inbox, outbox), "the transfer");
}

static void make_mistake(void)
{
	static char buffer[8];

	for (volatile int i = 0; i < 3; i++)
		must(!ibv_reg_mr(loop.pd, buffer, sizeof(buffer), IBV_ACCESS_REMOTE_WRITE),
		     "the mistake");
}

static void probe(void)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = loop.cq,
		.recv_cq = loop.cq,
		.cap = { 1, 1, 1, 1, 1 << 16 },
		.qp_type = IBV_QPT_RC,
	};

	must(!ibv_reg_dmabuf_mr(loop.pd, 0, 0, 0, -1, 0), "the probe for dma-buf");
	while (!ibv_create_qp(loop.pd, &attr))
		must(attr.cap.max_inline_data /= 2, "the probe for inline data");
}

static void need_dma_buf(void)
{
	must(ibv_reg_dmabuf_mr(loop.pd, 0, 0, 0, -1, 0) != NULL, "ibv_reg_dmabuf_mr");
}

static void use_cm_and_sysfs(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } };
	char state[64];

	must(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) &&
		     !rdma_bind_addr(id, (struct sockaddr *)&address) && !rdma_listen(id, 1),
	     "listening");
	must(read(open("/sys/class/infiniband/verbena0/ports/1/state", O_RDONLY), state,
		  sizeof(state)) > 0,
	     "reading sysfs");
}

static void print_qp_number(void)
{
	printf("%u\n", loop.client->qp_num);
	fflush(stdout);
}

/* Threads stay allowed, as under QEMU's -sandbox on,spawn=deny. */
static void forbid_spawning(void)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
#ifdef SYS_fork
		ON_CALL(SYS_fork, SECCOMP_RET_KILL_PROCESS),
		ON_CALL(SYS_vfork, SECCOMP_RET_KILL_PROCESS),
#endif
		ON_CALL(SYS_execve, SECCOMP_RET_KILL_PROCESS),
		ON_CALL(SYS_clone3, SECCOMP_RET_ERRNO | ENOSYS),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, CLONE_THREAD, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { ARRAY_SIZE(steps), steps };

	must(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
		     !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter),
	     "seccomp");
}

static void become_nobody(void)
{
	must(!setgroups(0, NULL) && !setgid(NOBODY) && !setuid(NOBODY), "setuid");
}

static void become_daemon(void)
{
	must(!daemon(true, false), "daemon");
	closefrom(STDERR_FILENO + 1);
}

static void await_file(void)
{
	while (access("go", F_OK))
		usleep(10000);
}

static void create_file(void)
{
	must(!close(creat("done", 0600)), "creat");
}

static void open_xrc_domain(void)
{
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = open("data", O_RDWR | O_CREAT, 0600),
		.oflags = O_CREAT,
	};

	xrcd = ibv_open_xrcd(loop.pd->context, &attr);
	must(xrcd != NULL, "ibv_open_xrcd");
}

static void redirect_stderr(void)
{
	must(dup2(creat("log", 0600), STDERR_FILENO) == STDERR_FILENO, "dup2");
}

static void silence_stderr(void)
{
	must(freopen("/dev/null", "w", stderr) != NULL, "freopen");
}

/* Every number, stderr's too, becomes the program's own file. No hook sees these calls. */
static void reuse_descriptors(void)
{
	syscall(SYS_close_range, 0, ~0U, 0);
	for (int fd = 0; fd < REUSED_FDS; fd++)
		must(open("data", O_RDWR | O_CREAT, 0600) == fd, "open");
}

static void verify_descriptors(void)
{
	struct stat status, data;

	must(!stat("data", &data) && !data.st_size, "the file was written");
	for (int fd = 0; fd < REUSED_FDS; fd++)
		must(!fstat(fd, &status) && status.st_ino == data.st_ino, "the file was closed");
}

static void close_device(void)
{
	must(!xrcd || !ibv_close_xrcd(xrcd), "ibv_close_xrcd");
	must(!ibv_close_device(loop.pd->context), "ibv_close_device");
}

/* The library's new descriptors get the numbers of its old ones. */
static void reopen_after_closing_all(void)
{
	struct ibv_context *old = loop.pd->context;
	struct ibv_comp_channel *channels[REUSED_FDS];

	syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
	for (int i = 0; i < REUSED_FDS; i++)
		must((channels[i] = ibv_create_comp_channel(old)) != NULL, "a new channel");
	must(!ibv_destroy_qp(loop.client) && !ibv_destroy_qp(loop.server) &&
		     !ibv_destroy_cq(loop.cq) && !ibv_destroy_comp_channel(loop.channel),
	     "destroying the old channel");
	for (int i = 0; i < REUSED_FDS; i++)
		must(fcntl(channels[i]->fd, F_GETFD) >= 0, "a new channel was closed");
}

static void exhaust_descriptors(void)
{
	must(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, 0 }), "setrlimit");
}

static void become_subreaper(void)
{
	must(!prctl(PR_SET_CHILD_SUBREAPER, 1), "prctl");
}

static void wait_for_workers(void)
{
	int status;

	for (int i = 0; i < WORKERS; i++) {
		if (!fork()) {
			open_device();
			make_mistake();
			exit(EXIT_SUCCESS);
		}
	}
	for (int i = 0; i < WORKERS; i++)
		must(wait(&status) > 0 && !status, "a worker");
}

static int stay_in_loader(struct dl_phdr_info *info, size_t size, void *barrier)
{
	pthread_barrier_wait(barrier);
	pthread_barrier_wait(barrier);
	return 1;
}

static void *hold_loader_lock(void *barrier)
{
	dl_iterate_phdr(stay_in_loader, barrier);
	return NULL;
}

/* As when another thread is unwinding. glibc leaves that lock held in the child. */
static void fork_under_loader_lock(void)
{
	pthread_barrier_t barrier;
	pthread_t thread;

	pthread_barrier_init(&barrier, NULL, 2);
	must(!pthread_create(&thread, NULL, hold_loader_lock, &barrier), "pthread_create");
	pthread_barrier_wait(&barrier);
	wait_for_workers();
	pthread_barrier_wait(&barrier);
	pthread_join(thread, NULL);
}

static void verify_no_children(void)
{
	must(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD, "there is another child");
}

static void verify_first_process(void)
{
	must(getpid() == 1, "being PID 1");
}

static void die(void)
{
	raise(SIGKILL);
}

static const struct step {
	const char *name;
	void (*take)(void);
} steps[] = {
	{ "await", await_file },
	{ "close", close_device },
	{ "cm", use_cm_and_sysfs },
	{ "daemon", become_daemon },
	{ "die", die },
	{ "dma-buf", need_dma_buf },
	{ "done", create_file },
	{ "exhaust", exhaust_descriptors },
	{ "forks", fork_under_loader_lock },
	{ "is-first", verify_first_process },
	{ "mistake", make_mistake },
	{ "no-children", verify_no_children },
	{ "no-spawn", forbid_spawning },
	{ "nobody", become_nobody },
	{ "open", open_device },
	{ "probe", probe },
	{ "qp", print_qp_number },
	{ "redirect", redirect_stderr },
	{ "reopen", reopen_after_closing_all },
	{ "reuse", reuse_descriptors },
	{ "silence", silence_stderr },
	{ "subreaper", become_subreaper },
	{ "transfer", transfer },
	{ "untouched", verify_descriptors },
	{ "workers", wait_for_workers },
	{ "xrcd", open_xrc_domain },
};

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		const struct step *step = steps;

		while (strcmp(step->name, argv[i]) != 0)
			must(++step < steps + ARRAY_SIZE(steps), argv[i]);
		step->take();
	}
	return EXIT_SUCCESS;
}
