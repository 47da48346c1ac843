/* Makes and frees endpoints. */
#include <stdlib.h>

#include "agent/cm/internal.h"

struct endpoint *endpoint_create(struct cm_session *session, uint64_t key)
{
	struct endpoint *endpoint = calloc(1, sizeof(*endpoint));

	if (!endpoint)
		return NULL;
	endpoint->session = session;
	list_init(&endpoint->sibling);
	list_init(&endpoint->held_mads);
	list_append(&session->endpoints, &endpoint->node);
	hashmap_add(&session->endpoints_by_key, &endpoint->by_key,
		    (struct hashmap_key){ .low = key });
	return endpoint;
}

void endpoint_free(struct endpoint *endpoint)
{
	struct cm_service *service = endpoint_service(endpoint);

	cm_inject_hurry(endpoint);
	if (endpoint->conn)
		cm_conn_release(&service->cm, endpoint->conn, service->now_ns);
	if (endpoint->group)
		group_leave(endpoint);
	port_unbind(endpoint);
	endpoint_unsave(endpoint);
	hashmap_remove(&endpoint->session->endpoints_by_key, &endpoint->by_key);
	list_remove(&endpoint->node);
	free(endpoint);
}
