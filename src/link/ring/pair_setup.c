/* Opens and closes the main pairs. */
#include "base/log.h"
#include "base/shm.h"
#include "control/client/ring_request.h"
#include "link/ring/bell_socket.h"
#include "link/ring/lane_rings.h"

void rings_init(struct rings *rings, struct session *session)
{
	rings->session = session;
	list_init(&rings->all);
	list_init(&rings->awaiting_agent);
	rings->lane_count = 1;
	bell_socket_open(&rings->bell_socket);
	sides_declare_limit(session->view);
	for (int lane = 0; lane < MAX_LANES; lane++) {
		list_init(&rings->lanes[lane].all);
		list_init(&rings->lanes[lane].unannounced);
		rings->lanes[lane].bell_socket = &rings->bell_socket;
	}
}

static void free_pair(const struct rings *rings, struct ring_pair *pair)
{
	pages_free(pair->memory, pair->sides ? LINK_MEMORY_SIZE : RINGS_MAPPED_SIZE);
	if (!pair_is_loopback(rings, pair))
		pages_free(pair->view, sizeof(*pair->view));
	pages_free(pair, sizeof(*pair));
}

static bool has_pair(const struct rings *rings, uint32_t peer)
{
	list_for_each(pair, &rings->all, struct ring_pair, node) {
		if (pair->peer == peer)
			return true;
	}
	return false;
}

static void unmap_rings(const struct rings *rings, const struct mapped_rings *mapped)
{
	pages_free(mapped->memory, RINGS_MAPPED_SIZE);
	if (mapped->view != rings->session->view)
		pages_free(mapped->view, sizeof(*mapped->view));
}

static int add_pair(void *context, const struct mapped_rings *mapped)
{
	struct rings *rings = context;
	const struct session *session = rings->session;
	struct ring_pair **slot = &rings->by_slot[process_slot(mapped->peer)];
	struct ring_pair *pair;

	if (has_pair(rings, mapped->peer) ||
	    rings->ended[process_slot(mapped->peer)] == mapped->peer) {
		unmap_rings(rings, mapped);
		return 0;
	}
	pair = mapped->memory ? pages_alloc(sizeof(*pair)) : NULL;
	if (!pair) {
		unmap_rings(rings, mapped);
		return log_fail(-ENOMEM, "no memory for the rings to another process");
	}
	pair->peer = mapped->peer;
	pair->memory = mapped->memory;
	pair->view = mapped->view;
	pair->main = pair;
	pair->life = atomic_load(&pair->view->life);
	pair->may_have_sides = mapped->has_lanes;
	pair->host = (uint16_t)(mapped->host % MAX_HOSTS);
	pair_start(rings, pair);
	list_append(&rings->all, &pair->node);
	/* A process that has ended may have left packets, and its slot to a successor. */
	if (!*slot || directory_has_process(session->directory, mapped->peer))
		*slot = pair;
	return 0;
}

static int add_loopback(struct rings *rings)
{
	const struct session *session = rings->session;
	const struct mapped_rings own = { session->self.process, session->self.host,
					  pages_alloc(RINGS_MAPPED_SIZE), session->view, true };

	return add_pair(rings, &own);
}

int rings_open(struct rings *rings, uint32_t peer, struct ring_pair **pair)
{
	int error;

	*pair = NULL;
	if (rings->ended[process_slot(peer)] == peer)
		return -ENOENT;
	error = peer == rings->session->self.process ?
			add_loopback(rings) :
			session_request_rings(rings->session, peer, add_pair, rings);
	*pair = rings_find(rings, peer);
	if (*pair)
		return 0;
	return error ? error : -ENOENT;
}

int rings_accept(struct rings *rings)
{
	return session_request_rings(rings->session, 0, add_pair, rings);
}

void pair_close(struct rings *rings, struct ring_pair *pair)
{
	if (rings_find(rings, pair->peer) == pair)
		rings->by_slot[process_slot(pair->peer)] = NULL;
	for_each_pair(side, pair) {
		side->lane->wide_count -= pair_is_wide(side);
		list_remove(&side->lane_node);
		list_remove(&side->announce_node);
		regions_free(side);
	}
	list_remove(&pair->node);
	rings->closings++;
	if (!pair_is_loopback(rings, pair) && pair_peer_is_dead(rings, pair)) {
		rings->ended[process_slot(pair->peer)] = pair->peer;
		session_tell(rings->session, REQUEST_RINGS_CLOSED, &pair->peer, sizeof(pair->peer));
	}
	sides_unmap(pair);
	free_pair(rings, pair);
}
