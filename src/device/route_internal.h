/* What the files behind route.h share. */
#pragma once

#include "device/barrier.h"
#include "device/queues/qp.h"
#include "link/ring/lane_rings.h"
#include "wire/roce.h"

/* Returns NULL, or why no switch or port would pass the packet on to @owner. */
static inline const char *obstacle(const struct engine *engine, struct block_owner owner,
				   const struct ibv_ah_attr *destination)
{
	const struct directory_host *host = &engine->session.directory->hosts[owner.host];

	if (unlikely(!owner.process))
		return "no process has that QP number";
	if (unlikely(host->is_ethernet != engine->port.is_ethernet))
		return "that QP is on a port with another link layer";
	if (unlikely(destination->dlid != directory_lid(engine->session.directory, owner.host)))
		return "that QP is on a host with another LID";
	if (destination->is_global && !host_has_gid(host, &destination->grh.dgid))
		return "that QP is on a host with another GID";
	return NULL;
}

/* With --roce, whether the way to QP @number leads out of the fabric. */
static inline bool leaves_fabric(const struct engine *engine, uint32_t number,
				 const struct ibv_ah_attr *destination)
{
	const struct ibv_global_route *route = &destination->grh;

	return route->sgid_index == ADDRESS_GID_INDEX && !gid_is_multicast(route->dgid.raw) &&
	       port_find_gid(&engine->port, route->dgid.raw) < 0 &&
	       obstacle(engine, directory_owner(engine->session.directory, number), destination);
}

static inline int obtain_main_link(struct engine *engine, uint32_t peer, struct ring_pair **pair)
{
	*pair = rings_find(&engine->rings, peer);
	if (likely(*pair))
		return 0;
	return engine_defer() ? -EAGAIN : rings_open(&engine->rings, peer, pair);
}

static inline uint32_t view_index(const struct engine *engine, uint32_t number)
{
	return number_index(directory_owner(engine->session.directory, number), number) %
	       PROCESS_NUMBERS;
}

/* Where the peer publishes the lane of what has @index in its view. */
static inline const _Atomic uint8_t *lane_shown(const struct ring_pair *pair, uint32_t index)
{
	return &pair->view->qp_lanes[index % PROCESS_NUMBERS];
}

static inline struct ends ends_to(const struct qp *qp, const _Atomic uint8_t *their_lane)
{
	return (struct ends){ qp_lane(qp)->index,
			      atomic_load_explicit(their_lane, memory_order_relaxed) % MAX_LANES };
}

/* Whether a fresh look would choose the same link again. */
static inline bool track_holds(const struct qp *qp)
{
	const struct track *track = &qp->trail.track;
	const struct engine *engine = qp->engine;
	const struct ring_pair *pair = track->pair;

	return pair && track->closings == engine->rings.closings &&
	       atomic_load_explicit(track->their_lane, memory_order_relaxed) == pair->ends.theirs &&
	       qp->transport.attr.ah_attr.dlid ==
		       directory_lid(engine->session.directory, pair->host) &&
	       !path_break_may_stand(engine, pair->host);
}

static inline void commit(struct lane *lane, struct ring_pair *pair, uint32_t length)
{
	pair_commit(pair);
	view_count(lane->shown, COUNTER_PACKETS_SENT, 1);
	view_count(lane->shown, COUNTER_BYTES_SENT, length);
}

/*
 * route.c. Returns where the payload goes. Returns NULL if there is no room, and then sets
 * *@is_dropped if the packet is unreliable and has waited long enough.
 */
void *route_reserve(struct qp *qp, struct ring_pair *pair, const struct packet *packet,
		    bool *is_dropped);

/* route_group.c */
bool group_has_room(struct qp *qp, const struct packet *packet);
void send_to_group(const struct qp *qp, const struct outgoing *outgoing);
