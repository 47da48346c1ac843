/*
 * Direct copy, the one shortcut past the links. A lone WRITE or READ goes straight to the memory of
 * a peer that is not draining its ring, which is quicker than waking it. Whatever is unusual takes
 * the ring, and so errors have one implementation.
 *
 * The transport offers each RC WRITE or READ that has nothing before or behind it, on a connection
 * that has had a packet acknowledged. The rest of the condition is may_copy() in shortcut.c.
 */
#pragma once

#include "link/ring/ring_link.h"

/* Returns false if the request has to take the ring, having perhaps moved some of its data. */
bool direct_try(struct rings *rings, const struct flow *flow, const struct send_wqe *wqe);
