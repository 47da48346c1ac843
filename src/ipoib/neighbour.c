/* Unicast: from an IP address to a QP and a GID, and from that GID to a path (RFC 4391, 9). */
#include <string.h>

#include "ipoib/internal.h"
#include "wire/cm_ip.h"
#include "wire/mad_path.h"
#include "wire/packet.h"
#include "wire/pkey.h"
#include "wire/port.h"

#define TRIES 3
/* A neighbour may come back with another QP, so one in use is asked again after this long. */
#define REACHABLE_NS (15 * NS_PER_S)

struct neighbour {
	struct target target;
	struct ipoib_address link; /* With a QP number of 0 until it is known. */
	bool is_solicited; /* We wait to hear from it. Else any question is to the administrator. */
};

static const struct target_kind neighbour_kind;

static struct neighbour *to_neighbour(struct target *target)
{
	return (struct neighbour *)target;
}

static bool is_own(const struct ipoib *ipoib, const struct in6_addr *address)
{
	for (size_t i = 0; i < ipoib->address_count; i++) {
		if (IN6_ARE_ADDR_EQUAL(&ipoib->addresses[i].address, address))
			return true;
	}
	return false;
}

static struct in6_addr choose_source(const struct ipoib *ipoib, const struct in6_addr *peer)
{
	const struct ipoib_prefix *own =
		ipoib_choose_prefix(ipoib->addresses, ipoib->address_count, peer);

	if (own)
		return own->address;
	return IN6_IS_ADDR_V4MAPPED(peer) ? ipv4_mapped(0) : in6addr_any;
}

static void say(struct ipoib *ipoib, struct solicitation message, const struct in6_addr *to,
		bool is_group)
{
	uint8_t packet[SOLICITATION_MAX_SIZE];
	uint16_t type;
	size_t size;

	message.sender_link = ipoib->self;
	size = solicitation_encode(packet, &type, &message);
	(is_group ? group_send : neighbour_send)(ipoib, to, type, packet, size);
}

static void solicit(struct ipoib *ipoib, struct neighbour *neighbour)
{
	struct target *target = &neighbour->target;
	const struct in6_addr group = ip_solicited_group(&target->address);
	const struct solicitation question = { .sender = choose_source(ipoib, &target->address),
					       .target = target->address };

	neighbour->is_solicited = true;
	target->tries++;
	target_wake_at(ipoib, target, ipoib->now_ns + RETRY_NS);
	say(ipoib, question, &group, true);
}

static void ask_for_path(struct ipoib *ipoib, struct neighbour *neighbour)
{
	struct question question = {
		.method = METHOD_GET,
		.attribute = SA_PATH_RECORD,
		.components = PATH_HAS_DGID | PATH_HAS_SGID | PATH_HAS_COUNT | PATH_HAS_PKEY,
	};
	const struct path_record wanted = {
		.dgid = neighbour->link.gid,
		.sgid = ipoib->self.gid,
		.pkey = ipoib->pkey | PKEY_FULL_MEMBER,
		.path_count = 1,
	};

	path_record_encode(&wanted, question.record);
	target_ask(ipoib, &neighbour->target, &question);
}

static struct neighbour *create(struct ipoib *ipoib, const struct in6_addr *address)
{
	struct ipoib_table *table = &ipoib->neighbours;

	if (table->by_address.count >= IPOIB_MAX_NEIGHBOURS)
		target_destroy(ipoib, table, list_first(&table->by_use, struct target, by_use));
	return to_neighbour(
		target_create(ipoib, table, &neighbour_kind, address, sizeof(struct neighbour)));
}

void neighbour_send(struct ipoib *ipoib, const struct in6_addr *address, uint16_t type,
		    const uint8_t *packet, size_t size)
{
	struct neighbour *neighbour = to_neighbour(target_find(&ipoib->neighbours, address));
	struct target *target;

	if (!neighbour && !(neighbour = create(ipoib, address))) {
		ipoib->drops++;
		return;
	}
	target = &neighbour->target;
	target_touch(ipoib, &ipoib->neighbours, target);
	target_send(ipoib, target, type, packet, size);
	if (!neighbour->is_solicited && !target_is_asking(target) &&
	    (!target->has_route || ipoib->now_ns >= target->confirmed_ns + REACHABLE_NS))
		solicit(ipoib, neighbour);
}

