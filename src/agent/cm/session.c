/* The sockets between a process and the connection manager. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "agent/cm/internal.h"
#include "control/protocol/cm_queue.h"

/* Notices go out after each batch. */
#define BATCH_COMMANDS 64
/* A notice with no room ends the session, so a few must fit even when memory has run out. */
#define RESERVED_NOTICES 8

static void notices_ready(struct watch *watch, uint32_t events)
{
	session_flush(container_of(watch, struct cm_session, notices));
}

/* Returns false if there is no command. */
static bool execute_next(struct cm_session *session)
{
	struct directory_cm *progress = session_progress(session);
	struct cm_reply reply = { 0 };
	struct cm_command command;

	if (!cm_queue_get(session->process->view, progress->last_command + 1, &command))
		return false;
	/* Its process is waiting, and so is about to come with new sockets. */
	if (command.wants_reply && session->commands.fd < 0)
		return false;
	command.is_repeat |= session->may_repeat;
	session->may_repeat = false;
	reply.status = endpoint_execute(session, &command, &reply);
	/* The requests that have waited for a listener go before any later one. */
	if (command.type == CM_COMMAND_LISTEN)
		cm_service_redeliver(session->service);
	cm_service_deliver(session->service);
	progress->last_command++;
	/* A process has one call out at a time, so there is room unless it misbehaves. */
	if (command.wants_reply && send(session->commands.fd, &reply, sizeof(reply),
					MSG_DONTWAIT | MSG_NOSIGNAL) != sizeof(reply))
		session_abandon(session);
	return true;
}

/* Carries out all that was in the queue when it began. Returns whether there may be more. */
static bool take_turn(struct cm_session *session)
{
	bool goes_on = true;

	for (int batch = 0; goes_on && batch < VIEW_COMMANDS / BATCH_COMMANDS; batch++) {
		session->service->now_ns = clock_now_ns();
		for (int i = 0; goes_on && i < BATCH_COMMANDS; i++)
			goes_on = execute_next(session);
		cm_service_settle(session->service);
	}
	return goes_on;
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

/* The socket is always writable, which brings the loop back to a session that is behind. */
static int watch_commands(struct cm_session *session, bool is_behind)
{
	session->is_behind = is_behind;
	return loop_watch(&session->service->agent->loop, &session->commands,
			  is_behind ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

static void commands_ready(struct watch *watch, uint32_t events)
{
	struct cm_session *session = container_of(watch, struct cm_session, commands);
	char bytes[VIEW_COMMANDS];
	ssize_t got = recv(session->commands.fd, bytes, sizeof(bytes), MSG_DONTWAIT);
	bool has_ended = !got || (got < 0 && errno != EAGAIN) || events & EPOLLHUP;
	bool is_behind = take_turn(session);

	if (has_ended || (is_behind != session->is_behind && watch_commands(session, is_behind)))
		end_session(session);
}

void cm_service_release(struct process *process)
{
	if (!process->cm_session)
		return;
	take_turn(process->cm_session);
	end_session(process->cm_session);
}

/* A process that has closed its last channel never resumes. */
void sessions_run_leftovers(struct timer *timer, uint64_t now_ns)
{
	struct cm_service *service = container_of(timer, struct cm_service, leftovers);

	list_for_each(process, &service->agent->processes, struct process, node) {
		if (process->cm_session && process->cm_session->commands.fd < 0)
			take_turn(process->cm_session);
	}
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
	if (watch_commands(session, true)) {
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
	/* Past whatever an earlier session has left in the queue. */
	progress->last_command += VIEW_COMMANDS;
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
