#include "wire/roce.h"

#include <endian.h>
#include <netinet/ip.h>
#include <string.h>

#include "base/bytes.h"
#include "wire/bth.h"
#include "wire/checksum.h"
#include "wire/crc32.h"

#define IPV4_VERSION_AND_LENGTH 0x45
#define IPV4_IDENTIFICATION_OFFSET 4
#define IPV4_SIZE 4
#define IPV6_NEXT_HEADER_OFFSET 6
#define IPV6_ADDRESSES_OFFSET 8

static const uint8_t ipv4_prefix[GID_SIZE - IPV4_SIZE] = { [10] = 0xff, [11] = 0xff };

bool gid_is_ipv4(const uint8_t gid[GID_SIZE])
{
	return !memcmp(gid, ipv4_prefix, sizeof(ipv4_prefix));
}

bool gid_is_multicast(const uint8_t gid[GID_SIZE])
{
	return gid_is_ipv4(gid) ? IN_MULTICAST(load_be32(gid + sizeof(ipv4_prefix))) :
				  gid[0] == 0xff;
}

static bool is_ipv4(const struct envelope *envelope)
{
	return gid_is_ipv4(envelope->ip.sgid) && gid_is_ipv4(envelope->ip.dgid);
}

/* Of a header whose own checksum is right, this is 0. */
static uint16_t ipv4_checksum(const uint8_t *header)
{
	return internet_checksum(0, header, IPV4_HEADER_SIZE);
}

static size_t encode_ipv4(uint8_t *out, const struct envelope *envelope, size_t size)
{
	out[0] = IPV4_VERSION_AND_LENGTH;
	out[1] = envelope->ip.traffic_class;
	store_be16(out + 2, (uint16_t)(IPV4_HEADER_SIZE + UDP_HEADER_SIZE + size));
	store_be16(out + IPV4_IDENTIFICATION_OFFSET, envelope->identification);
	store_be16(out + 6, IP_DF);
	out[8] = envelope->ip.hop_limit;
	out[9] = IPPROTO_UDP;
	store_be16(out + 10, 0);
	memcpy(out + 12, envelope->ip.sgid + sizeof(ipv4_prefix), IPV4_SIZE);
	memcpy(out + 16, envelope->ip.dgid + sizeof(ipv4_prefix), IPV4_SIZE);
	store_be16(out + 10, ipv4_checksum(out));
	return IPV4_HEADER_SIZE;
}

static size_t encode_ipv6(uint8_t *out, const struct envelope *envelope, size_t size)
{
	struct grh ip = envelope->ip;

	ip.payload_length = (uint16_t)(UDP_HEADER_SIZE + size);
	grh_encode(out, &ip);
	out[IPV6_NEXT_HEADER_OFFSET] = IPPROTO_UDP;
	return IPV6_HEADER_SIZE;
}

size_t roce_encode_envelope(uint8_t *out, const struct envelope *envelope, size_t size)
{
	size_t ip_size = (is_ipv4(envelope) ? encode_ipv4 : encode_ipv6)(out, envelope, size);
	uint8_t *udp = out + ip_size;

	store_be16(udp, envelope->source_port);
	store_be16(udp + 2, ROCE_PORT);
	store_be16(udp + 4, (uint16_t)(UDP_HEADER_SIZE + size));
	store_be16(udp + 6, 0);
	return ip_size + UDP_HEADER_SIZE;
}

void roce_add_udp_checksum(uint8_t *frame, size_t size)
{
	uint16_t value;

	if (frame[0] == IPV4_VERSION_AND_LENGTH)
		return;
	value = internet_checksum(IPPROTO_UDP + (uint32_t)(size - IPV6_HEADER_SIZE),
				  frame + IPV6_ADDRESSES_OFFSET, size - IPV6_ADDRESSES_OFFSET);
	store_be16(frame + IPV6_HEADER_SIZE + 6, value ? value : UINT16_MAX);
}

