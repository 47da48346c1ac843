/* The commands that act on endpoints, and what the manager reports to them. */
#include "agent/cm/internal.h"

#define APR_UNSUPPORTED 2

void endpoint_close(struct endpoint *endpoint)
{
	listener_forget_request(endpoint);
	if (endpoint->listener)
		listener_close(endpoint->listener);
	endpoint_free(endpoint);
}

static void notify(struct endpoint *endpoint, unsigned int input, const struct mad *mad)
{
	struct cm_notice notice = { .key = endpoint_key(endpoint), .input = input };

	if (mad)
		notice.mad = *mad;
	endpoint_post(endpoint, &notice);
}

void endpoint_report(struct cm *cm, struct cm_conn *conn, unsigned int input, const struct mad *mad)
{
	struct endpoint *endpoint = conn->owner;
	/* rdma_cm has no event for an MRA, and no alternate paths. */
	bool is_rdma_cm = conn->answers_for_owner;

	if (endpoint->held)
		endpoint_close(endpoint); /* It was withdrawn before the program heard of it. */
	else if (is_rdma_cm && input == CM_GOT(CM_LAP))
		cm_send(cm, conn, &(struct cm_message){ .type = CM_APR, .status = APR_UNSUPPORTED },
			endpoint_service(endpoint)->now_ns);
	else if (!is_rdma_cm || input != CM_GOT(CM_MRA))
		notify(endpoint, input, mad);
}

static int begin_connection(struct endpoint *endpoint, const struct cm_send *request, uint16_t pkey)
{
	struct cm_service *service = endpoint_service(endpoint);
	const struct cm_port *port = cm_service_port(service, endpoint_port(endpoint));

	endpoint->conn = cm_conn_create(&service->cm, port, &request->peer, endpoint);
	if (!endpoint->conn) {
		notify(endpoint, CM_TIMED_OUT, &request->mad);
		return -ENOMEM;
	}
	endpoint->conn->peer.pkey = pkey;
	endpoint->conn->answers_for_owner = request->is_rdma_cm;
	cm_conn_set_retries(endpoint->conn, request->retry_ms * NS_PER_MS, request->retries);
	return 0;
}

/* If the state has moved on and this fails, a notice that says so is already on its way. */
static int do_send(struct endpoint *endpoint, const struct cm_command *command,
		   struct cm_reply *reply)
{
	struct cm_service *service = endpoint_service(endpoint);
	struct cm_message message;
	int error;

	if (!cm_message_decode(&message, &command->send.mad))
		return -EINVAL;
	error = endpoint->conn ? 0 : begin_connection(endpoint, &command->send, message.pkey);
	return error ? error : cm_send(&service->cm, endpoint->conn, &message, service->now_ns);
}

static int do_data_arrived(struct endpoint *endpoint, const struct cm_command *command,
			   struct cm_reply *reply)
{
	struct cm_service *service = endpoint_service(endpoint);

	if (endpoint->conn)
		cm_data_arrived(&service->cm, endpoint->conn, service->now_ns);
	return 0;
}

static int do_migrated(struct endpoint *endpoint, const struct cm_command *command,
		       struct cm_reply *reply)
{
	struct cm_service *service = endpoint_service(endpoint);
	struct host *port = process_port(service->agent, endpoint->session->process, command->rail);

	if (!endpoint->conn || !port)
		return -EINVAL;
	endpoint->port = port;
	cm_conn_migrate(endpoint->conn, cm_service_port(service, port), &command->send.peer);
	return 0;
}

static int do_taken(struct endpoint *endpoint, const struct cm_command *command,
		    struct cm_reply *reply)
{
	listener_forget_request(endpoint);
	return 0;
}

static int do_close(struct endpoint *endpoint, const struct cm_command *command,
		    struct cm_reply *reply)
{
	endpoint_close(endpoint);
	return 0;
}

static int bind_and_tell(struct endpoint *endpoint, const struct cm_bind *request, bool is_repeat,
			 struct cm_reply *reply)
{
	int error =
		is_repeat && hashmap_linked(&endpoint->by_port) ? 0 : port_bind(endpoint, request);

	if (!error)
		reply->port = endpoint->binding.port;
	return error;
}

static int do_bind(struct endpoint *endpoint, const struct cm_command *command,
		   struct cm_reply *reply)
{
	return bind_and_tell(endpoint, &command->bind, command->is_repeat, reply);
}

static int do_resolve(struct endpoint *endpoint, const struct cm_command *command,
		      struct cm_reply *reply)
{
	const struct cm_resolve *request = &command->resolve;
	int error = request->bind.family ?
			    bind_and_tell(endpoint, &request->bind, command->is_repeat, reply) :
			    0;

