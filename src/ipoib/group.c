/* The groups that the host belongs to, and those that it only sends to (RFC 4391, 5 and 10). */
#include <infiniband/verbs.h>
#include <string.h>

#include "ipoib/internal.h"
#include "wire/cm_ip.h"
#include "wire/mad_path.h"
#include "wire/packet.h"
#include "wire/pkey.h"
#include "wire/port.h"

/*
 * A sender is not told when a group goes, and comes back with another LID. So it asks again while
 * it sends, and after a longer pause it waits for the answer.
 */
#define REFRESH_NS NS_PER_S
#define EXPIRY_NS (3 * NS_PER_S)
#define SENDER_TRIES 3

#define HAS(member) COMPONENT(member_record, member)
#define NAMING (HAS(mgid) | HAS(port_gid) | HAS(join_state))
/* A new group is like the broadcast group. */
#define FOUNDING                                                                              \
	(HAS(qkey) | HAS(mtu_selector) | HAS(mtu) | HAS(traffic_class) | HAS(rate_selector) | \
	 HAS(rate) | HAS(sl) | HAS(flow_label) | HAS(hop_limit))

struct group {
	struct target target;
	bool is_member; /* The host belongs to it. */
	bool is_wanted; /* For groups_follow_host(). */
	bool is_attached;
	bool is_sought; /* The last question was whether it exists. */
	bool is_refused; /* At `confirmed_ns`. */
	uint8_t join_state; /* All that the administrator may have granted. */
};

static const struct target_kind group_kind;

static struct group *to_group(struct target *target)
{
	return (struct group *)target;
}

static struct in6_addr broadcast_mgid(const struct ipoib *ipoib)
{
	const struct in6_addr everyone = ipv4_mapped(INADDR_BROADCAST);

	return ipoib_mgid(&everyone, ipoib->pkey);
}

static bool is_broadcast(const struct ipoib *ipoib, const struct group *group)
{
	const struct in6_addr mgid = broadcast_mgid(ipoib);

	return IN6_ARE_ADDR_EQUAL(&group->target.address, &mgid);
}

static struct question make_question(const struct ipoib *ipoib, const struct group *group,
				     uint8_t method, uint8_t join_state)
{
	struct question question = { method, SA_MEMBER_RECORD, NAMING, { 0 } };
	struct member_record record = { 0 };

	if (method == METHOD_GET)
		question.components = HAS(mgid);
	if (method == METHOD_SET)
		question.components |= HAS(pkey);
	if (method == METHOD_SET && join_state == JOIN_FULL && !is_broadcast(ipoib, group)) {
		question.components |= FOUNDING;
		record = ipoib->link;
		record.mlid = 0;
		record.mtu_selector = record.rate_selector = PATH_SELECTOR_EXACTLY;
	}
	record.mgid = group->target.address;
	record.port_gid = ipoib->self.gid;
	record.pkey = ipoib->pkey | PKEY_FULL_MEMBER;
	record.join_state = join_state;
	member_record_encode(&record, question.record);
	return question;
}

static void join(struct ipoib *ipoib, struct group *group)
{
	uint8_t join_state = group->is_member ? JOIN_FULL : JOIN_SEND_ONLY;
	const struct question question = make_question(ipoib, group, METHOD_SET, join_state);

	if (group->is_member)
		group->join_state |= JOIN_FULL;
	group->is_sought = false;
	target_ask(ipoib, &group->target, &question);
}

/* A sender looks first: a manager takes its joining a group that does not exist for an error. */
static void seek(struct ipoib *ipoib, struct group *group)
{
	const struct question question = make_question(ipoib, group, METHOD_GET, 0);

	group->is_sought = true;
	target_ask(ipoib, &group->target, &question);
}

static void forget(struct ipoib *ipoib, struct group *group, bool leaves)
{
	if (group->is_attached)
		ipoib->ops->attach(ipoib, &group->target.route, false);
	if (leaves && group->join_state) {
		const struct question question =
			make_question(ipoib, group, METHOD_DELETE, group->join_state);

		target_ask(ipoib, NULL, &question);
	}
	target_destroy(ipoib, &ipoib->groups, &group->target);
}

