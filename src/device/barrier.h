/* What stops packets that are rightly addressed: see enum path_break. */
#pragma once

#include "device/engine.h"

/* Stands for the peer of a QP that is connected by UDP. */
#define OWNER_OUTSIDE ((struct block_owner){ .host = OUTSIDE_FABRIC })

/* The test for each packet. If it is false, nothing stops one on its way to @host. */
static inline bool path_break_may_stand(const struct engine *engine, uint32_t host)
{
	return directory_path_breaks(engine->session.directory, engine->session.self.host, host);
}

/* Whether a packet of @qp does not reach QP @number, which @owner has. Logs why. */
bool path_break_stops(const struct qp *qp, struct block_owner owner, uint32_t number)
	__attribute__((cold));
/* Whether one for a group does not reach the member at the far end of @link. */
bool path_break_stops_multicast(const struct qp *qp, const struct ring_pair *pair);

/* Returns NULL, or what stands between a connected QP and its peer, in either direction. */
const char *path_break_find_to_peer(const struct qp *qp);

/* Whether the port takes what comes by UDP. */
static inline bool path_break_admits_outside(const struct engine *engine)
{
	return !(directory_path_breaks(engine->session.directory, OUTSIDE_FABRIC,
				       engine->session.self.host) &
		 ~PATH_BREAK_ORDERS);
}
