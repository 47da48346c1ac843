/*
 * One IPoIB interface in datagram mode (RFC 4391): its groups, its neighbours and their paths. It
 * makes no system call and reads no clock. Its owner supplies packets, the administrator's answers
 * and the time, and gets the rest through the ops, none of which may call back in here.
 */
#pragma once

#include "base/deadlines.h"
#include "base/hashmap.h"
#include "base/list.h"
#include "wire/ipoib.h"
#include "wire/mgmt.h"

#define IPOIB_MAX_ADDRESSES 32
#define IPOIB_MAX_MEMBERSHIPS 512
/* Beyond these, the one that has been idle for longest is forgotten. */
#define IPOIB_MAX_NEIGHBOURS 4096
#define IPOIB_MAX_GROUPS 1024
/* Packets that wait for one neighbour or group, and for all. The oldest of a full queue is lost. */
#define IPOIB_QUEUE_PACKETS 64
#define IPOIB_TOTAL_PACKETS 4096

struct ipoib;

/* Where a datagram goes. With an MGID it has a GRH, and the last three are for that. */
struct ipoib_route {
	uint32_t qpn;
	uint16_t lid;
	uint8_t sl;
	uint8_t rate;
	struct in6_addr mgid;
	uint32_t flow_label;
	uint8_t traffic_class;
	uint8_t hop_limit;
};

struct ipoib_ops {
	void (*send)(struct ipoib *ipoib, const struct ipoib_route *route, uint16_t type,
		     const uint8_t *packet, size_t size);
	/* Hands a packet to the host's IP stack. */
	void (*deliver)(struct ipoib *ipoib, const uint8_t *packet, size_t size);
	/* Sends a request to the subnet administrator. A later answer is of no use. */
	void (*ask)(struct ipoib *ipoib, const struct mad *request, uint64_t timeout_ns);
	/* Starts or stops the QP's reception of a group. */
	void (*attach)(struct ipoib *ipoib, const struct ipoib_route *group, bool is_attached);
	/* The broadcast group has been joined, and `link` has the Q_Key and the MTU to use. */
	void (*link_up)(struct ipoib *ipoib);
	/* The gateway or @destination itself, or 255.255.255.255 for a subnet's broadcast address.
	 */
	struct in6_addr (*next_hop)(struct ipoib *ipoib, const struct in6_addr *destination);
};

struct ipoib_table {
	struct hashmap by_address;
	struct list by_use; /* The one that has been idle for longest is first. */
};

struct ipoib {
	const struct ipoib_ops *ops;
	uint16_t pkey;
	uint64_t now_ns;

	/* The owner may read these. */
	struct ipoib_address self; /* With a QP number of 0 while the port is down. */
	bool is_up;
	struct member_record link; /* The broadcast group, once `is_up`. */
	uint16_t refusal; /* The status with which the administrator last refused that, or 0. */
	uint64_t drops;

	struct ipoib_prefix addresses[IPOIB_MAX_ADDRESSES];
	size_t address_count;
	struct in6_addr memberships[IPOIB_MAX_MEMBERSHIPS];
	size_t membership_count;
	struct deadline announcement;
	unsigned int announcements_left;

	struct ipoib_table neighbours;
	struct ipoib_table groups;
	struct hashmap questions; /* By transaction. */
	uint32_t last_transaction;
	struct deadlines timers;
	size_t queued;
};

void ipoib_init(struct ipoib *ipoib, const struct ipoib_ops *ops, uint16_t pkey);

/*
 * The port is active, or what its manager had said may no longer hold. Forgets all that, and joins
 * the groups again.
 */
void ipoib_start(struct ipoib *ipoib, const struct ipoib_address *self, uint64_t now_ns);
/* The port is down. This frees all memory, too. */
void ipoib_stop(struct ipoib *ipoib);
/* The same for an interface that is ending: it leaves its groups first. */
void ipoib_leave(struct ipoib *ipoib);

/* The host's addresses and IP groups on this interface. Any beyond the limits are ignored. */
void ipoib_set_addresses(struct ipoib *ipoib, const struct ipoib_prefix *addresses, size_t count,
			 uint64_t now_ns);
void ipoib_set_memberships(struct ipoib *ipoib, const struct in6_addr *groups, size_t count,
			   uint64_t now_ns);

/* These three take any bytes: from the host, from the QP at @slid, and from the administrator. */
void ipoib_transmit(struct ipoib *ipoib, const uint8_t *packet, size_t size, uint64_t now_ns);
void ipoib_receive(struct ipoib *ipoib, uint16_t slid, const uint8_t *datagram, size_t size,
		   uint64_t now_ns);
void ipoib_take_answer(struct ipoib *ipoib, const struct mad *answer, uint64_t now_ns);

/* Runs the timers that are due, and returns the next deadline, which may be NEVER. */
uint64_t ipoib_tick(struct ipoib *ipoib, uint64_t now_ns);

/* Whether the link is up, and each group that the host belongs to has had an answer. */
bool ipoib_is_settled(const struct ipoib *ipoib);

/* Of an IP packet. Valid once `is_up`. */
static inline size_t ipoib_mtu(const struct ipoib *ipoib)
{
	return ((size_t)128 << ipoib->link.mtu) - IPOIB_HEADER_SIZE;
}
