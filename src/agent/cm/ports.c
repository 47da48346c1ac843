/* rdma_cm's port spaces, which each host has to itself. The rules and the errors are Linux's. */
#include <netinet/in.h> /* First, or the next defines a struct in6_addr of its own. */
#include <rdma/rdma_user_cm.h>

#include "agent/cm/internal.h"
#include "wire/cm_ip.h"

/* Where the agent finds a free port: in the second range only while the first is full. */
static const struct port_range {
	uint32_t first;
	uint32_t count;
} ranges[PORT_RANGES] = { { 32768, 32768 }, { 1024, 32768 - 1024 } };

static const uint16_t port_spaces[PORT_SPACES] = { RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB,
						   RDMA_PS_IPOIB };

/* An array with an entry for each range, or NULL if there is no such port space. */
static struct port_range_use *uses_of(const struct endpoint *endpoint, uint16_t port_space)
{
	struct host_cm *host = &endpoint_service(endpoint)->hosts[endpoint_host(endpoint)->index];

	for (size_t i = 0; i < PORT_SPACES; i++) {
		if (port_spaces[i] == port_space)
			return host->ranges[i];
	}
	return NULL;
}

static struct hashmap_key key_of(const struct endpoint *endpoint, const struct cm_bind *binding)
{
	return (struct hashmap_key){ endpoint_host(endpoint)->index,
				     cm_ip_service_id(binding->port_space, binding->port) };
}

static bool is_in_use(const struct endpoint *endpoint, const struct cm_bind *binding)
{
	return hashmap_first(&endpoint_service(endpoint)->bindings, key_of(endpoint, binding));
}

bool port_may_listen_soon(struct cm_service *service, const struct host *host, uint64_t service_id)
{
	const struct hashmap_key key = { host->first->index, service_id };

	hashmap_for_each(endpoint, &service->bindings, key, struct endpoint, by_port) {
		if (!endpoint->has_route && !endpoint->conn)
			return true;
	}
	return false;
}

/*
 * To be called while nobody has the endpoint's port: just before its first user, or after its last.
 */
static void count_port(const struct endpoint *endpoint, int change)
{
	const struct cm_bind *binding = &endpoint->binding;

	for (size_t i = 0; i < PORT_RANGES; i++) {
		if (binding->port - ranges[i].first < ranges[i].count)
			uses_of(endpoint, binding->port_space)[i].ports_in_use += (uint32_t)change;
	}
}

static int choose_port(const struct endpoint *endpoint, struct cm_bind *binding)
{
	for (size_t i = 0; i < PORT_RANGES; i++) {
		struct port_range_use *use = &uses_of(endpoint, binding->port_space)[i];

		/* From here on, processes wait to hear whether they have got one. */
		if (i == PORT_RANGES - 1 && use->ports_in_use > ranges[i].count / 2)
			endpoint_service(endpoint)->agent->directory->ports_are_short = true;
		if (use->ports_in_use == ranges[i].count)
			continue;
		do
			binding->port =
				(uint16_t)(ranges[i].first + use->cursor++ % ranges[i].count);
		while (is_in_use(endpoint, binding));
		return 0;
	}
	return -EADDRNOTAVAIL;
}

static int conflict(const struct cm_bind *a, const struct cm_bind *b)
{
	if ((a->shares_port && b->shares_port) ||
	    (a->family_only && b->family_only && a->family != b->family))
		return 0;
	if (IN6_IS_ADDR_UNSPECIFIED(&a->address) || IN6_IS_ADDR_UNSPECIFIED(&b->address))
		return -EADDRNOTAVAIL;
	return IN6_ARE_ADDR_EQUAL(&a->address, &b->address) ? -EADDRINUSE : 0;
}

static int check_port(const struct endpoint *endpoint, const struct cm_bind *binding)
{
	hashmap_for_each(other, &endpoint_service(endpoint)->bindings, key_of(endpoint, binding),
			 struct endpoint, by_port) {
		int error = other == endpoint ? 0 : conflict(binding, &other->binding);

		if (error)
			return error;
	}
	return 0;
}

int port_bind(struct endpoint *endpoint, const struct cm_bind *request)
{
	struct cm_bind binding = *request;
	int error;

	if (hashmap_linked(&endpoint->by_port) || !uses_of(endpoint, binding.port_space))
		return -EINVAL;
	error = binding.port ? check_port(endpoint, &binding) : choose_port(endpoint, &binding);
	if (error)
		return error;
	endpoint->binding = binding;
	if (!is_in_use(endpoint, &binding))
		count_port(endpoint, 1);
	hashmap_add(&endpoint_service(endpoint)->bindings, &endpoint->by_port,
		    key_of(endpoint, &binding));
	return 0;
}

int port_make_exclusive(struct endpoint *endpoint)
{
	struct cm_bind binding = endpoint->binding;
	int error;

	binding.shares_port = false;
	error = check_port(endpoint, &binding);
	if (!error)
		endpoint->binding = binding;
	return error;
}

void port_unbind(struct endpoint *endpoint)
{
	if (!hashmap_linked(&endpoint->by_port))
		return;
	hashmap_remove(&endpoint_service(endpoint)->bindings, &endpoint->by_port);
	if (!is_in_use(endpoint, &endpoint->binding))
		count_port(endpoint, -1);
}
