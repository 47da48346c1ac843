/* What the files behind ring_link.h share. */
#pragma once

#include "link/ring/lane_rings.h"
#include "link/ring/ring_link.h"

static inline struct rings *rings_of(struct link *link)
{
	return container_of(link, struct rings, link);
}

/* peer.c. Returns -EAGAIN if that takes all lanes, and -EINPROGRESS until the agent answers. */
int rings_obtain(struct rings *rings, struct link_lane *lane, uint32_t peer,
		 struct ring_pair **pair);
int ring_connect(struct link *link, struct flow *flow, const struct ibv_qp_attr *attr);
bool ring_answer_may_come(struct link *link, const struct flow *flow);

/* send.c */
bool ring_link_reserve(struct link *link, struct flow *flow, struct departure *out);
void ring_link_commit(struct link *link, struct flow *flow, const struct departure *out);

static inline bool may_pass(const struct flow *flow, const struct ring_pair *pair,
			    const struct packet *packet)
{
	return likely(list_empty(&pair->waiting)) || flow->has_turn || packet_is_ack(packet);
}

static inline bool take_room(struct ring_pair *pair, struct flow *flow, struct departure *out)
{
	out->place = pair;
	out->payload = ring_make_room(&pair->out, out->packet.length, packet_is_ack(&out->packet));
	flow->transport->keys.copy_to_link =
		pair_bypasses_cache(pair, &out->packet) ? stream_copy : NULL;
	return out->payload;
}

/* room.c */
enum room {
	ROOM_FOUND,
	ROOM_AWAITED, /* The flow now waits for it. */
	ROOM_IN_OVERFLOW,
	ROOM_NONE, /* The packet is lost. */
};

enum room pair_find_room(struct rings *rings, struct ring_pair *pair, struct flow *flow,
			 struct departure *out);
/* Resumes the flows that wait for @pair, in order, while there is room. True if anything moved. */
bool pair_serve_waiting(struct rings *rings, struct ring_pair *pair);
/* Has the flow wait for a pass with all lanes. */
void rings_defer(struct rings *rings, struct flow *flow);
/* Has it wait for the next tick, or for a notification. */
void rings_await_agent(struct rings *rings, struct flow *flow);

/* multicast.c */
bool group_has_room(struct rings *rings, struct flow *flow, struct departure *out);
void group_send(struct rings *rings, const struct flow *flow, const struct departure *out);

/* receive.c */
bool ring_link_receive(struct link *link, struct link_lane *lane);
