#include "tools/reporter/server.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/rule.h"
#include "control/client/job.h"
#include "control/protocol/token.h"
#include "tools/reporter/summary.h"
#include "tools/reporter/traffic.h"

/* Further clients wait in the backlog. */
#define MAX_CLIENTS 256

enum {
	WATCH_ABSTRACT,
	WATCH_FILE,
	WATCH_PIDFD,
	WATCH_CLIENTS
};

static struct pollfd watches[WATCH_CLIENTS + MAX_CLIENTS];
static struct connection {
	struct message message;
	bool awaits_report;
} connections[MAX_CLIENTS];
static uint32_t client_count;

static struct {
	uint64_t secret;
	pid_t first_process;
	int counts_fd;
	struct sockaddr_un file;
} server;

static int listen_at(const struct sockaddr_un *address, socklen_t size)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	int error;

	if (fd >= 0 && !bind(fd, (const struct sockaddr *)address, size) && !listen(fd, SOMAXCONN))
		return fd;
	error = -errno;
	sys_close(fd);
	return error;
}

int server_start(struct job_ticket *ticket, pid_t first_process, int counts_fd)
{
	const char *directory = setting_text(ENV_DIR);
	struct sockaddr_un address;
	socklen_t size;

	if (token_generate(&ticket->address, sizeof(ticket->address)) ||
	    token_generate(&ticket->secret, sizeof(ticket->secret)))
		return -EIO;
	server.secret = ticket->secret;
	server.first_process = first_process;
	server.counts_fd = counts_fd;
	for (size_t i = 0; i < ARRAY_SIZE(watches); i++)
		watches[i] = (struct pollfd){ .fd = -1, .events = POLLIN };
	if (directory) {
		job_file_address(&server.file, ticket, directory, sys_open(directory, O_PATH));
		watches[WATCH_FILE].fd = listen_at(&server.file, sizeof(server.file));
	}
	size = job_abstract_address(&address, ticket);
	watches[WATCH_ABSTRACT].fd = listen_at(&address, size);
	return watches[WATCH_ABSTRACT].fd < 0 ? watches[WATCH_ABSTRACT].fd : 0;
}

void server_unlink(void)
{
	if (watches[WATCH_FILE].fd >= 0)
		unlink(server.file.sun_path);
}

static int serve_join(const struct message *request, uint64_t view_offset, struct message *reply)
{
	if (request->fd_count != 1)
		return -EPROTO;
	traffic_watch(request->fds[0], view_offset);
	job_join(job_inherited(), "", request->fds[0], view_offset);
	message_add_fd(reply, server.counts_fd);
	return 0;
}

static int serve_finding(int socket, const struct message *message, struct job_request *request,
			 struct message *reply)
{
	static struct report report;
	uint32_t place;

	if (sys_read(socket, &report, sizeof(report)) != sizeof(report) ||
	    report.rule >= RULE_COUNT)
		return -EPROTO;
	report_sanitize(&report);
	END_TEXT(request->host);
	place = summary_add(&report, request, message->fd_count ? message->fds[0] : STDERR_FILENO);
	message_set_body(reply, &place, sizeof(place));
	message_add_fd(reply, server.counts_fd);
	return 0;
}

static int serve_conclude(int socket, struct message *reply)
{
	struct job_verdict verdict;
	struct ucred peer;
	socklen_t size = sizeof(peer);

	/* A process in another PID namespace may have the same number there. */
	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) ||
	    peer.pid != server.first_process)
		return -EPERM;
	verdict.errors = summary_conclude();
	traffic_judge(&verdict);
	server_unlink();
	message_set_body(reply, &verdict, sizeof(verdict));
	return 0;
}

static int dispatch(int socket, const struct message *message, struct message *reply)
{
	struct job_request request;

	memcpy(&request, message->body, sizeof(request));
	if (message->header.version != PROTOCOL_VERSION || message->size != sizeof(request))
		return -EPROTO;
	if (request.secret != server.secret)
		return -EACCES;
	switch (message->header.type) {
	case JOB_JOIN:
		return serve_join(message, request.view_offset, reply);
	case JOB_FINDING:
		return serve_finding(socket, message, &request, reply);
	case JOB_INNER_ERROR:
		summary_add_inner_error();
		return 0;
	case JOB_CONCLUDE:
		return serve_conclude(socket, reply);
	default:
		return -EPROTO;
	}
}

/* Returns whether the connection is done with. It never waits for a client, which may be stopped.
 */
static bool serve(int socket, struct connection *connection)
{
	struct message *message = &connection->message;
	struct message reply;

	if (!connection->awaits_report) {
		if (message_receive(socket, message))
			return true;
		connection->awaits_report = message->header.type == JOB_FINDING;
		if (connection->awaits_report)
			return false;
	}
	message_init(&reply, message->header.type, NULL, 0);
	reply.header.status = (int16_t)dispatch(socket, message, &reply);
	message_close_fds(message);
	message_send(socket, &reply);
	return true;
}

static void serve_clients(void)
{
	for (uint32_t i = client_count; i--;) {
		struct pollfd *watch = &watches[WATCH_CLIENTS + i];

		if (!watch->revents || !serve(watch->fd, &connections[i]))
			continue;
		sys_close(watch->fd);
		*watch = watches[WATCH_CLIENTS + --client_count];
		connections[i] = connections[client_count];
	}
}

static void accept_client(const struct pollfd *listener)
{
	int fd = listener->revents && client_count < MAX_CLIENTS ?
			 accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) :
			 -1;

	if (fd >= 0) {
		connections[client_count].awaits_report = false;
		watches[WATCH_CLIENTS + client_count++].fd = fd;
	}
}

bool server_serve(int pidfd, int timeout_ms)
{
	watches[WATCH_PIDFD].fd = pidfd;
	watches[WATCH_ABSTRACT].events = watches[WATCH_FILE].events =
		client_count < MAX_CLIENTS ? POLLIN : 0;
	if (poll(watches, WATCH_CLIENTS + client_count, timeout_ms) <= 0)
		return false;
	serve_clients();
	accept_client(&watches[WATCH_ABSTRACT]);
	accept_client(&watches[WATCH_FILE]);
	return watches[WATCH_PIDFD].revents;
}
