/*
 * The built-in subnet manager, on the first switch. It sees the whole subnet at once, so it sets
 * what it wants directly, and sends no SMP. It changes no more than it must, so connections that
 * were made under another manager go on.
 */
#include "mgmt/manager.h"

#include <stdlib.h>
#include <string.h>

#include "base/bitmap.h"
#include "mgmt/agents/agents.h"
#include "mgmt/joiner.h"
#include "mgmt/mad/client.h"
#include "mgmt/sa/sa.h"

#define UNREACHABLE UINT8_MAX

struct manager {
	struct mad_client clients[2]; /* For the two kinds of SMP. */
	uint8_t hops[MAX_SWITCHES][MAX_SWITCHES]; /* To, from. */
};

static void serve_sm_info(struct mad_client *client, const struct mad_message *request)
{
	struct subnet *subnet = client->node->subnet;
	const struct sm_info info = manager_info(subnet);
	struct mad_message response = { .peer = request->peer, .size = MAD_SIZE };
	struct mad mad;

	subnet->manager_activity++;
	memcpy(&mad, request->bytes, sizeof(mad));
	memset(mad.bytes + MAD_DATA_OFFSET, 0, SMP_DATA_SIZE);
	sm_info_encode(&info, mad.bytes + MAD_DATA_OFFSET);
	mad_make_response(&mad, 0);
	response.bytes = mad.bytes;
	client_send(client, &response);
}

int manager_start(struct subnet *subnet)
{
	static const uint8_t classes[] = { CLASS_SMP, CLASS_DIRECTED_SMP };
	struct manager *manager = calloc(1, sizeof(*manager));

	if (!manager)
		return -ENOMEM;
	subnet->manager = manager;
	for (size_t i = 0; i < ARRAY_SIZE(classes); i++) {
		manager->clients[i].deliver = serve_sm_info;
		client_register(&manager->clients[i], subnet->switches[0],
				&(struct mad_registration){ .mgmt_class = classes[i],
							    .class_version = SMP_CLASS_VERSION,
							    .methods = { 1 << METHOD_GET } });
	}
	return 0;
}

void manager_stop(struct subnet *subnet)
{
	for (size_t i = 0; subnet->manager && i < ARRAY_SIZE(subnet->manager->clients); i++)
		client_unregister(&subnet->manager->clients[i]);
	free(subnet->manager);
}

/* A port loses its LIDs if another has any of them. */
static void claim_lids(struct subnet_node *node, uint64_t *taken)
{
	for (uint16_t lid = node_lid(node); lid <= node_last_lid(node); lid++) {
		if (bitmap_test(taken, lid)) {
			node->end->info.lid = node->end->info.lmc = 0;
			return;
		}
	}
	for (uint16_t lid = node_lid(node); lid <= node_last_lid(node); lid++)
		bitmap_assign(taken, lid, true);
}

/* Returns the highest LID. */
static uint16_t assign_lids(struct subnet *subnet)
{
	uint64_t taken[FIRST_MULTICAST_LID / 64] = { 1 };
	uint16_t next = 0, top = 0;

	for_each_node(node, subnet)
		claim_lids(node, taken);
	for_each_node(node, subnet) {
		if (!node_lid(node)) {
			while (bitmap_test(taken, next))
				next++;
			node->end->info.lid =
				bitmap_test(taken, node->usual_lid) ? next : node->usual_lid;
			bitmap_assign(taken, node_lid(node), true);
		}
		top = (uint16_t)max_u32(top, node_last_lid(node));
	}
	return top;
}

/* The switch at the other end of a working link, or NULL. */
static struct subnet_node *next_switch(const struct subnet_port *port)
{
	return port->info.state != IBV_PORT_DOWN && port->peer && port->peer->node->forwarding ?
		       port->peer->node :
		       NULL;
}

/* Breadth first. */
static void measure_hops(const struct subnet_node *to, uint8_t hops[MAX_SWITCHES])
{
	const struct subnet_node *queue[MAX_SWITCHES] = { to };
	size_t count = 1;

	memset(hops, UNREACHABLE, MAX_SWITCHES);
	hops[to->index] = 0;
	for (size_t i = 0; i < count; i++) {
		for (int number = 1; number <= SWITCH_PORTS; number++) {
			const struct subnet_node *next = next_switch(&queue[i]->ports[number]);

			if (next && hops[next->index] == UNREACHABLE) {
				hops[next->index] = hops[queue[i]->index] + 1;
				queue[count++] = next;
			}
		}
	}
}

