/*
 * The IP multicast groups that a process receives. A socket that is bound to the host's address
 * gets none of their packets, so each group has a socket of its own, which any number of processes
 * may bind.
 */
#pragma once

#include "base/list.h"
#include "link/udp/udp.h"

struct udp_groups {
	struct list all;
	struct guarded_fd epoll; /* Readable while any of them is. Open from the first group on. */
};

void udp_groups_init(struct udp_groups *groups);
/* Closes the descriptors, and keeps the list for udp_groups_reopen(). */
void udp_groups_close(struct udp_groups *groups);
void udp_groups_reopen(struct udp_groups *groups, const struct udp *udp);

int udp_groups_join(struct udp_groups *groups, const struct udp *udp,
		    const struct in6_addr *address);
/* Takes any @address. */
void udp_groups_leave(struct udp_groups *groups, const struct in6_addr *address);

/* Delivers a bounded batch, and returns whether there was anything. */
bool udp_groups_receive(struct udp_groups *groups, struct udp *udp);
