/*
 * How a process gets the rings to a peer from the agent. The callers move traffic, so these calls
 * wait only for a moment: what a slow or stopped agent answers later is taken by a later call.
 */
#pragma once

#include "control/client/session.h"

/* A pair of rings, with the start of its lanes' memory behind it. */
#define RINGS_MAPPED_SIZE (LINK_MEMORY_SIZE + LINK_TAIL_SIZE)

struct mapped_rings {
	uint32_t peer;
	uint32_t host;
	void *memory; /* Of RINGS_MAPPED_SIZE. */
	const struct process_view *view;
	bool has_lanes; /* The mapping can grow to LINK_FILE_SIZE. */
};

/* Takes over the two mappings in @rings, even if it fails. It may be given a peer again. */
typedef int rings_taker(void *context, const struct mapped_rings *rings);

/*
 * Gives @take the rings to @peer, and perhaps others too. With a @peer of 0, gives it all that
 * other processes have opened. Returns -ENOENT if the peer has gone, -EAGAIN if the agent has yet
 * to answer, and -EIO if there will be no agent.
 */
int session_request_rings(struct session *session, uint32_t peer, rings_taker *take, void *context);
