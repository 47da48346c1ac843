/* ServiceRecords: what programs advertise, for as long as their leases last. */
#include <stdlib.h>
#include <string.h>

#include "mgmt/sa/internal.h"

#define MAX_SERVICES 65536
#define ENDLESS_LEASE UINT32_MAX

#define HAS(member) COMPONENT(service_record, member)
#define NEEDED_TO_REGISTER (HAS(id) | HAS(gid))

struct sa_service {
	struct list node;
	struct subnet_timer lease;
	struct service_record record;
};

static void destroy(struct subnet *subnet, struct sa_service *service)
{
	subnet_timer_stop(subnet, &service->lease);
	list_remove(&service->node);
	subnet->sa->service_count--;
	free(service);
}

static void expire(struct subnet *subnet, struct subnet_timer *timer)
{
	destroy(subnet, container_of(timer, struct sa_service, lease));
}

void sa_services_clear(struct subnet *subnet)
{
	list_for_each_safe(service, &subnet->sa->services, struct sa_service, node)
		destroy(subnet, service);
}

/* With what is left of its lease. As with OpenSM, only a query with an SM_Key sees its key. */
static void add(struct sa_call *call, const struct sa_service *service)
{
	struct service_record record = service->record;
	uint64_t end_ns = max_u64(service->lease.deadline.at_ns, call->subnet->now_ns);
	uint8_t wire[MAX_RECORD_SIZE] = { 0 };

	if (record.lease_s != ENDLESS_LEASE)
		record.lease_s =
			(uint32_t)((end_ns - call->subnet->now_ns + NS_PER_S - 1) / NS_PER_S);
	if (!call->sm_key)
		memset(record.key, 0, sizeof(record.key));
	service_record_encode(&record, wire);
	sa_add(call, wire);
}

void sa_find_services(struct sa_call *call)
{
	uint8_t wire[MAX_RECORD_SIZE] = { 0 };

	list_for_each(service, &call->sa->services, struct sa_service, node) {
		service_record_encode(&service->record, wire);
		if (sa_matches(call, wire))
			add(call, service);
	}
}

static struct service_record query_of(const struct sa_call *call)
{
	struct service_record query = service_record_decode(call->query);

	if (!(call->components & HAS(pkey)) && !query.pkey)
		query.pkey = DEFAULT_PKEY;
	return query;
}

/* As with OpenSM, these three name a service whatever the components say, and no key guards it. */
static struct sa_service *find(struct sa *sa, const struct service_record *query)
{
	list_for_each(service, &sa->services, struct sa_service, node) {
		const struct service_record *held = &service->record;

		if (held->id == query->id && held->pkey == query->pkey &&
		    IN6_ARE_ADDR_EQUAL(&held->gid, &query->gid))
			return service;
	}
	return NULL;
}

static struct sa_service *create(struct sa *sa)
{
	struct sa_service *service =
		sa->service_count < MAX_SERVICES ? calloc(1, sizeof(*service)) : NULL;

	if (!service)
		return NULL;
	service->lease.fire = expire;
	list_append(&sa->services, &service->node);
	sa->service_count++;
	return service;
}

void sa_register_service(struct sa_call *call)
{
	struct service_record query = query_of(call);
	struct sa_service *service = find(call->sa, &query);

	if ((call->components & NEEDED_TO_REGISTER) != NEEDED_TO_REGISTER) {
		call->status = STATUS_SA_TOO_FEW_COMPONENTS;
		return;
	}
	if (!service)
		service = create(call->sa);
	if (!service) {
		call->status = STATUS_SA_NO_RESOURCES;
		return;
	}
	if (!(call->components & HAS(lease_s)))
		query.lease_s = ENDLESS_LEASE;
	service->record = query;
	if (query.lease_s == ENDLESS_LEASE)
		subnet_timer_stop(call->subnet, &service->lease);
	else
		subnet_timer_start(call->subnet, &service->lease, query.lease_s * NS_PER_S);
	add(call, service);
}

void sa_delete_service(struct sa_call *call)
{
	const struct service_record query = query_of(call);
	struct sa_service *service = find(call->sa, &query);

	if (!service)
		return;
	add(call, service);
	destroy(call->subnet, service);
}
