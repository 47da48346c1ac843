#include "control/client/session.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/shm.h"
#include "control/client/job.h"
#include "control/client/rejoin.h"
#include "control/shared/status_table.h"

/* A fabric keeps a port for less than this after its last process there has gone. */
#define PORT_PATIENCE_NS NS_PER_S
#define PORT_RETRY_NS (20 * NS_PER_MS)
#define CALL_RETRY_NS (2 * NS_PER_MS)

static bool map_memory(struct session *session, int fabric_fd, int view_fd)
{
	bool has_stats = session->self.view.size >= sizeof(struct process_memory);
	struct process_memory *memory;

	session->view_size = has_stats ? sizeof(*memory) : sizeof(memory->view);
	memory = shm_map_at(view_fd, session->self.view.offset, session->view_size, true);
	if (!memory)
		return false;
	session->view = &memory->view;
	session->stats = has_stats ? &memory->stats : pages_alloc(sizeof(memory->stats));
	session->directory =
		shm_map_at(fabric_fd, DIRECTORY_OFFSET, sizeof(*session->directory), false);
	session->doorbells =
		shm_map_at(fabric_fd, DOORBELLS_OFFSET, sizeof(*session->doorbells), true);
	return session->stats && session->directory && session->doorbells;
}

static void keep(struct guarded_fd *guard, int fd)
{
	fd = sys_above_stdio(fd);
	if (fd >= 0)
		guarded_fd_adopt(guard, fd);
}

/* Not inlined: its message would be on the stack while the agent is started. */
__attribute__((noinline)) static int request_membership(struct session *session)
{
	struct join_request request = { .host = session->settings.host,
					.has_reporter = job_exists(job_inherited()) };
	struct message message;
	int error;

	strncpy(request.command, program_invocation_short_name, sizeof(request.command) - 1);
	message_init(&message, REQUEST_JOIN, &request, sizeof(request));
	error = client_call(&session->client, &message, sizeof(session->self), 3);
	if (error) {
		if (error != -ENOTCONN)
			log_error("cannot join fabric '%s': %s", session->settings.fabric,
				  message.body);
		return error;
	}
	memcpy(&session->self, message.body, sizeof(session->self));
	session->generation = session->self.generation;
	if (!map_memory(session, message.fds[0], message.fds[2]))
		error = log_fail(-ENOMEM, "no memory to map the fabric's directory");
	else
		job_join(job_inherited(), session->settings.host.name, message.fds[2],
			 session->self.view.offset);
	sys_close(message.fds[2]);
	keep(&session->fabric_file, message.fds[0]);
	keep(&session->marker, message.fds[1]);
	return error;
}

int session_send_socket(struct session *session, enum request_type type, struct message *message,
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
	error = session->has_thread ? session_call(session, message, 0, reply_fds) :
				      client_call(&session->client, message, 0, reply_fds);
	sys_close(fd);
	return error;
}

__attribute__((noinline)) static int open_roce_port(struct session *session)
{
	uint64_t deadline_ns = clock_now_ns() + PORT_PATIENCE_NS;
	struct message message;
	int error;

	while ((error = session_send_socket(session, REQUEST_ROCE_PORT, &message, 1)) ==
		       -EADDRINUSE &&
	       clock_now_ns() < deadline_ns)
		sys_sleep(PORT_RETRY_NS);
	if (!error)
		keep(&session->udp_sockets, message.fds[0]);
	else if (error != -ENOTCONN)
		log_error("cannot use %s for RoCE: %s",
			  address_text(&session->settings.host.address).bytes, message.body);
	return error;
}

static int add_port(struct session *session, uint32_t rail)
{
	const struct host_spec *spec = &session->devices->rails[rail].spec;
	struct message message;
	int error;

	message_init(&message, REQUEST_PORT, spec, sizeof(*spec));
	error = client_call(&session->client, &message, sizeof(session->hosts[rail]), 0);
	if (!error)
		memcpy(&session->hosts[rail], message.body, sizeof(session->hosts[rail]));
	else if (error != -ENOTCONN)
		log_error("cannot join fabric '%s': %s", session->settings.fabric, message.body);
	return error;
}

static int add_further_ports(struct session *session)
{
	int error = 0;

	session->hosts[0] = (uint16_t)session->self.host;
	session->view->rail_set = session->devices->rail_set;
	for_each_rail(rail, session->devices->rail_set & ~1U)
		error = error ? error : add_port(session, rail);
	return error;
}

