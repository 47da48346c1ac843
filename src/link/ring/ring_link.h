/* The link between the processes of a fabric: rings in shared memory, which lose nothing. */
#pragma once

#include "link/path.h"
#include "link/ring/ring_pair.h"

/* Sets up a zeroed @rings. Its `link` then needs a user. */
void ring_link_init(struct rings *rings, struct session *session);
void ring_link_destroy(struct rings *rings);

/*
 * Maps the pairs that others have opened to this process, and closes those whose peers have died.
 * Unmaps the regions that peers have withdrawn. It takes all lanes, and counts in @lane.
 */
void ring_link_update(struct rings *rings, struct link_lane *lane);

/* Whether a fresh look at the way to @dlid would find the pair that the flow has noted. */
static inline bool rings_route_holds(const struct rings *rings, const struct flow *flow,
				     uint16_t dlid)
{
	const struct directory *directory = rings->session->directory;
	const struct ring_pair *pair = flow->ring.pair;

	return pair && flow->ring.closings == rings->closings &&
	       atomic_load_explicit(flow->ring.their_lane, memory_order_relaxed) ==
		       pair->ends.theirs &&
	       directory_has_lid(directory, flow->ring.target, dlid) &&
	       !directory_path_breaks(directory, flow->host, flow->ring.target);
}

/* A hint that the flow is about to send. */
static inline void rings_expect(const struct rings *rings, const struct flow *flow)
{
	if (flow->ring.pair && flow->ring.closings == rings->closings)
		ring_expect(&flow->ring.pair->out);
}

/* peer.c: the process at the other end. */

/* Who has, or stands for, the peer of a connected flow. */
struct block_owner rings_owner_of_peer(const struct rings *rings, const struct flow *flow);
/* The main pair to a connected flow's peer, or NULL if none is open. */
struct ring_pair *rings_peer_of(const struct rings *rings, const struct flow *flow);

/* Returns NULL, or what stands between a connected flow and its peer, in either direction. */
const char *rings_find_break(const struct rings *rings, const struct flow *flow);

/* Where the owner of @number has it in its view. An XRC target gets an entry that stays empty. */
static inline uint32_t rings_view_index(const struct rings *rings, uint32_t number)
{
	if (unlikely(number_is_xrc_target(number)))
		return PROCESS_NUMBERS - 1;
	return number_index(directory_owner(rings->session->directory, number), number) %
	       PROCESS_NUMBERS;
}

/* What the process at the far end of @pair publishes about its QP @number. */
struct view_qp rings_peer_qp(const struct rings *rings, const struct ring_pair *pair,
			     uint32_t number);
uint16_t rings_peer_pkey_index(const struct rings *rings, const struct ring_pair *pair,
			       uint32_t number);

/* The lanes between @flow and what has @index in the view of the peer of @pair. */
static inline struct ends ends_between(const struct flow *flow, const struct ring_pair *pair,
				       uint32_t index)
{
	const _Atomic uint8_t *theirs = &pair->view->qp_lanes[index];

	return (struct ends){ flow->lane->index,
			      atomic_load_explicit(theirs, memory_order_relaxed) % MAX_LANES };
}
