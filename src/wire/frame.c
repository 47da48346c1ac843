#include "wire/frame.h"

#include <endian.h>
#include <string.h>

#include "base/bytes.h"
#include "wire/crc32.h"

/* What the LRH says that follows it. */
enum {
	NEXT_IS_BTH = 2,
	NEXT_IS_GRH = 3,
	NEXT_MASK = 3,
};

#define MIN_MTU_SHIFT 8
#define MAX_MTU_SHIFT 12

/* x^16 + x^12 + x^3 + x + 1, with x^0 in the top bit. */
#define VCRC_POLYNOMIAL 0xd008
#define VCRC_BIT(crc) ((crc) >> 1 ^ ((crc) % 2 ? VCRC_POLYNOMIAL : 0))
#define VCRC_NIBBLE(crc) VCRC_BIT(VCRC_BIT(VCRC_BIT(VCRC_BIT(crc))))
#define VCRC_ROW(n) VCRC_NIBBLE(n), VCRC_NIBBLE((n) + 1), VCRC_NIBBLE((n) + 2), VCRC_NIBBLE((n) + 3)

/* For an operation that can be cut up: what its first, middle and last pieces are. */
static const struct cut {
	uint8_t first, middle, last;
} cuts[OP_COUNT] = {
#define CUT(name, first, last)                                              \
	{                                                                   \
		OP_##name##_##first, OP_##name##_MIDDLE, OP_##name##_##last \
	}
	[OP_SEND_FIRST] = CUT(SEND, FIRST, MIDDLE),
	[OP_SEND_MIDDLE] = CUT(SEND, MIDDLE, MIDDLE),
	[OP_SEND_LAST] = CUT(SEND, MIDDLE, LAST),
	[OP_SEND_LAST_IMM] = CUT(SEND, MIDDLE, LAST_IMM),
	[OP_SEND_LAST_INVALIDATE] = CUT(SEND, MIDDLE, LAST_INVALIDATE),
	[OP_SEND_ONLY] = CUT(SEND, FIRST, LAST),
	[OP_SEND_ONLY_IMM] = CUT(SEND, FIRST, LAST_IMM),
	[OP_SEND_ONLY_INVALIDATE] = CUT(SEND, FIRST, LAST_INVALIDATE),
	[OP_WRITE_FIRST] = CUT(WRITE, FIRST, MIDDLE),
	[OP_WRITE_MIDDLE] = CUT(WRITE, MIDDLE, MIDDLE),
	[OP_WRITE_LAST] = CUT(WRITE, MIDDLE, LAST),
	[OP_WRITE_LAST_IMM] = CUT(WRITE, MIDDLE, LAST_IMM),
	[OP_WRITE_ONLY] = CUT(WRITE, FIRST, LAST),
	[OP_WRITE_ONLY_IMM] = CUT(WRITE, FIRST, LAST_IMM),
	[OP_READ_RESPONSE_FIRST] = CUT(READ_RESPONSE, FIRST, MIDDLE),
	[OP_READ_RESPONSE_MIDDLE] = CUT(READ_RESPONSE, MIDDLE, MIDDLE),
	[OP_READ_RESPONSE_LAST] = CUT(READ_RESPONSE, MIDDLE, LAST),
	[OP_READ_RESPONSE_ONLY] = CUT(READ_RESPONSE, FIRST, LAST),
#undef CUT
};

uint32_t frame_count(const struct packet *packet)
{
	enum service service = opcode_service(packet->opcode);

	if (!opcode_traits(packet->opcode, service))
		return 0;
	if (service == SERVICE_UD || !cuts[opcode_operation(packet->opcode)].middle)
		return packet->length <= BTH_MAX_PAYLOAD;
	if (packet->mtu_shift < MIN_MTU_SHIFT || packet->mtu_shift > MAX_MTU_SHIFT)
		return 0;
	return psn_count(packet->length, packet->mtu_shift);
}

