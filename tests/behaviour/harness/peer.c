#include "harness.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

struct peer peer_parent;
static struct peer *peers;

static void become_child(void)
{
	static const int caught_by_cmocka[] = { SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS };

	/*
	 * Otherwise a failure would jump back into cmocka, and the child would run the next case.
	 */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	for (size_t i = 0; i < ARRAY_SIZE(caught_by_cmocka); i++)
		signal(caught_by_cmocka[i], SIG_DFL);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	peers = NULL;
	if (harness_options.udp)
		use_roce("far", 1);
}

struct peer *peer_start(peer_main *body, void *argument)
{
	struct peer *peer;
	int fds[2];
	pid_t pid;

	assert_return_code(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds), errno);
	pid = fork();
	assert_return_code(pid, errno);
	if (!pid) {
		become_child();
		close(fds[0]);
		peer_parent = (struct peer){ .pid = getppid(), .fd = fds[1] };
		body(&peer_parent, argument);
		_exit(0);
	}
	close(fds[1]);
	peer = malloc(sizeof(*peer));
	*peer = (struct peer){ .pid = pid, .fd = fds[0], .next = peers };
	peers = peer;
	return peer;
}

void peer_send(struct peer *peer, const void *data, size_t size)
{
	if (size)
		assert_int_equal(send(peer->fd, data, size, MSG_NOSIGNAL), size);
}

void peer_receive(struct peer *peer, void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t got = read(peer->fd, (char *)data + done, size - done);

		if (got > 0)
			done += got;
		else if (!got || errno != EINTR)
			fail_msg("process %d is gone", peer->pid);
	}
}

void peer_meet(struct peer *peer)
{
	char token = 0;

	peer_send(peer, &token, 1);
	peer_receive(peer, &token, 1);
}

static int wait_for_status(struct peer *peer, int options)
{
	int status = 0;

	assert_true(peer->pid > 0);
	assert_int_equal(TEMP_FAILURE_RETRY(waitpid(peer->pid, &status, options)), peer->pid);
	if (!WIFSTOPPED(status))
		peer->pid = 0;
	return status;
}

static void send_signal(struct peer *peer, int number)
{
	assert_true(peer->pid > 0);
	assert_return_code(kill(peer->pid, number), errno);
}

void peer_join(struct peer *peer)
{
	int wait_status = wait_for_status(peer, 0);

	assert_int_equal(wait_status, 0);
}

void peer_kill(struct peer *peer)
{
	send_signal(peer, SIGKILL);
	wait_for_status(peer, 0);
}

void peer_stop(struct peer *peer)
{
	int status;

	send_signal(peer, SIGSTOP);
	status = wait_for_status(peer, WUNTRACED);
	assert_true(WIFSTOPPED(status));
	peer->stopped = true;
}

void peer_continue(struct peer *peer)
{
	send_signal(peer, SIGCONT);
	peer->stopped = false;
}

void peer_kill_all(void)
{
	while (peers) {
		struct peer *peer = peers;

		peers = peer->next;
		if (peer->pid)
			peer_kill(peer);
		close(peer->fd);
		free(peer);
	}
}

pthread_t thread_start(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	setenv("CMOCKA_TEST_ABORT", "1", 0);
	assert_int_equal(pthread_create(&thread, NULL, body, argument), 0);
	return thread;
}

void *thread_join(pthread_t thread)
{
	void *result = NULL;

	assert_int_equal(pthread_join(thread, &result), 0);
	return result;
}

void assert_blocked(pthread_t thread)
{
	sleep_ms(QUIET_MS);
	assert_int_equal(pthread_tryjoin_np(thread, NULL), EBUSY);
}

uint64_t cpu_time_ns(pid_t pid)
{
	clockid_t clock;

	assert_int_equal(clock_getcpuclockid(pid, &clock), 0);
	return clock_read_ns(clock);
}
