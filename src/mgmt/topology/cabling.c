/* The nodes, and the cables between them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "mgmt/topology/topology.h"

/* A locally administered EUI-64, whose next two bytes spell "sw". */
#define SWITCH_GUIDS (UINT64_C(0x027377) << 40)
/* LID 2 is the default host's. */
#define SECOND_SWITCH_LID 3
#define SWITCH_PKEYS BLOCK_PKEYS

#define ONE_VIRTUAL_LANE 1
#define SUBNET_TIMEOUT 18

/* As in struct ibv_port_attr. PortInfo has the first three speeds too, and the last apart. */
enum {
	WIDTH_1X = 1,
	WIDTH_4X = 2,
	SPEED_QDR = 4,
	SPEED_FDR = 16,
	SPEED_EDR = 32,
};

enum {
	HAS_WIDTH_2X = 1 << 4,
	HAS_SPEED_HDR = 1 << 5,
	HAS_SPEED_NDR = 1 << 10,
};

#define NODE_CAPABILITIES (CAN_TRAP | HAS_SYSTEM_GUID | HAS_EXTENDED_SPEEDS | HAS_CAPABILITIES2)

static const struct host_adapter switch_hardware = {
	.mtu = IBV_MTU_4096, .width = WIDTH_4X, .speed = SPEED_EDR, .rate = 1000
};

/* Both ends of a cable are as wide and fast as the host is, and support all that is slower. */
static void set_hardware(struct subnet_port *port, const struct host_adapter *adapter)
{
	struct port_info *info = &port->info;

	port->rate = adapter->rate;
	info->neighbor_mtu = adapter->mtu;
	info->width_active = adapter->width;
	info->width_supported = info->width_enabled = adapter->width | WIDTH_1X;
	info->speed_active = (uint8_t)min_u32(adapter->speed, SPEED_QDR);
	info->speed_supported = info->speed_enabled = info->speed_active * 2 - 1;
	info->extended_speed_active = adapter->speed / SPEED_FDR;
	info->extended_speed_supported = info->extended_speed_enabled =
		info->extended_speed_active ? info->extended_speed_active * 2 - 1 : 0;
}

static void init_port(struct subnet_node *node, uint8_t number)
{
	struct subnet_port *port = &node->ports[number];

	port->node = node;
	port->number = number;
	port->info = (struct port_info){
		.state = IBV_PORT_DOWN,
		.physical_state = PHYSICAL_POLLING,
		.link_down_default = PHYSICAL_POLLING,
		.mtu_cap = IBV_MTU_4096,
		.vl_cap = ONE_VIRTUAL_LANE,
		.operational_vls = ONE_VIRTUAL_LANE,
	};
	set_hardware(port, &switch_hardware);
}

static void init_end_port(struct subnet_node *node)
{
	struct port_info *info = &node->end->info;

	info->gid_prefix = SUBNET_PREFIX;
	info->lid = node_by_lid(node->subnet, node->usual_lid) ? 0 : node->usual_lid;
	info->sm_lid = SM_LID;
	info->capabilities = NODE_CAPABILITIES;
	info->capabilities2 = HAS_WIDTH_2X | HAS_SPEED_HDR | HAS_SPEED_NDR;
	info->guid_cap = 1;
	info->subnet_timeout = SUBNET_TIMEOUT;
	info->response_time = RESPONSE_TIME;
	node->pkeys[0] = DEFAULT_PKEY;
}

#define HOST_PORTS 2

/* @end is the number of the port that has the LID, and so 0 for a switch. */
static struct subnet_node *create_node(struct subnet *subnet, uint8_t end, uint64_t guid,
				       uint16_t lid)
{
	enum node_type type = end ? NODE_HOST : NODE_SWITCH;
	uint8_t port_count = end ? HOST_PORTS : SWITCH_PORTS;
	struct subnet_node *node =
		calloc(1, sizeof(*node) + (port_count + 1U) * sizeof(node->ports[0]));

	if (!node)
		return NULL;
	node->subnet = subnet;
	node->usual_lid = lid;
	node->info = (struct node_info){
		.base_version = MAD_BASE_VERSION,
		.class_version = SMP_CLASS_VERSION,
		.type = type,
		.port_count = port_count,
		.system_guid = guid,
		.guid = guid,
		.port_guid = guid,
		.vendor_id = subnet->vendor_id,
	};
	node->end = &node->ports[end];
	list_init(&node->clients);
	for (uint8_t number = 0; number <= port_count; number++)
		init_port(node, number);
	init_end_port(node);
	return node;
}

static bool is_spine(uint32_t index)
{
	return index >= 1 && index <= SPINES;
}

static uint32_t leaf_index(uint32_t leaf)
{
	return leaf ? leaf + SPINES : 0;
}

static void lay_cable(struct subnet_port *a, struct subnet_port *b)
{
	a->peer = b;
	b->peer = a;
}

