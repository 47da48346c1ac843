/* The program's children, descriptors and signals stay its own. */
#include "harness.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define DECOYS 960 /* Beyond the number of the RoCE socket. */

static void assert_works_both_ways(struct endpoint *a)
{
	assert_delivers(a, a->other);
	assert_delivers(a->other, a);
	pattern_fill(warm_up(a)->buf, KIB, 1);
	complete_send(a, IBV_WR_RDMA_WRITE, .length = KIB);
	complete_send(a->other, IBV_WR_RDMA_WRITE, .length = KIB, .remote_offset = KIB);
	assert_pattern(a->buf + KIB, KIB, 1);
}

static void use_inherited_objects(struct endpoint *a)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	struct ibv_wc wc;

	assert_int_equal(try_send(a, IBV_WR_SEND), EIO);
	assert_int_equal(try_recv(a), EIO);
	assert_true(ibv_poll_cq(a->recv_cq, 1, &wc) < 0);
	assert_int_equal(ibv_req_notify_cq(a->recv_cq, 0), EIO);
	assert_int_equal(ibv_modify_qp(a->qp, &attr, IBV_QP_STATE), EIO);
	assert_int_equal(ibv_destroy_qp(a->qp), EIO);
	assert_int_equal(ibv_destroy_cq(a->send_cq), EIO);
	assert_int_equal(ibv_dereg_mr(a->mr), EIO);
}

static void create_on_inherited_context(struct endpoint *a)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	struct ibv_mr *mr = ibv_reg_mr(a->pd, a->buf, 8, 0);
	struct ibv_pd *pd = ibv_alloc_pd(a->context);
	struct ibv_port_attr port;

	assert_non_null(mr);
	assert_non_null(pd);
	assert_int_not_equal(pd->handle, a->pd->handle);
	assert_int_equal(ibv_query_port(a->context, 1, &port), 0);
	assert_false(readable_within(a->context->async_fd, 0));
	attr.send_cq = attr.recv_cq = a->send_cq;
	assert_refused(ibv_create_qp(a->pd, &attr), EINVAL);
	attr.send_cq = attr.recv_cq = ibv_create_cq(a->context, 2, NULL, NULL, 0);
	assert_int_equal(ibv_destroy_qp(ibv_create_qp(a->pd, &attr)), 0);
	assert_int_equal(ibv_dealloc_pd(a->pd), EBUSY);
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

static void live_beside_inherited_objects(struct peer *test, void *argument)
{
	struct endpoint *a = argument;

	use_inherited_objects(a);
	assert_int_equal(ibv_dealloc_pd(a->pd), EIO);
	create_on_inherited_context(a);
	use_inherited_objects(a);
	assert_int_equal(ibv_dealloc_pd(a->pd), 0);
	assert_int_equal(ibv_close_device(a->context), 0);
	assert_works_both_ways(connect_pair(open_local(), open_local()));
}

static void close_inherited_context(struct peer *test, void *endpoint)
{
	assert_int_equal(ibv_close_device(((struct endpoint *)endpoint)->context), 0);
}

static void child_cannot_use_or_harm_inherited_objects(void **state)
{
	struct endpoint *a = warm_up(open_pair(.channel = true));

	arm_cq(a->recv_cq, false);
	post_recv(a, .id = 7);
	complete_send(a->other, IBV_WR_SEND);
	peer_join(peer_start(live_beside_inherited_objects, a));
	peer_join(peer_start(close_inherited_context, a));
	assert_true(readable_within(a->channel->fd, PATIENCE_MS));
	expect_recv(a, 7, IBV_WC_SUCCESS);
	assert_works_both_ways(a);
}

static void watch_own_copy(struct peer *test, void *buffer)
{
	peer_meet(test);
	assert_zeros(buffer, 2 * KIB);
}

