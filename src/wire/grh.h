/* The global route header, which a datagram's receiver finds in the first bytes of its buffer. */
#pragma once

#include "base/util.h"

#define LRH_SIZE 8 /* The local route header, which comes before it on InfiniBand. */
#define GRH_SIZE 40
#define GID_SIZE 16

struct grh {
	uint8_t traffic_class;
	uint8_t hop_limit;
	uint16_t payload_length;
	uint32_t flow_label;
	uint8_t sgid[GID_SIZE];
	uint8_t dgid[GID_SIZE];
};

void grh_encode(uint8_t out[GRH_SIZE], const struct grh *grh);
/* Returns false if this is no GRH. */
bool grh_decode(struct grh *out, const uint8_t bytes[GRH_SIZE]);

/* Sets to ones, as the ICRC counts them, the traffic class, the flow label and the hop limit. */
static inline void grh_mask_variant_fields(uint8_t bytes[GRH_SIZE])
{
	bytes[0] |= 0x0f;
	bytes[1] = bytes[2] = bytes[3] = bytes[7] = 0xff;
}

/* The `payload_length` of a datagram: all that follows the GRH, up to and with the ICRC. */
uint16_t grh_datagram_length(uint32_t message_length, bool has_immediate);
