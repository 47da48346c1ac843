/* Copies a multicast packet to every process that has a QP in its group. */
#include "base/bitmap.h"
#include "device/barrier.h"
#include "device/route_internal.h"
#include "device/stats/port_counters.h"

/* Steps *@slot past the next process that belongs to the group, and returns the link to it. */
static struct ring_pair *next_member(const struct qp *qp, uint16_t lid, uint32_t *slot)
{
	struct engine *engine = qp->engine;
	const struct directory *directory = engine->session.directory;

	while (*slot < MAX_PROCESSES) {
		uint64_t rest =
			directory->groups[lid - FIRST_MULTICAST_LID][*slot / 64] >> *slot % 64;
		struct ring_pair *pair;
		uint32_t peer;

		if (!rest) {
			*slot = (uint32_t)align_up(*slot + 1, 64);
			continue;
		}
		*slot += (uint32_t)__builtin_ctzll(rest);
		peer = directory->processes[(*slot)++];
		if (peer && !obtain_main_link(engine, peer, &pair) &&
		    directory->hosts[pair->host].is_ethernet == engine->port.is_ethernet &&
		    !path_break_stops_multicast(qp, pair))
			return pair;
	}
	return NULL;
}

bool group_has_room(struct qp *qp, const struct packet *packet)
{
	uint32_t slot = 0;
	bool is_dropped;

	/* Groups are served by the main links, whatever lane the QP is in. */
	qp_lane(qp)->outgoing.full_pair = NULL;
	if (engine_defer())
		return false;
	qp->engine->split.is_wanted = false;
	for (struct ring_pair *pair; (pair = next_member(qp, packet->dlid, &slot));) {
		if (!route_reserve(qp, pair, packet, &is_dropped) && !is_dropped)
			return false;
	}
	return true;
}

void send_to_group(const struct qp *qp, const struct outgoing *outgoing)
{
	struct engine *engine = qp->engine;
	const struct packet *packet = &outgoing->packet;
	uint64_t reached[MAX_HOSTS / 64] = { 0 };
	uint32_t slot = 0;

	engine_count(engine, COUNTER_MULTICASTS_SENT, 1);
	for (struct ring_pair *pair; (pair = next_member(qp, packet->dlid, &slot));) {
		void *payload = ring_reserve(&pair->out, packet);

		if (!bitmap_test(reached, pair->host))
			traffic_count_multicast(engine, pair->host, outgoing->tally);
		bitmap_assign(reached, pair->host, true);
		if (payload) {
			memcpy(payload, outgoing->scratch, packet->length);
			commit(qp_lane(qp), pair, packet->length);
		} else {
			engine_count(engine, COUNTER_SEND_DROPS, 1);
		}
	}
}
