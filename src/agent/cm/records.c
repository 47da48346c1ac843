/* Writes what the next agent needs of an endpoint. restore.c reads it. */
#include <string.h>

#include "agent/cm/internal.h"

static void save(struct endpoint *endpoint, const struct cm_notice *notice)
{
	struct records *records = &endpoint_service(endpoint)->agent->memory.records;
	const struct endpoint_record *old = record_read(records, endpoint->record);
	struct endpoint_record record = {
		.process = endpoint->session->process->id,
		.key = endpoint_key(endpoint),
		.parent_key = endpoint->parent ? endpoint->parent_key : 0,
		.rail_set = endpoint->port ? 1U << endpoint->port->spec.rail : 0,
		.has_route = endpoint->has_route,
		.is_bound = hashmap_linked(&endpoint->by_port),
		.is_listening = endpoint->listener,
		.has_group = endpoint->group && !endpoint->has_lost_group,
		.has_joined = endpoint->has_joined,
		.has_conn = endpoint->conn,
		.binding = endpoint->binding,
		.listen = endpoint->listen,
		.join = endpoint->join,
		.mlid = endpoint->mlid,
	};

	if (endpoint->conn)
		record.conn = *endpoint->conn;
	if (endpoint->record)
		memcpy(record.notices, old->notices + !!notice,
		       (SAVED_NOTICES - !!notice) * sizeof(*notice));
	if (notice)
		record.notices[SAVED_NOTICES - 1] = *notice;
	record_save(records, &endpoint->record, RECORD_ENDPOINT, &record);
}

void endpoint_save(struct endpoint *endpoint)
{
	save(endpoint, NULL);
}

void endpoint_post(struct endpoint *endpoint, const struct cm_notice *notice)
{
	const struct cm_notice numbered = session_number_notice(endpoint->session, notice);

	save(endpoint, &numbered);
	session_queue(endpoint->session, &numbered);
}

void endpoint_unsave(struct endpoint *endpoint)
{
	struct cm_service *service = endpoint_service(endpoint);

	if (!fifo_push(&service->closed_records, &endpoint->record, sizeof(endpoint->record)))
		record_remove(&service->agent->memory.records, endpoint->record);
}

void endpoints_remove_records(struct cm_service *service)
{
	for (uint32_t id; fifo_size(&service->closed_records);
	     fifo_drop(&service->closed_records, sizeof(id))) {
		memcpy(&id, fifo_front(&service->closed_records), sizeof(id));
		record_remove(&service->agent->memory.records, id);
	}
}
