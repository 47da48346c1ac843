/*
 * Direct copy: the requester's side. A lone WRITE or READ goes straight to the memory of a peer
 * that is not draining its ring, which is quicker than waking it. It is only ever a shortcut:
 * whatever is unusual takes the ring, and so errors have one implementation.
 */
#pragma once

#include "link/ring/ring_pair.h"

/* The engine's lock is held meanwhile, and this is about a millisecond's worth. */
#define DIRECT_MAX_LENGTH (8U * 1024 * 1024)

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
bool direct_is_worthwhile(const struct rings *rings, struct ring_pair *pair);

/* Returns false if the request has to take the ring, having perhaps moved some of its data. */
bool direct_copy(const struct rings *rings, struct ring_pair *pair,
		 const struct direct_request *request);
