/*
 * RoCEv2: the IP and UDP headers in front of a BTH, and the invariant CRC that covers them. A GID
 * is an IPv6 address or a mapped IPv4 one. Here a packet runs from its BTH up to and with its ICRC.
 */
#pragma once

#include "wire/grh.h"

#define ROCE_PORT 4791
#define ROCE_HOP_LIMIT 64 /* Linux's default. */

enum {
	IPV4_HEADER_SIZE = 20,
	IPV6_HEADER_SIZE = 40,
	UDP_HEADER_SIZE = 8,
	ROCE_MAX_ENVELOPE_SIZE = IPV6_HEADER_SIZE + UDP_HEADER_SIZE,
};

/* What varies in the IP and UDP headers. */
struct envelope {
	struct grh ip; /* Its `payload_length` is not used. */
	uint16_t source_port;
	uint16_t identification; /* IPv4 only. */
};

bool gid_is_ipv4(const uint8_t gid[GID_SIZE]);
bool gid_is_multicast(const uint8_t gid[GID_SIZE]);

/* Writes the headers of a packet of @size bytes, with no UDP checksum, and returns their size. */
size_t roce_encode_envelope(uint8_t *out, const struct envelope *envelope, size_t size);

/* For those headers and the sealed packet after them. Only IPv6 demands one, and gets one. */
void roce_add_udp_checksum(uint8_t *frame, size_t size);

/* Fills in the ICRC. */
void roce_seal(const struct envelope *envelope, uint8_t *packet, size_t size);

/*
 * Checks the ICRC of any @size bytes. A UDP socket does not show the IPv4 identification, so the
 * one in @envelope is a guess. If another makes the ICRC right, that one is stored instead; so of
 * packets that were corrupted at random on IPv4, one in 65536 passes.
 */
bool roce_verify(struct envelope *envelope, const uint8_t *packet, size_t size);

/*
 * What a datagram's receiver finds in place of a GRH: the IPv6 header, or the IPv4 header in the
 * last 20 bytes.
 */
void roce_encode_grh(uint8_t out[GRH_SIZE], const struct envelope *envelope, size_t size);
/* Returns false if this is neither. */
bool roce_decode_grh(struct grh *out, const uint8_t bytes[GRH_SIZE]);