/* The ports of @from that lie on a shortest way. Returns how many there are. */
static size_t find_exits(const struct subnet_node *from, const uint8_t hops[MAX_SWITCHES],
			 uint8_t exits[SWITCH_PORTS])
{
	size_t count = 0;

	for (uint8_t number = 1; number <= SWITCH_PORTS; number++) {
		const struct subnet_node *next = next_switch(&from->ports[number]);

		if (next && hops[next->index] < hops[from->index])
			exits[count++] = number;
	}
	return count;
}

/* Enters the switch @to, and its hosts, whose LIDs take the shortest ways in turn. */
static void route_to_switch(struct subnet_node *from, const struct subnet_node *to)
{
	uint8_t exits[SWITCH_PORTS];
	size_t count = find_exits(from, from->subnet->manager->hops[to->index], exits);

	for (uint8_t number = 0; number <= SWITCH_PORTS && (count || from == to); number++) {
		const struct subnet_port *port = &to->ports[number];
		const struct subnet_node *target = port->peer ? port->peer->node : to;

		if (port->info.state == IBV_PORT_DOWN || (number && target->forwarding))
			continue;
		for (uint16_t lid = node_lid(target); lid <= node_last_lid(target); lid++)
			from->forwarding->linear[lid] =
				from == to ? number :
					     exits[(number + lid - node_lid(target)) % count];
	}
}

static void route(struct subnet *subnet, uint16_t top)
{
	for (uint32_t i = 0; i < subnet->switch_count; i++)
		measure_hops(subnet->switches[i], subnet->manager->hops[i]);
	for (uint32_t i = 0; i < subnet->switch_count; i++) {
		struct forwarding *forwarding = subnet->switches[i]->forwarding;

		memset(forwarding->linear, NO_PORT, sizeof(forwarding->linear));
		forwarding->info.linear_top = top;
		forwarding->info.port_state_change = false;
		for (uint32_t j = 0; j < subnet->switch_count; j++)
			route_to_switch(subnet->switches[i], subnet->switches[j]);
	}
	subnet->routes_changed = true;
}

/* Other partitions stay, for the connections that use them. */
static void join_default_partition(struct subnet_node *node)
{
	int place = node_match_pkey(node, DEFAULT_PKEY);

	for (int i = 0; place < 0 && i < node->info.partition_cap; i++)
		place = pkey_partition(node->pkeys[i]) ? place : i;
	node->pkeys[place < 0 ? 0 : place] = DEFAULT_PKEY;
}

static void configure(struct subnet_node *node)
{
	const struct port_info *own = &node->subnet->switches[0]->end->info;
	struct port_info *info = &node->end->info;

	info->gid_prefix = own->gid_prefix;
	info->sm_lid = own->lid;
	info->sm_sl = 0;
	info->m_key = 0;
	join_default_partition(node);
	for (int number = 1; number <= node->info.port_count; number++) {
		if (node->ports[number].info.state != IBV_PORT_DOWN)
			node->ports[number].info.state = IBV_PORT_ACTIVE;
	}
}

/* Whether clients have been registering with another administrator. */
static bool was_taken_over(const struct subnet *subnet)
{
	const struct subnet_port *own = subnet->switches[0]->end;

	return own->info.sm_lid != own->info.lid;
}

void manager_sweep(struct subnet *subnet)
{
	bool resumes = was_taken_over(subnet);

	subnet->needs_sweep = false;
	subnet->manager_activity++;
	subnet->switches[0]->end->info.capabilities |= CAN_MANAGE;
	route(subnet, assign_lids(subnet));
	for_each_node(node, subnet)
		configure(node);
	if (resumes)
		sa_reset(subnet);
	sa_route_groups(subnet);
	for (uint32_t i = 0; i < subnet->host_count; i++) {
		port_publish(subnet->hosts[i]->end);
		if (resumes)
			host_reregister(subnet->hosts[i]);
	}
}

/*
 * The built-in manager gives way by no longer saying that it is one. Its administrator goes on
 * answering until the new manager has pointed each port to itself.
 */
void subnet_set_manager(struct subnet_node *host, bool runs)
{
	struct subnet *subnet = host->subnet;
	bool has_rival = subnet->other_managers > !runs;

	host->end->info.capabilities &= ~(uint32_t)CAN_MANAGE;
	host->end->info.capabilities |= runs ? CAN_MANAGE : 0;
	subnet->switches[0]->end->info.capabilities &= ~(uint32_t)CAN_MANAGE;
	subnet->other_managers += runs ? 1 : -1;
	subnet->needs_sweep = true;
	port_publish(host->end);
	if (has_rival)
		trap_raise(host);
}
