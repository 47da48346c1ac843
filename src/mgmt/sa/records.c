/* The records that repeat what the nodes' agents say, for each node whose link is up. */
#include <string.h>

#include "mgmt/agents/agents.h"
#include "mgmt/sa/internal.h"

#define MATCHES_ANY_SUPERSET (1U << 31)

/* Every key starts with the LID, and most queries give that. */
static bool is_wanted(const struct sa_call *call, const struct subnet_node *node)
{
	return !call->status && node->end->info.state != IBV_PORT_DOWN &&
	       (!(call->components & COMPONENT(node_key, lid)) ||
		node_key_decode(call->query).lid == node_lid(node));
}

/* Completes a record that has its key. Returns false if the node has no such attribute. */
static bool read_attribute(const struct sa_call *call, struct subnet_node *node, uint16_t attribute,
			   uint32_t modifier, uint8_t record[MAX_RECORD_SIZE])
{
	return !sma_read(node->end, attribute, modifier, record + call->parts[0]->size);
}

void sa_find_nodes(struct sa_call *call)
{
	for_each_node(node, call->subnet) {
		uint8_t record[MAX_RECORD_SIZE] = { 0 };

		if (!is_wanted(call, node))
			continue;
		node_key_encode(&(struct node_key){ .lid = node_lid(node) }, record);
		read_attribute(call, node, SMP_NODE_INFO, 0, record);
		node_description_encode(&node->description,
					record + call->parts[0]->size + call->parts[1]->size);
		sa_add_if_matching(call, record);
	}
}

static void offer_port(struct sa_call *call, const struct subnet_port *port, uint32_t needed)
{
	struct port_info info = port_info_get(port);
	uint8_t record[MAX_RECORD_SIZE] = { 0 };

	info.m_key = 0;
	info.local_port = port->node->end->number;
	port_key_encode(&(struct port_key){ .lid = node_lid(port->node), .port = port->number },
			record);
	port_info_encode(&info, record + call->parts[0]->size);
	if ((info.capabilities & needed) == needed)
		sa_add_if_matching(call, record);
}

void sa_find_ports(struct sa_call *call)
{
	const uint64_t key_bits = sizeof(struct port_key_components);
	const uint64_t capabilities = COMPONENT(port_info, capabilities) << key_bits;
	const uint64_t components = call->components;
	uint32_t needed = 0;

	if (call->header.modifier & MATCHES_ANY_SUPERSET && components & capabilities) {
		needed = port_info_decode(call->query + call->parts[0]->size).capabilities;
		call->components &= ~capabilities;
	}
	call->components &= ~COMPONENT(port_key, options);
	for_each_node(node, call->subnet) {
		int last = node->forwarding ? node->info.port_count : node->end->number;

		for (int i = node->end->number; is_wanted(call, node) && i <= last; i++)
			offer_port(call, &node->ports[i], needed);
	}
	call->components = components;
}

void sa_find_switches(struct sa_call *call)
{
	for_each_node(node, call->subnet) {
		uint8_t record[MAX_RECORD_SIZE] = { 0 };

		node_key_encode(&(struct node_key){ .lid = node_lid(node) }, record);
		if (is_wanted(call, node) && read_attribute(call, node, SMP_SWITCH_INFO, 0, record))
			sa_add_if_matching(call, record);
	}
}

void sa_find_links(struct sa_call *call)
{
	for_each_node(node, call->subnet) {
		for (int i = 1; is_wanted(call, node) && i <= node->info.port_count; i++) {
			const struct subnet_port *port = &node->ports[i];
			uint8_t record[MAX_RECORD_SIZE] = { 0 };

			if (port->info.state == IBV_PORT_DOWN)
				continue;
			link_record_encode(
				&(struct link_record){ .from_lid = node_lid(node),
						       .from_port = port->number,
						       .to_port = port->peer->number,
						       .to_lid = node_lid(port->peer->node) },
				record);
			sa_add_if_matching(call, record);
		}
	}
}

void sa_find_guids(struct sa_call *call)
{
	for_each_node(node, call->subnet) {
		uint8_t record[MAX_RECORD_SIZE] = { 0 };

		guid_key_encode(&(struct guid_key){ .lid = node_lid(node) }, record);
		if (is_wanted(call, node) && read_attribute(call, node, SMP_GUID_INFO, 0, record))
			sa_add_if_matching(call, record);
	}
}

void sa_find_pkeys(struct sa_call *call)
{
	for_each_node(node, call->subnet) {
		struct pkey_key key = { .lid = node_lid(node), .port = node->end->number };
		uint8_t record[MAX_RECORD_SIZE] = { 0 };

		for (; is_wanted(call, node) &&
		       read_attribute(call, node, SMP_PKEY_TABLE, key.block, record);
		     key.block++) {
			pkey_key_encode(&key, record);
			sa_add_if_matching(call, record);
		}
	}
}

void sa_find_linear_tables(struct sa_call *call)
{
	for_each_node(node, call->subnet) {
		struct linear_key key = { .lid = node_lid(node) };
		uint8_t record[MAX_RECORD_SIZE] = { 0 };

		for (; node->forwarding && is_wanted(call, node) &&
		       key.block <= node->forwarding->info.linear_top / LINEAR_BLOCK_LIDS;
		     key.block++) {
			linear_key_encode(&key, record);
			read_attribute(call, node, SMP_LINEAR_TABLE, key.block, record);
			sa_add_if_matching(call, record);
		}
	}
}

/* Leaves out the blocks that are empty. */
static void offer_multicast_table(struct sa_call *call, struct subnet_node *node)
{
	static const uint8_t empty[SMP_DATA_SIZE];
	struct multicast_key key = { .lid = node_lid(node) };
	uint8_t record[MAX_RECORD_SIZE] = { 0 };

	for (key.block = 0; key.block <= MULTICAST_LIDS / MULTICAST_BLOCK_LIDS; key.block++) {
		for (key.position = 0; key.position < MASK_POSITIONS; key.position++) {
			multicast_key_encode(&key, record);
			read_attribute(call, node, SMP_MULTICAST_TABLE,
				       (uint32_t)key.position << 28 | key.block, record);
			if (memcmp(record + call->parts[0]->size, empty, sizeof(empty)) != 0)
				sa_add_if_matching(call, record);
		}
	}
}

void sa_find_multicast_tables(struct sa_call *call)
{
	for_each_node(node, call->subnet) {
		if (node->forwarding && is_wanted(call, node))
			offer_multicast_table(call, node);
	}
}

void sa_find_managers(struct sa_call *call)
{
	const struct sm_info info = manager_info(call->subnet);
	uint8_t record[MAX_RECORD_SIZE] = { 0 };

	node_key_encode(&(struct node_key){ .lid = node_lid(call->subnet->switches[0]) }, record);
	sm_info_encode(&info, record + call->parts[0]->size);
	sa_add_if_matching(call, record);
}
