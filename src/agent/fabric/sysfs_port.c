/* A port's files. The formats are those of Linux's drivers/infiniband/core/sysfs.c. */
#include <stdio.h>

#include "agent/fabric/sysfs_tree.h"

#define EMPTY_GID "empty-gid" /* Where no process can see it. */

/* An InfiniBand port's address is on the loopback interface. */
static const char *netdev_name(const struct tree *tree)
{
	return tree->host->spec.is_ethernet ? tree->host->spec.netdev.name : "lo";
}

static void put_gid(struct tree *tree, const char *path, const struct in6_addr *gid)
{
	tree_put(tree, path, "%s:%s\n", id_text(load_be64(gid->s6_addr)).bytes,
		 id_text(load_be64(gid->s6_addr + 8)).bytes);
}

static uint32_t gid_count(const struct tree *tree)
{
	return max_u32(
		(uint32_t)tree->profile->gid_tbl_len,
		tree->host->spec.is_ethernet ? gid_layout_length(tree->host->spec.gid_layout) : 1);
}

/* Linux refuses to read the attributes of an empty entry. Here they are missing. */
void tree_put_gids(struct tree *tree, const struct directory_host *entry)
{
	for (uint32_t index = 0; index < min_u32(gid_count(tree), MAX_GIDS); index++) {
		const struct short_text type = short_text(PORT "/gid_attrs/types/%u", index);
		const struct short_text netdev = short_text(PORT "/gid_attrs/ndevs/%u", index);
		const struct port_gid *gid = &entry->gids[index];

		if (IN6_IS_ADDR_UNSPECIFIED(&gid->gid)) {
			tree_remove(tree, type.bytes);
			tree_remove(tree, netdev.bytes);
		} else {
			tree_put(tree, type.bytes, "%s\n", gid->is_v1 ? "IB/RoCE v1" : "RoCE v2");
			tree_put(tree, netdev.bytes, "%s\n", netdev_name(tree));
		}
		put_gid(tree, short_text(PORT "/gids/%u", index).bytes, &gid->gid);
	}
}

static void put_empty_gids(struct tree *tree)
{
	if (gid_count(tree) > 1)
		put_gid(tree, EMPTY_GID, &in6addr_any);
	for (uint32_t index = 1; index < gid_count(tree); index++)
		tree_put_same(tree, short_text(PORT "/gids/%u", index).bytes, EMPTY_GID);
}

static void put_pkeys(struct tree *tree, const struct port_attr *old)
{
	for (uint32_t i = 0; i < (tree->host->spec.is_ethernet ? 1 : tree->profile->max_pkeys);
	     i++) {
		char path[sizeof(PORT "/pkeys/4294967295")];

		snprintf(path, sizeof(path), PORT "/pkeys/%u", i);
		if (!old || old->pkeys[i] != tree->host->port.pkeys[i])
			tree_put(tree, path, "0x%04x\n", tree->host->port.pkeys[i]);
	}
}

void tree_put_port_attr(struct tree *tree, const struct port_attr *old)
{
	static const char *const states[] = { "NOP", "DOWN", "INIT", "ARMED", "ACTIVE" };
	static const char *const physical_states[] = {
		[PHYSICAL_POLLING] = "Polling",
		[PHYSICAL_DISABLED] = "Disabled",
		[PHYSICAL_LINK_UP] = "LinkUp",
	};
	const struct port_attr *new = &tree->host->port;

	put_pkeys(tree, old);
	if (!old || old->lid != new->lid)
		tree_put(tree, PORT "/lid", "0x%x\n", new->lid);
	if (!old || old->lmc != new->lmc)
		tree_put(tree, PORT "/lid_mask_count", "%u\n", new->lmc);
	if (!old || old->sm_lid != new->sm_lid)
		tree_put(tree, PORT "/sm_lid", "0x%x\n", new->sm_lid);
	if (!old || old->sm_sl != new->sm_sl)
		tree_put(tree, PORT "/sm_sl", "%u\n", new->sm_sl);
	if (!old || old->capabilities != new->capabilities)
		tree_put(tree, PORT "/cap_mask", "0x%08x\n", new->capabilities);
	if (!tree->host->spec.is_ethernet && (!old || old->subnet_prefix != new->subnet_prefix))
		tree_put(tree, PORT "/gids/0", "%s:%s\n", id_text(new->subnet_prefix).bytes,
			 id_text(tree->host->guid).bytes);
	if (!old || old->physical_state != new->physical_state)
		tree_put(tree, PORT "/phys_state", "%u: %s\n", new->physical_state,
			 physical_states[new->physical_state]);
	if (!old || old->state != new->state)
		tree_put(tree, PORT "/state", "%u: %s\n", new->state, states[new->state]);
}

/* The library puts the value in, for each reader: see preload/sysfs/counter_files.h. */
static void put_counters(struct tree *tree)
{
	for (int i = 0; i < PORT_COUNTER_COUNT; i++)
		tree_put_empty(tree, short_text(PORT "/%s", port_counter_file(i)).bytes, 0444);
	tree_put(tree, PORT "/hw_counters/lifespan", "0\n");
}

void tree_put_port(struct tree *tree, const struct directory_host *entry)
{
	bool is_ethernet = tree->host->spec.is_ethernet;

	tree_make_directories(tree, short_text("%s/net/%s/", FUNCTION, netdev_name(tree)).bytes);
	tree_make_directories(tree, PORT "/gids/");
	tree_put_port_attr(tree, NULL);
	tree_put(tree, PORT "/rate", "%s\n", profile_rate_text(tree->profile).bytes);
	tree_put(tree, PORT "/link_layer", "%s\n", is_ethernet ? "Ethernet" : "InfiniBand");
	tree_put(tree, PORT "/" PORT_ADDRESS_FILE, "%s\n",
		 address_text(&tree->host->spec.address).bytes);
	put_empty_gids(tree);
	if (is_ethernet)
		tree_put_gids(tree, entry);
	else
		tree_put(tree, PORT "/gid_attrs/types/0", "IB/RoCE v1\n");
	put_counters(tree);
}
