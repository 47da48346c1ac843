/* How much a packet would put on a cable, for the port's counters. */
#pragma once

#include "wire/grh.h"
#include "wire/packet.h"

struct tally {
	uint32_t frames;
	uint32_t words; /* Of four bytes, from each GRH or else BTH up to and with the ICRC. */
};

/* For each opcode, the words from the BTH on that are not payload. */
extern const uint8_t frame_overhead_words[256];

/* The same as frame_tally(), for a packet that is longer than its path MTU. */
struct tally frame_tally_long(const struct packet *packet, bool adds_grh);

/* Takes any packet at all. @is_global says whether its frames have a GRH, if it holds none itself.
 */
static inline struct tally frame_tally(const struct packet *packet, bool is_global)
{
	bool adds_grh = is_global && !(packet->flags & PACKET_HAS_GRH);

	if (unlikely(packet->length > 1U << (packet->mtu_shift & 31)))
		return frame_tally_long(packet, adds_grh);
	return (struct tally){ 1, frame_overhead_words[packet->opcode] + (packet->length + 3) / 4 +
					  adds_grh * (GRH_SIZE / 4) };
}
