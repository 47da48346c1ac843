#include "agent/fabric/addresses.h"

#include "agent/fabric/gids.h"
#include "agent/fabric/sysfs.h"

static struct directory_host *entry_of(const struct agent *agent, const struct host *port)
{
	return &agent->directory->hosts[port->index];
}

static int refuse_port(struct call *call, int error, const struct host *port, const char *trouble,
		       const struct in6_addr *address)
{
	return refuse(call, error, "%s:%s:%u %s %s", port->spec.name, port->spec.device,
		      rail_port_num(port->spec.rail), trouble, address_text(address).bytes);
}

static void announce(struct agent *agent, const struct host *port)
{
	sysfs_show_gids(agent, port);
	port_announce(agent, port, PORT_EVENT_GID);
}

static bool has_version(const struct host *port, bool is_v1)
{
	for (uint32_t index = 0; index < MAX_GIDS; index++) {
		struct gid_slot slot = gid_layout_get(port->spec.gid_layout, index);

		if (slot.kind != GID_EMPTY && slot.is_v1 == is_v1)
			return true;
	}
	return false;
}

/* Changes nothing unless there is room for all its entries. */
static int enter(struct call *call, const struct host *port, const struct in6_addr *address)
{
	struct directory_host *entry = entry_of(call->agent, port);
	uint32_t length = min_u32(port->spec.gid_count, MAX_GIDS), index = 0;
	struct port_gid gids[MAX_GIDS];

	memcpy(gids, entry->gids, sizeof(gids));
	for (int version = 1; version <= 2; version++) {
		if (!has_version(port, version == 1))
			continue;
		while (index < length && !IN6_IS_ADDR_UNSPECIFIED(&gids[index].gid))
			index++;
		if (index == length)
			return refuse_port(
				call, -ENOSPC, port,
				"has a full GID table (the profile's gid_tbl_len, or 16), and no room for",
				address);
		gids[index] = (struct port_gid){ *address, version == 1 };
	}
	memcpy(entry->gids, gids, sizeof(gids));
	return 0;
}

/* Returns a bit for each entry that has @address. */
static uint32_t entries_with(const struct directory_host *entry, const struct in6_addr *address)
{
	uint32_t entries = 0;

	for (uint32_t index = 0; index < MAX_GIDS; index++)
		entries |= (uint32_t)IN6_ARE_ADDR_EQUAL(&entry->gids[index].gid, address) << index;
	return entries;
}

static int remove_entries(struct call *call, const struct host *port,
			  const struct in6_addr *address, bool enters_anew)
{
	struct directory_host *entry = entry_of(call->agent, port);
	uint32_t entries = entries_with(entry, address);

	if (!entries)
		return refuse_port(call, -ENOENT, port, "has no GID for", address);
	if (enters_anew && enter(call, port, address))
		return -ENOSPC;
	for (uint32_t index = 0; index < MAX_GIDS; index++) {
		if (entries >> index & 1)
			entry->gids[index] = (struct port_gid){ 0 };
	}
	announce(call->agent, port);
	return 0;
}

int address_add(struct call *call, const struct host *port, const struct in6_addr *address)
{
	const struct host *owner = gids_find_port(call->agent, address);
	int error;

	if (!port->spec.is_ethernet)
		return refuse_port(call, -EINVAL, port, "is no Ethernet port, and takes no GID for",
				   address);
	if (owner)
		return refuse_port(call, -EADDRINUSE, owner, "already has", address);
	error = enter(call, port, address);
	if (!error)
		announce(call->agent, port);
	return error;
}

int address_remove(struct call *call, const struct host *port, const struct in6_addr *address)
{
	return remove_entries(call, port, address, false);
}

int address_move(struct call *call, const struct host *port, const struct in6_addr *address)
{
	return remove_entries(call, port, address, true);
}

void addresses_restore(struct agent *agent, const struct host *port)
{
	if (gids_are_usual(agent, port))
		return;
	gids_reset(agent, port);
	announce(agent, port);
}
