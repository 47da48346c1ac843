/*
 * Makes the endpoints again from the last agent's records. Nothing that was under way is lost: the
 * manager repeats each message that awaits an answer, commands that were not carried out are still
 * in their queues, and each process is sent its endpoints' last notices again, of which it skips
 * those that it has had.
 */
#include <stdlib.h>

#include "agent/cm/internal.h"

/* Most processes have resumed by then, and their hosts' UDP ports are open again. */
#define RESUMPTION_NS (50 * NS_PER_MS)

static int restore_parts(struct endpoint *endpoint, const struct endpoint_record *record)
{
	struct cm_service *service = endpoint_service(endpoint);
	struct endpoint *parent =
		record->parent_key ? endpoint_find(endpoint->session, record->parent_key) : NULL;
	int error = record->is_bound ? port_bind(endpoint, &record->binding) : 0;

	for_each_rail(rail, record->rail_set)
		endpoint->port = process_port(endpoint_service(endpoint)->agent,
					      endpoint->session->process, rail);
	endpoint->has_route = record->has_route;
	endpoint->has_joined = record->has_joined;
	endpoint->mlid = record->mlid;
	if (!error && record->is_listening)
		error = listener_open(endpoint, &record->listen);
	if (!error && record->has_group)
		error = group_join(endpoint, &record->join);
	if (!error && record->has_conn) {
		endpoint->conn = cm_conn_restore(&service->cm,
						 cm_service_port(service, endpoint_port(endpoint)),
						 &record->conn, endpoint, service->now_ns);
		error = endpoint->conn ? 0 : -ENOMEM;
	}
	if (!error && parent && parent->listener)
		listener_add_request(parent->listener, endpoint);
	return error;
}

static int restore_endpoint(struct cm_service *service, uint32_t id,
			    const struct endpoint_record *record)
{
	struct process *process = process_by_id(service->agent, record->process);
	struct endpoint *endpoint;

	if (!process) {
		record_remove(&service->agent->memory.records, id);
		return 0;
	}
	if (!process->cm_session && !session_create(service, process))
		return -ENOMEM;
	process->cm_session->may_repeat = true;
	endpoint = endpoint_create(process->cm_session, record->key);
	if (!endpoint)
		return -ENOMEM;
	endpoint->record = id;
	for (int i = 0; i < SAVED_NOTICES; i++) {
		if (record->notices[i].serial)
			session_queue(process->cm_session, &record->notices[i]);
	}
	/* What conflicts with an endpoint that was just being closed is lost with its device. */
	if (restore_parts(endpoint, record))
		endpoint_post(endpoint, &(struct cm_notice){ .key = record->key,
							     .input = CM_NOTICE_REMOVAL });
	return 0;
}

static int restore_endpoints(struct cm_service *service, bool listeners)
{
	struct records *records = &service->agent->memory.records;

	for_each_record(id, records, RECORD_ENDPOINT)
	{
		const struct endpoint_record record =
			*(const struct endpoint_record *)record_read(records, id);
		int error = record.is_listening == listeners ?
				    restore_endpoint(service, id, &record) :
				    0;

		if (error)
			return error;
	}
	return 0;
}

static int compare_notices(const void *a, const void *b)
{
	const struct cm_notice *first = a, *second = b;

	return (first->serial > second->serial) - (first->serial < second->serial);
}

int cm_service_restore(struct agent *agent)
{
	struct cm_service *service = agent->cm;
	int error;

	service->now_ns = clock_now_ns();
	error = restore_endpoints(service, true) ?: restore_endpoints(service, false);
	if (error)
		return error;
	list_for_each(process, &agent->processes, struct process, node) {
		const struct fifo *outbox =
			process->cm_session ? &process->cm_session->outbox : NULL;

		if (outbox)
			qsort((void *)fifo_front(outbox),
			      fifo_size(outbox) / sizeof(struct cm_notice),
			      sizeof(struct cm_notice), compare_notices);
	}
	cm_service_settle(service);
	timer_start(&agent->loop, &service->leftovers, service->now_ns + RESUMPTION_NS);
	return 0;
}
