/* Multicast groups. One has its LID from its first member's join until its last member leaves. */
#include <stdlib.h>

#include "agent/cm_internal.h"
#include "base/bitmap.h"
#include "base/bytes.h"

/* Link-local, with the signature of an MGID that the subnet administrator chose. */
#define ASSIGNED_MGID_PREFIX UINT64_C(0xff12a01bfe800000)

struct group {
	struct hashmap_node by_mgid;
	struct cm_address address;
	uint32_t members;
};

static struct hashmap_key key_of(const struct in6_addr *mgid)
{
	return (struct hashmap_key){ load_be64(mgid->s6_addr), load_be64(mgid->s6_addr + 8) };
}

static struct group *find_group(struct cm_service *service, const struct in6_addr *mgid)
{
	return hashmap_find(&service->groups, key_of(mgid), struct group, by_mgid);
}

/* LIDs go round, so that a sender to a group that has gone does not reach a new one. */
static struct group *create_group(struct cm_service *service, const struct in6_addr *mgid)
{
	struct group *group;

	if (service->groups.count == MULTICAST_LIDS)
		return NULL;
	group = calloc(1, sizeof(*group));
	if (!group)
		return NULL;
	do
		service->last_mlid = (service->last_mlid + 1) % MULTICAST_LIDS;
	while (bitmap_test(service->used_mlids, service->last_mlid));
	bitmap_assign(service->used_mlids, service->last_mlid, true);
	group->address.gid = *mgid;
	group->address.lid = (uint16_t)(FIRST_MULTICAST_LID + service->last_mlid);
	hashmap_add(&service->groups, &group->by_mgid, key_of(mgid));
	return group;
}

static struct in6_addr unused_mgid(struct cm_service *service)
{
	uint64_t number = service->last_mlid;
	struct in6_addr mgid;

	store_be64(mgid.s6_addr, ASSIGNED_MGID_PREFIX);
	do
		store_be64(mgid.s6_addr + 8, ++number);
	while (find_group(service, &mgid));
	return mgid;
}

int group_join(struct endpoint *endpoint, const struct in6_addr *mgid, struct cm_reply *reply)
{
	struct cm_service *service = endpoint_service(endpoint);
	const struct in6_addr wanted = IN6_IS_ADDR_UNSPECIFIED(mgid) ? unused_mgid(service) : *mgid;
	struct group *group = find_group(service, &wanted);

	if (endpoint->group || !IN6_IS_ADDR_MULTICAST(&wanted))
		return -EINVAL;
	if (!group)
		group = create_group(service, &wanted);
	if (!group)
		return -ENOMEM;
	group->members++;
	endpoint->group = group;
	reply->path = route_path(endpoint_host(endpoint), &group->address);
	return 0;
}

void group_leave(struct endpoint *endpoint)
{
	struct cm_service *service = endpoint_service(endpoint);
	struct group *group = endpoint->group;

	if (--group->members)
		return;
	bitmap_assign(service->used_mlids, group->address.lid - FIRST_MULTICAST_LID, false);
	hashmap_remove(&service->groups, &group->by_mgid);
	free(group);
}
