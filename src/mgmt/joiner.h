/*
 * A host's memberships of multicast groups, as its kernel would keep them for rdma_cm. It asks
 * whichever administrator the port points to, once for all its users of a group, and asks again
 * when another manager takes over.
 */
#pragma once

#include "mgmt/subnet.h"

struct join {
	struct list node;
	struct membership *membership;
	bool is_answered;
	/*
	 * Called from subnet_run() with the group, or with a negative errno. After a success it may
	 * be called once more, with -ENETRESET, if the group has gone or has another LID.
	 */
	void (*report)(struct join *join, int error, const struct member_record *group);
};

/*
 * Takes the MGID, which may be all zeroes for a new group, the Q_Key and the P_Key from @wanted.
 * The caller has set `report`. Returns -ENOMEM or 0.
 */
int join_start(struct join *join, struct subnet_node *host, const struct member_record *wanted);
/* Follows join_start(), whatever came of it. */
void join_end(struct join *join);

/* Has the host's clients, and the joiner among them, join their groups again. */
void host_reregister(struct subnet_node *host);
void joiner_destroy(struct subnet_node *host);
