#include "control/client/client.h"

#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/shm.h"
#include "control/client/admission.h"
#include "control/client/agent_limits.h"
#include "control/client/spawn.h"

#define RETRY_NS (10 * NS_PER_MS)

static uint64_t patience_deadline_ns(void)
{
	return clock_now_ns() + AGENT_PATIENCE_S * NS_PER_S;
}

PRINTF_LIKE(3, 4) static int explain(struct message *message, int error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message->body, sizeof(message->body), format, arguments);
	va_end(arguments);
	return error;
}

static int check_reply(struct message *reply, size_t size, size_t fds)
{
	if (reply->header.version != PROTOCOL_VERSION)
		return explain(reply, -EPROTO,
			       "the running agent speaks protocol %u, and this version of Verbena "
			       "speaks %u; end that agent's programs, or use another --fabric",
			       reply->header.version, PROTOCOL_VERSION);
	if (reply->header.status < 0) {
		reply->body[min_u64(reply->size, sizeof(reply->body) - 1)] = '\0';
		return reply->header.status;
	}
	if (reply->size != size || reply->fd_count != fds)
		return explain(reply, -EPROTO, "the agent's reply is malformed");
	return 0;
}

static int lose_connection(struct client *client, struct message *message, int error)
{
	client_close(client);
	return explain(message, error == -ETIMEDOUT ? error : -ENOTCONN,
		       "the agent does not answer: %s", strerror(-error));
}

int client_send_request(struct client *client, struct message *message)
{
	int socket = guarded_fd_get(&client->socket);
	int error = socket < 0 ? socket : message_send(socket, message);

	message->fd_count = 0;
	if (error == -ETOOMANYREFS)
		return explain(message, error, TOO_MANY_IN_FLIGHT);
	/* An agent that cannot take us has said why, perhaps before we asked. */
	return error && error != -EPIPE ? lose_connection(client, message, error) : 0;
}

int client_take_reply(struct client *client, struct message *message, size_t reply_size,
		      size_t reply_fds, uint64_t deadline_ns)
{
	int socket = guarded_fd_get(&client->socket);
	int error;

	if (socket >= 0 && sys_wait_fd(socket, POLLIN, deadline_ns) == 0)
		return -ETIME;
	error = socket < 0 ? socket : message_receive(socket, message);
	if (error == -EMFILE)
		return explain(message, error, "this process has no descriptor to spare");
	if (error)
		return lose_connection(client, message, error);
	error = check_reply(message, reply_size, reply_fds);
	if (error)
		message_close_fds(message);
	return error;
}

void client_tell(struct client *client, struct message *message)
{
	message->header.status = REQUEST_NEEDS_NO_REPLY;
	message_send(guarded_fd_get(&client->socket), message);
}

static int call_once(struct client *client, struct message *message, size_t reply_size,
		     size_t reply_fds)
{
	int error = client_send_request(client, message);

	if (!error)
		error = client_take_reply(client, message, reply_size, reply_fds,
					  patience_deadline_ns());
	return error == -ETIME ? lose_connection(client, message, -ETIMEDOUT) : error;
}

int client_call(struct client *client, struct message *message, size_t reply_size, size_t reply_fds)
{
	const struct message request = *message;
	int error;

	/* The agent limits how long this goes on. */
	while ((error = call_once(client, message, reply_size, reply_fds)) == -EINPROGRESS) {
		sys_sleep(RETRY_NS);
		*message = request;
	}
	return error;
}

static int connect_as_owner(int socket, const char *path)
{
	int directory = sys_open(path, O_PATH | O_DIRECTORY);
	struct sockaddr_un address;
	struct ucred agent;
	socklen_t size = sizeof(agent);
	int error;

	if (directory < 0)
		return directory;
	agent_address(&address, path, directory);
	error = sys_connect(socket, &address, sizeof(address));
	sys_close(directory);
	if (!error)
		error = (int)sys_call(getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &agent, &size);
	return !error && agent.uid != geteuid() ? -EACCES : error;
}

/* Returns a connected socket. @path is room for that of the fabric's directory. */
static int open_socket(const struct settings *settings, char path[PATH_MAX])
{
	int socket =
		sys_above_stdio((int)sys_call(socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
	int error;

	if (socket >= 0 && admission_applies(settings) && !admission_connect(socket))
		return socket;
	settings_fabric_directory(settings, path);
	error = socket < 0 ? socket : connect_as_owner(socket, path);
	if (!error)
		return socket;
	sys_close(socket);
	if (error == -ENOENT || error == -ECONNREFUSED)
		return -ENOENT;
	log_error("cannot reach the fabric in %s: %s", path,
		  error == -EACCES ? "it belongs to another user" : strerror(-error));
	return error;
}

int client_connect(struct client *client, const struct settings *settings)
{
	char *path = pages_alloc(PATH_MAX); /* The program's thread may have a small stack. */
	int socket = path ? open_socket(settings, path) : -ENOMEM;
	struct message hello;
	int error;

	pages_free(path, PATH_MAX);
	client->socket.fd = -1;
	if (socket < 0)
		return socket;

	/* An agent that has answered stays for as long as the connection does. */
	guarded_fd_adopt(&client->socket, socket);
	message_init(&hello, REQUEST_HELLO, NULL, 0);
	error = client_call(client, &hello, 0, 0);
	if (error == -ENOTCONN)
		return -ENOENT;
	if (error) {
		log_error("fabric '%s': %s", settings->fabric, hello.body);
		client_close(client);
	}
	return error;
}

/* Not inlined: its message would be on the stack while the agent is started. */
__attribute__((noinline)) static bool should_replace_agent(struct client *client)
{
	struct agent_limits limits;
	struct message message;

	message_init(&message, REQUEST_LIMITS, NULL, 0);
	if (client_call(client, &message, sizeof(limits), 0))
		return guarded_fd_get(&client->socket) < 0;
	memcpy(&limits, message.body, sizeof(limits));
	return own_limits_rank() > limits.rank && may_start_agent(limits.seccomp_filters);
}

int client_connect_or_start(struct client *client, const struct settings *settings)
{
	uint64_t deadline_ns = patience_deadline_ns();

	/* More than one round is needed when another agent is just starting or just leaving. */
	for (uint64_t round = 0; clock_now_ns() < deadline_ns; round++) {
		int error = client_connect(client, settings);

		if (!error && !round && should_replace_agent(client))
			client_close(client);
		else if (error != -ENOENT)
			return error;
		if (round)
			sys_sleep(round * NS_PER_MS);
		error = spawn_agent(settings, deadline_ns);
		if (error)
			return error;
	}
	log_error("fabric '%s': its agent did not start within %d seconds", settings->fabric,
		  AGENT_PATIENCE_S);
	return -ETIMEDOUT;
}

void client_close(struct client *client)
{
	guarded_fd_close(&client->socket);
}
