#include "agent/mad/umad.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "agent/fabric/process.h"
#include "agent/mad/subnet_service.h"
#include "control/protocol/umad.h"

/* What may wait for a program that does not read. Beyond that, MADs are dropped and counted. */
#define MAX_BACKLOG_BYTES (64U * 1024 * 1024)

struct umad_agent {
	struct mad_client client;
	struct umad_file *file;
};

struct umad_file {
	struct agent *agent;
	struct host *host;
	struct list node;
	uint64_t id;
	bool is_issm;
	struct watch watch;
	struct list backlog;
	size_t backlog_bytes;
	struct umad_agent agents[UMAD_MAX_AGENTS];
};

struct waiting_message {
	struct list node;
	struct umad_message body;
	uint8_t bytes[];
};

/* Returns false if the socket is full. What cannot be sent for another reason is dropped. */
static bool hand_over(struct umad_file *file, struct umad_message *body, const uint8_t *bytes)
{
	struct message message;
	int error = umad_message_pack(&message, REQUEST_UMAD_SEND, body, bytes);

	if (!error)
		error = message_send(file->watch.fd, &message);
	message_close_fds(&message);
	if (error && error != -EAGAIN && error != -EPIPE && error != -ECONNRESET)
		file->host->counters[COUNTER_RECEIVE_DROPS]++;
	return error != -EAGAIN;
}

static void put_off(struct umad_file *file, const struct umad_message *body, const uint8_t *bytes)
{
	size_t size = sizeof(struct waiting_message) + body->size;
	struct waiting_message *waiting =
		file->backlog_bytes + size <= MAX_BACKLOG_BYTES ? malloc(size) : NULL;

	if (!waiting) {
		file->host->counters[COUNTER_RECEIVE_DROPS]++;
		return;
	}
	waiting->body = *body;
	memcpy(waiting->bytes, bytes, body->size);
	if (list_empty(&file->backlog))
		loop_watch(&file->agent->loop, &file->watch, EPOLLOUT);
	list_append(&file->backlog, &waiting->node);
	file->backlog_bytes += size;
}

static void deliver(struct mad_client *client, const struct mad_message *message)
{
	struct umad_agent *agent = container_of(client, struct umad_agent, client);
	struct umad_file *file = agent->file;
	struct umad_message body = {
		.agent = (uint32_t)(agent - file->agents),
		.size = (uint32_t)message->size,
		.timeout_ms = message->timeout_ms,
		.retries = message->retries,
		.has_timed_out = message->has_timed_out,
		.peer = message->peer,
	};

	if (!list_empty(&file->backlog) || !hand_over(file, &body, message->bytes))
		put_off(file, &body, message->bytes);
}

static void flush(struct umad_file *file)
{
	list_for_each_safe(waiting, &file->backlog, struct waiting_message, node) {
		if (!hand_over(file, &waiting->body, waiting->bytes))
			return;
		file->backlog_bytes -= sizeof(*waiting) + waiting->body.size;
		list_remove(&waiting->node);
		free(waiting);
	}
	loop_watch(&file->agent->loop, &file->watch, 0);
}

static void free_file(struct umad_file *file)
{
	for (size_t i = 0; i < UMAD_MAX_AGENTS; i++)
		client_unregister(&file->agents[i].client);
	list_for_each_safe(waiting, &file->backlog, struct waiting_message, node)
		free(waiting);
	loop_unwatch(&file->agent->loop, &file->watch);
	sys_close(file->watch.fd);
	list_remove(&file->node);
	free(file);
}

static void set_manager(struct agent *agent, const struct host *host, bool runs)
{
	subnet_service_enter(agent);
	subnet_set_manager(subnet_service_node(agent, host), runs);
	subnet_service_settle(agent);
}

static void close_file(struct umad_file *file)
{
	if (file->is_issm)
		set_manager(file->agent, file->host, false);
	agent_touch(file->agent);
	free_file(file);
}

static void file_ready(struct watch *watch, uint32_t events)
{
	struct umad_file *file = container_of(watch, struct umad_file, watch);

	if (events & (EPOLLHUP | EPOLLERR))
		close_file(file);
	else
		flush(file);
}

/* What a program has closed must be free for its next call, even if the loop has yet to see it. */
static void reap_closed(struct agent *agent, const struct host *host)
{
	list_for_each_safe(file, &agent->umad_files, struct umad_file, node) {
		if (file->host->first == host->first && sys_wait_fd(file->watch.fd, POLLHUP, 0) > 0)
			close_file(file);
	}
}

static bool has_manager(const struct agent *agent, const struct host *host)
{
	list_for_each(file, &agent->umad_files, struct umad_file, node) {
		if (file->host == host && file->is_issm)
			return true;
	}
	return false;
}

static struct umad_file *create_file(struct call *call, struct host *host, bool is_issm)
{
	struct umad_file *file = calloc(1, sizeof(*file));
	struct agent *agent = call->agent;

	if (!file)
		return NULL;
	file->agent = agent;
	file->host = host;
	file->id = agent->instance + ++agent->umad_files_made;
	file->is_issm = is_issm;
	file->watch = (struct watch){ .fd = call->request.fds[0], .ready = file_ready };
	list_init(&file->backlog);
	if (loop_watch(&agent->loop, &file->watch, 0)) {
		free(file);
		return NULL;
	}
	call->request.fds[0] = -1;
	list_append(&agent->umad_files, &file->node);
	return file;
}

