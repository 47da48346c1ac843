/*
 * Direct copy, the one shortcut past the links: the requester reaches the peer's memory itself.
 * Whatever is unusual takes the ring, and so errors have one implementation.
 *
 * The transport offers each RC WRITE, READ and atomic that has nothing before it, on a connection
 * that has had a packet acknowledged. If its region is in shared memory that we have mapped, it is
 * a plain copy or instruction. If not, the kernel copies a WRITE or READ that has nothing behind it
 * either, when the peer is not draining its ring: that is quicker than waking it. The rest of the
 * condition is may_copy() in shortcut.c.
 */
#pragma once

#include "link/ring/ring_link.h"

/* These are take_shortcut() and prefers_shortcut() of struct transport_ops. */
bool direct_try(struct rings *rings, const struct flow *flow, struct send_wqe *wqe);
bool direct_is_mapped(struct rings *rings, const struct flow *flow, const struct send_wqe *wqe);
