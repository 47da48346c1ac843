/* Finds nodes, and what they are known by. */
#include "mgmt/topology/topology.h"

struct subnet_node *node_after(const struct subnet_node *node)
{
	const struct subnet *subnet = node->subnet;
	uint32_t next = node->index + 1U;

	if (node->forwarding && next < subnet->switch_count)
		return subnet->switches[next];
	if (node->forwarding)
		next = 0;
	return next < subnet->host_count ? subnet->hosts[next] : NULL;
}

struct subnet_node *node_by_lid(const struct subnet *subnet, uint16_t lid)
{
	for_each_node(node, subnet) {
		if (node_has_lid(node, lid))
			return node;
	}
	return NULL;
}

struct in6_addr node_gid(const struct subnet_node *node)
{
	struct in6_addr gid;

	store_be64(gid.s6_addr, node->end->info.gid_prefix);
	store_be64(gid.s6_addr + 8, node->info.port_guid);
	return gid;
}

/* A port also answers to the link-local prefix. */
struct subnet_node *node_by_gid(const struct subnet *subnet, const struct in6_addr *gid)
{
	uint64_t prefix = load_be64(gid->s6_addr), guid = load_be64(gid->s6_addr + 8);

	for_each_node(node, subnet) {
		if (node->info.port_guid == guid &&
		    (prefix == SUBNET_PREFIX || prefix == node->end->info.gid_prefix))
			return node;
	}
	return NULL;
}

int node_match_pkey(const struct subnet_node *node, uint16_t pkey)
{
	int found = -ENOENT;

	for (int i = 0; i < node->info.partition_cap; i++) {
		if (!pkeys_match(node->pkeys[i], pkey))
			continue;
		if (node->pkeys[i] & PKEY_FULL_MEMBER)
			return i;
		found = found < 0 ? i : found;
	}
	return found;
}
