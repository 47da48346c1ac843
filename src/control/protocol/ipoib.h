/* How `verbena ipoib` tells the agent of its addresses, so that rdma_cm can resolve them. */
#pragma once

#include "control/settings/settings.h"
#include "ipoib/ipoib.h"

/* Replaces what the connection had said before, and holds until that closes. */
struct ipoib_request {
	struct host_spec host;
	uint16_t pkey;
	uint16_t count;
	struct ipoib_prefix addresses[IPOIB_MAX_ADDRESSES];
};
