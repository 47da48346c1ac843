/* Direct copy through our own mapping of a peer's region, with no system call. */
#pragma once

#include "link/direct/intent.h"

/*
 * Both return false if the request has to go another way. A copy may by then have moved some of its
 * data, but an atomic has not happened.
 */
bool mapped_copy(const struct rings *rings, struct ring_pair *pair,
		 const struct peer_region *region, const struct direct_request *request);
bool mapped_atomic(const struct rings *rings, struct ring_pair *pair,
		   const struct peer_region *region, const struct direct_request *request,
		   uint64_t *original);
