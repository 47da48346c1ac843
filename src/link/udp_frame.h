/* A RoCEv2 packet as it is on the wire. */
#pragma once

#include "wire/roce.h"

struct udp_frame {
	struct envelope envelope;
	const uint8_t *bytes; /* From the BTH to the ICRC. */
	size_t size;
};
