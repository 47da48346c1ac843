/* The base transport header, and the extended headers that follow it on the wire. */
#pragma once

#include "wire/packet.h"

enum {
	BTH_SIZE = 12,
	DETH_SIZE = 8,
	IMMEDIATE_SIZE = 4,
	ICRC_SIZE = 4,
	/* An XRC WRITE with immediate data has the most. */
	BTH_MAX_HEADERS_SIZE = 36,
	BTH_MAX_PAYLOAD = 4096,
	BTH_MAX_PACKET_SIZE = BTH_MAX_HEADERS_SIZE + BTH_MAX_PAYLOAD + ICRC_SIZE,

	BTH_DEST_QPN_OFFSET = 4, /* Of the 32-bit word whose low 24 bits it is. */
};

/* The size of the headers from the BTH on. An atomic request's operands count as its payload. */
size_t bth_headers_size(uint8_t opcode);

/* The size from the BTH up to and with the ICRC, of a packet whose payload has no GRH. */
size_t bth_packet_size(const struct packet *packet);

/*
 * Writes the headers and the padding of a packet of bth_packet_size() bytes, and returns where its
 * payload goes. The ICRC is left to the caller.
 */
uint8_t *bth_encode(uint8_t *out, const struct packet *packet);

/*
 * Decodes @size bytes that run from a BTH to an ICRC, which it does not check. Returns the payload,
 * or NULL if they are malformed. `dlid`, `sl` and `mtu_shift` are not among them, and become 0.
 */
const uint8_t *bth_decode(struct packet *out, const uint8_t *bytes, size_t size);

/* Flips the last bit before the ICRC of a packet that has been sealed, and that ends at @end. */
static inline void bth_corrupt(uint8_t *end)
{
	end[-ICRC_SIZE - 1] ^= 1;
}
