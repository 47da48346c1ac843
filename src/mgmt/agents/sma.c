/* The subnet management agent of a node (IBA 14.2.5). */
#include <string.h>

#include "base/bitmap.h"
#include "mgmt/agents/agents.h"

/* An M_Key's protection. */
enum {
	PROTECTS_SETS,
	HIDES_KEY,
	PROTECTS_GETS,
};

/* A SubnGet or a SubnSet. `data` is the request's, and becomes the response's. */
struct access {
	struct subnet_port *entry;
	struct subnet_node *node;
	uint32_t modifier;
	uint8_t *data;
};

static uint16_t get_description(const struct access *access)
{
	node_description_encode(&access->node->description, access->data);
	return 0;
}

static uint16_t get_node(const struct access *access)
{
	struct node_info info = access->node->info;

	info.local_port = access->entry->number;
	node_info_encode(&info, access->data);
	return 0;
}

static uint16_t get_guids(const struct access *access)
{
	guid_info_encode(&(struct guid_info){ .guid0 = access->node->info.port_guid },
			 access->data);
	return access->modifier ? STATUS_BAD_VALUE : 0;
}

/* The top bit of the modifier says that the manager knows of extended speeds. */
static struct subnet_port *port_of(const struct access *access)
{
	uint32_t number = access->modifier & INT32_MAX;

	if (number > access->node->info.port_count)
		return NULL;
	return access->node->forwarding ? &access->node->ports[number] :
					  host_port(access->node, number);
}

static uint16_t get_port(const struct access *access)
{
	struct port_info info;

	if (!port_of(access))
		return STATUS_BAD_VALUE;
	info = port_info_get(port_of(access));
	info.local_port = access->entry->number;
	port_info_encode(&info, access->data);
	return 0;
}

static uint16_t set_port(const struct access *access)
{
	const struct port_info wanted = port_info_decode(access->data);

	return port_of(access) ? port_info_set(port_of(access), &wanted) : STATUS_BAD_VALUE;
}

/* Only a switch's port 0 has a table: its other ports enforce no partitions. */
static uint16_t *pkey_block(const struct access *access, uint32_t *count)
{
	uint32_t first = (access->modifier & UINT16_MAX) * BLOCK_PKEYS;
	struct subnet_node *node = access->node;

	if (first >= node->info.partition_cap || (node->forwarding && access->modifier >> 16))
		return NULL;
	*count = min_u32(BLOCK_PKEYS, node->info.partition_cap - first);
	return node->pkeys + first;
}

static uint16_t get_pkeys(const struct access *access)
{
	uint32_t count = 0;
	const uint16_t *pkeys = pkey_block(access, &count);

	for (size_t i = 0; i < count; i++)
		store_be16(access->data + 2 * i, pkeys[i]);
	return pkeys ? 0 : STATUS_BAD_VALUE;
}

static uint16_t set_pkeys(const struct access *access)
{
	uint32_t count = 0;
	uint16_t *pkeys = pkey_block(access, &count);

	if (!pkeys)
		return STATUS_BAD_VALUE;
	for (size_t i = 0; i < count; i++)
		pkeys[i] = load_be16(access->data + 2 * i);
	port_publish(access->node->end);
	return 0;
}

static uint16_t get_switch(const struct access *access)
{
	switch_info_encode(&access->node->forwarding->info, access->data);
	return 0;
}

static uint16_t set_switch(const struct access *access)
{
	const struct switch_info wanted = switch_info_decode(access->data);
	struct switch_info *info = &access->node->forwarding->info;

	if (wanted.linear_top >= info->linear_cap)
		return STATUS_BAD_VALUE;
	access->node->subnet->routes_changed |= info->linear_top != wanted.linear_top;
	info->linear_top = wanted.linear_top;
	info->life_time = wanted.life_time;
	info->port_state_change &= !wanted.port_state_change;
	return 0;
}

static uint8_t *linear_block(const struct access *access)
{
	if (access->modifier >= FIRST_MULTICAST_LID / LINEAR_BLOCK_LIDS)
		return NULL;
	return access->node->forwarding->linear + (size_t)access->modifier * LINEAR_BLOCK_LIDS;
}

static uint16_t get_linear(const struct access *access)
{
	const uint8_t *block = linear_block(access);

	if (!block)
		return STATUS_BAD_VALUE;
	memcpy(access->data, block, LINEAR_BLOCK_LIDS);
	return 0;
}

static uint16_t set_linear(const struct access *access)
{
	struct subnet *subnet = access->node->subnet;
	uint8_t *block = linear_block(access);

	if (!block)
		return STATUS_BAD_VALUE;
	if (!memcmp(block, access->data, LINEAR_BLOCK_LIDS))
		return 0;
	memcpy(block, access->data, LINEAR_BLOCK_LIDS);
	for (uint32_t i = 0; i < subnet->host_count; i++) {
		if (node_lid(subnet->hosts[i]) / LINEAR_BLOCK_LIDS == access->modifier)
			bitmap_assign(subnet->rerouted, i, true);
	}
	return 0;
}

/* The modifier has the position in its top four bits, and the block in its lowest nine. */
static uint16_t *multicast_mask(const struct access *access, size_t entry)
{
	uint32_t position = access->modifier >> 28;
	size_t block = access->modifier & 0x1ff;

	if (position >= MASK_POSITIONS)
		return NULL;
	return &access->node->forwarding->multicast[block * MULTICAST_BLOCK_LIDS + entry][position];
}