/* Those that the host belongs to are too few to fill the table. */
static void make_room(struct ipoib *ipoib)
{
	list_for_each(target, &ipoib->groups.by_use, struct target, by_use) {
		if (!to_group(target)->is_member && !target->queued) {
			forget(ipoib, to_group(target), true);
			return;
		}
	}
}

static struct group *obtain(struct ipoib *ipoib, const struct in6_addr *mgid, bool is_needed)
{
	struct target *target = target_find(&ipoib->groups, mgid);

	if (!target && ipoib->groups.by_address.count >= IPOIB_MAX_GROUPS)
		make_room(ipoib);
	if (!target && (is_needed || ipoib->groups.by_address.count < IPOIB_MAX_GROUPS))
		target = target_create(ipoib, &ipoib->groups, &group_kind, mgid,
				       sizeof(struct group));
	return to_group(target);
}

static void want(struct ipoib *ipoib, const struct in6_addr *ip)
{
	const struct in6_addr mgid = ipoib_mgid(ip, ipoib->pkey);
	struct group *group = obtain(ipoib, &mgid, true);

	if (!group)
		return;
	group->is_wanted = true;
	if (!group->is_member) {
		group->is_member = true;
		group->is_refused = false;
		group->target.tries = 0;
		join(ipoib, group);
	}
}

void groups_follow_host(struct ipoib *ipoib)
{
	const struct in6_addr everyone = ipv4_mapped(INADDR_BROADCAST);

	if (!ipoib->self.qpn)
		return;
	list_for_each(target, &ipoib->groups.by_use, struct target, by_use)
		to_group(target)->is_wanted = false;
	want(ipoib, &everyone);
	for (size_t i = 0; ipoib->is_up && i < ipoib->address_count; i++) {
		const struct in6_addr all = ip_everyone(&ipoib->addresses[i].address);
		const struct in6_addr solicited = ip_solicited_group(&ipoib->addresses[i].address);

		want(ipoib, &all);
		want(ipoib, &solicited);
	}
	for (size_t i = 0; ipoib->is_up && i < ipoib->membership_count; i++)
		want(ipoib, &ipoib->memberships[i]);
	list_for_each_safe(target, &ipoib->groups.by_use, struct target, by_use) {
		if (to_group(target)->is_member && !to_group(target)->is_wanted)
			forget(ipoib, to_group(target), true);
	}
}

void groups_forget(struct ipoib *ipoib, bool leaves)
{
	list_for_each_safe(target, &ipoib->groups.by_use, struct target, by_use)
		forget(ipoib, to_group(target), leaves);
	hashmap_clear(&ipoib->groups.by_address);
}

bool ipoib_is_settled(const struct ipoib *ipoib)
{
	list_for_each(target, &ipoib->groups.by_use, struct target, by_use) {
		const struct group *group = to_group(target);

		if (group->is_member && !group->is_attached && !group->is_refused)
			return false;
	}
	return ipoib->is_up;
}

/* A packet for a group with no member here may still concern a router, if it may leave the link. */
static bool find_routers(struct in6_addr *routers, const uint8_t *packet, size_t size)
{
	struct ip_summary ip;

	if (!ip_decode(&ip, packet, size))
		return false;
	if (IN6_IS_ADDR_V4MAPPED(&ip.destination)) {
		*routers = ipv4_mapped(htonl(INADDR_ALLRTRS_GROUP));
		return ntohl(ip.destination.s6_addr32[3]) > INADDR_MAX_LOCAL_GROUP;
	}
	*routers = (struct in6_addr){ .s6_addr = { 0xff, 2, [15] = 2 } };
	return (ip.destination.s6_addr[1] & 0xf) > 2;
}

static void divert(struct ipoib *ipoib, struct target *target, uint16_t type, const uint8_t *packet,
		   size_t size);