static void writes_after_a_fork_reach_only_the_parent(void **state)
{
	struct endpoint *a = warm_up(open_pair());
	struct peer *child = peer_start(watch_own_copy, a->buf);

	assert_works_both_ways(a);
	peer_meet(child);
	peer_join(child);
	assert_int_equal(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
	assert_int_equal(ibv_fork_init(), 0);
}

static bool stop_traffic;

static void *keep_busy(void *argument)
{
	struct endpoint *a = argument;

	while (!__atomic_load_n(&stop_traffic, __ATOMIC_RELAXED)) {
		register_extra(a, 0, KIB, 0);
		complete_send(a, IBV_WR_RDMA_READ, .length = 64 * KIB);
		deregister_extra(a);
	}
	return NULL;
}

static void use_the_device_afresh(struct peer *test, void *unused)
{
	struct endpoint *a = connect_pair(open_local(), open_local());

	assert_delivers(a, a->other);
}

static void fork_is_safe_while_another_thread_is_in_a_verb(void **state)
{
	pthread_t thread;

	skip_with_sanitizer("in gcc 12's, a child can inherit the allocator with its lock held");
	thread = thread_start(keep_busy, open_pair());
	for (int i = 0; i < 30; i++)
		peer_join(peer_start(use_the_device_afresh, NULL));
	__atomic_store_n(&stop_traffic, true, __ATOMIC_RELAXED);
	thread_join(thread);
}

static void count_descriptors_of_a_new_program(char count[16])
{
	FILE *output = popen("ls /proc/self/fd | wc -l", "r"); /* NOLINT(cert-env33-c) */

	assert_non_null(fgets(count, 16, output));
	assert_int_equal(pclose(output), 0);
}

static void new_program_inherits_nothing(void **state)
{
	char before[16], after[16];
	struct endpoint *a;

	count_descriptors_of_a_new_program(before);
	a = warm_up(open_pair(.channel = true));
	count_descriptors_of_a_new_program(after);
	assert_string_equal(after, before);
	assert_works_both_ways(a);
}

static void start_a_fabric(struct peer *test, void *unused)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	open_local(.fabric = "childless", .roce_number = 2);
	assert_int_equal(waitpid(-1, NULL, WNOHANG | __WALL), -1);
	assert_int_equal(errno, ECHILD);
	assert_return_code(sigpending(&signals), errno);
	assert_false(sigismember(&signals, SIGCHLD));
}

static void starting_the_agent_leaves_no_child(void **state)
{
	peer_join(peer_start(start_a_fabric, NULL));
}

static bool is_socket(int fd)
{
	struct stat status;

	return !fstat(fd, &status) && S_ISSOCK(status.st_mode);
}

static int decoy[2];

/* Closes all but the socket to the test, and makes the first numbers copies of another. */
static void close_and_reuse_descriptors(struct endpoint *e, void *unused)
{
	int test_fd = peer_parent.fd;

	if (test_fd > 3)
		assert_return_code(close_range(3, test_fd - 1, 0), errno);
	closefrom(test_fd + 1);
	assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, decoy), errno);
	for (int fd = 3; fd < DECOYS; fd++) {
		if (fcntl(fd, F_GETFD) < 0)
			assert_int_equal(dup2(decoy[0], fd), fd);
	}
	assert_int_equal(write(decoy[1], "unread", 6), 6);
}

static void assert_decoys_untouched(struct endpoint *e, void *unused)
{
	char text[16] = "";

	for (int fd = 3; fd < DECOYS; fd++)
		assert_true(is_socket(fd));
	assert_false(readable_within(decoy[1], 0));
	assert_int_equal(recv(decoy[0], text, sizeof(text), MSG_DONTWAIT | MSG_PEEK), 6);
}

static void program_may_close_every_descriptor(void **state)
{
	struct endpoint *a = warm_up(open_pair(.timeout = 8, .retry_cnt = 0)), *b = a->other;

	skip_under_loss(FEW_RETRIES);
	run_in(b, close_and_reuse_descriptors, NULL, 0);
	sleep_ms(200);
	assert_works_both_ways(a);

	/* Either side may be the first to send on a new connection. */
	for (int first = 0; first < 2; first++) {
		struct endpoint *sibling = connect_pair(open_sibling(b), open_peer());

		assert_works_both_ways(first ? sibling : sibling->other);
		close_endpoint(sibling);
	}
	run_in(b, assert_decoys_untouched, NULL, 0);
	close_device_only(b);
	run_in(b, assert_decoys_untouched, NULL, 0);
}

static void reuse_channel_for_an_eventfd(struct peer *test, void *unused)
{
	struct endpoint *a = connect_pair(open_local(.channel = true), open_local());
	int own = eventfd(0, EFD_NONBLOCK);

	assert_int_equal(dup2(own, a->channel->fd), a->channel->fd);
	arm_cq(a->recv_cq, false);
	assert_delivers(a->other, a);
	assert_false(readable_within(own, 0));
}

static void programs_own_eventfd_is_not_taken_for_ours(void **state)
{
	peer_join(peer_start(reuse_channel_for_an_eventfd, NULL));
}

static void *outlive_main(void *endpoint)
{
	sleep_ms(300);
	assert_works_both_ways(endpoint);
	peer_meet(&peer_parent);
	return NULL;
}

