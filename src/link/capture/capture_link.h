/*
 * Records the packets of the link that it wraps. One is recorded before it leaves, and on arrival
 * only if its sender records to another file or none.
 */
#pragma once

#include "link/ring/ring_pair.h"
#include "link/udp/udp_link.h"
#include "link/wrapper.h"

struct capture_link {
	struct wrapper wrapper;
	const struct rings *rings; /* NULL if it wraps UDP. */
};

/* Each takes the place of the link in *@slot, which is @rings or @udp. */
void capture_link_wrap_rings(struct capture_link *capture, struct link **slot,
			     const struct rings *rings);
void capture_link_wrap_udp(struct capture_link *capture, struct link **slot, struct udp_link *udp);
