#include "agent/fabric/host.h"

#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "agent/fabric/gids.h"
#include "agent/fabric/process.h"
#include "agent/fabric/sysfs.h"
#include "agent/fabric/udp_port.h"
#include "base/random.h"
#include "base/shm.h"

#define DEFAULT_HOST_LID (SM_LID + 1)
/* Named hosts draw their LIDs from here up, which leaves the low ones to switches. */
#define FIRST_NAMED_LID 0x100
/* The further ports of a default host are 127.100.DEVICE.PORT. */
#define DEFAULT_RAIL_NET 0x7f640000

struct host *host_by_lid(const struct agent *agent, uint16_t lid)
{
	for (uint32_t i = 0; i < agent->host_count; i++) {
		if (lid &&
		    lid_belongs_to(lid, agent->hosts[i]->port.lid, agent->hosts[i]->port.lmc))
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

static bool is_spec_of(const struct host_spec *spec, const struct host *host)
{
	return spec->rail == host->spec.rail && !strcmp(spec->name, host->spec.name);
}

static uint64_t first_draw(const struct host_spec *spec)
{
	return hash_string(spec->name) ^ (spec->rail ? hash_u64(spec->rail) : 0);
}

/*
 * A host's LID and address come from its name, so they are the same in every run. Only when two
 * names draw the same one does the later host draw again.
 */
static uint16_t choose_lid(const struct agent *agent, const struct host_spec *spec)
{
	uint64_t draws = first_draw(spec);
	uint16_t lid;

	if (!strcmp(spec->name, DEFAULT_NAME) && !spec->rail)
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

	return IN6_ARE_ADDR_EQUAL(address, reserved) || (owner && !is_spec_of(spec, owner));
}

static bool host_name_is_default(const char *name)
{
	return !strcmp(name, default_host_name(false)) || !strcmp(name, default_host_name(true));
}

static struct in6_addr choose_address(const struct agent *agent, const struct host_spec *spec,
				      const struct in6_addr *reserved)
{
	uint32_t further =
		DEFAULT_RAIL_NET | rail_device(spec->rail) << 8 | rail_port_num(spec->rail);
	struct in6_addr address = mapped_address(spec->rail ? further : INADDR_LOOPBACK);
	uint64_t draws = first_draw(spec);

	if ((spec->rail ? host_name_is_default(spec->name) :
			  !strcmp(spec->name, default_host_name(spec->is_ethernet))) &&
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
		if (process_has_port(process, host) && !view_says_dead(process->view))
			return true;
	}
	list_for_each(client, &call->agent->clients, struct agent_client, node) {
		if (client->host == host->first && rails_have(client->rail_set, host->spec.rail) &&
		    sys_wait_fd(client->watch.fd, POLLHUP, 0) == 0)
			return true;
	}
	return false;
}

static void set_spec(struct agent *agent, struct host *host, const struct host_spec *spec)
{
	struct directory_host *entry = &agent->directory->hosts[host->index];
	struct directory_host *first = &agent->directory->hosts[host->first->index];

	host->spec = *spec;
	entry->guid = host->guid;
	entry->is_ethernet = spec->is_ethernet;
	entry->address = spec->address;
	entry->rail = spec->rail;
	entry->first = host->first->index;
	first->rails[spec->rail] = host->index;
	first->rail_set |= 1U << spec->rail;
	host_save(agent, host);
}

static void attach_port(struct agent *agent, struct host *host)
{
	port_attach(agent, host, host->spec.is_ethernet ? 0 : choose_lid(agent, &host->spec));
}

static bool is_same_port(const struct host_spec *a, const struct host_spec *b)
{
	return a->is_ethernet == b->is_ethernet && a->uses_udp == b->uses_udp &&
	       a->gid_layout == b->gid_layout && a->is_unplugged == b->is_unplugged;
}

/* Gives a host that nobody uses the adapter of @spec, which has an address. */
static void reconfigure(struct agent *agent, struct host *host, const struct host_spec *spec)
{
	bool changes_link_layer = spec->is_ethernet != host->spec.is_ethernet;
	bool changes_plug = spec->is_unplugged != host->spec.is_unplugged;
	bool is_other_port = !is_same_port(spec, &host->spec) ||
			     !IN6_ARE_ADDR_EQUAL(&spec->address, &host->spec.address);

	if (is_other_port) {
		agent->hooks->sweep_processes(agent);
		roce_port_close(host);
		sysfs_remove_trees(agent, host);
	}
	set_spec(agent, host, spec);
	if (is_other_port)
		gids_reset(agent, host);
	if (!changes_link_layer) {
		if (changes_plug)
			port_set_outage(agent, host, OUTAGE_UNPLUGGED, spec->is_unplugged);
		port_change(agent, host, &host->port);
		return;
	}
	memset(host->counters, 0, sizeof(host->counters));
	host->cleared = (struct port_counters){ 0 };
	host->outages &= OUTAGE_CABLE | OUTAGE_POWER;
	host->outages |= spec->is_unplugged ? OUTAGE_UNPLUGGED : 0;
	attach_port(agent, host);
	agent->hooks->link_layer_changed(agent, host);
}

/* Takes the address in @spec from another host that has it, if nobody uses that one. */
static int free_address(struct call *call, const struct host_spec *spec)
{
	struct host *owner = host_by_address(call->agent, &spec->address, spec->is_ethernet);
	struct host_spec moved;

	if (!owner || is_spec_of(spec, owner))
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

/* What has struck all of a host's ports holds for a further one too. */
static unsigned int outages_of_host(const struct agent *agent, const struct host *first)
{
	unsigned int outages = OUTAGE_CABLE | OUTAGE_POWER;

	for_each_rail(rail, agent->directory->hosts[first->index].rail_set)
		outages &= host_rail(agent, first, rail)->outages;
	return outages;
}

static int add_host(struct call *call, struct host_spec spec, struct host **added)
{
	struct agent *agent = call->agent;
	struct host *host, *first = host_by_guid(agent, host_guid(spec.name));
	int error;

	if (agent->host_count == MAX_HOSTS)
		return refuse(call, -ENOSPC, "a fabric holds at most %d hosts, and as many ports",
			      MAX_HOSTS);
	if (spec.rail && !first)
		return refuse(call, -EINVAL, "a host's first port comes first");
	error = settle_address(call, &spec);
	if (error)
		return error;
	host = malloc(sizeof(*host));
	if (!host)
		return refuse(call, -ENOMEM, "the agent has run out of memory");
	*host = (struct host){
		.index = (uint16_t)agent->host_count,
		.first = first ? first : host,
		.guid = rail_guid(spec.name, spec.rail),
		.outages = (spec.is_unplugged ? OUTAGE_UNPLUGGED : 0) |
			   (first ? outages_of_host(agent, first) : 0),
	};
	list_init(&host->trees);
	set_spec(agent, host, &spec);
	gids_reset(agent, host);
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

static bool rail_is_valid(const struct host_spec *spec)
{
	return spec->rail < MAX_RAILS && !(spec->rail && spec->uses_udp) &&
	       spec->port_count <= MAX_DEVICE_PORTS && spec->gid_count <= MAX_GID_TABLE &&
	       strnlen(spec->device, sizeof(spec->device)) < sizeof(spec->device);
}

int host_obtain(struct call *call, const struct host_spec *spec, struct host **host)
{
	int error;

	if (!name_is_valid(spec->name))
		return refuse(call, -EINVAL, "the host's name is not valid");
	if (spec->is_ethernet > 1 || spec->uses_udp > spec->is_ethernet || !spec->pkey_count ||
	    spec->pkey_count > MAX_PKEYS ||
	    strnlen(spec->netdev.name, IF_NAMESIZE) == IF_NAMESIZE || !rail_is_valid(spec))
		return refuse(call, -EINVAL, "the host's port is not valid");
	*host = host_by_guid(call->agent, rail_guid(spec->name, spec->rail));
	if (!*host)
		error = add_host(call, *spec, host);
	else if (!is_spec_of(spec, *host))
		error = refuse(call, -EEXIST, "hosts '%s' and '%s' would share a GUID; rename one",
			       (*host)->spec.name, spec->name);
	else if (is_in_use(call, *host))
		error = share_host(call, spec, *host);
	else
		error = reuse_host(call, *spec, *host);
	if (error)
		return error;
	host_save(call->agent, *host);
	if (call->client->host != (*host)->first)
		call->client->rail_set = 1;
	call->client->host = (*host)->first;
	call->client->rail_set |= 1U << spec->rail;
	return call->agent->hooks->admit_client(call, *host);
}

int serve_port(struct call *call)
{
	struct process *process = call->client->process;
	struct host_spec spec;
	struct host *host;
	int error;

	memcpy(&spec, call->request.body, sizeof(spec));
	if (strncmp(spec.name, process->host->spec.name, NAME_SIZE) != 0)
		return refuse(call, -EINVAL, "a process has ports on its own host only");
	error = host_obtain(call, &spec, &host);
	if (error)
		return error;
	process->rail_set |= 1U << spec.rail;
	process_save(call->agent, process);
	message_set_body(&call->reply, &host->index, sizeof(host->index));
	return 0;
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
	error = sysfs_obtain_tree(call->agent, host, &request, &reply);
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

		host->first =
			host->spec.rail ? host_by_guid(agent, host_guid(host->spec.name)) : host;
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