	if (!error)
		error = route_resolve(endpoint, request, reply);
	endpoint->has_route |= !error;
	reply->status = error;
	reply->attempt = request->attempt;
	if (!command->wants_reply)
		endpoint_post(endpoint, &(struct cm_notice){ .key = command->key,
							     .input = CM_NOTICE_ADDRESS,
							     .resolution = *reply });
	return error;
}

static int do_listen(struct endpoint *endpoint, const struct cm_command *command,
		     struct cm_reply *reply)
{
	return command->is_repeat && endpoint->listener ? 0 :
							  listener_open(endpoint, &command->listen);
}

static int do_join(struct endpoint *endpoint, const struct cm_command *command,
		   struct cm_reply *reply)
{
	return command->is_repeat && endpoint->group ? 0 : group_join(endpoint, &command->join);
}

static int do_query(struct endpoint *endpoint, const struct cm_command *command,
		    struct cm_reply *reply)
{
	if (endpoint->listener)
		listener_query(endpoint->listener, reply);
	if (endpoint->conn) {
		reply->service_id = endpoint->conn->service_id;
		reply->service_mask = UINT64_MAX;
		reply->local_id = endpoint->conn->local_id;
		reply->remote_id = endpoint->conn->remote_id;
	}
	return 0;
}

static int refuse_for_memory(struct cm_session *session, const struct cm_command *command)
{
	if (command->type == CM_COMMAND_SEND)
		session_post(session, &(struct cm_notice){ .key = command->key,
							   .input = CM_TIMED_OUT,
							   .mad = command->send.mad });
	if (command->type == CM_COMMAND_RESOLVE && !command->wants_reply)
		session_post(session,
			     &(struct cm_notice){
				     .key = command->key,
				     .input = CM_NOTICE_ADDRESS,
				     .resolution = { .status = -ENOMEM,
						     .attempt = command->resolve.attempt } });
	return -ENOMEM;
}

int endpoint_execute(struct cm_session *session, const struct cm_command *command,
		     struct cm_reply *reply)
{
	static int (*const handlers[CM_COMMAND_COUNT])(struct endpoint *, const struct cm_command *,
						       struct cm_reply *) = {
		[CM_COMMAND_SEND] = do_send,	 [CM_COMMAND_DATA_ARRIVED] = do_data_arrived,
		[CM_COMMAND_TAKEN] = do_taken,	 [CM_COMMAND_CLOSE] = do_close,
		[CM_COMMAND_BIND] = do_bind,	 [CM_COMMAND_RESOLVE] = do_resolve,
		[CM_COMMAND_LISTEN] = do_listen, [CM_COMMAND_JOIN] = do_join,
		[CM_COMMAND_QUERY] = do_query,	 [CM_COMMAND_MIGRATED] = do_migrated,
	};
	struct endpoint *endpoint = endpoint_find(session, command->key);
	int error;

	if (command->type >= CM_COMMAND_COUNT)
		return -EINVAL;
	if (command->type == CM_COMMAND_SYNC)
		return 0;
	if (endpoint ? endpoint->held != NULL : command->key >= CM_KEY_OF_AGENT)
		return -ENOENT;
	if (!endpoint)
		endpoint = endpoint_create(session, command->key);
	if (!endpoint)
		return refuse_for_memory(session, command);
	if (!endpoint->conn)
		endpoint->port = command->has_rail ? process_port(session->service->agent,
								  session->process, command->rail) :
						     NULL;
	error = handlers[command->type](endpoint, command, reply);
	if (command->type != CM_COMMAND_CLOSE)
		endpoint_save(endpoint);
	return error;
}

static enum cm_wait wait_of(const struct endpoint *endpoint)
{
	/* Its listener answers for a request that has not been taken. */
	switch (endpoint->conn && !endpoint->parent ? endpoint->conn->state : CM_NEW) {
	case CM_REQ_SENT:
	case CM_REP_SENT:
	case CM_SIDR_SENT:
		return CM_WAITS_FOR_PEER;
	case CM_REQ_RCVD:
	case CM_SIDR_RCVD:
		return CM_WAITS_FOR_ACCEPT;
	case CM_REP_RCVD:
		return CM_WAITS_FOR_ESTABLISH;
	case CM_DREQ_RCVD:
		return CM_WAITS_FOR_DISCONNECT;
	default:
		return CM_WAIT_COUNT;
	}
}

void cm_service_count_waiters(const struct process *process,
			      struct cm_waiters waiters[CM_WAIT_COUNT])
{
	if (!process->cm_session)
		return;
	list_for_each(endpoint, &process->cm_session->endpoints, struct endpoint, node) {
		enum cm_wait wait = wait_of(endpoint);

		if (wait != CM_WAIT_COUNT) {
			waiters[wait].count++;
			waiters[wait].digest += endpoint->conn->local_id;
		}
	}
}
