#include "wire/mad.h"

#include <string.h>

#define HEADER(member, byte, width) MAD_FIELD(struct mad_header, member, byte, 0, width)

static const struct mad_field header_fields[] = {
	HEADER(base_version, 0, 8),  HEADER(mgmt_class, 1, 8),
	HEADER(class_version, 2, 8), HEADER(method, 3, 8),
	HEADER(status, 4, 16),	     HEADER(class_specific, 6, 16),
	HEADER(tid, 8, 64),	     HEADER(attribute, 16, 16),
	HEADER(modifier, 20, 32),    MAD_END,
};

static bool is_number(const struct mad_field *field)
{
	return field->member_size <= sizeof(uint64_t);
}

static uint64_t field_mask(const struct mad_field *field)
{
	return UINT64_MAX >> (64 - field->bits);
}

/* The bits that follow the field in its last byte. No number spans more than eight bytes. */
static unsigned int trailing_bits(const struct mad_field *field)
{
	return -(unsigned int)(field->first_bit + field->bits) % 8;
}

static size_t end_byte(const struct mad_field *field)
{
	return (field->first_bit + field->bits + 7U) / 8;
}

uint64_t mad_field_value(const struct mad_field *field, const void *record)
{
	const void *member = (const char *)record + field->member_offset;

	switch (field->member_size) {
	case 1:
		return *(const uint8_t *)member;
	case 2:
		return *(const uint16_t *)member;
	case 4:
		return *(const uint32_t *)member;
	default:
		return *(const uint64_t *)member;
	}
}

static void add_to_member(const struct mad_field *field, void *record, uint64_t value)
{
	void *member = (char *)record + field->member_offset;

	switch (field->member_size) {
	case 1:
		*(uint8_t *)member |= value;
		break;
	case 2:
		*(uint16_t *)member |= value;
		break;
	case 4:
		*(uint32_t *)member |= value;
		break;
	default:
		*(uint64_t *)member |= value;
	}
}

static void pack_number(const struct mad_field *field, const void *record, uint8_t *wire)
{
	uint64_t value = mad_field_value(field, record) >> field->shift & field_mask(field);

	value <<= trailing_bits(field);
	for (size_t byte = end_byte(field); value; value >>= 8)
		wire[--byte] |= value & 0xff;
}

static void unpack_number(const struct mad_field *field, void *record, const uint8_t *wire)
{
	uint64_t value = 0;

	for (size_t byte = field->first_bit / 8; byte < end_byte(field); byte++)
		value = value << 8 | wire[byte];
	add_to_member(field, record,
		      (value >> trailing_bits(field) & field_mask(field)) << field->shift);
}

void mad_pack(const struct mad_field *fields, const void *record, uint8_t *wire)
{
	for (const struct mad_field *field = fields; field->name; field++) {
		if (is_number(field))
			pack_number(field, record, wire);
		else
			memcpy(wire + field->first_bit / 8,
			       (const char *)record + field->member_offset, field->bits / 8);
	}
}

void mad_unpack(const struct mad_field *fields, void *record, const uint8_t *wire)
{
	for (const struct mad_field *field = fields; field->name; field++) {
		if (is_number(field))
			unpack_number(field, record, wire);
		else
			memcpy((char *)record + field->member_offset, wire + field->first_bit / 8,
			       field->bits / 8);
	}
}

const struct mad_field *mad_find_overflow(const struct mad_field *fields, const void *record)
{
	for (const struct mad_field *field = fields; field->name; field++) {
		if (is_number(field) && !field->is_part &&
		    mad_field_value(field, record) > field_mask(field))
			return field;
	}
	return NULL;
}

void mad_header_encode(const struct mad_header *header, struct mad *mad)
{
	*mad = (struct mad){ 0 };
	mad_pack(header_fields, header, mad->bytes);
}

void mad_header_decode(struct mad_header *header, const struct mad *mad)
{
	*header = (struct mad_header){ 0 };
	mad_unpack(header_fields, header, mad->bytes);
}
