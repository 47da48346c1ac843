/* Whole frames, as a cable would carry a packet that in fact goes through memory. */
#pragma once

#include "wire/bth.h"
#include "wire/mad.h"
#include "wire/roce.h"
#include "wire/tally.h"

enum {
	MANAGEMENT_LANE = 15,
	VCRC_SIZE = 2,
	FRAME_MAX_SIZE = LRH_SIZE + GRH_SIZE + BTH_MAX_PACKET_SIZE + VCRC_SIZE,
};

/* What a frame says about its way, beside the packet's `dlid` and `sl`. */
struct frame_route {
	bool is_ethernet;
	bool is_global; /* Whether InfiniBand uses `grh`. Ethernet always does. */
	uint8_t lane; /* The virtual one. */
	uint16_t slid;
	struct grh grh; /* Its `payload_length` is not used. */
};

/* The headers of a MAD that goes from one QP 1 to another. */
static inline struct packet mad_packet(uint32_t psn)
{
	return (struct packet){
		.opcode = SERVICE_UD | OP_SEND_ONLY,
		.pkey = DEFAULT_PKEY,
		.dest_qpn = GSI_QPN,
		.psn = psn,
		.length = MAD_SIZE,
		.src_qpn = GSI_QPN,
		.qkey = GSI_QKEY,
	};
}

/* How many frames @packet stands for: 0 if no wire could carry it. Its payload has no GRH. */
uint32_t frame_count(const struct packet *packet);

/* Writes number @index of those frames, from its LRH or its IP header on, and returns its size. */
size_t frame_encode(uint8_t out[FRAME_MAX_SIZE], const struct frame_route *route,
		    const struct packet *packet, const uint8_t *payload, uint32_t index);

/* The same for a RoCE packet that is already encoded and sealed. */
size_t frame_wrap(uint8_t out[FRAME_MAX_SIZE], const struct envelope *envelope,
		  const uint8_t *packet, size_t size);

/* Fills in the ICRC and the VCRC, which are the last of an InfiniBand frame's @size bytes. */
void frame_seal(uint8_t *frame, size_t size);
