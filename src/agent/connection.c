#include "agent/connection.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "agent/capture.h"
#include "agent/cm.h"
#include "agent/counters.h"
#include "agent/domain.h"
#include "agent/fault.h"
#include "agent/interface.h"
#include "agent/member.h"
#include "agent/offer.h"
#include "agent/roce.h"
#include "agent/status.h"
#include "agent/sysfs.h"
#include "agent/umad.h"
#include "control/fault_protocol.h"
#include "control/umad_protocol.h"

int refuse(struct call *call, int error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(call->reply.body, sizeof(call->reply.body), format, arguments);
	va_end(arguments);
	call->reply.size = strlen(call->reply.body);
	return error;
}

static int serve_hello(struct call *call)
{
	return 0;
}

static int serve_down(struct call *call)
{
	struct down_reply reply = { 0 };

	members_sweep(call->agent);
	list_for_each(member, &call->agent->members, struct member, node)
		reply.processes++;
	message_set_body(&call->reply, &reply, sizeof(reply));
	loop_stop(&call->agent->loop);
	return 0;
}

static const struct service {
	int (*serve)(struct call *call);
	size_t size;
	size_t fds;
	bool members_only;
} services[REQUEST_TYPE_COUNT] = {
	[REQUEST_HELLO] = { serve_hello, 0, 0, false },
	[REQUEST_DOWN] = { serve_down, 0, 0, false },
	[REQUEST_STATUS] = { serve_status, 0, 0, false },
	[REQUEST_LEDGER] = { serve_ledger, sizeof(uint32_t), 0, false },
	[REQUEST_SYSFS] = { serve_sysfs, sizeof(struct sysfs_request), 0, false },
	[REQUEST_PORT_COUNTERS] = { serve_port_counters, sizeof(struct host_spec), 0, false },
	[REQUEST_FAULT] = { serve_fault, sizeof(struct fault_request), 0, false },
	[REQUEST_FAULT_LIST] = { serve_fault_list, 0, 0, false },
	[REQUEST_IPOIB] = { serve_ipoib, sizeof(struct ipoib_request), 0, false },
	[REQUEST_JOIN] = { serve_join, sizeof(struct join_request), 1, false },
	[REQUEST_REJOIN] = { serve_rejoin, sizeof(struct membership), 0, false },
	[REQUEST_BLOCK] = { serve_block, 0, 0, true },
	[REQUEST_LINK] = { serve_link, sizeof(uint32_t), 0, true },
	[REQUEST_LINK_TAKEN] = { serve_link_taken, sizeof(uint32_t), 0, true },
	[REQUEST_MULTICAST] = { serve_multicast, sizeof(struct multicast_request), 0, true },
	[REQUEST_DOMAIN_OPEN] = { serve_domain_open, sizeof(struct domain_request), 0, true },
	[REQUEST_DOMAIN_CLOSE] = { serve_domain_close, sizeof(uint32_t), 0, true },
	[REQUEST_ROCE_PORT] = { serve_roce_port, 0, 1, true },
	[REQUEST_ROCE_SOCKET] = { serve_roce_socket, 0, 1, true },
	[REQUEST_UMAD_OPEN] = { serve_umad_open, sizeof(struct umad_open), 1, true },
	[REQUEST_UMAD_REGISTER] = { serve_umad_register, sizeof(struct umad_registration), 0,
				    true },
	[REQUEST_UMAD_UNREGISTER] = { serve_umad_unregister, sizeof(struct umad_registration), 0,
				      true },
	[REQUEST_UMAD_SEND] = { serve_umad_send, sizeof(struct umad_message), 0, true },
	[REQUEST_UMAD_SEND_LONG] = { serve_umad_send, sizeof(struct umad_message), 1, true },
	[REQUEST_CM] = { serve_cm, 0, 2, true },
	[REQUEST_CAPTURE] = { serve_capture, 0, 1, true },
	[REQUEST_CAPTURE_FLUSH] = { serve_capture_flush, sizeof(uint64_t), 0, false },
};

