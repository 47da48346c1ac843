#include "agent/mad/subnet_service.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/fabric/capture.h"
#include "agent/fabric/counters.h"
#include "base/bitmap.h"
#include "base/log.h"

_Static_assert(SUBNET_MAX_HOSTS >= MAX_HOSTS, "the switches have a port for every host");

/* A manager that heeds no traps finds a host at its next sweep, which OpenSM has every 10 s. */
#define ARRIVAL_PATIENCE_NS (15 * NS_PER_S)

#define HOST_WORDS (SUBNET_MAX_HOSTS / 64)

struct subnet_host {
	struct subnet_node *node;
	struct host_adapter adapter;
	uint64_t awaited_until_ns; /* 0 once its port has been active. */
	uint64_t reaches[HOST_WORDS]; /* As the directory says, by the nodes' indexes. */
};

struct subnet_service {
	struct agent *agent;
	struct subnet subnet;
	struct timer timer;
	bool is_publishing;
	uint64_t leaf_reaches[MAX_LEAVES][HOST_WORDS];
	struct subnet_host hosts[MAX_HOSTS];
};

static struct subnet_service *service_of(struct subnet *subnet)
{
	return container_of(subnet, struct subnet_service, subnet);
}

static void publish_row(struct subnet_service *service, const struct subnet_node *from,
			const uint64_t reaches[HOST_WORDS])
{
	const struct host *host = from->owner;
	uint64_t *published = service->hosts[host->index].reaches;

	for (size_t word = 0; word < HOST_WORDS; word++) {
		for (uint64_t changes = published[word] ^ reaches[word]; changes;
		     changes &= changes - 1) {
			size_t to = word * 64 + (size_t)__builtin_ctzll(changes);
			const struct host *target;

			if (to >= service->subnet.host_count)
				break;
			bitmap_assign(published, to, bitmap_test(reaches, to));
			target = service->subnet.hosts[to]->owner;
			port_set_path_break(
				service->agent, host, target, PATH_BREAK_TOPOLOGY,
				!bitmap_test(reaches, to) && target != host &&
					!(host->spec.is_ethernet && target->spec.is_ethernet));
		}
	}
}

/* Looks again at the ways to the hosts that are `rerouted`. Returns whether any has changed. */
static bool survey_leaf(struct subnet_service *service, uint32_t leaf)
{
	const struct subnet *subnet = &service->subnet;
	uint64_t *reaches = service->leaf_reaches[leaf];
	bool has_changed = false;

	for (uint32_t word = 0; word < HOST_WORDS; word++) {
		for (uint64_t rest = subnet->rerouted[word]; rest; rest &= rest - 1) {
			uint32_t to = word * 64 + (uint32_t)__builtin_ctzll(rest);
			const struct subnet_port *end =
				subnet->hosts[(size_t)leaf * HOSTS_PER_LEAF]->end;
			bool gets_there = subnet_reaches(end->peer->node, subnet->hosts[to]);

			has_changed |= gets_there != bitmap_test(reaches, to);
			bitmap_assign(reaches, to, gets_there);
		}
	}
	return has_changed;
}

static void publish_routes(struct subnet_service *service)
{
	static const uint64_t nobody[HOST_WORDS];
	struct subnet *subnet = &service->subnet;

	for (uint32_t i = 0; subnet->routes_changed && i < subnet->host_count; i++)
		bitmap_assign(subnet->rerouted, i, true);
	if (!memcmp(subnet->rerouted, nobody, sizeof(nobody)))
		return;
	for (uint32_t first = 0; first < subnet->host_count; first += HOSTS_PER_LEAF) {
		uint32_t leaf = first / HOSTS_PER_LEAF;

		if (!survey_leaf(service, leaf) && !subnet->routes_changed)
			continue;
		for (uint32_t i = first; i < min_u32(first + HOSTS_PER_LEAF, subnet->host_count);
		     i++)
			publish_row(service, subnet->hosts[i],
				    port_takes_data(subnet->hosts[i]->end->peer) ?
					    service->leaf_reaches[leaf] :
					    nobody);
	}
	subnet->routes_changed = false;
	memset(subnet->rerouted, 0, sizeof(subnet->rerouted));
}