static uint16_t get_multicast(const struct access *access)
{
	if (!multicast_mask(access, 0))
		return STATUS_BAD_VALUE;
	for (size_t i = 0; i < MULTICAST_BLOCK_LIDS; i++)
		store_be16(access->data + 2 * i, *multicast_mask(access, i));
	return 0;
}

static uint16_t set_multicast(const struct access *access)
{
	if (!multicast_mask(access, 0))
		return STATUS_BAD_VALUE;
	for (size_t i = 0; i < MULTICAST_BLOCK_LIDS; i++)
		*multicast_mask(access, i) = load_be16(access->data + 2 * i);
	return 0;
}

static const struct attribute {
	uint16_t (*get)(const struct access *access);
	uint16_t (*set)(const struct access *access);
	bool needs_switch;
} attributes[] = {
	[SMP_NODE_DESCRIPTION] = { get_description, NULL, false },
	[SMP_NODE_INFO] = { get_node, NULL, false },
	[SMP_SWITCH_INFO] = { get_switch, set_switch, true },
	/* Its only entry cannot be changed. */
	[SMP_GUID_INFO] = { get_guids, get_guids, false },
	[SMP_PORT_INFO] = { get_port, set_port, false },
	[SMP_PKEY_TABLE] = { get_pkeys, set_pkeys, false },
	[SMP_LINEAR_TABLE] = { get_linear, set_linear, true },
	[SMP_MULTICAST_TABLE] = { get_multicast, set_multicast, true },
};

static const struct attribute *find_attribute(const struct subnet_node *node, uint16_t id)
{
	if (id >= ARRAY_SIZE(attributes) || !attributes[id].get ||
	    (attributes[id].needs_switch && !node->forwarding))
		return NULL;
	return &attributes[id];
}

uint16_t sma_read(struct subnet_port *entry, uint16_t attribute, uint32_t modifier,
		  uint8_t data[SMP_DATA_SIZE])
{
	const struct attribute *found = find_attribute(entry->node, attribute);

	memset(data, 0, SMP_DATA_SIZE);
	return found ? found->get(&(struct access){ entry, entry->node, modifier, data }) :
		       STATUS_UNSUPPORTED;
}

static uint16_t execute(struct subnet_port *entry, const struct mad_header *header, uint8_t *data)
{
	const struct attribute *attribute = find_attribute(entry->node, header->attribute);
	uint16_t status = 0, read_status;

	if (header->class_version != SMP_CLASS_VERSION)
		return STATUS_BAD_VERSION;
	if (!attribute || (header->method == METHOD_SET && !attribute->set))
		return STATUS_UNSUPPORTED;
	if (header->method == METHOD_SET)
		status = attribute->set(
			&(struct access){ entry, entry->node, header->modifier, data });
	read_status = sma_read(entry, header->attribute, header->modifier, data);
	return status ? status : read_status;
}

/* A wrong key starts the lease, and a port whose manager lets that run out is open again. */
static bool check_key(struct subnet_node *node, uint8_t method, uint64_t key)
{
	struct port_info *info = &node->end->info;
	uint64_t now_ns = node->subnet->now_ns;

	if (node->m_key_expiry_ns && now_ns >= node->m_key_expiry_ns) {
		info->m_key_protection = PROTECTS_SETS;
		node->m_key_expiry_ns = 0;
	}
	if (!info->m_key || key == info->m_key) {
		node->m_key_expiry_ns = 0;
		return true;
	}
	if (method == METHOD_GET && info->m_key_protection < PROTECTS_GETS)
		return true;
	info->m_key_violations += info->m_key_violations < UINT16_MAX;
	if (info->m_key_lease_s && !node->m_key_expiry_ns)
		node->m_key_expiry_ns = now_ns + info->m_key_lease_s * NS_PER_S;
	return false;
}

static void hide_key(uint8_t *data, uint64_t key)
{
	struct port_info info = port_info_decode(data);

	if (info.m_key != key && info.m_key_protection == HIDES_KEY)
		info.m_key = 0;
	port_info_encode(&info, data);
}

bool sma_receive(struct subnet_port *port, const struct mad_header *header,
		 struct mad_packet *packet)
{
	uint8_t *data = packet->mad.bytes + MAD_DATA_OFFSET;
	uint16_t status;
	uint64_t key;

	/* SMInfo and traps are for a subnet manager. */
	if (!mad_class_is_smp(header->mgmt_class) || header->attribute == SMP_SM_INFO ||
	    (header->method != METHOD_GET && header->method != METHOD_SET &&
	     header->method != METHOD_TRAP_REPRESS))
		return false;
	key = smp_header_decode(packet->mad.bytes + MAD_HEADER_SIZE).m_key;
	if (!check_key(port->node, header->method, key))
		return true;
	if (header->method == METHOD_TRAP_REPRESS) {
		trap_repress(port->node, header->tid);
		return true;
	}
	status = execute(port, header, data);
	if (header->method == METHOD_GET && header->attribute == SMP_PORT_INFO)
		hide_key(data, key);
	mad_make_response(&packet->mad, status);
	subnet_respond(port->node, packet);
	return true;
}

enum {
	SM_STANDBY = 2,
	SM_MASTER = 3,
};

struct sm_info manager_info(const struct subnet *subnet)
{
	return (struct sm_info){
		.guid = subnet->switches[0]->info.port_guid,
		.activity = subnet->manager_activity,
		.state = subnet->other_managers ? SM_STANDBY : SM_MASTER,
	};
}
