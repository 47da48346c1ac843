#include "agent/fabric/host.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "agent/fabric/sysfs.h"
#include "agent/fabric/udp_port.h"
#include "agent/mad/subnet_service.h"
#include "base/random.h"

#define DEFAULT_HOST_LID (SM_LID + 1)
/* Named hosts draw their LIDs from here up, which leaves the low ones to switches. */
#define FIRST_NAMED_LID 0x100

struct host *host_by_lid(const struct agent *agent, uint16_t lid)
{
	for (uint32_t i = 0; i < agent->host_count; i++) {
		if (lid && agent->hosts[i]->port.lid == lid)
			return agent->hosts[i];
	}
	return NULL;
}

struct host *host_by_address(const struct agent *agent, const struct in6_addr *address,
			     bool is_ethernet)
{
	for (uint32_t i = 0; i < agent->host_count; i++) {
		if (IN6_ARE_ADDR_EQUAL(&agent->hosts[i]->spec.address, address) &&
		    agent->hosts[i]->spec.is_ethernet == is_ethernet)
			return agent->hosts[i];
	}
	return NULL;
}

struct host *host_by_guid(const struct agent *agent, uint64_t guid)
{
	for (uint32_t i = 0; i < agent->host_count; i++) {
		if (agent->hosts[i]->guid == guid)
			return agent->hosts[i];
	}
	return NULL;
}

static struct in6_addr mapped_address(uint32_t ipv4)
{
	return (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), htonl(ipv4) } };
}

/*
 * A host's LID and address come from its name, so they are the same in every run. Only when two
 * names draw the same one does the later host draw again.
 */
static uint16_t choose_lid(const struct agent *agent, const char *name)
{
	uint64_t draws = hash_string(name);
	uint16_t lid;

	if (!strcmp(name, DEFAULT_NAME))
		return DEFAULT_HOST_LID;
	do
		lid = FIRST_NAMED_LID +
		      random_next(&draws) % (FIRST_MULTICAST_LID - FIRST_NAMED_LID);
	while (host_by_lid(agent, lid));
	return lid;
}

static struct in6_addr choose_address(const struct agent *agent, const struct host_spec *spec)
{
	const char *name = spec->name;
	struct in6_addr address = mapped_address(INADDR_LOOPBACK);
	uint64_t draws = hash_string(name);

	if (!strcmp(name, default_host_name(spec->is_ethernet)) &&
	    !host_by_address(agent, &address, spec->is_ethernet))
		return address;
	do {
		uint32_t ipv4 = IN_LOOPBACKNET;

		for (int octet = 0; octet < 3; octet++)
			ipv4 = ipv4 << 8 | (uint32_t)(1 + random_next(&draws) % 254);
		address = mapped_address(ipv4);
	} while (host_by_address(agent, &address, spec->is_ethernet));
	return address;
}

static int add_host(struct call *call, const struct host_spec *spec, struct host **added)
{
	struct agent *agent = call->agent;
	struct host *host = host_by_address(agent, &spec->address, spec->is_ethernet);
	struct directory_host *entry;

	if (host)
		return refuse(call, -EADDRINUSE, "host '%s' already has the address given for '%s'",
			      host->spec.name, spec->name);
	if (agent->host_count == MAX_HOSTS)
		return refuse(call, -ENOSPC, "a fabric holds at most %d hosts", MAX_HOSTS);
	host = malloc(sizeof(*host));
	if (!host)
		return refuse(call, -ENOMEM, "the agent has run out of memory");
	*host = (struct host){
		.spec = *spec,
		.index = (uint16_t)agent->host_count,
		.guid = host_guid(spec->name),
	};
	if (IN6_IS_ADDR_UNSPECIFIED(&spec->address))
		host->spec.address = choose_address(agent, spec);

	entry = &agent->directory->hosts[host->index];
	entry->guid = host->guid;
	entry->is_ethernet = spec->is_ethernet;
	entry->address = host->spec.address;
	list_init(&host->trees);
	agent->hosts[agent->host_count++] = host;
	port_attach(agent, host, spec->is_ethernet ? 0 : choose_lid(agent, spec->name));
	*added = host;
	return subnet_service_admit(call, host);
}

int host_obtain(struct call *call, const struct host_spec *spec, struct host **host)
{
	if (!name_is_valid(spec->name))
		return refuse(call, -EINVAL, "the host's name is not valid");
	if (spec->is_ethernet > 1 || spec->uses_udp > spec->is_ethernet || !spec->pkey_count ||
	    spec->pkey_count > MAX_PKEYS || strnlen(spec->netdev.name, IF_NAMESIZE) == IF_NAMESIZE)
		return refuse(call, -EINVAL, "the host's port is not valid");
	*host = host_by_guid(call->agent, host_guid(spec->name));
	if (!*host)
		return add_host(call, spec, host);
	if (strcmp((*host)->spec.name, spec->name) != 0)
		return refuse(call, -EEXIST, "hosts '%s' and '%s' would share a GUID; rename one",
			      (*host)->spec.name, spec->name);
	if (!IN6_IS_ADDR_UNSPECIFIED(&spec->address) &&
	    !IN6_ARE_ADDR_EQUAL(&spec->address, &(*host)->spec.address))
		return refuse(call, -EEXIST,
			      "host '%s' already has another address, which `verbena status` shows",
			      spec->name);
	if (spec->is_ethernet != (*host)->spec.is_ethernet ||
	    spec->uses_udp != (*host)->spec.uses_udp)
		return refuse(call, -EEXIST,
			      "host '%s' already has another kind of port; use another --host",
			      spec->name);
	/* An interface's MTU may change. Otherwise paths must suit every profile on the host. */
	if (spec->uses_udp || spec->netdev.mtu < (*host)->spec.netdev.mtu)
		(*host)->spec.netdev.mtu = spec->netdev.mtu;
	if (spec->pkey_count < (*host)->spec.pkey_count) {
		(*host)->spec.pkey_count = spec->pkey_count;
		port_change(call->agent, *host, &(*host)->port);
	}
	return subnet_service_admit(call, *host);
}

void hosts_forget(struct agent *agent)
{
	while (agent->host_count) {
		roce_port_close(agent->hosts[--agent->host_count]);
		sysfs_forget(agent->hosts[agent->host_count]);
		free(agent->hosts[agent->host_count]);
	}
}
