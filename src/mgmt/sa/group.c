/* Multicast groups. One lasts from its first full member's join until its last one leaves. */
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "mgmt/sa/internal.h"

#define HAS(member) COMPONENT(member_record, member)
#define NEEDED_TO_JOIN (HAS(port_gid) | HAS(join_state))
#define NEEDED_TO_CREATE (HAS(qkey) | HAS(traffic_class) | HAS(pkey) | HAS(flow_label) | HAS(sl))
/* What a joiner may not disagree about. The P_Key, the MTU and the rate have rules of their own. */
#define FIXED (HAS(qkey) | HAS(traffic_class) | HAS(flow_label) | HAS(sl) | HAS(hop_limit))
#define ANY_FULL (JOIN_FULL | JOIN_SEND_ONLY_FULL)

#define IPV4_SIGNATURE 0x401b
#define IPV6_SIGNATURE 0x601b

/* IPoIB's, in the default partition (RFC 4391), with the MTU and rate that OpenSM gives it. */
static const struct member_record broadcast = {
	.mgid.s6_addr = { 0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, [12] = 0xff, 0xff, 0xff, 0xff },
	.qkey = 0xb1b,
	.mlid = FIRST_MULTICAST_LID,
	.mtu = IBV_MTU_2048,
	.pkey = DEFAULT_PKEY,
	.rate = IBV_RATE_10_GBPS,
};

struct sa_member {
	struct list node;
	struct subnet_node *port;
	uint8_t join_state;
};

struct sa_group {
	struct list node;
	struct hashmap_node by_mgid;
	struct member_record record;
	struct list members;
};

static struct sa_group *find_group(struct sa *sa, const struct in6_addr *mgid)
{
	return hashmap_find(&sa->groups_by_mgid, gid_key(mgid), struct sa_group, by_mgid);
}

static struct sa_group **mlid_slot(struct sa *sa, uint16_t mlid)
{
	return &sa->groups_by_mlid[mlid - FIRST_MULTICAST_LID];
}

const struct member_record *sa_group_record(struct sa *sa, const struct in6_addr *mgid,
					    uint16_t mlid)
{
	const struct sa_group *group = mgid ? find_group(sa, mgid) : *mlid_slot(sa, mlid);

	return group ? &group->record : NULL;
}

static struct sa_member *find_member(const struct sa_group *group, const struct subnet_node *port)
{
	list_for_each(member, &group->members, struct sa_member, node) {
		if (member->port == port)
			return member;
	}
	return NULL;
}

struct branch {
	struct walk walk;
	uint16_t mlid;
};

static void mark(const struct subnet_port *port, uint16_t mlid)
{
	if (port->node->forwarding)
		port->node->forwarding->multicast[mlid - FIRST_MULTICAST_LID][port->number / 16] |=
			1U << port->number % 16;
}

static void mark_cable(struct walk *walk, struct subnet_port *port)
{
	uint16_t mlid = container_of(walk, struct branch, walk)->mlid;

	mark(port, mlid);
	mark(port->peer, mlid);
}

/* The ways from all members to one switch make a tree. */
static void route_group(struct subnet *subnet, const struct sa_group *group)
{
	struct branch branch = { .walk.visit = mark_cable, .mlid = group->record.mlid };
	const struct subnet_node *root = NULL;

	if (subnet->other_managers)
		return;
	for (uint32_t i = 0; i < subnet->switch_count; i++)
		memset(subnet->switches[i]
			       ->forwarding->multicast[branch.mlid - FIRST_MULTICAST_LID],
		       0, sizeof(uint16_t[MASK_POSITIONS]));
	list_for_each(member, &group->members, struct sa_member, node) {
		const struct subnet_port *end = member->port->end;

		if (!root)
			root = end->peer ? end->peer->node : member->port;
		route_by_lid(&branch.walk, member->port, node_lid(root));
	}
}

void sa_route_groups(struct subnet *subnet)
{
	list_for_each(group, &subnet->sa->groups, struct sa_group, node)
		route_group(subnet, group);
}

/* LIDs go round, so that a sender to a group that has gone does not reach a new one. */
static uint16_t choose_mlid(struct sa *sa, uint16_t wanted)
{
	if (lid_is_multicast(wanted) && !*mlid_slot(sa, wanted))
		return wanted;
	do
		sa->last_mlid = (sa->last_mlid + 1) % MULTICAST_LIDS;
	while (sa->groups_by_mlid[sa->last_mlid]);
	return (uint16_t)(FIRST_MULTICAST_LID + sa->last_mlid);
}

static struct sa_group *create_group(struct sa *sa, const struct member_record *wanted)
{
	struct sa_group *group =
		sa->groups_by_mgid.count < MULTICAST_LIDS ? calloc(1, sizeof(*group)) : NULL;
	struct member_record *record;