/* A packet from another LID than the path's shows that the path is out of date. */
static void learn(struct ipoib *ipoib, struct neighbour *neighbour,
		  const struct ipoib_address *link, uint16_t slid)
{
	struct target *target = &neighbour->target;
	bool is_same_port =
		neighbour->link.qpn && IN6_ARE_ADDR_EQUAL(&neighbour->link.gid, &link->gid);

	neighbour->link = *link;
	neighbour->is_solicited = false;
	target->confirmed_ns = ipoib->now_ns;
	target->route.qpn = link->qpn;
	if (is_same_port && target_is_asking(target))
		return;
	target->tries = 0;
	if (!is_same_port || !target->has_route || target->route.lid != slid) {
		target->has_route = false;
		ask_for_path(ipoib, neighbour);
	}
}

static void answer(struct ipoib *ipoib, const struct solicitation *question)
{
	const struct in6_addr everyone = ip_everyone(&question->target);
	bool is_probe = ip_is_unspecified(&question->sender);
	const struct solicitation reply = {
		.is_answer = true,
		.sender = question->target,
		.target = IN6_IS_ADDR_UNSPECIFIED(&question->sender) ? everyone : question->sender,
		.target_link = question->sender_link,
	};

	say(ipoib, reply, is_probe ? &everyone : &question->sender, is_probe);
}

void neighbours_hear(struct ipoib *ipoib, const struct solicitation *message, uint16_t slid)
{
	struct neighbour *known = to_neighbour(target_find(&ipoib->neighbours, &message->sender));
	bool is_for_us = !message->is_answer && is_own(ipoib, &message->target);
	uint32_t qpn = message->sender_link.qpn;

	/* Two hosts with one address would answer each other's announcements. */
	if (is_own(ipoib, &message->sender))
		return;
	if (qpn > GSI_QPN && qpn != MULTICAST_QPN && !ip_is_unspecified(&message->sender)) {
		if (!known && is_for_us)
			known = create(ipoib, &message->sender);
		if (known)
			learn(ipoib, known, &message->sender_link, slid);
	}
	if (is_for_us)
		answer(ipoib, message);
}

/* In ARP that is a question about oneself, and in IPv6 an answer to all. */
void neighbours_announce(struct ipoib *ipoib)
{
	for (size_t i = 0; i < ipoib->address_count; i++) {
		const struct in6_addr *own = &ipoib->addresses[i].address;
		const struct in6_addr everyone = ip_everyone(own);
		bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(own);

		say(ipoib,
		    (struct solicitation){ .is_answer = !is_ipv4,
					   .sender = *own,
					   .target = is_ipv4 ? *own : everyone },
		    &everyone, true);
	}
	if (--ipoib->announcements_left)
		deadline_set(&ipoib->timers, &ipoib->announcement, ipoib->now_ns + RETRY_NS);
}

void neighbours_forget(struct ipoib *ipoib)
{
	list_for_each_safe(target, &ipoib->neighbours.by_use, struct target, by_use)
		target_destroy(ipoib, &ipoib->neighbours, target);
	hashmap_clear(&ipoib->neighbours.by_address);
}

static void bounce(struct ipoib *ipoib, struct target *target, uint16_t type, const uint8_t *packet,
		   size_t size)
{
	uint8_t error[UNREACHABLE_MAX_SIZE];
	size_t error_size = ip_encode_unreachable(error, packet, size);

	ipoib->drops++;
	if (error_size)
		ipoib->ops->deliver(ipoib, error, error_size);
}

static void give_up(struct ipoib *ipoib, struct target *target)
{
	target_drain(ipoib, target, bounce);
	target_destroy(ipoib, &ipoib->neighbours, target);
}

/* After a refusal, the question's timer brings another try: a manager may be in mid-sweep. */
static void take_answer(struct ipoib *ipoib, struct target *target, uint16_t status,
			const uint8_t *wire)
{
	struct path_record path;

	path_record_decode(&path, wire);
	if (!status && path.dlid && path.dlid < FIRST_MULTICAST_LID)
		target_set_route(ipoib, target,
				 &(struct ipoib_route){ .qpn = to_neighbour(target)->link.qpn,
							.lid = path.dlid,
							.sl = path.sl,
							.rate = path.rate });
}

static void time_out(struct ipoib *ipoib, struct target *target)
{
	struct neighbour *neighbour = to_neighbour(target);

	if (target->has_route && !neighbour->is_solicited) {
		if (ipoib->now_ns >= target->used_ns + IDLE_NS)
			target_destroy(ipoib, &ipoib->neighbours, target);
		else
			target_wake_at(ipoib, target, target->used_ns + IDLE_NS);
	} else if (target->tries >= TRIES) {
		give_up(ipoib, target);
	} else if (neighbour->is_solicited) {
		solicit(ipoib, neighbour);
	} else {
		ask_for_path(ipoib, neighbour);
	}
}

static const struct target_kind neighbour_kind = { take_answer, time_out };
