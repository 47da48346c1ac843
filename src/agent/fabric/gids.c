#include "agent/fabric/gids.h"
#include "base/random.h"

/* Further addresses are made up: in a unique local prefix, or on the loopback network. */
#define OWN_IPV6_PREFIX UINT64_C(0xfd76620000000000)
#define OWN_IPV4_NET 0x7fc00000
#define OWN_IPV4_HOSTS 0x3fffff

static struct in6_addr with_prefix(uint64_t prefix, uint64_t id)
{
	struct in6_addr gid;

	store_be64(gid.s6_addr, prefix);
	store_be64(gid.s6_addr + 8, id);
	return gid;
}

/* The @nth address of its kind that the port has. */
static struct in6_addr address_of(const struct host *host, enum gid_kind kind, uint32_t nth)
{
	if (kind == GID_LINK_LOCAL)
		return with_prefix(SUBNET_PREFIX, host->guid ^ (uint64_t)nth << 32);
	if (kind == GID_IPV6)
		return with_prefix(OWN_IPV6_PREFIX + nth, host->guid);
	if (!nth)
		return host->spec.address;
	return with_prefix(0, UINT64_C(0xffff) << 32 | OWN_IPV4_NET |
				      (hash_u64(host->guid + nth) & OWN_IPV4_HOSTS));
}

void gids_make_usual(const struct host *host, struct port_gid gids[MAX_GIDS])
{
	uint32_t counts[GID_IPV6 + 1][2] = { 0 };

	for (uint32_t index = 0; index < MAX_GIDS; index++) {
		struct gid_slot slot = gid_layout_get(host->spec.gid_layout, index);
		struct port_gid gid = { 0 };

		if (host->spec.is_ethernet && slot.kind != GID_EMPTY)
			gid = (struct port_gid){ address_of(host, slot.kind,
							    counts[slot.kind][slot.is_v1]++),
						 slot.is_v1 };
		gids[index] = gid;
	}
}

bool gids_are_usual(const struct agent *agent, const struct host *host)
{
	struct port_gid usual[MAX_GIDS];

	gids_make_usual(host, usual);
	return port_gids_are_equal(agent->directory->hosts[host->index].gids, usual);
}

void gids_reset(struct agent *agent, const struct host *host)
{
	struct directory_host *entry = &agent->directory->hosts[host->index];

	entry->is_routed = host->spec.gid_layout != USUAL_GID_LAYOUT;
	gids_make_usual(host, entry->gids);
}

struct host *gids_find_port(const struct agent *agent, const struct in6_addr *gid)
{
	for (uint32_t i = 0; i < agent->host_count; i++) {
		if (agent->hosts[i]->spec.is_ethernet &&
		    directory_find_address(&agent->directory->hosts[i], gid) >= 0)
			return agent->hosts[i];
	}
	return NULL;
}
