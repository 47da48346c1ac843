#include <string.h>

#include "base/bytes.h"
#include "ipoib/internal.h"

void ipoib_init(struct ipoib *ipoib, const struct ipoib_ops *ops, uint16_t pkey)
{
	*ipoib = (struct ipoib){ .ops = ops, .pkey = pkey };
	list_init(&ipoib->neighbours.by_use);
	list_init(&ipoib->groups.by_use);
}

void ipoib_stop(struct ipoib *ipoib)
{
	neighbours_forget(ipoib);
	groups_forget(ipoib, false);
	hashmap_clear(&ipoib->questions);
	deadline_cancel(&ipoib->timers, &ipoib->announcement);
	ipoib->is_up = false;
	ipoib->self.qpn = 0;
}

void ipoib_leave(struct ipoib *ipoib)
{
	groups_forget(ipoib, true);
	ipoib_stop(ipoib);
}

void ipoib_start(struct ipoib *ipoib, const struct ipoib_address *self, uint64_t now_ns)
{
	ipoib_stop(ipoib);
	ipoib->now_ns = now_ns;
	ipoib->self = *self;
	groups_follow_host(ipoib);
}

void ipoib_set_addresses(struct ipoib *ipoib, const struct ipoib_prefix *addresses, size_t count,
			 uint64_t now_ns)
{
	count = min_u64(count, IPOIB_MAX_ADDRESSES);
	if (count == ipoib->address_count &&
	    !memcmp(ipoib->addresses, addresses, count * sizeof(*addresses)))
		return;
	ipoib->now_ns = now_ns;
	ipoib->address_count = count;
	memcpy(ipoib->addresses, addresses, count * sizeof(*addresses));
	groups_follow_host(ipoib);
	if (ipoib->is_up)
		neighbours_plan_announcement(ipoib);
}

void ipoib_set_memberships(struct ipoib *ipoib, const struct in6_addr *groups, size_t count,
			   uint64_t now_ns)
{
	ipoib->now_ns = now_ns;
	ipoib->membership_count = min_u64(count, IPOIB_MAX_MEMBERSHIPS);
	memcpy(ipoib->memberships, groups, ipoib->membership_count * sizeof(*groups));
	groups_follow_host(ipoib);
}

static bool is_for_many(const struct in6_addr *address)
{
	const struct in6_addr everyone = ip_everyone(address);

	return ip_is_multicast(address) || IN6_ARE_ADDR_EQUAL(address, &everyone);
}

void ipoib_transmit(struct ipoib *ipoib, const uint8_t *packet, size_t size, uint64_t now_ns)
{
	struct ip_summary ip;
	struct in6_addr hop;

	ipoib->now_ns = now_ns;
	if (!ipoib->is_up || size > ipoib_mtu(ipoib) || !ip_decode(&ip, packet, size)) {
		ipoib->drops++;
		return;
	}
	hop = is_for_many(&ip.destination) ? ip.destination :
					     ipoib->ops->next_hop(ipoib, &ip.destination);
	(is_for_many(&hop) ? group_send : neighbour_send)(ipoib, &hop, ip.type, packet, size);
}

void ipoib_receive(struct ipoib *ipoib, uint16_t slid, const uint8_t *datagram, size_t size,
		   uint64_t now_ns)
{
	enum solicitation_verdict verdict = SOLICITATION_MALFORMED;
	struct solicitation message;

	ipoib->now_ns = now_ns;
	if (ipoib->is_up && size >= IPOIB_HEADER_SIZE)
		verdict =
			solicitation_decode(&message, load_be16(datagram),
					    datagram + IPOIB_HEADER_SIZE, size - IPOIB_HEADER_SIZE);
	if (verdict == SOLICITATION_NONE)
		ipoib->ops->deliver(ipoib, datagram + IPOIB_HEADER_SIZE, size - IPOIB_HEADER_SIZE);
	else if (verdict == SOLICITATION_VALID)
		neighbours_hear(ipoib, &message, slid);
	else
		ipoib->drops++;
}

void ipoib_take_answer(struct ipoib *ipoib, const struct mad *answer, uint64_t now_ns)
{
	struct mad_header header;
	struct hashmap_key key;
	struct target *target;

	ipoib->now_ns = now_ns;
	mad_header_decode(&header, answer);
	/* The upper half of a transaction's id is the kernel's. */
	key = (struct hashmap_key){ header.attribute, (uint32_t)header.tid };
	target = hashmap_find(&ipoib->questions, key, struct target, by_transaction);
	if (!target || header.mgmt_class != CLASS_SA || !mad_is_response(&header))
		return;
	target_end_question(ipoib, target);
	target->kind->take_answer(ipoib, target, header.status, answer->bytes + SA_DATA_OFFSET);
}

uint64_t ipoib_tick(struct ipoib *ipoib, uint64_t now_ns)
{
	ipoib->now_ns = now_ns;
	while (deadlines_next_ns(&ipoib->timers) <= now_ns) {
		struct deadline *due = ipoib->timers.first;

		deadline_cancel(&ipoib->timers, due);
		if (due == &ipoib->announcement) {
			neighbours_announce(ipoib);
		} else {
			struct target *target = container_of(due, struct target, timer);

			target->kind->time_out(ipoib, target);
		}
	}
	return deadlines_next_ns(&ipoib->timers);
}