/* NOLINTNEXTLINE(misc-no-recursion): a packet is diverted once at most. */
static void send_to_mgid(struct ipoib *ipoib, const struct in6_addr *mgid, uint16_t type,
			 const uint8_t *packet, size_t size)
{
	struct group *group = obtain(ipoib, mgid, false);
	struct target *target;
	uint64_t age_ns;

	if (!group) {
		ipoib->drops++;
		return;
	}
	target = &group->target;
	age_ns = ipoib->now_ns - target->confirmed_ns;
	target_touch(ipoib, &ipoib->groups, target);
	if (!group->is_member && !target_is_asking(target) &&
	    (age_ns >= REFRESH_NS || !(target->has_route || group->is_refused))) {
		target->has_route &= age_ns < EXPIRY_NS;
		group->is_refused = false;
		seek(ipoib, group);
	}
	if (group->is_refused)
		divert(ipoib, target, type, packet, size);
	else
		target_send(ipoib, target, type, packet, size);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void divert(struct ipoib *ipoib, struct target *target, uint16_t type, const uint8_t *packet,
		   size_t size)
{
	struct in6_addr routers = in6addr_any;
	bool goes_on = find_routers(&routers, packet, size);
	const struct in6_addr mgid = ipoib_mgid(&routers, ipoib->pkey);

	/* Making room could free @target. */
	if (goes_on && !IN6_ARE_ADDR_EQUAL(&mgid, &target->address) &&
	    (ipoib->groups.by_address.count < IPOIB_MAX_GROUPS ||
	     target_find(&ipoib->groups, &mgid)))
		send_to_mgid(ipoib, &mgid, type, packet, size);
	else
		ipoib->drops++;
}

void group_send(struct ipoib *ipoib, const struct in6_addr *group, uint16_t type,
		const uint8_t *packet, size_t size)
{
	const struct in6_addr mgid = ipoib_mgid(group, ipoib->pkey);

	send_to_mgid(ipoib, &mgid, type, packet, size);
}

/* A member goes on trying, when the timer of its question ends. */
static void take_refusal(struct ipoib *ipoib, struct group *group, uint16_t status)
{
	struct target *target = &group->target;

	if (is_broadcast(ipoib, group))
		ipoib->refusal = status;
	group->is_refused = true;
	group->join_state = 0;
	target->has_route = false;
	target->confirmed_ns = ipoib->now_ns;
	if (!group->is_member)
		target->tries = 0;
	target_drain(ipoib, target, divert);
}

static void raise_link(struct ipoib *ipoib, const struct member_record *record)
{
	ipoib->link = *record;
	ipoib->refusal = 0;
	ipoib->is_up = true;
	ipoib->ops->link_up(ipoib);
	groups_follow_host(ipoib);
	neighbours_plan_announcement(ipoib);
}

static void take_answer(struct ipoib *ipoib, struct target *target, uint16_t status,
			const uint8_t *wire)
{
	const struct member_record record = member_record_decode(wire);
	const struct ipoib_route route = { MULTICAST_QPN,	 record.mlid,	  record.sl,
					   record.rate,		 target->address, record.flow_label,
					   record.traffic_class, record.hop_limit };
	struct group *group = to_group(target);

	if (!status && (!lid_is_multicast(record.mlid) || record.mtu < IBV_MTU_256 ||
			record.mtu > IBV_MTU_4096))
		status = STATUS_BAD_VALUE;
	if (status) {
		take_refusal(ipoib, group, status);
		return;
	}
	/* Also with its old LID it may be a new group, of which we are no member. */
	if (group->is_sought) {
		join(ipoib, group);
		return;
	}
	group->is_refused = false;
	group->join_state |= group->is_member ? JOIN_FULL : JOIN_SEND_ONLY;
	group->is_attached = group->is_member;
	if (group->is_attached)
		ipoib->ops->attach(ipoib, &route, true);
	target_set_route(ipoib, target, &route);
	if (is_broadcast(ipoib, group))
		raise_link(ipoib, &record);
}

static void time_out(struct ipoib *ipoib, struct target *target)
{
	struct group *group = to_group(target);
	bool was_asking = target_is_asking(target);

	if (group->is_attached)
		return;
	if (group->is_member)
		join(ipoib, group);
	else if (was_asking && target->tries < SENDER_TRIES)
		seek(ipoib, group);
	else if (was_asking || ipoib->now_ns >= target->used_ns + IDLE_NS)
		forget(ipoib, group, true);
	else
		target_wake_at(ipoib, target, target->used_ns + IDLE_NS);
}

static const struct target_kind group_kind = { take_answer, time_out };
