#include "agent/fabric/port.h"

#include <string.h>

#include "agent/fabric/host.h"
#include "agent/fabric/process.h"
#include "agent/fabric/sysfs.h"
#include "control/settings/identity.h"

#define SUBNET_TIMEOUT 18

static uint16_t place_of(const struct host *host)
{
	return host ? host->index : OUTSIDE_FABRIC;
}

unsigned int port_path_breaks(const struct agent *agent, const struct host *from,
			      const struct host *to)
{
	return directory_path_breaks(agent->directory, place_of(from), place_of(to)) &
	       ~PATH_BREAK_ORDERS;
}

void port_set_path_break(struct agent *agent, const struct host *from, const struct host *to,
			 enum path_break path_break, bool stands)
{
	unsigned int old = directory_path_breaks(agent->directory, place_of(from), place_of(to));
	unsigned int new = stands ? old | path_break : old & ~path_break;

	if (new != old)
		atomic_store(&agent->directory->path_breaks[place_of(from)][place_of(to)],
			     (uint8_t) new);
}

static bool can_send(const struct host *host)
{
	return !host || host->port.state == IBV_PORT_ACTIVE;
}

static bool can_receive(const struct host *host)
{
	return can_send(host) || host->port.state == IBV_PORT_ARMED;
}

static void follow_states(struct agent *agent, const struct host *from, const struct host *to)
{
	port_set_path_break(agent, from, to, PATH_BREAK_SOURCE_DOWN, !can_send(from));
	port_set_path_break(agent, from, to, PATH_BREAK_TARGET_DOWN, !can_receive(to));
}

static void publish_path_breaks(struct agent *agent, const struct host *host)
{
	for (uint32_t i = 0; i <= agent->host_count; i++) {
		const struct host *other = i < agent->host_count ? agent->hosts[i] : NULL;

		follow_states(agent, host, other);
		follow_states(agent, other, host);
	}
}

static void publish(struct agent *agent, const struct host *host)
{
	struct directory_host *entry = &agent->directory->hosts[host->index];
	const struct port_attr *attr = &host->port;

	entry->outages = (uint8_t)host->outages;
	entry->lid = attr->lid;
	entry->lmc = attr->lmc;
	entry->sm_lid = attr->sm_lid;
	entry->sm_sl = attr->sm_sl;
	entry->subnet_timeout = attr->subnet_timeout;
	entry->capabilities = attr->capabilities;
	entry->subnet_prefix = attr->subnet_prefix;
	for (int i = 0; i < MAX_PKEYS; i++)
		entry->pkeys[i] = attr->pkeys[i];
	/* Whoever sees the port ACTIVE can send. */
	publish_path_breaks(agent, host);
	entry->physical_state = (uint8_t)attr->physical_state;
	entry->state = (uint8_t)attr->state;
}

/* @events has a bit for each enum port_event. */
static void announce(struct agent *agent, const struct host *host, unsigned int events)
{
	for (int event = 0; event < PORT_EVENT_COUNT; event++) {
		if (events & 1U << event)
			agent->directory->hosts[host->index].events[event]++;
	}
	list_for_each(process, &agent->processes, struct process, node) {
		if (process_has_port(process, host))
			process_notify(agent, process);
	}
}

static unsigned int events_between(const struct port_attr *old, const struct port_attr *new)
{
	bool was_active = old->state == IBV_PORT_ACTIVE, is_active = new->state == IBV_PORT_ACTIVE;

	return (was_active && !is_active) << PORT_EVENT_ERR |
	       (old->lid != new->lid || old->lmc != new->lmc) << PORT_EVENT_LID |
	       (old->subnet_prefix != new->subnet_prefix) << PORT_EVENT_GID |
	       !!memcmp(old->pkeys, new->pkeys, sizeof(old->pkeys)) << PORT_EVENT_PKEY |
	       (old->sm_lid != new->sm_lid || old->sm_sl != new->sm_sl) << PORT_EVENT_SM |
	       (!was_active && is_active) << PORT_EVENT_ACTIVE;
}

static enum physical_state physical_state_of(const struct host *host)
{
	if (!host->outages)
		return PHYSICAL_LINK_UP;
	/* Linux shows an Ethernet port with no carrier as disabled. */
	return host->outages & OUTAGE_DISABLED || host->spec.is_ethernet ? PHYSICAL_DISABLED :
									   PHYSICAL_POLLING;
}

void port_change(struct agent *agent, struct host *host, const struct port_attr *attr)
{
	const struct port_attr old = host->port;
	struct port_attr *new = &host->port;
	unsigned int events;

	*new = *attr;
	new->physical_state = physical_state_of(host);
	if (host->outages)
		new->state = IBV_PORT_DOWN;
	else if (new->state < IBV_PORT_INIT)
		new->state = IBV_PORT_INIT;
	else if (new->state > IBV_PORT_ACTIVE)
		new->state = IBV_PORT_ACTIVE;
	for (uint32_t i = host->spec.pkey_count; i < MAX_PKEYS; i++)
		new->pkeys[i] = 0;

	publish(agent, host);
	sysfs_show_port(agent, host, &old);
	events = events_between(&old, new);
	if (events)
		announce(agent, host, events);
}

