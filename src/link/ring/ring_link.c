/* The ring link's table, and its watch on peers that do not consume. */
#include "link/ring/internal.h"

#define WATCH_NS (8 * NS_PER_MS)

static uint32_t drain(struct link *link, struct flow *flow)
{
	return 0;
}

static void close_flow(struct link *link, struct flow *flow)
{
	list_remove(&flow->waiting);
	flow->ring = (struct ring_flow){ 0 };
}

static bool flush(struct link *link, struct link_lane *lane)
{
	rings_announce(&rings_of(link)->lanes[lane->index]);
	return false;
}

/* Unreliable flows need wait no longer, and must not stay behind a reliable one that does. */
static void resume_unreliable(struct link *link, struct ring_pair *pair)
{
	struct list unreliable;

	list_init(&unreliable);
	list_for_each_safe(flow, &pair->waiting, struct flow, waiting) {
		if (!transport_is_reliable(flow->transport)) {
			list_remove(&flow->waiting);
			list_append(&unreliable, &flow->waiting);
		}
	}
	link_resume_all(link, &unreliable);
}

static void tick(struct link *link, struct link_lane *lane, uint64_t now_ns)
{
	struct rings *rings = rings_of(link);
	bool must_update = rings->must_update, has_waiters = false;

	list_for_each(pair, &rings->lanes[lane->index].all, struct ring_pair, lane_node) {
		/* The agent tells of a peer's end, but may have ended itself. */
		must_update |= pair_peer_is_dead(rings, pair);
		pair_watch(rings, pair, now_ns);
		if (pair_is_stalled(pair))
			resume_unreliable(link, pair);
		has_waiters |= !list_empty(&pair->waiting);
	}
	if (must_update)
		atomic_store(
			&session_doorbell(rings->session, rings->session->self.process)->has_notice,
			1);
	if (must_update || has_waiters)
		link_wake_by(link, lane, now_ns + WATCH_NS);
}

void ring_link_init(struct rings *rings, struct session *session)
{
	static const struct link_ops ops = {
		.reserve = ring_link_reserve,
		.commit = ring_link_commit,
		.connect = ring_connect,
		.answer_may_come = ring_answer_may_come,
		.drain = drain,
		.close = close_flow,
		.receive = ring_link_receive,
		.flush = flush,
		.tick = tick,
	};

	rings_init(rings, session);
	rings->link = (struct link){ .ops = &ops, .max_payload = RING_MAX_PAYLOAD };
	for (int lane = 0; lane < MAX_LANES; lane++)
		list_init(&rings->lanes[lane].deferred);
}

void ring_link_destroy(struct rings *rings)
{
	list_for_each_safe(pair, &rings->all, struct ring_pair, node)
		pair_close(rings, pair);
	guarded_fd_close(&rings->bell_socket);
}
