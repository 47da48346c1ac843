/* As a switch would, copies a multicast packet to every process that has a QP in its group. */
#include "base/bitmap.h"
#include "link/port_counters.h"
#include "link/ring/internal.h"
#include "link/ring/overflow.h"

static bool reaches(const struct rings *rings, const struct flow *flow,
		    const struct ring_pair *pair)
{
	const struct path_end end = { { .process = pair->peer, .host = pair->host },
				      MULTICAST_QPN,
				      pair->view };

	/* One with several ports sees for itself which of them the packet comes to. */
	if (pair->view->rail_set != 1)
		return rings->session->directory->hosts[flow->host].state == IBV_PORT_ACTIVE;
	return rings->session->directory->hosts[pair->host].is_ethernet ==
		       flow->transport->is_ethernet &&
	       !path_find_break(rings->session, flow, end, false);
}

struct member_cursor {
	uint32_t slot;
	bool awaits_agent; /* For the rings to a member that it has passed. */
};

/* Steps *@slot past the next process that belongs to the group, and returns the pair to it. */
static struct ring_pair *next_member(struct rings *rings, const struct flow *flow, uint16_t lid,
				     struct member_cursor *cursor)
{
	const struct directory *directory = rings->session->directory;
	uint32_t *slot = &cursor->slot;

	while (*slot < MAX_PROCESSES) {
		uint64_t rest =
			directory->groups[lid - FIRST_MULTICAST_LID][*slot / 64] >> *slot % 64;
		struct ring_pair *pair;
		uint32_t peer;
		int error;

		if (!rest) {
			*slot = (uint32_t)align_up(*slot + 1, 64);
			continue;
		}
		*slot += (uint32_t)__builtin_ctzll(rest);
		peer = directory->processes[(*slot)++];
		error = peer ? rings_obtain(rings, flow->lane, peer, &pair) : -ENOENT;
		cursor->awaits_agent |= error == -EINPROGRESS;
		if (!error && reaches(rings, flow, pair))
			return pair;
	}
	return NULL;
}

bool group_has_room(struct rings *rings, struct flow *flow, struct departure *out)
{
	struct member_cursor cursor = { 0 };

	/* Groups are served by the main pairs, whatever lane the flow is in. */
	if (lane_defer(flow->lane)) {
		rings_defer(rings, flow);
		return false;
	}
	rings->has_crossed_lanes = true;
	for (struct ring_pair *pair;
	     (pair = next_member(rings, flow, out->packet.dlid, &cursor));) {
		if (pair_find_room(rings, pair, flow, out) == ROOM_AWAITED)
			return false;
	}
	if (cursor.awaits_agent)
		rings_await_agent(rings, flow);
	return !cursor.awaits_agent;
}

/* Returns false if there is no room. */
static bool put(const struct rings *rings, struct ring_pair *pair, const struct departure *out)
{
	void *payload = pair_is_overflowing(pair) ? NULL : ring_reserve(&pair->out, &out->packet);

	if (payload) {
		memcpy(payload, out->payload, out->packet.length);
		pair_commit(pair);
		return true;
	}
	if (!overflow_has_room(rings, pair))
		return false;
	overflow_put(pair, &out->packet, out->payload);
	return true;
}

void group_send(struct rings *rings, const struct flow *flow, const struct departure *out)
{
	const struct packet *packet = &out->packet;
	uint64_t reached[MAX_HOSTS / 64] = { 0 };
	struct member_cursor cursor = { 0 };

	flow_count(flow, COUNTER_MULTICASTS_SENT, 1);
	for (struct ring_pair *pair; (pair = next_member(rings, flow, packet->dlid, &cursor));) {
		if (!bitmap_test(reached, pair->host) && pair->view->rail_set == 1)
			port_count_multicast(rings->session->view, pair->host,
					     departure_tally(out));
		if (pair->view->rail_set == 1)
			bitmap_assign(reached, pair->host, true);
		if (put(rings, pair, out))
			flow_count_packet(flow, packet->length);
		else
			flow_count(flow, COUNTER_SEND_DROPS, 1);
	}
}
