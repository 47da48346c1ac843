/* What the files of the IPoIB core share. */
#pragma once

#include "ipoib/ipoib.h"

/* What has not been used for this long is forgotten. */
#define IDLE_NS (60 * NS_PER_S)
#define RETRY_NS NS_PER_S

struct target;

/* Both may free the target. */
struct target_kind {
	void (*take_answer)(struct ipoib *ipoib, struct target *target, uint16_t status,
			    const uint8_t *record);
	void (*time_out)(struct ipoib *ipoib, struct target *target);
};

/* A neighbour or a group: somewhere to send to, once the administrator has given the route. */
struct target {
	const struct target_kind *kind;
	struct in6_addr address; /* An IP address, or an MGID. */
	struct hashmap_node by_address;
	struct list by_use;
	uint64_t used_ns;

	struct hashmap_node by_transaction; /* While a question is out. */
	unsigned int tries;
	struct deadline timer;

	bool has_route;
	struct ipoib_route route;
	uint64_t confirmed_ns;
	struct list queue;
	size_t queued;
};

struct question {
	uint8_t method;
	uint16_t attribute;
	uint64_t components;
	uint8_t record[MAD_SIZE - SA_DATA_OFFSET];
};

/* target.c */

struct target *target_find(struct ipoib_table *table, const struct in6_addr *address);
/* Returns @size zeroed bytes that start with the target, or NULL. */
struct target *target_create(struct ipoib *ipoib, struct ipoib_table *table,
			     const struct target_kind *kind, const struct in6_addr *address,
			     size_t size);
void target_destroy(struct ipoib *ipoib, struct ipoib_table *table, struct target *target);
void target_touch(const struct ipoib *ipoib, struct ipoib_table *table, struct target *target);
void target_wake_at(struct ipoib *ipoib, struct target *target, uint64_t at_ns);

/* Sends the packet, or keeps a copy until there is a route. */
void target_send(struct ipoib *ipoib, struct target *target, uint16_t type, const uint8_t *packet,
		 size_t size);
/* Empties the queue into @take, which gets the packets in order and may queue them elsewhere. */
void target_drain(struct ipoib *ipoib, struct target *target,
		  void (*take)(struct ipoib *ipoib, struct target *target, uint16_t type,
			       const uint8_t *packet, size_t size));
void target_set_route(struct ipoib *ipoib, struct target *target, const struct ipoib_route *route);

/* Each try waits longer for its answer. With no @target, nobody waits for one. */
void target_ask(struct ipoib *ipoib, struct target *target, const struct question *question);
void target_end_question(struct ipoib *ipoib, struct target *target);

static inline bool target_is_asking(const struct target *target)
{
	return hashmap_linked(&target->by_transaction);
}

/* group.c */

/* Joins and leaves, as the link and the host's addresses and memberships demand. */
void groups_follow_host(struct ipoib *ipoib);
/* Tells the administrator only if @leaves. */
void groups_forget(struct ipoib *ipoib, bool leaves);
void group_send(struct ipoib *ipoib, const struct in6_addr *group, uint16_t type,
		const uint8_t *packet, size_t size);

/* neighbour.c */

void neighbours_forget(struct ipoib *ipoib);
void neighbour_send(struct ipoib *ipoib, const struct in6_addr *address, uint16_t type,
		    const uint8_t *packet, size_t size);
void neighbours_hear(struct ipoib *ipoib, const struct solicitation *message, uint16_t slid);
void neighbours_announce(struct ipoib *ipoib);

#define ANNOUNCEMENTS 2

static inline void neighbours_plan_announcement(struct ipoib *ipoib)
{
	ipoib->announcements_left = ANNOUNCEMENTS;
	deadline_set(&ipoib->timers, &ipoib->announcement, ipoib->now_ns);
}