static void leave_main_thread(struct peer *test, void *unused)
{
	thread_start(outlive_main, connect_pair(open_local(), open_local()));
	pthread_exit(NULL);
}

static void process_ends_with_its_own_last_thread(void **state)
{
	struct peer *peer = peer_start(leave_main_thread, NULL);

	peer_meet(peer);
	peer_join(peer);
}

static struct endpoint *interrupted;

static void clean_up_and_exit(int number)
{
	int error = ibv_dereg_mr(interrupted->mr);

	_exit((error && error != EDEADLK) || ibv_close_device(interrupted->context));
}

static void poll_until_alarm(struct peer *test, void *unused)
{
	struct ibv_wc wc;

	interrupted = open_local();
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = clean_up_and_exit }, NULL);
	ualarm(2000, 0);
	for (;;)
		ibv_poll_cq(interrupted->send_cq, 1, &wc);
}

static void handler_that_cleans_up_does_not_deadlock(void **state)
{
	for (int i = 0; i < 30; i++)
		peer_join(peer_start(poll_until_alarm, NULL));
}

static void run_without_standard_streams(struct peer *test, void *unused)
{
	int saved_stderr = dup(STDERR_FILENO), null;
	struct endpoint *a;

	close_range(STDIN_FILENO, STDERR_FILENO, 0);
	a = open_local(.fabric = "daemon", .roce_number = 3);
	connect_pair(a, open_local());
	/* A daemon points them at /dev/null, whatever they are by now. */
	null = open("/dev/null", O_RDWR);
	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
	dup2(saved_stderr, STDERR_FILENO);
	assert_works_both_ways(a);
	assert_works_both_ways(open_pair());
}

static void program_may_start_with_its_standard_streams_closed(void **state)
{
	peer_join(peer_start(run_without_standard_streams, NULL));
}

static void run_with_signals_blocked(struct peer *test, void *unused)
{
	sigset_t all, after;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	assert_works_both_ways(open_pair(.fabric = "deaf"));
	sigprocmask(SIG_SETMASK, NULL, &after);
	assert_true(sigismember(&after, SIGTERM));
}

static void program_may_block_every_signal(void **state)
{
	peer_join(peer_start(run_with_signals_blocked, NULL));
}

static void collect_signal_later(struct peer *test, void *unused)
{
	struct sigaction before[NSIG] = { 0 }, after;
	sigset_t signals;

	for (int number = 1; number < SIGSYS; number++)
		sigaction(number, NULL, &before[number]);
	assert_works_both_ways(connect_pair(open_local(), open_local()));
	for (int number = 1; number < SIGSYS; number++) {
		assert_return_code(sigaction(number, NULL, &after), errno);
		assert_ptr_equal(after.sa_handler, before[number].sa_handler);
	}

	/* A thread of the library that did not block it would be killed by it, and we with it. */
	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	kill(getpid(), SIGTERM);
	sleep_ms(QUIET_MS);
	assert_int_equal(sigwaitinfo(&signals, NULL), SIGTERM);
}

static void library_takes_no_signal(void **state)
{
	peer_join(peer_start(collect_signal_later, NULL));
}

static void ignore_signal(int number)
{
}

static void run_under_a_fast_timer(struct peer *test, void *unused)
{
	struct sigaction action = { .sa_handler = ignore_signal };

	sigaction(SIGALRM, &action, NULL);
	ualarm(200, 200);
	for (int i = 0; i < 5; i++) {
		assert_works_both_ways(open_pair(.fabric = "interrupted"));
		close_all_endpoints();
	}
}

static void interruptions_fail_no_verb(void **state)
{
	peer_join(peer_start(run_under_a_fast_timer, NULL));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		/* These choose a fabric, so they come before this process uses one. */
		CASE(starting_the_agent_leaves_no_child),
		CASE(program_may_start_with_its_standard_streams_closed),
		CASE(program_may_block_every_signal),
		CASE(interruptions_fail_no_verb),
		CASE(library_takes_no_signal),
		CASE(new_program_inherits_nothing),
		CASE(child_cannot_use_or_harm_inherited_objects),
		CASE(writes_after_a_fork_reach_only_the_parent),
		CASE(fork_is_safe_while_another_thread_is_in_a_verb),
		CASE(program_may_close_every_descriptor),
		CASE(programs_own_eventfd_is_not_taken_for_ours),
		CASE(process_ends_with_its_own_last_thread),
		CASE(handler_that_cleans_up_does_not_deadlock),
	};

	return RUN_CASES(cases, argc, argv);
}
