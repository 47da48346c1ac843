#include "agent/fabric/host.h"

#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "agent/fabric/process.h"
#include "agent/fabric/sysfs.h"
#include "agent/fabric/udp_port.h"
#include "base/random.h"
#include "base/shm.h"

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

static bool is_taken(const struct agent *agent, const struct host_spec *spec,
		     const struct in6_addr *reserved, const struct in6_addr *address)
{
	const struct host *owner = host_by_address(agent, address, spec->is_ethernet);

	return IN6_ARE_ADDR_EQUAL(address, reserved) ||
	       (owner && strcmp(owner->spec.name, spec->name) != 0);
}

static struct in6_addr choose_address(const struct agent *agent, const struct host_spec *spec,
				      const struct in6_addr *reserved)
{
	const char *name = spec->name;
	struct in6_addr address = mapped_address(INADDR_LOOPBACK);
	uint64_t draws = hash_string(name);

	if (!strcmp(name, default_host_name(spec->is_ethernet)) &&
	    !is_taken(agent, spec, reserved, &address))
		return address;
	do {
		uint32_t ipv4 = IN_LOOPBACKNET;

		for (int octet = 0; octet < 3; octet++)
			ipv4 = ipv4 << 8 | (uint32_t)(1 + random_next(&draws) % 254);
		address = mapped_address(ipv4);
	} while (is_taken(agent, spec, reserved, &address));
	return address;
}

/* A program's sockets are closed before its parent hears of its end, but the loop may lag. */
static bool is_in_use(const struct call *call, const struct host *host)
{
	list_for_each(process, &call->agent->processes, struct process, node) {
		if (process->host == host && !view_says_dead(process->view))
			return true;
	}
	list_for_each(client, &call->agent->clients, struct agent_client, node) {
		if (client->host == host && sys_wait_fd(client->watch.fd, POLLHUP, 0) == 0)
			return true;
	}
	return false;
}

static void set_spec(struct agent *agent, struct host *host, const struct host_spec *spec)
{
	struct directory_host *entry = &agent->directory->hosts[host->index];

	host->spec = *spec;
	entry->guid = host->guid;
	entry->is_ethernet = spec->is_ethernet;
	entry->address = spec->address;
	host_save(agent, host);
}

static void attach_port(struct agent *agent, struct host *host)
{
	port_attach(agent, host, host->spec.is_ethernet ? 0 : choose_lid(agent, host->spec.name));
}

static bool is_same_port(const struct host_spec *a, const struct host_spec *b)
{
	return a->is_ethernet == b->is_ethernet && a->uses_udp == b->uses_udp;
}

/* Gives a host that nobody uses the adapter of @spec, which has an address. */
static void reconfigure(struct agent *agent, struct host *host, const struct host_spec *spec)
{
	bool changes_link_layer = spec->is_ethernet != host->spec.is_ethernet;

	if (!is_same_port(spec, &host->spec) ||
	    !IN6_ARE_ADDR_EQUAL(&spec->address, &host->spec.address)) {
		agent->hooks->sweep_processes(agent);
		roce_port_close(host);
		sysfs_remove_trees(agent, host);
	}
	set_spec(agent, host, spec);
	if (!changes_link_layer) {
		port_change(agent, host, &host->port);
		return;
	}
	memset(host->counters, 0, sizeof(host->counters));
	host->cleared = (struct port_counters){ 0 };
	host->outages &= OUTAGE_CABLE | OUTAGE_POWER;
	attach_port(agent, host);
	agent->hooks->link_layer_changed(agent, host);
}

/* Takes the address in @spec from another host that has it, if nobody uses that one. */
static int free_address(struct call *call, const struct host_spec *spec)
{
	struct host *owner = host_by_address(call->agent, &spec->address, spec->is_ethernet);
	struct host_spec moved;

	if (!owner || !strcmp(owner->spec.name, spec->name))
		return 0;
	if (is_in_use(call, owner))
		return refuse(call, -EADDRINUSE, "host '%s' already has the address given for '%s'",
			      owner->spec.name, spec->name);
	moved = owner->spec;
	moved.uses_udp = false;
	moved.address = choose_address(call->agent, &moved, &spec->address);
	reconfigure(call->agent, owner, &moved);
	return 0;
}

/* Makes the address in @spec free for its host, or chooses one. */
static int settle_address(struct call *call, struct host_spec *spec)
{
	if (!IN6_IS_ADDR_UNSPECIFIED(&spec->address))
		return free_address(call, spec);
	spec->address = choose_address(call->agent, spec, &in6addr_any);
	return 0;
}

static int add_host(struct call *call, struct host_spec spec, struct host **added)
{
	struct agent *agent = call->agent;
	struct host *host;
	int error;

	if (agent->host_count == MAX_HOSTS)
		return refuse(call, -ENOSPC, "a fabric holds at most %d hosts", MAX_HOSTS);
	error = settle_address(call, &spec);
	if (error)
		return error;
	host = malloc(sizeof(*host));
	if (!host)
		return refuse(call, -ENOMEM, "the agent has run out of memory");
	*host = (struct host){ .index = (uint16_t)agent->host_count, .guid = host_guid(spec.name) };
	list_init(&host->trees);
	set_spec(agent, host, &spec);
	agent->hosts[agent->host_count++] = host;
	attach_port(agent, host);
	*added = host;
	return 0;
}