	if (!group)
		return NULL;
	record = &group->record;
	*record = *wanted;
	record->mlid = choose_mlid(sa, wanted->mlid);
	record->scope = record->mgid.s6_addr[1] & 0xf;
	record->packet_life = PACKET_LIFE;
	record->mtu_selector = record->rate_selector = record->packet_life_selector =
		PATH_SELECTOR_EXACTLY;
	list_init(&group->members);
	list_append(&sa->groups, &group->node);
	hashmap_add(&sa->groups_by_mgid, &group->by_mgid, gid_key(&record->mgid));
	*mlid_slot(sa, record->mlid) = group;
	return group;
}

static void empty_group(struct subnet *subnet, struct sa_group *group, bool keeps_broadcast)
{
	struct list members;

	list_init(&members);
	list_splice(&members, &group->members);
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it takes the list for one with a loop. */
	list_for_each_safe(member, &members, struct sa_member, node)
		free(member);
	route_group(subnet, group);
	if (keeps_broadcast && group->record.mlid == broadcast.mlid)
		return;
	*mlid_slot(subnet->sa, group->record.mlid) = NULL;
	hashmap_remove(&subnet->sa->groups_by_mgid, &group->by_mgid);
	list_remove(&group->node);
	free(group);
}

int sa_groups_init(struct subnet *subnet)
{
	return create_group(subnet->sa, &broadcast) ? 0 : -ENOMEM;
}

void sa_groups_clear(struct subnet *subnet, bool keeps_broadcast)
{
	list_for_each_safe(group, &subnet->sa->groups, struct sa_group, node)
		empty_group(subnet, group, keeps_broadcast);
}

static void encode(const struct sa_group *group, const struct sa_member *member,
		   uint8_t wire[MAX_RECORD_SIZE])
{
	struct member_record record = group->record;

	if (member) {
		record.port_gid = node_gid(member->port);
		record.join_state = member->join_state;
	}
	memset(wire, 0, MAX_RECORD_SIZE);
	member_record_encode(&record, wire);
}

/* Narrows the MTU and the rate of @record to what the query wishes, or returns false. */
static bool grant_wishes(const struct sa_call *call, struct member_record *record)
{
	const struct member_record query = member_record_decode(call->query);
	uint64_t has = call->components;

	record->mtu = sa_choose_mtu((struct sa_selection){ has & HAS(mtu), has & HAS(mtu_selector),
							   query.mtu_selector, query.mtu },
				    record->mtu);
	record->rate =
		sa_choose_rate((struct sa_selection){ has & HAS(rate), has & HAS(rate_selector),
						      query.rate_selector, query.rate },
			       record->rate);
	return record->mtu && record->rate;
}

/* Whether the group has what the query wishes, and the query's values in @components. */
static bool suits(const struct sa_call *call, const struct sa_group *group, uint64_t components)
{
	uint16_t pkey = member_record_decode(call->query).pkey;
	struct member_record granted = group->record;
	uint8_t wire[MAX_RECORD_SIZE];

	encode(group, NULL, wire);
	components &= call->components;
	return mad_layout_matches(member_record_layout(), call->query, wire, &components) &&
	       (!(call->components & HAS(pkey)) ||
		pkey_partition(pkey) == pkey_partition(granted.pkey)) &&
	       grant_wishes(call, &granted) && granted.mtu == group->record.mtu &&
	       granted.rate == group->record.rate;
}

/* As with OpenSM, members are listed only for a query that has an SM_Key or names a port. */
void sa_find_members(struct sa_call *call)
{
	const struct member_record query = member_record_decode(call->query);
	const struct subnet_node *port = node_by_gid(call->subnet, &query.port_gid);
	bool names_port = call->components & HAS(port_gid);
	uint8_t record[MAX_RECORD_SIZE];

	list_for_each(group, &call->sa->groups, struct sa_group, node) {
		if (!suits(call, group, FIXED | HAS(mgid) | HAS(mlid) | HAS(scope)))
			continue;
		if (!names_port && (!call->sm_key || list_empty(&group->members))) {
			encode(group, NULL, record);
			sa_add(call, record);
			continue;
		}
		list_for_each(member, &group->members, struct sa_member, node) {
			encode(group, member, record);
			if (!names_port || member->port == port)
				sa_add(call, record);
		}
	}
}

static struct in6_addr unused_mgid(struct sa *sa)
{
	uint64_t number = sa->last_mlid;
	struct in6_addr mgid;

	store_be64(mgid.s6_addr, ASSIGNED_MGID_PREFIX);
	do
		store_be64(mgid.s6_addr + 8, ++number);
	while (find_group(sa, &mgid));
	return mgid;
}

/* Unless its creator says otherwise, every host can join a group, and IPoIB's are all alike. */
static void set_limits(const struct sa_call *call, struct member_record *record)
{
	uint16_t signature = load_be16(record->mgid.s6_addr + 2);
	bool is_ipoib = signature == IPV4_SIGNATURE || signature == IPV6_SIGNATURE;
	uint32_t mtu = IBV_MTU_4096, rate = UINT32_MAX;

	for_each_node(node, call->subnet) {
		mtu = min_u32(mtu, node->end->info.mtu_cap);
		rate = min_u32(rate, node->end->rate);
	}
	if (!(call->components & HAS(mtu)))
		record->mtu = is_ipoib ? broadcast.mtu : (uint8_t)mtu;
	if (!(call->components & HAS(rate)))
		record->rate = is_ipoib ? broadcast.rate : sa_rate_code(rate);
}