static bool is_unplugged(struct subnet *subnet, const struct subnet_node *node)
{
	const struct host *host = node->owner;

	return host->spec.is_ethernet ||
	       host->outages & ~(unsigned int)(OUTAGE_SWITCH | OUTAGE_DISABLED);
}

static void publish_outage(struct subnet_service *service, struct host *host, enum outage outage,
			   bool holds)
{
	if (!(host->outages & outage) != holds)
		return;
	service->is_publishing = true;
	port_set_outage(service->agent, host, outage, holds);
	service->is_publishing = false;
}

static bool differs(const struct port_attr *a, const struct port_attr *b)
{
	return a->state != b->state || a->lid != b->lid || a->lmc != b->lmc ||
	       a->sm_lid != b->sm_lid || a->sm_sl != b->sm_sl ||
	       a->subnet_timeout != b->subnet_timeout || a->capabilities != b->capabilities ||
	       a->subnet_prefix != b->subnet_prefix ||
	       memcmp(a->pkeys, b->pkeys, sizeof(a->pkeys)) != 0;
}

static void port_changed(struct subnet *subnet, struct subnet_node *node)
{
	struct subnet_service *service = service_of(subnet);
	const struct port_info *info = &node->end->info;
	struct host *host = node->owner;
	struct port_attr attr = {
		.state = info->state,
		.lid = info->lid,
		.lmc = info->lmc,
		.sm_lid = info->sm_lid,
		.sm_sl = info->sm_sl,
		.subnet_timeout = info->subnet_timeout,
		.capabilities = info->capabilities,
		.subnet_prefix = info->gid_prefix,
	};

	if (host->spec.is_ethernet)
		return;
	memcpy(attr.pkeys, node->pkeys, sizeof(attr.pkeys));
	publish_outage(service, host, OUTAGE_DISABLED, info->physical_state == PHYSICAL_DISABLED);
	publish_outage(service, host, OUTAGE_SWITCH,
		       node->end->peer->info.physical_state == PHYSICAL_DISABLED ||
			       (info->state == IBV_PORT_DOWN && !is_unplugged(subnet, node)));
	/* Whoever hears that the port is active can send. */
	if (attr.state == IBV_PORT_ACTIVE)
		publish_routes(service);
	if (differs(&attr, &host->port))
		port_change(service->agent, host, &attr);
}

static void reregister(struct subnet *subnet, struct subnet_node *node)
{
	port_ask_reregistration(service_of(subnet)->agent, node->owner);
}

static bool carry(struct subnet *subnet, const struct subnet_node *from,
		  const struct subnet_node *to, const struct mad_packet *packet)
{
	struct agent *agent = service_of(subnet)->agent;
	struct host *sender = from->owner, *receiver = to ? to->owner : NULL;
	bool is_cut_off = sender && receiver &&
			  port_path_breaks(agent, sender, receiver) & PATH_BREAK_PARTITION;

	if (is_cut_off)
		receiver = NULL;
	/* What a port sends to itself crosses no cable. */
	if (from != to && from->end->info.state != IBV_PORT_DOWN)
		port_counters_add_mad(sender, receiver);
	capture_subnet_mad(agent, sender, receiver, packet);
	return !is_cut_off;
}

static void dropped(struct subnet *subnet, const struct subnet_node *node)
{
	struct host *host = node->owner;

	if (host)
		host->counters[COUNTER_RECEIVE_DROPS]++;
}

