#include "wire/bth.h"

#include <string.h>

#include "base/bytes.h"

/* In the BTH's second byte. */
enum {
	SOLICITED = 0x80,
	MIGRATED = 0x40,
	PAD_SHIFT = 4,
	VERSION_MASK = 0x0f,
};

#define ACK_REQUESTED 0x80000000U

/* These two depend on the service, and so are not among the operation's traits. */
enum {
	HAS_DETH = 1 << 16,
	HAS_XRCETH = 1 << 17,
};

/* clang-format off */
#define FIELD(traits, member, mask) \
	{ traits, offsetof(struct packet, member), sizeof(((struct packet *)0)->member), mask }
/* clang-format on */

/* The fields of every extended header, in their order on the wire. */
static const struct field {
	unsigned int present_with;
	uint8_t offset;
	uint8_t size;
	uint32_t mask; /* Of a 32-bit field. The other bits are reserved. */
} fields[] = {
	FIELD(HAS_DETH, qkey, UINT32_MAX),
	FIELD(HAS_DETH, src_qpn, QPN_MASK),
	FIELD(HAS_XRCETH, xrceth, QPN_MASK),
	FIELD(HAS_RETH | HAS_ATOMIC_ETH, va, 0),
	FIELD(HAS_RETH | HAS_ATOMIC_ETH, rkey, UINT32_MAX),
	FIELD(HAS_RETH, dma_length, UINT32_MAX),
	FIELD(HAS_AETH, aeth, UINT32_MAX),
	FIELD(HAS_ATOMIC_ACK_ETH, original, 0),
	FIELD(HAS_IMMEDIATE, immediate, UINT32_MAX),
	FIELD(HAS_INVALIDATE, invalidate_key, UINT32_MAX),
};

/* Returns 0 for an opcode that we do not know. */
static unsigned int wire_traits(uint8_t opcode)
{
	enum service service = opcode_service(opcode);
	unsigned int traits = opcode_traits(opcode, service);

	if (!traits || service == SERVICE_RC || service == SERVICE_UC)
		return traits;
	if (service == SERVICE_XRC)
		return traits & IS_RESPONSE ? traits : traits | HAS_XRCETH;
	return service == SERVICE_UD ? traits | HAS_DETH : 0;
}

size_t bth_headers_size(uint8_t opcode)
{
	unsigned int traits = wire_traits(opcode);
	size_t size = BTH_SIZE;

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		size += traits & fields[i].present_with ? fields[i].size : 0;
	return size;
}

size_t bth_packet_size(const struct packet *packet)
{
	return bth_headers_size(packet->opcode) + align_up(packet->length, 4) + ICRC_SIZE;
}

static void encode_field(uint8_t *out, const struct field *field, const struct packet *packet)
{
	const void *member = (const uint8_t *)packet + field->offset;

	if (field->size == sizeof(uint64_t))
		store_be64(out, *(const uint64_t *)member);
	else
		store_be32(out, *(const uint32_t *)member & field->mask);
}

static void decode_field(struct packet *packet, const struct field *field, const uint8_t *bytes)
{
	void *member = (uint8_t *)packet + field->offset;

	if (field->size == sizeof(uint64_t))
		*(uint64_t *)member = load_be64(bytes);
	else
		*(uint32_t *)member = load_be32(bytes) & field->mask;
}

uint8_t *bth_encode(uint8_t *out, const struct packet *packet)
{
	unsigned int traits = wire_traits(packet->opcode);
	uint32_t pad = -packet->length % 4;

	out[0] = packet->opcode;
	out[1] = (packet->flags & PACKET_SOLICITED ? SOLICITED : 0) | MIGRATED | pad << PAD_SHIFT;
	store_be16(out + 2, packet->pkey);
	store_be32(out + BTH_DEST_QPN_OFFSET, packet->dest_qpn & QPN_MASK);
	store_be32(out + 8, (packet->flags & PACKET_WANTS_ACK ? ACK_REQUESTED : 0) |
				    (packet->psn & PSN_MASK));
	out += BTH_SIZE;
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
		if (traits & field->present_with) {
			encode_field(out, field, packet);
			out += field->size;
		}
	}
	if (pad)
		memset(out + packet->length, 0, pad);
	return out;
}

const uint8_t *bth_decode(struct packet *out, const uint8_t *bytes, size_t size)
{
	unsigned int traits = size >= BTH_SIZE ? wire_traits(bytes[0]) : 0;
	size_t overhead;

	if (!traits || size % 4 || bytes[1] & VERSION_MASK)
		return NULL;
	overhead = bth_headers_size(bytes[0]) + (bytes[1] >> PAD_SHIFT & 3) + ICRC_SIZE;
	if (size < overhead || size - overhead > BTH_MAX_PAYLOAD)
		return NULL;

	*out = (struct packet){
		.opcode = bytes[0],
		.flags = (bytes[1] & SOLICITED ? PACKET_SOLICITED : 0) |
			 (load_be32(bytes + 8) & ACK_REQUESTED ? PACKET_WANTS_ACK : 0),
		.pkey = load_be16(bytes + 2),
		.dest_qpn = load_be32(bytes + BTH_DEST_QPN_OFFSET) & QPN_MASK,
		.psn = load_be32(bytes + 8) & PSN_MASK,
		.length = (uint32_t)(size - overhead),
	};
	bytes += BTH_SIZE;
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
		if (traits & field->present_with) {
			decode_field(out, field, bytes);
			bytes += field->size;
		}
	}
	return bytes;
}
