/* Direct copy: the requester's side. */
#pragma once

#include "link/ring/ring_pair.h"

struct direct_request {
	uint32_t qpn;
	uint32_t dest_index; /* Of the peer's QP in its view. */
	uint8_t mtu_shift;
	uint32_t rkey;
	uint32_t length;
	uint64_t va;
	bool is_write;
	const struct iovec *local;
	size_t local_count;
};

/* Whether the next lone request on @pair should go directly. */
bool direct_is_worthwhile(struct ring_pair *pair);

/* Returns false if the request has to take the ring, having perhaps moved some of its data. */
bool direct_copy(const struct rings *rings, struct ring_pair *pair,
		 const struct direct_request *request);
