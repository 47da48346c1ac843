/* How much a packet would put on a cable, for the port's counters. */
#pragma once

#include "wire/grh.h"
#include "wire/packet.h"

#define SMALLEST_MTU 256

struct tally {
	uint32_t frames;
	uint32_t words; /* Of four bytes, from each GRH or else BTH up to and with the ICRC. */
};

/* For each opcode, the words from the BTH on that are not payload. */
extern const uint8_t frame_overhead_words[256];

struct tally frame_tally_any(const struct packet *packet, bool is_global);

/* For a packet that fits its path MTU, and has no GRH in its payload. */
static inline struct tally frame_tally_single(const struct packet *packet, bool is_global)
{
	return (struct tally){ 1, frame_overhead_words[packet->opcode] + (packet->length + 3) / 4 +
					  is_global * (GRH_SIZE / 4) };
}

/* Takes any packet. With @is_global its frames have a GRH, in its payload or not. */
static inline struct tally frame_tally(const struct packet *packet, bool is_global)
{
	if (unlikely(is_global || packet->length > SMALLEST_MTU))
		return frame_tally_any(packet, is_global);
	return frame_tally_single(packet, false);
}
