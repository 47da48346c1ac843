#include "agent/client.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "agent/admission.h"
#include "agent/cm/service.h"
#include "agent/fabric/capture.h"
#include "agent/fabric/host.h"
#include "agent/fabric/process.h"
#include "agent/fabric/ring_setup.h"
#include "agent/fabric/udp_port.h"
#include "agent/fabric/xrc_target.h"
#include "agent/fabric/xrcd.h"
#include "agent/fault.h"
#include "agent/mad/ipoib.h"
#include "agent/mad/umad.h"
#include "agent/status.h"
#include "agent/takeover.h"
#include "control/protocol/fault.h"
#include "control/protocol/umad.h"

static int serve_hello(struct call *call)
{
	return 0;
}

static int serve_down(struct call *call)
{
	struct down_reply reply = { 0 };

	processes_sweep(call->agent);
	list_for_each(process, &call->agent->processes, struct process, node)
		reply.processes++;
	message_set_body(&call->reply, &reply, sizeof(reply));
	loop_stop(&call->agent->loop);
	return 0;
}

static const struct service {
	int (*serve)(struct call *call);
	size_t size;
	size_t fds;
	bool joined_only;
} services[REQUEST_TYPE_COUNT] = {
	[REQUEST_HELLO] = { serve_hello, 0, 0, false },
	[REQUEST_DOWN] = { serve_down, 0, 0, false },
	[REQUEST_STATUS] = { serve_status, 0, 0, false },
	[REQUEST_STATUS_TABLE] = { serve_status_table, sizeof(uint32_t), 0, false },
	[REQUEST_SYSFS] = { serve_sysfs, sizeof(struct sysfs_request), 0, false },
	[REQUEST_PORT_COUNTERS] = { serve_port_counters, sizeof(struct host_spec), 0, false },
	[REQUEST_FAULT] = { serve_fault, sizeof(struct fault_request), 0, false },
	[REQUEST_FAULT_LIST] = { serve_fault_list, 0, 0, false },
	[REQUEST_IPOIB] = { serve_ipoib, sizeof(struct ipoib_request), 0, false },
	[REQUEST_LIMITS] = { serve_limits, 0, 0, false },
	[REQUEST_HANDOVER] = { serve_handover, sizeof(struct agent_limits), 0, false },
	[REQUEST_RESTORE] = { serve_restore, 0, 1, false },
	[REQUEST_JOIN] = { serve_join, sizeof(struct join_request), 0, false },
	[REQUEST_REJOIN] = { serve_rejoin, sizeof(struct membership), 0, false },
	[REQUEST_ADMISSION] = { serve_admission, 0, 0, false },
	[REQUEST_PORT] = { serve_port, sizeof(struct host_spec), 0, true },
	[REQUEST_BLOCK] = { serve_block, sizeof(uint32_t), 0, true },
	[REQUEST_RINGS] = { serve_rings, sizeof(uint32_t), 0, true },
	[REQUEST_RINGS_WITH_FILES] = { serve_rings_with_files, sizeof(uint32_t), 0, true },
	[REQUEST_RINGS_TAKEN] = { serve_rings_taken, sizeof(uint32_t), 0, true },
	[REQUEST_RINGS_CLOSED] = { serve_rings_closed, sizeof(uint32_t), 0, true },
	[REQUEST_MULTICAST] = { serve_multicast, sizeof(struct multicast_request), 0, true },
	[REQUEST_XRCD_OPEN] = { serve_xrcd_open, sizeof(struct xrcd_request), 0, true },
	[REQUEST_XRCD_CLOSE] = { serve_xrcd_close, sizeof(uint32_t), 0, true },
	[REQUEST_XRC_TABLE] = { serve_xrc_table, 0, 0, true },
	[REQUEST_XRC_HOLD] = { serve_xrc_hold, sizeof(struct xrc_request), 0, true },
	[REQUEST_XRC_RELEASE] = { serve_xrc_release, sizeof(uint64_t), 0, true },
	[REQUEST_ROCE_PORT] = { serve_roce_port, 0, 1, true },
	[REQUEST_ROCE_RESTORE] = { serve_roce_restore, 0, 1, true },
	[REQUEST_ROCE_SOCKET] = { serve_roce_socket, 0, 1, true },
	[REQUEST_UMAD_OPEN] = { serve_umad_open, sizeof(struct umad_open), 1, true },
	[REQUEST_UMAD_REGISTER] = { serve_umad_register, sizeof(struct umad_registration), 0,
				    true },
	[REQUEST_UMAD_UNREGISTER] = { serve_umad_unregister, sizeof(struct umad_registration), 0,
				      true },
	[REQUEST_UMAD_SEND] = { serve_umad_send, sizeof(struct umad_message), 0, true },
	[REQUEST_UMAD_SEND_LONG] = { serve_umad_send, sizeof(struct umad_message), 1, true },
	[REQUEST_CM] = { serve_cm, 0, 2, true },
	[REQUEST_CM_RESUME] = { serve_cm_resume, 0, 2, true },
	[REQUEST_CAPTURE] = { serve_capture, 0, 1, true },
	[REQUEST_CAPTURE_FLUSH] = { serve_capture_flush, sizeof(uint64_t), 0, false },
};

