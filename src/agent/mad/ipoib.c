#include "agent/mad/ipoib.h"

#include <stdlib.h>
#include <string.h>

#include "agent/fabric/host.h"

_Static_assert(sizeof(struct ipoib_request) <= MESSAGE_MAX_BODY, "the addresses fit a request");

static struct ipoib_interface *interface_of(const struct agent_client *client)
{
	list_for_each(interface, &client->agent->ipoib_interfaces, struct ipoib_interface, node) {
		if (interface->client == client)
			return interface;
	}
	return NULL;
}

static int check_room(struct call *call, const struct host *host, uint16_t pkey)
{
	uint32_t count = 0;

	list_for_each(other, &call->agent->ipoib_interfaces, struct ipoib_interface, node) {
		if (other->client == call->client)
			return 0;
		if (other->host == host && pkey_partition(other->pkey) == pkey_partition(pkey))
			return refuse(
				call, -EEXIST,
				"host '%s' already has an interface in partition 0x%04x, from "
				"process %d; use another --host or --pkey",
				host->spec.name, pkey, other->client->pid);
		count++;
	}
	if (count == MAX_IPOIB_INTERFACES)
		return refuse(call, -ENOSPC, "a fabric holds at most %d IPoIB interfaces",
			      MAX_IPOIB_INTERFACES);
	return 0;
}

int serve_ipoib(struct call *call)
{
	struct ipoib_interface *interface = interface_of(call->client);
	struct ipoib_request request;
	struct host *host;
	int error;

	memcpy(&request, call->request.body, sizeof(request));
	if (request.count > IPOIB_MAX_ADDRESSES || request.host.is_ethernet)
		return refuse(call, -EINVAL, "that is no IPoIB interface");
	error = host_obtain(call, &request.host, &host);
	if (!error)
		error = check_room(call, host, request.pkey);
	if (error)
		return error;
	if (!interface) {
		interface = malloc(sizeof(*interface));
		if (!interface)
			return refuse(call, -ENOMEM, "the agent has run out of memory");
		*interface = (struct ipoib_interface){ .client = call->client,
						       .host = host,
						       .pkey = request.pkey };
		list_append(&call->agent->ipoib_interfaces, &interface->node);
	}
	interface->count = request.count;
	memcpy(interface->addresses, request.addresses, sizeof(interface->addresses));
	return 0;
}

void ipoib_interface_release(const struct agent_client *client)
{
	struct ipoib_interface *interface = interface_of(client);

	if (interface)
		list_remove(&interface->node);
	free(interface);
}

static bool has_address(const struct ipoib_interface *interface, const struct in6_addr *address)
{
	for (uint16_t i = 0; i < interface->count; i++) {
		if (IN6_ARE_ADDR_EQUAL(&interface->addresses[i].address, address))
			return true;
	}
	return false;
}

const struct ipoib_interface *ipoib_interface_by_address(const struct agent *agent,
							 const struct host *asker,
							 const struct in6_addr *address)
{
	const struct ipoib_interface *found = NULL;

	list_for_each(interface, &agent->ipoib_interfaces, struct ipoib_interface, node) {
		if ((!found || interface->host == asker) && has_address(interface, address))
			found = interface;
	}
	return found;
}

struct in6_addr ipoib_interface_address(const struct agent *agent, const struct host *host,
					uint16_t pkey, const struct in6_addr *peer)
{
	struct in6_addr chosen = in6addr_any;

	list_for_each(interface, &agent->ipoib_interfaces, struct ipoib_interface, node) {
		const struct ipoib_prefix *own;

		if (interface->host != host ||
		    (pkey && pkey_partition(pkey) != pkey_partition(interface->pkey)))
			continue;
		own = ipoib_choose_prefix(interface->addresses, interface->count, peer);
		if (own && (IN6_IS_ADDR_UNSPECIFIED(&chosen) ||
			    ip_same_subnet(&own->address, peer, own->length)))
			chosen = own->address;
	}
	return chosen;
}

void ipoib_interfaces_describe(const struct agent *agent, struct fabric_status *status)
{
	list_for_each(interface, &agent->ipoib_interfaces, struct ipoib_interface, node) {
		for (uint16_t i = 0; i < interface->count; i++) {
			if (status->ipoib_count == ARRAY_SIZE(status->ipoib))
				return;
			status->ipoib[status->ipoib_count++] = (struct ipoib_status){
				.address = interface->addresses[i].address,
				.prefix = interface->addresses[i].length,
				.pkey = interface->pkey,
				.pid = interface->client->pid,
				.host = interface->host->index,
			};
		}
	}
}