static int dispatch(struct call *call)
{
	const struct message *request = &call->request;
	const struct service *service;

	if (request->header.version != PROTOCOL_VERSION)
		return refuse(call, -EPROTO, "this agent speaks protocol %u", PROTOCOL_VERSION);
	if (request->header.type >= REQUEST_TYPE_COUNT)
		return refuse(call, -EPROTO, "there is no request %u", request->header.type);
	service = &services[request->header.type];
	if (request->size != service->size || request->fd_count != service->fds)
		return refuse(call, -EPROTO, "request %u is malformed", request->header.type);
	if (service->members_only && !call->connection->member)
		return refuse(call, -ESRCH, "this process is not in the fabric");
	return service->serve(call);
}

static void close_connection(struct connection *connection)
{
	struct agent *agent = connection->agent;

	loop_unwatch(&agent->loop, &connection->watch);
	sys_close(connection->watch.fd);
	list_remove(&connection->node);
	interface_dismiss(connection);
	if (connection->member)
		connection->member->connection = NULL;
	free(connection);
	agent_touch(agent);
}

/* Returns an error if the connection is of no more use. */
static int answer(struct connection *connection)
{
	struct call call = { .agent = connection->agent,
			     .connection = connection,
			     .fd_to_close = -1 };
	int error = message_receive(connection->watch.fd, &call.request);

	if (error && error != -EMFILE)
		return error == -EAGAIN ? 0 : error;
	message_init(&call.reply, call.request.header.type, NULL, 0);
	error = error ? refuse(&call, -ENFILE, "the agent has run out of descriptors") :
			dispatch(&call);
	call.reply.header.status = (int16_t)error;
	message_close_fds(&call.request);

	/* A client has one request out at a time, so a full socket means that it misbehaves. */
	error = message_send(connection->watch.fd, &call.reply);
	sys_close(call.fd_to_close);
	return error;
}

static void connection_ready(struct watch *watch, uint32_t events)
{
	struct connection *connection = container_of(watch, struct connection, watch);
	struct agent *agent = connection->agent;

	if (answer(connection)) {
		struct member *member = connection->member;

		close_connection(connection);
		if (member)
			member_reap_if_dead(agent, member);
	}
}

static int adopt(struct agent *agent, int fd)
{
	struct connection *connection;
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) || peer.uid != geteuid())
		return -EACCES;
	connection = malloc(sizeof(*connection));
	if (!connection)
		return -ENOMEM;
	*connection = (struct connection){
		.watch = { .fd = fd, .ready = connection_ready },
		.agent = agent,
		.pid = peer.pid,
	};
	if (loop_watch(&agent->loop, &connection->watch, EPOLLIN)) {
		free(connection);
		return -ENOMEM;
	}
	list_append(&agent->connections, &connection->node);
	agent_touch(agent);
	return 0;
}

/* A client that was only hung up on would take the agent for gone, and try to start another. */
static void turn_away(int fd, int error, const char *reason)
{
	struct message message;

	message_receive(fd, &message);
	message_close_fds(&message);
	message_init(&message, REQUEST_HELLO, reason, strlen(reason));
	message.header.status = (int16_t)error;
	message_send(fd, &message);
}

/* Left in the backlog, the client would wait in vain and keep the loop spinning. */
static void turn_away_with_spare(struct agent *agent)
{
	int fd;

	sys_close(agent->spare_fd);
	fd = accept4(agent->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	turn_away(fd, -ENFILE, "the agent has run out of descriptors; raise `ulimit -n`");
	sys_close(fd);
	agent->spare_fd = sys_open("/", O_PATH);
}

static void accept_client(struct watch *watch, uint32_t events)
{
	struct agent *agent = container_of(watch, struct agent, listener);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	int error = fd < 0 ? -errno : adopt(agent, fd);

	if (fd < 0 && (error == -EMFILE || error == -ENFILE))
		turn_away_with_spare(agent);
	else if (fd >= 0 && error == -ENOMEM)
		turn_away(fd, error, "the agent has run out of memory");
	if (error)
		sys_close(fd);
}

int connections_listen(struct agent *agent)
{
	struct sockaddr_un address;
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	agent->listener = (struct watch){ .fd = fd, .ready = accept_client };
	agent_address(&address, agent->home.path, agent->home.fd);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(fd, SOMAXCONN))
		return -errno;
	return loop_watch(&agent->loop, &agent->listener, EPOLLIN);
}

void connections_close(struct agent *agent)
{
	list_for_each_safe(connection, &agent->connections, struct connection, node)
		close_connection(connection);
}
