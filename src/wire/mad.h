/*
 * Management datagrams: their common header, and a codec that moves fields between the wire and a
 * host-order struct as a table describes them.
 */
#pragma once

#include "base/util.h"

#define MAD_SIZE 256
#define MAD_HEADER_SIZE 24
#define MAD_BASE_VERSION 1
#define MAD_METHOD_SEND 0x03

struct mad {
	uint8_t bytes[MAD_SIZE];
};

struct mad_header {
	uint8_t base_version;
	uint8_t mgmt_class;
	uint8_t class_version;
	uint8_t method;
	uint16_t status;
	uint16_t class_specific;
	uint64_t tid;
	uint16_t attribute;
	uint32_t modifier;
};

/* A member of up to 64 bits is a number. A larger one is bytes, which are copied as they are. */
struct mad_field {
	const char *name; /* NULL ends a table. */
	uint16_t member_offset;
	uint16_t member_size;
	uint16_t first_bit; /* Counted from the most significant bit of byte 0. */
	uint16_t bits;
	bool is_part; /* Of a number that the wire splits; this part starts at its bit `shift`. */
	uint8_t shift;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and member designators. */
#define MAD_PLACE(type, member, byte, bit, width)                 \
	.name = #member, .member_offset = offsetof(type, member), \
	.member_size = sizeof(((type *)0)->member), .first_bit = (byte)*8 + (bit), .bits = (width)
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
#define MAD_FIELD(type, member, byte, bit, width) { MAD_PLACE(type, member, byte, bit, width) }
#define MAD_PART(type, member, byte, width, low_bit) \
	{ MAD_PLACE(type, member, byte, 0, width), .is_part = true, .shift = (low_bit) }
#define MAD_END { .name = NULL }
/* clang-format on */

/* Both add to what is there, so the destination starts as zeroes. */
void mad_pack(const struct mad_field *fields, const void *record, uint8_t *wire);
void mad_unpack(const struct mad_field *fields, void *record, const uint8_t *wire);

/* The first field whose value in @record is too large for it, or NULL. */
const struct mad_field *mad_find_overflow(const struct mad_field *fields, const void *record);
uint64_t mad_field_value(const struct mad_field *field, const void *record);

/* Zeroes the rest of @mad. */
void mad_header_encode(const struct mad_header *header, struct mad *mad);
void mad_header_decode(struct mad_header *header, const struct mad *mad);