static bool needs_fabric(enum request_type type)
{
	return type != REQUEST_HELLO && type != REQUEST_LIMITS && type != REQUEST_HANDOVER &&
	       type != REQUEST_RESTORE;
}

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
	if (!call->agent->is_serving && needs_fabric(request->header.type))
		return refuse(call,
			      request->header.type == REQUEST_REJOIN ? -ENODATA : -EINPROGRESS,
			      "the agent waits for the processes of the last one");
	if (service->joined_only && !call->client->process)
		return refuse(call, -ESRCH, "this process is not in the fabric");
	return service->serve(call);
}

static void close_client(struct agent_client *client)
{
	struct agent *agent = client->agent;

	loop_unwatch(&agent->loop, &client->watch);
	sys_close(client->watch.fd);
	list_remove(&client->node);
	ipoib_interface_release(client);
	if (client->process)
		client->process->client = NULL;
	free(client);
	agent_touch(agent);
}

/* A client has one request out at a time, so a full socket means that it misbehaves. */
static int send_reply(struct call *call)
{
	int error = message_send(call->client->watch.fd, &call->reply);

	if (error != -ETOOMANYREFS)
		return error;
	call->agent->is_replaced = false;
	call->reply.fd_count = 0;
	call->reply.header.status = (int16_t)refuse(call, error, TOO_MANY_IN_FLIGHT);
	return message_send(call->client->watch.fd, &call->reply);
}

/* Returns an error if the connection is of no more use. */
static int answer(struct agent_client *client)
{
	struct call call = { .agent = client->agent, .client = client, .fd_to_close = -1 };
	int error = message_receive(client->watch.fd, &call.request);

	if (error && error != -EMFILE)
		return error == -EAGAIN ? 0 : error;
	message_init(&call.reply, call.request.header.type, NULL, 0);
	error = error ? refuse(&call, -ENFILE, "the agent has run out of descriptors") :
			dispatch(&call);
	call.reply.header.status = (int16_t)error;
	message_close_fds(&call.request);

	error = call.request.header.status == REQUEST_NEEDS_NO_REPLY ? 0 : send_reply(&call);
	sys_close(call.fd_to_close);
	if (call.agent->is_replaced && !error)
		takeover_leave(call.agent);
	call.agent->is_replaced = false;
	return error;
}

static void client_ready(struct watch *watch, uint32_t events)
{
	struct agent_client *client = container_of(watch, struct agent_client, watch);
	struct agent *agent = client->agent;

	if (answer(client)) {
		struct process *process = client->process;

		close_client(client);
		if (process)
			process_reap_if_dead(agent, process);
	}
}

static int adopt(struct agent *agent, int fd, bool is_admitted)
{
	struct agent_client *client;
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) ||
	    (peer.uid != geteuid() && !is_admitted))
		return -EACCES;
	client = malloc(sizeof(*client));
	if (!client)
		return -ENOMEM;
	*client = (struct agent_client){
		.watch = { .fd = fd, .ready = client_ready },
		.agent = agent,
		.pid = peer.pid,
	};
	if (loop_watch(&agent->loop, &client->watch, EPOLLIN)) {
		free(client);
		return -ENOMEM;
	}
	list_append(&agent->clients, &client->node);
	agent_touch(agent);
	return 0;
}

static int adopt_admitted(struct agent *agent, int fd)
{
	return adopt(agent, fd, true);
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
	int error = fd < 0 ? -errno : adopt(agent, fd, false);

	if (fd < 0 && (error == -EMFILE || error == -ENFILE))
		turn_away_with_spare(agent);
	else if (fd >= 0 && error == -ENOMEM)
		turn_away(fd, error, "the agent has run out of memory");
	if (error)
		sys_close(fd);
}

int clients_listen(struct agent *agent)
{
	struct sockaddr_un address;
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	agent->listener = (struct watch){ .fd = fd, .ready = accept_client };
	agent_address(&address, agent->run_dir.path, agent->run_dir.fd);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(fd, SOMAXCONN))
		return -errno;
	admission_start(agent, adopt_admitted);
	return loop_watch(&agent->loop, &agent->listener, EPOLLIN);
}

void clients_close(struct agent *agent)
{
	admission_stop();
	list_for_each_safe(client, &agent->clients, struct agent_client, node)
		close_client(client);
}