static void cable_to_spine(struct subnet *subnet, uint32_t leaf, uint32_t spine)
{
	struct subnet_port *up = &subnet->switches[leaf_index(leaf)]->ports[HOSTS_PER_LEAF + spine];

	lay_cable(up, &subnet->switches[spine]->ports[leaf + 1]);
	subnet_train_link(up);
}

static void init_switch(struct subnet_node *node, struct forwarding *forwarding, uint32_t index)
{
	node->index = (uint16_t)index;
	node->forwarding = forwarding;
	node->info.partition_cap = SWITCH_PKEYS;
	node->end->info.state = IBV_PORT_ACTIVE;
	node->end->info.physical_state = PHYSICAL_LINK_UP;
	snprintf((char *)node->description.text, sizeof(node->description.text), "%s%u",
		 is_spine(index) ? "spine" : "leaf",
		 is_spine(index) ? index : (index ? index - SPINES : 0) + 1);
	forwarding->info = (struct switch_info){
		.linear_cap = FIRST_MULTICAST_LID,
		.multicast_cap = MULTICAST_LIDS,
		.has_enhanced_port0 = true,
	};
	memset(forwarding->linear, NO_PORT, sizeof(forwarding->linear));
}

static int add_switch(struct subnet *subnet)
{
	uint32_t index = subnet->switch_count;
	uint16_t lid = (uint16_t)(index ? SECOND_SWITCH_LID + index - 1 : SM_LID);
	struct subnet_node *node = create_node(subnet, 0, SWITCH_GUIDS + index + 1, lid);
	struct forwarding *forwarding = node ? calloc(1, sizeof(*forwarding)) : NULL;

	if (!forwarding) {
		free(node);
		return -ENOMEM;
	}
	init_switch(node, forwarding, index);
	subnet->switches[subnet->switch_count++] = node;
	if (is_spine(index))
		cable_to_spine(subnet, 0, index);
	for (uint32_t spine = 1; spine <= SPINES && index > SPINES; spine++)
		cable_to_spine(subnet, index - SPINES, spine);
	return 0;
}

int topology_init(struct subnet *subnet)
{
	return add_switch(subnet);
}

void topology_destroy(struct subnet *subnet)
{
	for (uint32_t i = 0; i < subnet->host_count; i++)
		free(subnet->hosts[i]);
	for (uint32_t i = 0; i < subnet->switch_count; i++) {
		free(subnet->switches[i]->forwarding);
		free(subnet->switches[i]);
	}
}

void subnet_describe_host(struct subnet_node *host, const struct host_adapter *adapter)
{
	memset(&host->description, 0, sizeof(host->description));
	memcpy(host->description.text, adapter->description,
	       strnlen(adapter->description, sizeof(host->description.text)));
	host->info.port_count = (uint8_t)max_u32(adapter->port_count, host->end->number);
	host->info.device_id = adapter->device_id;
	host->info.revision = adapter->revision;
	host->info.partition_cap = adapter->pkey_count;
	for (uint32_t i = adapter->pkey_count; i < MAX_PKEYS; i++)
		host->pkeys[i] = 0;
	host->end->info.mtu_cap = adapter->mtu;
	set_hardware(host->end, adapter);
	set_hardware(host->end->peer, adapter);
}

static void join_adapter(struct subnet_node *host, uint64_t node_guid)
{
	const struct subnet *subnet = host->subnet;

	host->info.guid = host->info.system_guid = node_guid;
	for (uint32_t i = 0; i < subnet->host_count; i++) {
		if (subnet->hosts[i]->info.guid == node_guid) {
			host->other_port = subnet->hosts[i];
			host->other_port->other_port = host;
		}
	}
}

struct subnet_node *subnet_add_host(struct subnet *subnet, void *owner, uint64_t guid, uint16_t lid,
				    const struct host_adapter *adapter)
{
	uint32_t leaf = leaf_index(subnet->host_count / HOSTS_PER_LEAF);
	struct subnet_node *host;

	if (subnet->host_count == SUBNET_MAX_HOSTS)
		return NULL;
	while (subnet->switch_count <= leaf) {
		if (add_switch(subnet))
			return NULL;
	}
	host = create_node(subnet, adapter->port_num == 2 ? 2 : 1, guid, lid);
	if (!host)
		return NULL;
	host->owner = owner;
	if (adapter->node_guid)
		join_adapter(host, adapter->node_guid);
	host->index = (uint16_t)subnet->host_count;
	host->end->info.capabilities |= HAS_CM | TRAPS_ON_CAPABILITIES | CAN_REREGISTER;
	lay_cable(host->end, &subnet->switches[leaf]->ports[1 + host->index % HOSTS_PER_LEAF]);
	subnet_describe_host(host, adapter);
	subnet->hosts[subnet->host_count++] = host;
	return host;
}
