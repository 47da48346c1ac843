/* The sockets between a process and the connection manager. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "agent/cm/internal.h"

#define BATCH_COMMANDS 64
/* One turn reads more than a socket holds, so nothing written before it began is left behind. */
#define BATCHES_PER_TURN 64
/* A notice with no room ends the session, so a few must fit even when memory has run out. */
#define RESERVED_NOTICES 8

static void notices_ready(struct watch *watch, uint32_t events)
{
	session_flush(container_of(watch, struct cm_session, notices));
}

static void execute(struct cm_session *session, const struct cm_command *command)
{
	struct cm_reply reply = { 0 };

	reply.status = endpoint_execute(session, command, &reply);
	cm_service_deliver(session->service);
	session_progress(session)->last_command = command->serial;
	/* A process has one call out at a time, so there is room unless it misbehaves. */
	if (command->wants_reply && send(session->commands.fd, &reply, sizeof(reply),
					 MSG_DONTWAIT | MSG_NOSIGNAL) != sizeof(reply))
		session_abandon(session);
}

/* Returns 1 if there may be more to read, 0 if not for now, and -1 at the end. */
static int read_batch(struct cm_session *session)
{
	struct cm_command batch[BATCH_COMMANDS];
	size_t size = session->partial_size;
	ssize_t got;

	memcpy(batch, &session->partial, size);
	got = recv(session->commands.fd, (char *)batch + size, sizeof(batch) - size, MSG_DONTWAIT);
	if (got <= 0)
		return got < 0 && errno == EAGAIN ? 0 : -1;
	size += (size_t)got;
	session->service->now_ns = clock_now_ns();
	for (size_t i = 0; i < size / sizeof(batch[0]); i++)
		execute(session, &batch[i]);
	session->partial_size = size % sizeof(batch[0]);
	memcpy(&session->partial, (char *)batch + size - session->partial_size,
	       session->partial_size);
	cm_service_settle(session->service);
	return size == sizeof(batch);
}

/* Returns false at the end of the commands. */
static bool read_commands(struct cm_session *session)
{
	int result = 1;

	for (int i = 0; i < BATCHES_PER_TURN && result > 0; i++)
		result = read_batch(session);
	return result >= 0;
}

static void end_session(struct cm_session *session)
{
	struct cm_service *service = session->service;
	struct endpoint *endpoint;

	service->now_ns = clock_now_ns();
	while ((endpoint = list_first(&session->endpoints, struct endpoint, node)))
		endpoint_close(endpoint);
	session->process->cm_session = NULL;
	hashmap_remove(&service->former_ports, &session->by_former_port);
	list_remove(&session->unflushed_node);
	loop_unwatch(&service->agent->loop, &session->commands);
	loop_unwatch(&service->agent->loop, &session->notices);
	sys_close(session->commands.fd);
	sys_close(session->notices.fd);
	fifo_clear(&session->outbox);
	hashmap_clear(&session->endpoints_by_key);
	free(session);
	cm_service_settle(service);
}

static void commands_ready(struct watch *watch, uint32_t events)
{
	struct cm_session *session = container_of(watch, struct cm_session, commands);

	if (!read_commands(session) || events & EPOLLHUP)
		end_session(session);
}

void cm_service_release(struct process *process)
{
	if (!process->cm_session)
		return;
	read_commands(process->cm_session);
	end_session(process->cm_session);
}

struct cm_session *session_create(struct cm_service *service, struct process *process)
{
	struct cm_session *session = malloc(sizeof(*session));

	if (!session)
		return NULL;
	*session = (struct cm_session){
		.service = service,
		.process = process,
		.commands = { .fd = -1, .ready = commands_ready },
		.notices = { .fd = -1, .ready = notices_ready },
	};
	list_init(&session->unflushed_node);
	list_init(&session->endpoints);
	if (!fifo_reserve(&session->outbox, RESERVED_NOTICES * sizeof(struct cm_notice))) {
		free(session);
		return NULL;
	}
	process->cm_session = session;
	return session;
}

static int take_sockets(struct call *call)
{
	struct process *process = call->client->process;
	struct cm_session *session =
		process->cm_session ?: session_create(call->agent->cm, process);
	const uint64_t generation = call->agent->directory->agent.generation;

	if (!session)
		return refuse(call, -ENOMEM, "the agent has run out of memory");
	session->commands.fd = call->request.fds[0];
	session->notices.fd = call->request.fds[1];
	call->request.fds[0] = call->request.fds[1] = -1;
	if (loop_watch(&call->agent->loop, &session->commands, EPOLLIN)) {
		end_session(session);
		return refuse(call, -ENOMEM, "the agent has run out of memory");
	}
	if (fifo_size(&session->outbox))
		session_flush(session);
	message_set_body(&call->reply, &generation, sizeof(generation));
	return 0;
}

int serve_cm(struct call *call)
{
	struct process *process = call->client->process;
	struct directory_cm *progress = &call->agent->directory->cm[process_slot(process->id)];

	cm_service_release(process);
	progress->last_command = 0;
	progress->last_key = CM_KEY_OF_AGENT;
	return take_sockets(call);
}

int serve_cm_resume(struct call *call)
{
	const struct cm_session *session = call->client->process->cm_session;

	if (session && session->commands.fd >= 0)
		return refuse(call, -EISCONN, "this process has its sockets already");
	return take_sockets(call);
}