/* The BTH and the ICRC, and then the extended headers. A unit test checks each. */
#define OVERHEAD(service, operation, words) [(service) | OP_##operation] = (4 + (words))
/* clang-format off */
#define OVERHEADS(service, base) \
	OVERHEAD(service, SEND_FIRST, base), \
	OVERHEAD(service, SEND_MIDDLE, base), \
	OVERHEAD(service, SEND_LAST, base), \
	OVERHEAD(service, SEND_LAST_IMM, (base) + 1), \
	OVERHEAD(service, SEND_LAST_INVALIDATE, (base) + 1), \
	OVERHEAD(service, SEND_ONLY, base), \
	OVERHEAD(service, SEND_ONLY_IMM, (base) + 1), \
	OVERHEAD(service, SEND_ONLY_INVALIDATE, (base) + 1), \
	OVERHEAD(service, WRITE_FIRST, (base) + 4), \
	OVERHEAD(service, WRITE_MIDDLE, base), \
	OVERHEAD(service, WRITE_LAST, base), \
	OVERHEAD(service, WRITE_LAST_IMM, (base) + 1), \
	OVERHEAD(service, WRITE_ONLY, (base) + 4), \
	OVERHEAD(service, WRITE_ONLY_IMM, (base) + 5), \
	OVERHEAD(service, READ_REQUEST, (base) + 4), \
	OVERHEAD(service, COMPARE_SWAP, (base) + 3), \
	OVERHEAD(service, FETCH_ADD, (base) + 3), \
	OVERHEAD(service, ATOMIC_WRITE, (base) + 4), \
	OVERHEAD(service, READ_RESPONSE_FIRST, 1), \
	OVERHEAD(service, READ_RESPONSE_MIDDLE, 0), \
	OVERHEAD(service, READ_RESPONSE_LAST, 1), \
	OVERHEAD(service, READ_RESPONSE_ONLY, 1), \
	OVERHEAD(service, ACKNOWLEDGE, 1), \
	OVERHEAD(service, ATOMIC_ACKNOWLEDGE, 3)
/* clang-format on */

const uint8_t frame_overhead_words[256] = {
	OVERHEADS(SERVICE_RC, 0),
	OVERHEADS(SERVICE_UC, 0),
	OVERHEADS(SERVICE_UD, DETH_SIZE / 4),
	OVERHEADS(SERVICE_XRC, 1),
};

struct tally frame_tally_any(const struct packet *packet, bool is_global)
{
	bool adds_grh = is_global && !(packet->flags & PACKET_HAS_GRH);
	const uint8_t *overheads = &frame_overhead_words[opcode_service(packet->opcode)];
	const struct cut *cut = &cuts[opcode_operation(packet->opcode)];
	bool is_cut = packet->length > 1U << (packet->mtu_shift & 31);
	uint32_t frames = is_cut ? max_u32(frame_count(packet), 1) : 1;
	uint32_t words = (packet->length + 3) / 4 + adds_grh * frames * (GRH_SIZE / 4);

	if (frames == 1)
		words += frame_overhead_words[packet->opcode];
	else
		words += overheads[cut->first] + (frames - 2) * overheads[cut->middle] +
			 overheads[cut->last];
	return (struct tally){ frames, words };
}

/* Narrows @packet down to its piece number @index, and returns where that starts in the payload. */
static uint32_t take_piece(struct packet *packet, uint32_t index)
{
	const struct cut *cut = &cuts[opcode_operation(packet->opcode)];
	uint32_t count = frame_count(packet), offset;
	uint8_t operation = cut->last;

	if (count == 1)
		return 0;
	offset = index << packet->mtu_shift;
	if (index + 1 < count) {
		operation = index ? cut->middle : cut->first;
		packet->flags &= ~(PACKET_SOLICITED | PACKET_WANTS_ACK);
	}
	packet->opcode = opcode_service(packet->opcode) | operation;
	packet->psn = psn_add(packet->psn, index);
	packet->length = min_u32(packet->length - offset, 1U << packet->mtu_shift);
	return offset;
}