static int try_to_join(struct session *session, const struct settings *settings)
{
	int error;

	memset(session, 0, sizeof(*session));
	session->settings = *settings;
	session->fabric_file.fd = session->marker.fd = session->udp_sockets.fd = -1;
	session->client.socket.fd = -1;
	error = devices_load(&session->devices, settings);
	if (!error)
		error = client_connect_or_start(&session->client, settings);
	if (!error)
		error = request_membership(session);
	if (!error)
		error = add_further_ports(session);
	if (!error && settings->host.uses_udp)
		error = open_roce_port(session);
	if (!error)
		error = rejoin_thread_start(session);
	if (error)
		session_leave(session);
	return error;
}

int session_join(struct session *session, const struct settings *settings)
{
	int error = try_to_join(session, settings);

	/* The agent has died while we were joining, so we start the next. */
	for (int attempt = 1; error == -ENOTCONN && attempt < AGENT_ATTEMPTS; attempt++)
		error = try_to_join(session, settings);
	if (error == -ENOTCONN)
		log_error("cannot join fabric '%s': its agent keeps dying", settings->fabric);
	return error;
}

void session_disown(struct session *session)
{
	guarded_fd_close(&session->marker);
	guarded_fd_close(&session->udp_sockets);
	guarded_fd_close(&session->fabric_file);
	client_close(&session->client);
}

void session_leave(struct session *session)
{
	rejoin_thread_stop(session);
	session_disown(session);
	pages_free(session->view, session->view_size);
	if (session->view_size < sizeof(struct process_memory))
		pages_free(session->stats, sizeof(*session->stats));
	pages_free(session->directory, sizeof(*session->directory));
	pages_free(session->doorbells, sizeof(*session->doorbells));
	pages_free(session->xrc_table, sizeof(struct xrc_table));
	devices_free(session->devices);
}

/* What the agent had to say about rings, it will say again. */
static void discard_rings_reply(struct session *session, struct message *scratch)
{
	int error = client_take_reply(&session->client, scratch, sizeof(struct ring_setup),
				      session->rings_request.wants_files ? 2 : 0,
				      clock_now_ns() + AGENT_PATIENCE_S * NS_PER_S);

	session->owes_rings_reply = false;
	if (!error)
		message_close_fds(scratch);
	else if (error == -ETIME)
		client_close(&session->client);
}

/* Returns -ENOTCONN if it is worth trying again. */
static int try_call(struct session *session, const struct message *request, struct message *reply,
		    size_t reply_size, size_t reply_fds)
{
	int error;

	if (session->owes_rings_reply)
		discard_rings_reply(session, reply);
	reply->size = reply->fd_count = 0;
	reply->body[0] = '\0';
	error = session_connect(session);
	if (error)
		return error == -EAGAIN ? -ENOTCONN : error;
	*reply = *request;
	return client_call(&session->client, reply, reply_size, reply_fds);
}

int session_call(struct session *session, struct message *message, size_t reply_size,
		 size_t reply_fds)
{
	uint64_t deadline_ns = clock_now_ns() + AGENT_PATIENCE_S * NS_PER_S;
	const struct message request = *message;
	int error;

	if (lock_is_mine(&session->lock))
		return -EDEADLK;
	for (;; sys_sleep(CALL_RETRY_NS)) {
		lock_acquire(&session->lock);
		error = try_call(session, &request, message, reply_size, reply_fds);
		lock_release(&session->lock);
		if (error != -ENOTCONN || clock_now_ns() >= deadline_ns)
			break;
	}
	if (error == -ENOTCONN)
		return log_fail(-EIO, "fabric '%s' has no agent", session->settings.fabric);
	if (error && message->body[0])
		log_reason("%s", message->body);
	return error;
}

int session_map_xrc_table(struct session *session)
{
	struct xrc_table *table, *none = NULL;
	struct file_extent place;
	struct message message;
	int error;

	if (session->xrc_table)
		return 0;
	message_init(&message, REQUEST_XRC_TABLE, NULL, 0);
	error = session_call(session, &message, sizeof(place), 1);
	if (error)
		return error;
	memcpy(&place, message.body, sizeof(place));
	table = shm_map_at(message.fds[0], place.offset, sizeof(*table), true);
	message_close_fds(&message);
	if (!table)
		return log_fail(-ENOMEM, "no address space for the table of XRC QPs");
	if (!atomic_compare_exchange_strong(&session->xrc_table, &none, table))
		pages_free(table, sizeof(*table));
	return 0;
}

void session_tell(struct session *session, enum request_type type, const void *body, size_t size)
{
	struct message message;

	if (!lock_grab(&session->lock))
		return;
	message_init(&message, type, body, size);
	client_tell(&session->client, &message);
	lock_release(&session->lock);
}