void port_announce(struct agent *agent, const struct host *host, enum port_event event)
{
	announce(agent, host, 1U << event);
}

void port_ask_reregistration(struct agent *agent, struct host *host)
{
	port_announce(agent, host, PORT_EVENT_REREGISTER);
}

static void follow_link(struct agent *agent, struct host *host)
{
	struct port_attr attr = host->port;

	attr.state = host->spec.is_ethernet ? IBV_PORT_ACTIVE : IBV_PORT_INIT;
	port_change(agent, host, &attr);
	if (!host->spec.is_ethernet)
		agent->hooks->link_changed(agent, host);
}

void port_set_outage(struct agent *agent, struct host *host, enum outage outage, bool holds)
{
	bool was_up = !host->outages;

	host->outages = holds ? host->outages | outage : host->outages & ~outage;
	host->counters[COUNTER_LINK_DOWNS] += was_up && host->outages;
	if (was_up != !host->outages)
		follow_link(agent, host);
	else
		port_change(agent, host, &host->port);
}

/*
 * A new host comes from outside, and so is apart from whoever is cut off from there. A further port
 * is on its host's side.
 */
static void inherit_path_breaks(struct agent *agent, const struct host *host)
{
	const struct host *origin = host->first == host ? NULL : host->first;

	for (uint32_t i = 0; i <= host->index; i++) {
		const struct host *other = i < host->index ? agent->hosts[i] : NULL;
		unsigned int path_breaks =
			directory_path_breaks(agent->directory, place_of(other), place_of(origin)) &
			(PATH_BREAK_PARTITION | PATH_BREAK_ORDERS);

		port_set_path_break(agent, host, other, path_breaks, true);
		port_set_path_break(agent, other, host, path_breaks, true);
	}
}

void port_attach(struct agent *agent, struct host *host, uint16_t lid)
{
	bool is_ethernet = host->spec.is_ethernet, is_new = host->port.state == IBV_PORT_NOP;

	host->port = (struct port_attr){
		.state = IBV_PORT_DOWN,
		.lid = lid,
		.sm_lid = is_ethernet ? 0 : SM_LID,
		.subnet_timeout = is_ethernet ? 0 : SUBNET_TIMEOUT,
		.capabilities = is_ethernet ? ETHERNET_PORT_CAPABILITIES : PORT_CAPABILITIES,
		.subnet_prefix = SUBNET_PREFIX,
		.pkeys = { DEFAULT_PKEY },
	};
	if (is_new)
		inherit_path_breaks(agent, host);
	follow_link(agent, host);
}

static struct port_attr attr_of(const struct directory_host *entry)
{
	struct port_attr attr = {
		.state = entry->state,
		.physical_state = entry->physical_state,
		.lid = entry->lid,
		.lmc = entry->lmc,
		.sm_lid = entry->sm_lid,
		.sm_sl = entry->sm_sl,
		.subnet_timeout = entry->subnet_timeout,
		.capabilities = entry->capabilities,
		.subnet_prefix = entry->subnet_prefix,
	};

	for (int i = 0; i < MAX_PKEYS; i++)
		attr.pkeys[i] = entry->pkeys[i];
	return attr;
}

void port_restore(struct agent *agent, struct host *host, const struct directory_host *entry)
{
	host->outages = entry->outages & (OUTAGE_CABLE | OUTAGE_POWER | OUTAGE_UNPLUGGED);
	host->port = attr_of(entry);
	follow_link(agent, host);
}

void port_publish_restored(struct agent *agent, struct host *host,
			   const struct directory *rehearsal)
{
	const struct port_attr attr = host->port;

	for (uint32_t i = 0; i < agent->host_count; i++)
		port_set_path_break(agent, host, agent->hosts[i], PATH_BREAK_TOPOLOGY,
				    directory_path_breaks(rehearsal, host->index, i) &
					    PATH_BREAK_TOPOLOGY);
	host->port = attr_of(&agent->directory->hosts[host->index]);
	port_change(agent, host, &attr);
}

bool port_converses(const struct agent *agent, const struct host *a, const struct host *b)
{
	return !port_path_breaks(agent, a, b) && !port_path_breaks(agent, b, a);
}

int port_find_pkey(const struct host *host, uint16_t pkey)
{
	return pkey_find(host->port.pkeys, MAX_PKEYS, pkey);
}

bool port_admits_pkey(const struct host *host, uint16_t pkey)
{
	int index = port_find_pkey(host, pkey);

	return index >= 0 && pkeys_match(host->port.pkeys[index], pkey);
}

uint16_t port_shared_pkey(const struct host *from, const struct host *to)
{
	for (int i = 0; i < MAX_PKEYS; i++) {
		if (port_admits_pkey(to, from->port.pkeys[i]))
			return from->port.pkeys[i];
	}
	return 0;
}