/* The fields that a router may change count as all ones. */
static uint32_t icrc(const struct envelope *envelope, const uint8_t *packet, size_t size)
{
	_Alignas(16) uint8_t masked[LRH_SIZE + ROCE_MAX_ENVELOPE_SIZE + BTH_SIZE];
	uint8_t *ip = masked + LRH_SIZE;
	uint8_t *bth = ip + roce_encode_envelope(ip, envelope, size);

	memset(masked, 0xff, LRH_SIZE); /* In place of the header that Ethernet lacks. */
	if (is_ipv4(envelope))
		ip[1] = ip[8] = ip[10] = ip[11] = 0xff;
	else
		grh_mask_variant_fields(ip);
	bth[-2] = bth[-1] = 0xff;
	memcpy(bth, packet, BTH_SIZE);
	bth[4] = 0xff;
	return crc32_update(crc32_update(0, masked, (size_t)(bth + BTH_SIZE - masked)),
			    packet + BTH_SIZE, size - BTH_SIZE - ICRC_SIZE);
}

void roce_seal(const struct envelope *envelope, uint8_t *packet, size_t size)
{
	uint32_t value = htole32(icrc(envelope, packet, size));

	memcpy(packet + size - ICRC_SIZE, &value, ICRC_SIZE);
}

/* Modulo the CRC's polynomial, with x^0 in the top bit. */
static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= a >> 31 ? b : 0;
		b = b >> 1 ^ (b & 1 ? CRC32_POLYNOMIAL : 0);
	}
	return product;
}

/* The CRC is linear. This finds the change, @distance bytes from the end, behind a @difference. */
static uint32_t trace_back(uint32_t difference, uint16_t distance)
{
	/* Entry i is x^(-8 * 2^i). */
	static const uint32_t steps[16] = {
		0x6567cb95, 0xd7125358, 0x5b358fd3, 0x2e9bb40b, 0x12a59a49, 0x8df9403d,
		0x5139de12, 0xba340226, 0x29c45641, 0x12fbc105, 0xecd30c55, 0x3755ebd8,
		0x24ee460c, 0x23783fcf, 0x479933fc, 0xa39442a5,
	};

	for (; distance; distance &= distance - 1)
		difference = multiply(difference, steps[__builtin_ctz(distance)]);
	return difference;
}

bool roce_verify(struct envelope *envelope, const uint8_t *packet, size_t size)
{
	uint32_t difference;

	if (size < BTH_SIZE + ICRC_SIZE || size > BTH_MAX_PACKET_SIZE)
		return false;
	memcpy(&difference, packet + size - ICRC_SIZE, ICRC_SIZE);
	difference = le32toh(difference) ^ icrc(envelope, packet, size);
	if (!difference || !is_ipv4(envelope))
		return !difference;

	difference =
		trace_back(difference, (uint16_t)(IPV4_HEADER_SIZE - IPV4_IDENTIFICATION_OFFSET +
						  UDP_HEADER_SIZE + size - ICRC_SIZE));
	if (difference > UINT16_MAX)
		return false;
	envelope->identification ^= __builtin_bswap16((uint16_t)difference);
	return true;
}

void roce_encode_grh(uint8_t out[GRH_SIZE], const struct envelope *envelope, size_t size)
{
	if (is_ipv4(envelope)) {
		/* These are undefined, but UCX 1.13 takes the IP version from them. */
		memset(out, 0, GRH_SIZE - IPV4_HEADER_SIZE);
		encode_ipv4(out + GRH_SIZE - IPV4_HEADER_SIZE, envelope, size);
	} else {
		encode_ipv6(out, envelope, size);
	}
}

bool roce_decode_grh(struct grh *out, const uint8_t bytes[GRH_SIZE])
{
	const uint8_t *ip = bytes + GRH_SIZE - IPV4_HEADER_SIZE;

	/* The first 20 bytes are undefined in front of IPv4, so its checksum decides. */
	if (ip[0] != IPV4_VERSION_AND_LENGTH || ipv4_checksum(ip))
		return grh_decode(out, bytes);
	*out = (struct grh){
		.traffic_class = ip[1],
		.hop_limit = ip[8],
		.payload_length = (uint16_t)(load_be16(ip + 2) - IPV4_HEADER_SIZE),
	};
	memcpy(out->sgid, ipv4_prefix, sizeof(ipv4_prefix));
	memcpy(out->sgid + sizeof(ipv4_prefix), ip + 12, IPV4_SIZE);
	memcpy(out->dgid, ipv4_prefix, sizeof(ipv4_prefix));
	memcpy(out->dgid + sizeof(ipv4_prefix), ip + 16, IPV4_SIZE);
	return true;
}