/* The fields that a switch or a router may change count as all ones (IBA 7.8.1). */
static uint32_t icrc(const uint8_t *frame, size_t size)
{
	bool is_global = (frame[1] & NEXT_MASK) == NEXT_IS_GRH;
	size_t headers = LRH_SIZE + (is_global ? GRH_SIZE : 0) + BTH_SIZE;
	uint8_t masked[LRH_SIZE + GRH_SIZE + BTH_SIZE];

	memcpy(masked, frame, headers);
	masked[0] |= 0xf0;
	if (is_global) {
		memset(masked, 0xff, LRH_SIZE);
		grh_mask_variant_fields(masked + LRH_SIZE);
	}
	masked[headers - BTH_SIZE + BTH_DEST_QPN_OFFSET] = 0xff;
	return crc32_update(crc32_update(0, masked, headers), frame + headers, size - headers);
}

static uint16_t vcrc(const uint8_t *frame, size_t size)
{
	static const uint16_t table[] = { VCRC_ROW(0), VCRC_ROW(4), VCRC_ROW(8), VCRC_ROW(12) };
	uint16_t crc = UINT16_MAX;

	for (size_t i = 0; i < size; i++) {
		crc ^= frame[i];
		crc = crc >> 4 ^ table[crc % 16];
		crc = crc >> 4 ^ table[crc % 16];
	}
	return (uint16_t)~crc;
}

void frame_seal(uint8_t *frame, size_t size)
{
	size_t covered = size - VCRC_SIZE - ICRC_SIZE;
	uint32_t invariant = htole32(icrc(frame, covered));
	uint16_t variant;

	memcpy(frame + covered, &invariant, ICRC_SIZE);
	variant = htole16(vcrc(frame, covered + ICRC_SIZE));
	memcpy(frame + covered + ICRC_SIZE, &variant, VCRC_SIZE);
}

static size_t encode_infiniband(uint8_t *out, const struct frame_route *route,
				const struct packet *packet, const uint8_t *payload)
{
	size_t headers = LRH_SIZE + (route->is_global ? GRH_SIZE : 0);
	size_t size = headers + bth_packet_size(packet);
	struct grh grh = route->grh;

	out[0] = (uint8_t)(route->lane << 4); /* The link's version is 0. */
	out[1] = (uint8_t)(packet->sl << 4 | (route->is_global ? NEXT_IS_GRH : NEXT_IS_BTH));
	store_be16(out + 2, packet->dlid);
	store_be16(out + 4, (uint16_t)(size / 4));
	store_be16(out + 6, route->slid);
	if (route->is_global) {
		grh.payload_length = (uint16_t)(size - headers);
		grh_encode(out + LRH_SIZE, &grh);
	}
	memcpy(bth_encode(out + headers, packet), payload, packet->length);
	frame_seal(out, size + VCRC_SIZE);
	if (packet->flags & PACKET_IS_CORRUPT)
		bth_corrupt(out + size);
	return size + VCRC_SIZE;
}

static size_t encode_roce(uint8_t *out, const struct frame_route *route,
			  const struct packet *packet, const uint8_t *payload)
{
	const struct envelope envelope = { .ip = route->grh, .source_port = ROCE_PORT };
	size_t size = bth_packet_size(packet);
	size_t headers = roce_encode_envelope(out, &envelope, size);

	memcpy(bth_encode(out + headers, packet), payload, packet->length);
	roce_seal(&envelope, out + headers, size);
	if (packet->flags & PACKET_IS_CORRUPT)
		bth_corrupt(out + headers + size);
	roce_add_udp_checksum(out, headers + size);
	return headers + size;
}

size_t frame_encode(uint8_t out[FRAME_MAX_SIZE], const struct frame_route *route,
		    const struct packet *packet, const uint8_t *payload, uint32_t index)
{
	struct packet piece = *packet;

	payload += take_piece(&piece, index);
	return (route->is_ethernet ? encode_roce : encode_infiniband)(out, route, &piece, payload);
}

size_t frame_wrap(uint8_t out[FRAME_MAX_SIZE], const struct envelope *envelope,
		  const uint8_t *packet, size_t size)
{
	size_t headers = roce_encode_envelope(out, envelope, size);

	memcpy(out + headers, packet, size);
	roce_add_udp_checksum(out, headers + size);
	return headers + size;
}