static const enum port_counter host_counters[LINK_COUNTER_COUNT] = {
	[LINK_WORDS_SENT] = PORT_XMIT_DATA,
	[LINK_WORDS_RECEIVED] = PORT_RCV_DATA,
	[LINK_PACKETS_SENT] = PORT_XMIT_PACKETS,
	[LINK_PACKETS_RECEIVED] = PORT_RCV_PACKETS,
	[LINK_UNICASTS_SENT] = PORT_UNICAST_XMIT_PACKETS,
	[LINK_UNICASTS_RECEIVED] = PORT_UNICAST_RCV_PACKETS,
	[LINK_MULTICASTS_SENT] = PORT_MULTICAST_XMIT_PACKETS,
	[LINK_MULTICASTS_RECEIVED] = PORT_MULTICAST_RCV_PACKETS,
	[LINK_DISCARDS] = PORT_XMIT_DISCARDS,
	[LINK_RECEIVE_ERRORS] = PORT_RCV_ERRORS,
	[LINK_RELAY_ERRORS] = PORT_RCV_SWITCH_RELAY_ERRORS,
	[LINK_DOWNS] = PORT_LINK_DOWNED,
};

static void add_counters(struct subnet *subnet, const struct subnet_node *node,
			 struct link_counters *totals)
{
	const struct agent *agent = service_of(subnet)->agent;
	const struct host *host = node->owner;
	uint64_t sums[COUNTER_COUNT];
	struct port_counters shown;

	port_counters_read(agent, host, &shown);
	for (int i = 0; i < LINK_COUNTER_COUNT; i++)
		totals->values[i] +=
			shown.values[host_counters[i]] + host->cleared.values[host_counters[i]];
	memcpy(sums, host->counters, sizeof(sums));
	list_for_each(process, &agent->processes, struct process, node)
		counters_add_view(sums, process, host);
	totals->pkey_violations += agent->doorbells->bad_pkeys[host->index];
	totals->qkey_violations += sums[COUNTER_QKEY_VIOLATIONS];
}

static void counters_cleared(struct subnet *subnet, struct subnet_node *node, uint32_t mask)
{
	uint64_t port_mask = 0;

	for (int i = 0; i < LINK_COUNTER_COUNT; i++)
		port_mask |= (uint64_t)(mask >> i & 1) << host_counters[i];
	port_counters_clear(service_of(subnet)->agent, node->owner, port_mask);
}

void subnet_service_enter(struct agent *agent)
{
	agent->subnet->subnet.now_ns = clock_now_ns();
}

void subnet_service_settle(struct agent *agent)
{
	struct subnet_service *service = agent->subnet;

	subnet_run(&service->subnet);
	publish_routes(service);
	if (subnet_deadline_ns(&service->subnet) == NEVER)
		timer_stop(&service->timer);
	else
		timer_start(&agent->loop, &service->timer, subnet_deadline_ns(&service->subnet));
}

static void run_timers(struct timer *timer, uint64_t now_ns)
{
	struct subnet_service *service = container_of(timer, struct subnet_service, timer);

	service->subnet.now_ns = now_ns;
	subnet_service_settle(service->agent);
}

struct subnet_node *subnet_service_node(const struct agent *agent, const struct host *host)
{
	return host->spec.is_ethernet ? NULL : agent->subnet->hosts[host->index].node;
}

static void describe(struct host_adapter *adapter, const struct host *host,
		     const struct profile *profile)
{
	char description[NAME_SIZE + PROFILE_TEXT_SIZE] = "";

	snprintf(description, sizeof(description), "%s %s", host->spec.name, host->spec.device);
	memcpy(adapter->description, description, sizeof(adapter->description) - 1);
	adapter->node_guid = host_node_guid(host);
	adapter->port_num = rail_port_num(host->spec.rail);
	adapter->device_id = (uint16_t)profile->vendor_part_id;
	adapter->revision = (uint32_t)profile->hw_ver;
	adapter->width = (uint8_t)profile->active_width;
	adapter->speed = (uint8_t)profile->active_speed;
	adapter->rate = profile_rate(profile);
}

/* The first two are the least of all the host's profiles. Returns whether any has changed. */
static bool take_limits(struct host_adapter *adapter, const struct host *host)
{
	bool have_changed = adapter->mtu != host->spec.netdev.mtu ||
			    adapter->pkey_count != host->spec.pkey_count ||
			    adapter->port_count != host->spec.port_count;

	adapter->mtu = (uint8_t)host->spec.netdev.mtu;
	adapter->pkey_count = host->spec.pkey_count;
	adapter->port_count = host->spec.port_count;
	return have_changed;
}

