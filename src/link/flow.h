/* What the links know of their users: a flow for each transport, and the lane that it is in. */
#pragma once

#include "base/list.h"
#include "base/random.h"
#include "control/client/session.h"
#include "transport/transport.h"

/* Threads that run in parallel each have a lane; see device/engine/lane.h. */
struct link_lane {
	struct view_lane *counters;
	uint8_t index;
	bool is_alone; /* Its holder has no other lane, and may only read what they share. */
	bool needs_all; /* Its holder makes a pass with all lanes as it leaves. */
	bool is_polled; /* A receive() is sure to come within a millisecond. */
};

/* If the holder of @lane has no other, has it make a pass with all, and returns true. */
static inline bool lane_defer(struct link_lane *lane)
{
	if (likely(!lane->is_alone))
		return false;
	lane->needs_all = true;
	return true;
}

/* Which lanes a pair of rings joins. */
struct ends {
	uint8_t ours;
	uint8_t theirs;
};

/* Where in a ring a packet was sent. */
struct place {
	uint32_t peer; /* 0 for nowhere. */
	uint32_t position; /* Just after it. */
	struct ends ends;
};

struct ring_flow {
	/* The pair that a connection uses, or NULL, and how to tell quickly that it still does. */
	struct ring_pair *pair;
	const _Atomic uint8_t *their_lane;
	uint32_t closings; /* As in struct rings. */
	uint16_t target; /* The peer's port. */

	struct place packet; /* The last of any kind. */
	struct place request; /* Nowhere, if it was lost. */
	bool to_proxy; /* That request went to the process that has its XRC SRQ. */
};

/* See last_ack.h. */
struct last_ack {
	uint32_t psn;
	uint32_t aeth;
	bool exists;
};

/* What a packet on a ring says of its sender, in place of the headers that it lacks. */
enum origin {
	ORIGIN_RAIL = MAX_RAILS - 1,
	ORIGIN_ROCE_V1 = MAX_RAILS, /* Of a connection. */
	ORIGIN_REARMED = MAX_RAILS << 1, /* MigReq is 0. */
	ORIGIN_PATH_BITS = MAX_RAILS << 2, /* Those of its SLID are above the 24 of src_qpn. */
};

#define PATH_BITS_SHIFT 24

struct flow {
	struct transport *transport;
	struct link_lane *lane;
	struct view_lane *counters; /* That lane's, for its port. */
	uint16_t host; /* The port that it sends from. */
	uint8_t rail; /* That port's. */
	uint8_t origin; /* Its rail, and the rest of enum origin. */
	uint8_t admitted_origin;
	uint16_t own_lid; /* That port's, when the flow was given its peer. */
	uint32_t admitted; /* The sender that path_admit() has last let in, or 0. */
	uint32_t ordinal; /* Names it alike in every run, which QP numbers do not. */

	struct list waiting; /* On a list of the link that has had no room for it. */
	bool has_turn; /* It has waited, and so may pass the flows that still do. */
	bool holds_answer; /* A link holds one of its ACKs or replies. */
	struct last_ack last_ack;

	struct ring_flow ring;
	struct udp_remote *remote; /* If not NULL, it is connected by UDP. */
	struct fault_flow *fault;
};

static inline bool flow_is_waiting(const struct flow *flow)
{
	return list_linked(&flow->waiting);
}

/* Has the next packet in each direction take a fresh look at its path. */
static inline void flow_forget_path(struct flow *flow)
{
	flow->ring.pair = NULL;
	flow->admitted = 0;
}

static inline uint32_t flow_qpn(const struct flow *flow)
{
	return flow->transport->keys.qpn;
}

/* A seed for what is to befall the flow by chance. */
static inline uint64_t flow_name(const struct session *session, const struct flow *flow)
{
	return hash_u64(hash_string(session->settings.host.name) + flow->ordinal);
}

static inline void flow_place(struct flow *flow, struct link_lane *lane, uint8_t rail)
{
	flow->lane = lane;
	flow->rail = rail;
	flow->counters = view_rail(lane->counters, rail);
}

static inline void flow_count(const struct flow *flow, enum counter counter, uint64_t amount)
{
	view_count(flow->counters, counter, amount);
}

static inline void link_resume(struct link *link, struct flow *flow)
{
	list_remove(&flow->waiting);
	link->user->ops->resume(link->user, flow);
}

/* Resumes each flow that is on @list now. Any may come to wait there again. */
static inline bool link_resume_all(struct link *link, struct list *list)
{
	bool has_any = !list_empty(list);
	struct list round;

	list_init(&round);
	list_splice(&round, list);
	for (struct flow *flow; (flow = list_first(&round, struct flow, waiting));)
		link_resume(link, flow);
	return has_any;
}

static inline void link_wake_by(struct link *link, struct link_lane *lane, uint64_t deadline_ns)
{
	link->user->ops->wake_by(link->user, lane, deadline_ns);
}
