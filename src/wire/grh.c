#include "wire/grh.h"

#include <string.h>

#include "base/bytes.h"
#include "wire/bth.h"

#define IP_VERSION 6
#define NEXT_HEADER_IBA 0x1b
#define FLOW_LABEL_MASK 0xfffff

void grh_encode(uint8_t out[GRH_SIZE], const struct grh *grh)
{
	store_be32(out, IP_VERSION << 28 | (uint32_t)grh->traffic_class << 20 |
				(grh->flow_label & FLOW_LABEL_MASK));
	store_be16(out + 4, grh->payload_length);
	out[6] = NEXT_HEADER_IBA;
	out[7] = grh->hop_limit;
	memcpy(out + 8, grh->sgid, GID_SIZE);
	memcpy(out + 24, grh->dgid, GID_SIZE);
}

bool grh_decode(struct grh *out, const uint8_t bytes[GRH_SIZE])
{
	uint32_t first = load_be32(bytes);

	*out = (struct grh){
		.traffic_class = first >> 20 & 0xff,
		.flow_label = first & FLOW_LABEL_MASK,
		.payload_length = load_be16(bytes + 4),
		.hop_limit = bytes[7],
	};
	memcpy(out->sgid, bytes + 8, GID_SIZE);
	memcpy(out->dgid, bytes + 24, GID_SIZE);
	return first >> 28 == IP_VERSION;
}

uint16_t grh_datagram_length(uint32_t message_length, bool has_immediate)
{
	return (uint16_t)(BTH_SIZE + DETH_SIZE + (has_immediate ? IMMEDIATE_SIZE : 0) +
			  align_up(message_length, 4) + ICRC_SIZE);
}