static int reuse_host(struct call *call, struct host_spec spec, struct host *host)
{
	int error = settle_address(call, &spec);

	if (!error)
		reconfigure(call->agent, host, &spec);
	return error;
}

static int share_host(struct call *call, const struct host_spec *spec, struct host *host)
{
	if (!IN6_IS_ADDR_UNSPECIFIED(&spec->address) &&
	    !IN6_ARE_ADDR_EQUAL(&spec->address, &host->spec.address))
		return refuse(call, -EEXIST,
			      "host '%s' already has another address, which `verbena status` shows",
			      spec->name);
	if (!is_same_port(spec, &host->spec))
		return refuse(call, -EEXIST,
			      "host '%s' already has another kind of port; use another --host",
			      spec->name);
	/* An interface's MTU may change. Otherwise paths must suit every profile on the host. */
	if (spec->uses_udp || spec->netdev.mtu < host->spec.netdev.mtu)
		host->spec.netdev.mtu = spec->netdev.mtu;
	if (spec->pkey_count < host->spec.pkey_count) {
		host->spec.pkey_count = spec->pkey_count;
		port_change(call->agent, host, &host->port);
	}
	return 0;
}

int host_obtain(struct call *call, const struct host_spec *spec, struct host **host)
{
	int error;

	if (!name_is_valid(spec->name))
		return refuse(call, -EINVAL, "the host's name is not valid");
	if (spec->is_ethernet > 1 || spec->uses_udp > spec->is_ethernet || !spec->pkey_count ||
	    spec->pkey_count > MAX_PKEYS || strnlen(spec->netdev.name, IF_NAMESIZE) == IF_NAMESIZE)
		return refuse(call, -EINVAL, "the host's port is not valid");
	*host = host_by_guid(call->agent, host_guid(spec->name));
	if (!*host)
		error = add_host(call, *spec, host);
	else if (strcmp((*host)->spec.name, spec->name) != 0)
		error = refuse(call, -EEXIST, "hosts '%s' and '%s' would share a GUID; rename one",
			       (*host)->spec.name, spec->name);
	else if (is_in_use(call, *host))
		error = share_host(call, spec, *host);
	else
		error = reuse_host(call, *spec, *host);
	if (error)
		return error;
	host_save(call->agent, *host);
	call->client->host = *host;
	return call->agent->hooks->admit_client(call, *host);
}

int serve_sysfs(struct call *call)
{
	struct sysfs_request request;
	struct sysfs_reply reply;
	struct host *host;
	int error;

	memcpy(&request, call->request.body, sizeof(request));
	if (!profile_is_valid(&request.profile))
		return refuse(call, -EINVAL, "the profile is not valid");
	error = host_obtain(call, &request.host, &host);
	if (error)
		return error;
	error = sysfs_obtain_tree(call->agent, host, &request.profile, &reply);
	if (error)
		return refuse(call, error, "the agent cannot write in %.500s: %s",
			      call->agent->run_dir.path, strerror(-error));
	message_set_body(&call->reply, &reply, sizeof(reply));
	return 0;
}

static int restore_host(struct agent *agent, uint32_t id)
{
	const struct host *saved = record_read(&agent->memory.records, id);
	struct host *host = saved->index < MAX_HOSTS ? malloc(sizeof(*host)) : NULL;

	if (!host)
		return -ENOMEM;
	*host = *saved;
	host->record = id;
	host->roce = NULL;
	list_init(&host->trees);
	agent->hosts[host->index] = host;
	return 0;
}

/* The subnet comes up again out of the processes' sight, in a directory of its own. */
static int restore_ports(struct agent *agent)
{
	struct directory *shown = agent->directory, *rehearsal = pages_alloc(sizeof(*rehearsal));

	if (!rehearsal)
		return -ENOMEM;
	agent->directory = rehearsal;
	while (agent->host_count < MAX_HOSTS && agent->hosts[agent->host_count]) {
		struct host *host = agent->hosts[agent->host_count++];

		if (shown->hosts[host->index].state == IBV_PORT_NOP)
			attach_port(agent, host);
		else
			port_restore(agent, host, &shown->hosts[host->index]);
	}
	agent->directory = shown;
	for (uint32_t i = 0; i < agent->host_count; i++) {
		set_spec(agent, agent->hosts[i], &agent->hosts[i]->spec);
		port_publish_restored(agent, agent->hosts[i], rehearsal);
	}
	pages_free(rehearsal, sizeof(*rehearsal));
	return 0;
}

int hosts_restore(struct agent *agent)
{
	for_each_record(id, &agent->memory.records, RECORD_HOST)
	{
		int error = restore_host(agent, id);

		if (error)
			return error;
	}
	return restore_ports(agent);
}

void hosts_forget(struct agent *agent)
{
	while (agent->host_count) {
		roce_port_close(agent->hosts[--agent->host_count]);
		sysfs_forget(agent->hosts[agent->host_count]);
		free(agent->hosts[agent->host_count]);
	}
}
