#include "cli/profiles/observed.h"

#include <errno.h>
#include <stdio.h>

void observe_gid(struct loaded_port *port, uint64_t index, const struct in6_addr *gid, bool is_v1)
{
	struct gid_slot slot = { GID_IPV6, is_v1 };

	if (index >= MAX_GIDS || IN6_IS_ADDR_UNSPECIFIED(gid))
		return;
	if (IN6_IS_ADDR_LINKLOCAL(gid))
		slot.kind = GID_LINK_LOCAL;
	else if (IN6_IS_ADDR_V4MAPPED(gid))
		slot.kind = GID_IPV4;
	port_give(port, KEY_gids, gid_layout_set(port->stated.gids, (uint32_t)index, slot));
}

void observe_flags(struct loaded_profile *loaded, uint64_t flags)
{
	profile_give(loaded, KEY_xrc, !!(flags & IBV_DEVICE_XRC));
	profile_give(loaded, KEY_srq_resize, !!(flags & IBV_DEVICE_SRQ_RESIZE));
	profile_give(loaded, KEY_invalidation, !!(flags & IBV_DEVICE_MEM_MGT_EXTENSIONS));
	/* mlx4 has windows, but does not count them. */
	if (flags & IBV_DEVICE_MEM_WINDOW && !loaded->stated.max_mw)
		profile_give(loaded, KEY_max_mw, default_profile.max_mw);
}

static bool part_is_efa(uint64_t part)
{
	return (part & ~UINT64_C(0xf)) == 0xefa0;
}

/* Programs that see one of HiSilicon's adapters call its vendor's library. */
static bool part_needs_its_driver(uint64_t part)
{
	return (part & ~UINT64_C(0xf)) == 0xa220;
}

static bool is_usual_layout(uint64_t layout)
{
	for (uint32_t index = 0; index < MAX_GIDS; index++) {
		struct gid_slot slot = gid_layout_get(layout, index);
		struct gid_slot usual = gid_layout_get(USUAL_GID_LAYOUT, index);

		if (slot.kind != usual.kind || slot.is_v1 != usual.is_v1)
			return false;
	}
	return true;
}

/* The GIDs of InfiniBand and of iWARP say nothing about addresses. */
static void end_port(const struct loaded_profile *loaded, struct loaded_port *port)
{
	if (port->stated.link_layer != IBV_LINK_LAYER_ETHERNET ||
	    loaded->stated.transport == IBV_TRANSPORT_IWARP || is_usual_layout(port->stated.gids))
		port->is_given[KEY_gids] = false;
}

int observe_end(struct loaded_profile *loaded)
{
	struct profile *stated = &loaded->stated;
	const char *family = profile_family(stated->vendor_id, stated->vendor_part_id);

	if (part_is_efa(stated->vendor_part_id)) {
		log_error("%.500s shows Amazon's EFA, whose transport is SRD, but Verbena can be "
			  "only an InfiniBand, RoCE or iWARP adapter",
			  loaded->path);
		return -EINVAL;
	}
	snprintf(loaded->base, sizeof(loaded->base), "%s", family ? family : "");
	for (int i = 0; i < MAX_DEVICE_PORTS; i++)
		end_port(loaded, &loaded->ports[i]);
	profile_give(loaded, KEY_memlock, true);
	profile_give(loaded, KEY_needs_privilege, true);
	/* Older drivers leave these at 0. */
	if (!stated->max_sge_rd)
		profile_give(loaded, KEY_max_sge_rd, stated->max_sge);
	if (stated->max_srq && !stated->max_srq_sge)
		profile_give(loaded, KEY_max_srq_sge, stated->max_sge);
	if (!stated->max_srq)
		loaded->is_given[KEY_max_srq_wr] = loaded->is_given[KEY_max_srq_sge] = true;
	if (part_needs_its_driver(stated->vendor_part_id)) {
		log_error(
			"note: %.500s has a vendor_part_id that needs its vendor's driver; using 0",
			loaded->path);
		stated->vendor_part_id = 0;
	}
	return 0;
}

static bool is_up(const struct loaded_port *port)
{
	return !port->is_given[KEY_state] || port->stated.state == IBV_PORT_ACTIVE;
}

/* For an adapter that has only IPv6, or output that was cut short. */
static void add_address(const struct loaded_profile *loaded, struct loaded_port *port)
{
	uint32_t index = 0;

	while (index < MAX_GIDS && gid_layout_get(port->stated.gids, index).kind != GID_EMPTY)
		index++;
	if (index == MAX_GIDS)
		return;
	port->stated.gids =
		gid_layout_set(port->stated.gids, index, (struct gid_slot){ GID_IPV4, false });
	log_error("note: %.500s shows no IPv4 GID, so %s gets one at index %u", loaded->path,
		  loaded->stated.device, index);
}

void observe_node_end(struct loaded_node *node)
{
	struct loaded_profile *owner = NULL;
	struct loaded_port *first = NULL;

	for (struct loaded_profile *loaded = node->devices; loaded < node->devices + node->count;
	     loaded++) {
		for (uint32_t i = 0; i < loaded->stated.phys_port_cnt; i++) {
			struct loaded_port *port = &loaded->ports[i];

			if (!is_up(port))
				continue;
			if (!port->is_given[KEY_gids] || gid_layout_has_address(port->stated.gids))
				return;
			owner = first ? owner : loaded;
			first = first ? first : port;
		}
	}
	if (first)
		add_address(owner, first);
}