/* Anything else might never tell us that the program has closed it. */
static bool is_packet_socket(int fd)
{
	int type = 0;

	return !getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) &&
	       type == SOCK_SEQPACKET;
}

int serve_umad_open(struct call *call)
{
	struct umad_open request;
	struct umad_file *file;
	struct host *host;

	memcpy(&request, call->request.body, sizeof(request));
	host = process_port(call->agent, call->client->process, request.rail);
	if (!host)
		return refuse(call, -ENOENT, "umad: this process has no such port");
	if (!is_packet_socket(call->request.fds[0]))
		return refuse(call, -EINVAL, "umad: the descriptor is no SOCK_SEQPACKET socket");
	if (!subnet_service_node(call->agent, host))
		return refuse(call, -ENOENT, "an Ethernet port has no umad device");
	if (request.is_issm)
		reap_closed(call->agent, host);
	if (request.is_issm && has_manager(call->agent, host))
		return refuse(call, -EAGAIN, "a subnet manager already runs on host '%s'",
			      host->spec.name);
	file = create_file(call, host, request.is_issm);
	if (!file)
		return refuse(call, -ENOMEM, "the agent has run out of memory");
	if (file->is_issm)
		set_manager(call->agent, host, true);
	message_set_body(&call->reply, &file->id, sizeof(file->id));
	return 0;
}

static int find_file(struct call *call, uint64_t id, struct umad_file **found)
{
	list_for_each(file, &call->agent->umad_files, struct umad_file, node) {
		*found = file;
		if (file->id == id && !file->is_issm)
			return 0;
	}
	refuse(call, -EIO, "umad: the agent does not know this descriptor");
	return -EIO;
}

static int find_client(struct call *call, uint64_t id, uint32_t index, struct mad_client **client)
{
	struct umad_file *file;
	int error = find_file(call, id, &file);

	if (error)
		return error;
	if (index >= UMAD_MAX_AGENTS || !file->agents[index].client.node) {
		refuse(call, -EINVAL, "umad: agent %u is not registered", index);
		return -EINVAL;
	}
	*client = &file->agents[index].client;
	return 0;
}

int serve_umad_register(struct call *call)
{
	struct umad_registration request;
	const struct mad_refusal *refusal;
	struct umad_agent *agent;
	struct umad_file *file;
	uint32_t index = 0;
	int error;

	memcpy(&request, call->request.body, sizeof(request));
	if (request.registration.methods[0] || request.registration.methods[1])
		reap_closed(call->agent, call->client->process->host);
	error = find_file(call, request.file, &file);
	if (error)
		return error;
	while (index < UMAD_MAX_AGENTS && file->agents[index].client.node)
		index++;
	if (index == UMAD_MAX_AGENTS)
		return refuse(call, -ENOMEM, "umad_register: a descriptor has at most %d agents",
			      UMAD_MAX_AGENTS);
	agent = &file->agents[index];
	agent->file = file;
	agent->client.deliver = deliver;
	refusal = client_register(&agent->client, subnet_service_node(call->agent, file->host),
				  &request.registration);
	if (refusal)
		return refuse(call, refusal->error, "umad_register: class 0x%x: %s",
			      request.registration.mgmt_class, refusal->reason);
	message_set_body(&call->reply, &index, sizeof(index));
	return 0;
}

int serve_umad_unregister(struct call *call)
{
	struct umad_registration request;
	struct mad_client *client;
	int error;

	memcpy(&request, call->request.body, sizeof(request));
	error = find_client(call, request.file, request.agent, &client);
	if (!error)
		client_unregister(client);
	return error;
}

static int send_bytes(struct call *call, struct mad_client *client, const struct umad_message *body,
		      const uint8_t *bytes)
{
	const struct mad_message message = { .peer = body->peer,
					     .bytes = bytes,
					     .size = body->size,
					     .timeout_ms = body->timeout_ms,
					     .retries = body->retries };
	const struct mad_refusal *refusal;

	subnet_service_enter(call->agent);
	refusal = client_send(client, &message);
	subnet_service_settle(call->agent);
	return refusal ? refuse(call, refusal->error, "umad_send: %s", refusal->reason) : 0;
}

int serve_umad_send(struct call *call)
{
	struct mad_client *client;
	struct umad_message body;
	uint8_t *bytes;
	int error;

	memcpy(&body, call->request.body, sizeof(body));
	error = find_client(call, body.file, body.agent, &client);
	if (error)
		return error;
	bytes = body.size <= RMPP_MAX_SIZE ? malloc(max_u32(body.size, MAD_SIZE)) : NULL;
	error = bytes ? umad_message_unpack(&call->request, &body, bytes) : -ENOMEM;
	error = error ? refuse(call, error, "umad_send: the agent cannot take %u bytes",
			       body.size) :
			send_bytes(call, client, &body, bytes);
	free(bytes);
	return error;
}

void umad_files_close(struct agent *agent)
{
	list_for_each_safe(file, &agent->umad_files, struct umad_file, node)
		free_file(file);
}
