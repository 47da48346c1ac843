/*
 * The one interface between transports and whatever carries their packets. Behind it are rings,
 * UDP and the simulator's wire, and links that wrap another to capture or to harm its packets.
 */
#pragma once

#include <infiniband/verbs.h>

#include "wire/packet.h"

struct flow; /* A transport as the links know it. */
struct link;
struct link_lane;
struct udp_frame;

/* A packet on its way down. */
struct departure {
	struct packet packet;
	const struct ibv_ah_attr *address;

	/* reserve() sets these. */
	void *payload;
	void *place; /* The link's own note, for commit(). */
};

/* In place of a process of the fabric. */
#define SENDER_OUTSIDE UINT32_MAX

/* A packet on its way up. The payload may be in memory that its sender can still change. */
struct arrival {
	struct packet packet;
	const uint8_t *payload;

	uint32_t sender; /* A process, or SENDER_OUTSIDE. */
	uint16_t host; /* The port that it has come from. */
	uint16_t slid;
	const struct udp_frame *frame; /* From outside: the packet as it was on the wire. */

	/* If not 0, the request fails with this status: a requester's, or its receive's. */
	enum ibv_wc_status error;
};

/* Calls about a flow take its lane, but for connect() and close(), which take all lanes. */
struct link_ops {
	/*
	 * Finds a place for the payload, which the caller fills in and commits; or else abandons.
	 * Returns false if there is no room now. The flow is then resumed when there may be some.
	 */
	bool (*reserve)(struct link *link, struct flow *flow, struct departure *out);
	void (*commit)(struct link *link, struct flow *flow, const struct departure *out);

	/* Prepares the way to a connection's peer. A peer that does not exist is no error. */
	int (*connect)(struct link *link, struct flow *flow, const struct ibv_qp_attr *attr);
	/* Whether a live peer has yet to take, or to answer, the flow's last request. */
	bool (*answer_may_come)(struct link *link, const struct flow *flow);
	/* For a flow that is ending: hurries the packets that are held, and counts those left. */
	uint32_t (*drain)(struct link *link, struct flow *flow);
	/* Forgets the flow, which may then start afresh. */
	void (*close)(struct link *link, struct flow *flow);

	/* Delivers a bounded batch, and resumes flows. Returns whether anything moved. */
	bool (*receive)(struct link *link, struct link_lane *lane);
	/*
	 * Before the lane is released: sees to it that what was committed arrives, and that a
	 * sleeper hears of what comes. Returns true if that took as long as a system call.
	 */
	bool (*flush)(struct link *link, struct link_lane *lane);
	void (*tick)(struct link *link, struct link_lane *lane, uint64_t now_ns);
};

struct link_user;

/* All that a link calls above itself. */
struct link_user_ops {
	/* Returns false if the packet has to stay where it is, for a pass with all lanes. */
	bool (*deliver)(struct link_user *user, struct arrival *arrival);
	/* Ends a batch of packets, and sends their acknowledgements. */
	void (*follow_up)(struct link_user *user);
	/* Gives a flow a turn at sending. Only receive(), flush() and tick() call this. */
	void (*resume)(struct link_user *user, struct flow *flow);
	/* Asks for a tick() by about @deadline_ns, or with 0 for a receive() soon. */
	void (*wake_by)(struct link_user *user, struct link_lane *lane, uint64_t deadline_ns);
	/* Takes any number, and returns NULL if no QP has it. */
	struct flow *(*find_flow)(struct link_user *user, uint32_t qpn);
};

struct link_user {
	const struct link_user_ops *ops;
};

struct link {
	const struct link_ops *ops;
	struct link_user *user;
	/* A power of two. Beyond the path MTU, a packet stands for several: see struct packet. */
	uint32_t max_payload;
};
