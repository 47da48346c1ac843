/*
 * A job's reporter; see control/client/job.h. Its stderr is the job's, and its stdin a socket to
 * the job's first process. It stays for as long as any process of the job does.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "tools/common/report_file.h"
#include "tools/reporter/server.h"
#include "tools/reporter/summary.h"
#include "tools/reporter/traffic.h"

static void redirect_to_null(int fd)
{
	int null = sys_open("/dev/null", O_WRONLY);

	dup2(null, fd);
	sys_close(null);
}

static void detach(void)
{
	struct rlimit limit;
	sigset_t none;

	/* If the job has closed its stdout or stderr, no file of ours may take that number. */
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
		if (fcntl(fd, F_GETFD) < 0)
			open("/dev/null", O_WRONLY);
	}
	report_file_prepare();
	closefrom(STDERR_FILENO + 1);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (!getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

/* Gives the first process its ticket. Sets *@pidfd to that process, or to -1. */
static int start(struct job_ticket *ticket, int *pidfd)
{
	int counts_fd = summary_start();
	struct message message;
	struct ucred first;
	socklen_t size = sizeof(first);
	int error;

	if (getsockopt(STDIN_FILENO, SOL_SOCKET, SO_PEERCRED, &first, &size) ||
	    sys_wait_fd(STDIN_FILENO, POLLIN, NEVER) < 0 || message_receive(STDIN_FILENO, &message))
		return -EPROTO;
	*pidfd = message.fd_count ? message.fds[0] : -1;
	error = lease_issue(&ticket->lease);
	/* Either will do to tell when the job is over. */
	if (*pidfd >= 0)
		error = 0;
	if (!error)
		error = counts_fd < 0 ? counts_fd : server_start(ticket, first.pid, counts_fd);
	message_init(&message, 0, ticket, sizeof(*ticket));
	message.header.status = (int16_t)error;
	message_send(STDIN_FILENO, &message);
	/* It closes its end when it has taken the lease, unless a forked child has a copy. */
	if (*pidfd < 0)
		sys_wait_fd(STDIN_FILENO, POLLIN, clock_now_ns() + NS_PER_S);
	return error;
}

/* Whoever reads the job's output waits for its end, which a daemon of the job must not put off. */
static void release_if_pipe(int fd)
{
	struct stat status;

	if (!sys_fstat(fd, &status) && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
		redirect_to_null(fd);
}

static void serve_job(const struct lease *lease, int pidfd)
{
	uint64_t next_look_ns = 0;

	for (int idle_looks = 0; idle_looks < 2;) {
		if (server_serve(pidfd, LEASE_GRACE_MS)) {
			pidfd = -1;
			summary_conclude();
			server_unlink();
			release_if_pipe(STDOUT_FILENO);
			release_if_pipe(STDERR_FILENO);
		}
		if (clock_now_ns() < next_look_ns)
			continue;
		next_look_ns = clock_now_ns() + LEASE_GRACE_MS * NS_PER_MS;
		traffic_sweep();
		idle_looks = pidfd >= 0 || lease_is_held(lease) ? 0 : idle_looks + 1;
	}
	summary_conclude();
	server_unlink();
}

int main(void)
{
	struct job_ticket ticket = { 0 };
	int pidfd;

	detach();
	if (start(&ticket, &pidfd))
		_exit(EXIT_FAILURE);
	serve_job(&ticket.lease, pidfd);
	_exit(EXIT_SUCCESS); /* What libdw holds is not worth freeing. */
}
