#include "control/session.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/shm.h"
#include "control/job.h"
#include "control/shared/status_table.h"

/* A fabric keeps a port for less than this after its last process there has gone. */
#define PORT_PATIENCE_NS NS_PER_S
#define PORT_RETRY_NS (20 * NS_PER_MS)
#define JOIN_ATTEMPTS 3

static int request_membership(struct session *session, int view_fd)
{
	struct join_request request = { .host = session->settings.host };
	struct message message;
	int error;

	strncpy(request.command, program_invocation_short_name, sizeof(request.command) - 1);
	message_init(&message, REQUEST_JOIN, &request, sizeof(request));
	message_add_fd(&message, view_fd);
	error = client_call(&session->client, &message, sizeof(session->self), 2);
	if (error) {
		if (error != -ENOTCONN)
			log_error("cannot join fabric '%s': %s", session->settings.fabric,
				  message.body);
		return error;
	}
	memcpy(&session->self, message.body, sizeof(session->self));
	session->directory = shm_map(message.fds[0], sizeof(*session->directory), false);
	session->doorbells = shm_map(message.fds[1], sizeof(*session->doorbells), true);
	message_close_fds(&message);
	if (!session->directory || !session->doorbells)
		return log_fail(-ENOMEM, "no memory to map the fabric's directory");
	return 0;
}

/* Under `ulimit -f` the file may have room for the view alone, and the status table is then
 * private. */
static size_t shared_size(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < sizeof(struct process_memory))
		return sizeof(struct process_view);
	return sizeof(struct process_memory);
}

static bool map_own_memory(struct session *session, int fd, size_t size)
{
	struct process_memory *memory = shm_map(fd, size, true);

	if (!memory)
		return false;
	session->view = &memory->view;
	session->view_size = size;
	session->stats =
		size == sizeof(*memory) ? &memory->stats : pages_alloc(sizeof(memory->stats));
	return session->stats;
}

/* These two are not inlined: their messages would be on the stack while the agent is started. */
__attribute__((noinline)) static int join_with_view(struct session *session)
{
	size_t size = shared_size();
	int fd = shm_create("verbena-view", size);
	int error = -ENOMEM;

	if (fd < 0) {
		log_error("cannot create shared memory: %s", strerror(-fd));
		return fd;
	}
	if (map_own_memory(session, fd, size)) {
		shm_forbid_new_writers(fd);
		error = request_membership(session, fd);
	}
	if (!error)
		job_join(job_inherited(), session->settings.host.name, fd);
	sys_close(fd);
	return error;
}

int session_offer_socket(struct session *session, enum request_type type, struct message *message,
			 size_t reply_fds)
{
	int fd = netdev_socket(&session->settings.host.address);
	int error;

	message_init(message, type, NULL, 0);
	if (fd < 0) {
		snprintf(message->body, sizeof(message->body), "%s", strerror(-fd));
		return fd;
	}
	message_add_fd(message, fd);
	error = client_call(&session->client, message, 0, reply_fds);
	sys_close(fd);
	return error;
}

__attribute__((noinline)) static int open_roce_port(struct session *session)
{
	uint64_t deadline_ns = clock_now_ns() + PORT_PATIENCE_NS;
	struct message message;
	int error;

	while ((error = session_offer_socket(session, REQUEST_ROCE_PORT, &message, 0)) ==
		       -EADDRINUSE &&
	       clock_now_ns() < deadline_ns)
		sys_sleep(PORT_RETRY_NS);
	if (error)
		log_error("cannot use %s for RoCE: %s",
			  address_text(&session->settings.host.address).bytes, message.body);
	return error;
}

static int try_to_join(struct session *session, const struct settings *settings)
{
	int error;

	memset(session, 0, sizeof(*session));
	session->settings = *settings;
	error = client_connect_or_start(&session->client, settings);
	if (!error)
		error = join_with_view(session);
	if (!error && settings->host.uses_udp)
		error = open_roce_port(session);
	if (error)
		session_leave(session);
	return error;
}

int session_join(struct session *session, const struct settings *settings)
{
	int error = try_to_join(session, settings);

	/* The agent has died while we were joining, so we start the next. */
	for (int attempt = 1; error == -ENOTCONN && attempt < JOIN_ATTEMPTS; attempt++)
		error = try_to_join(session, settings);
	if (error == -ENOTCONN)
		log_error("cannot join fabric '%s': its agent keeps dying", settings->fabric);
	return error;
}

void session_leave(struct session *session)
{
	client_close(&session->client);
	pages_free(session->view, session->view_size);
	if (session->view_size < sizeof(struct process_memory))
		pages_free(session->stats, sizeof(*session->stats));
	pages_free(session->directory, sizeof(*session->directory));
	pages_free(session->doorbells, sizeof(*session->doorbells));
}

static int rejoin(struct session *session)
{
	struct message message;
	int error = client_connect(&session->client, &session->settings);

	if (error)
		return error;
	message_init(&message, REQUEST_REJOIN, &session->self, sizeof(session->self));
	error = client_call(&session->client, &message, 0, 0);
	if (error)
		client_close(&session->client);
	return error;
}

int session_call(struct session *session, struct message *message, size_t reply_size,
		 size_t reply_fds)
{
	int error = guarded_fd_get(&session->client.socket) < 0 ? rejoin(session) : 0;

	if (error == -EMFILE)
		return error;
	error = error ? -ENOTCONN : client_call(&session->client, message, reply_size, reply_fds);
	if (error == -ENOTCONN)
		return log_fail(-EIO,
				"the agent of fabric '%s' has gone; close every device and "
				"open it again to join a new one",
				session->settings.fabric);
	if (error && message->body[0])
		log_reason("%s", message->body);
	return error;
}