void subnet_service_describe(struct agent *agent, const struct host *host,
			     const struct profile *profile)
{
	struct subnet_host *own = &agent->subnet->hosts[host->index];

	describe(&own->adapter, host, profile);
	if (own->node)
		subnet_describe_host(own->node, &own->adapter);
}

int subnet_service_admit(struct call *call, const struct host *host)
{
	struct subnet_host *own = &call->agent->subnet->hosts[host->index];

	if (!subnet_service_node(call->agent, host))
		return 0;
	if (take_limits(&own->adapter, host))
		subnet_describe_host(own->node, &own->adapter);
	if ((own->node->end->info.state == IBV_PORT_ACTIVE &&
	     own->node->end->peer->info.state == IBV_PORT_ACTIVE) ||
	    host->outages || clock_now_ns() >= own->awaited_until_ns)
		own->awaited_until_ns = 0;
	return own->awaited_until_ns ? refuse(call, -EINPROGRESS, "the port is not active yet") : 0;
}

static void add_host(struct subnet_service *service, struct host *host)
{
	struct subnet_host *own = &service->hosts[host->index];

	describe(&own->adapter, host, &default_profile);
	take_limits(&own->adapter, host);
	memset(own->reaches, 0xff, sizeof(own->reaches));
	own->awaited_until_ns = service->subnet.now_ns + ARRIVAL_PATIENCE_NS;
	own->node =
		subnet_add_host(&service->subnet, host, host->guid, host->port.lid, &own->adapter);
	if (!own->node)
		log_error("no memory to connect host '%s' to a switch", host->spec.name);
	else if (node_lid(own->node))
		own->node->end->info.lmc = host->port.lmc;
}

void subnet_service_follow_link(struct agent *agent, struct host *host)
{
	struct subnet_service *service = agent->subnet;
	const struct subnet_host *own = &service->hosts[host->index];

	if (service->is_publishing)
		return;
	subnet_service_enter(agent);
	if (!own->node)
		add_host(service, host);
	if (own->node)
		subnet_train_link(own->node->end);
	subnet_service_settle(agent);
}

void subnet_service_change_link_layer(struct agent *agent, struct host *host)
{
	struct subnet_service *service = agent->subnet;
	struct subnet_host *own = &service->hosts[host->index];

	if (!own->node)
		return;
	/* All its routes are published afresh, since none counts between two Ethernet ports. */
	for (uint32_t i = 0; i < service->subnet.host_count; i++) {
		struct host *other = service->subnet.hosts[i]->owner;

		port_set_path_break(agent, host, other, PATH_BREAK_TOPOLOGY, false);
		port_set_path_break(agent, other, host, PATH_BREAK_TOPOLOGY, false);
		bitmap_assign(own->reaches, i, true);
		bitmap_assign(service->hosts[other->index].reaches, own->node->index, true);
	}
	subnet_service_enter(agent);
	own->awaited_until_ns = service->subnet.now_ns + ARRIVAL_PATIENCE_NS;
	subnet_train_link(own->node->end);
	subnet_service_settle(agent);
}

int subnet_service_start(struct agent *agent)
{
	static const struct subnet_ops ops = {
		.port_changed = port_changed,
		.reregister = reregister,
		.is_unplugged = is_unplugged,
		.carry = carry,
		.dropped = dropped,
		.add_counters = add_counters,
		.counters_cleared = counters_cleared,
	};
	struct subnet_service *service = calloc(1, sizeof(*service));

	if (!service)
		return -ENOMEM;
	service->agent = agent;
	timer_init(&service->timer, run_timers);
	agent->subnet = service;
	return subnet_init(&service->subnet, &ops, DEVICE_VENDOR);
}

void subnet_service_stop(struct agent *agent)
{
	if (!agent->subnet)
		return;
	timer_stop(&agent->subnet->timer);
	subnet_destroy(&agent->subnet->subnet);
	free(agent->subnet);
	agent->subnet = NULL;
}
