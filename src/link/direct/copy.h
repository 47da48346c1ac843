/* Direct copy by the kernel, which reaches any memory of a peer's. */
#pragma once

#include "link/direct/intent.h"

/* Whether the next lone request on @pair should go this way. */
bool direct_is_worthwhile(struct ring_pair *pair);

/* Returns false if the request has to take the ring, having perhaps moved some of its data. */
bool direct_copy(const struct rings *rings, struct ring_pair *pair,
		 const struct direct_request *request);