/* Only the SA makes up link-local MGIDs with its own signature, and three of the flags are
 * reserved. */
static bool may_be_chosen(const struct in6_addr *mgid)
{
	uint16_t signature = load_be16(mgid->s6_addr + 2);
	uint8_t flags = mgid->s6_addr[1] >> 4;

	return IN6_IS_ADDR_MULTICAST(mgid) && flags <= 1 &&
	       !(signature == (uint16_t)(ASSIGNED_MGID_PREFIX >> 32) &&
		 IN6_IS_ADDR_MC_LINKLOCAL(mgid));
}

static uint16_t found_group(struct sa_call *call, const struct member_record *query,
			    const struct subnet_node *port, struct sa_group **group)
{
	struct member_record record = {
		.mgid = query->mgid,
		.qkey = query->qkey,
		.mlid = query->mlid,
		.mtu = port->end->info.mtu_cap,
		.traffic_class = query->traffic_class,
		.pkey = query->pkey | PKEY_FULL_MEMBER,
		.rate = sa_rate_code(port->end->rate),
		.sl = query->sl,
		.flow_label = query->flow_label,
		.hop_limit = call->components & HAS(hop_limit) ? query->hop_limit : 0,
	};

	if (!(query->join_state & ANY_FULL))
		return STATUS_SA_INVALID;
	if ((call->components & NEEDED_TO_CREATE) != NEEDED_TO_CREATE)
		return STATUS_SA_TOO_FEW_COMPONENTS;
	if (IN6_IS_ADDR_UNSPECIFIED(&record.mgid))
		record.mgid = unused_mgid(call->sa);
	else if (!may_be_chosen(&record.mgid))
		return STATUS_SA_INVALID;
	set_limits(call, &record);
	if (node_match_pkey(port, record.pkey) < 0 || !grant_wishes(call, &record))
		return STATUS_SA_INVALID;
	*group = create_group(call->sa, &record);
	return *group ? 0 : STATUS_SA_NO_RESOURCES;
}

static void drop_if_deserted(struct subnet *subnet, struct sa_group *group)
{
	list_for_each(member, &group->members, struct sa_member, node) {
		if (member->join_state & ANY_FULL)
			return;
	}
	if (group->record.mlid != broadcast.mlid)
		empty_group(subnet, group, true);
}

static uint16_t admit(struct sa_call *call, struct sa_group *group, struct subnet_node *port,
		      uint8_t join_state)
{
	struct sa_member *member = find_member(group, port);
	uint8_t record[MAX_RECORD_SIZE];

	if (!member) {
		member = calloc(1, sizeof(*member));
		if (!member) {
			drop_if_deserted(call->subnet, group);
			return STATUS_SA_NO_RESOURCES;
		}
		member->port = port;
		list_append(&group->members, &member->node);
		route_group(call->subnet, group);
	}
	member->join_state |= join_state;
	encode(group, member, record);
	sa_add(call, record);
	return call->status;
}

/* Returns the port that the query is about, or sets the status. */
static struct subnet_node *find_port(struct sa_call *call, const struct member_record *query)
{
	struct subnet_node *port = node_by_gid(call->subnet, &query->port_gid);

	if ((call->components & NEEDED_TO_JOIN) != NEEDED_TO_JOIN)
		call->status = STATUS_SA_TOO_FEW_COMPONENTS;
	else if (!port)
		call->status = STATUS_SA_INVALID_GID;
	else if (!query->join_state)
		call->status = STATUS_SA_INVALID;
	return call->status ? NULL : port;
}

void sa_join(struct sa_call *call)
{
	const struct member_record query = member_record_decode(call->query);
	struct subnet_node *port = find_port(call, &query);
	struct sa_group *group = find_group(call->sa, &query.mgid);

	if (!port)
		return;
	if (!group)
		call->status = found_group(call, &query, port, &group);
	else if (!suits(call, group, FIXED) || node_match_pkey(port, group->record.pkey) < 0)
		call->status = STATUS_SA_INVALID;
	if (!call->status)
		call->status = admit(call, group, port, query.join_state);
}

void sa_leave(struct sa_call *call)
{
	const struct member_record query = member_record_decode(call->query);
	struct subnet_node *port = find_port(call, &query);
	struct sa_group *group = find_group(call->sa, &query.mgid);
	struct sa_member *member = group ? find_member(group, port) : NULL;
	uint8_t record[MAX_RECORD_SIZE];

	if (!port)
		return;
	if (!member || query.join_state & ~member->join_state) {
		call->status = STATUS_SA_INVALID;
		return;
	}
	member->join_state &= ~query.join_state;
	/* As from OpenSM, the answer has what remains of the membership. */
	encode(group, member, record);
	sa_add(call, record);
	if (member->join_state)
		member = NULL;
	else
		list_remove(&member->node);
	route_group(call->subnet, group);
	drop_if_deserted(call->subnet, group);
	free(member);
}
