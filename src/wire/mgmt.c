#include "wire/mgmt.h"

#include <string.h>

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and declarators. */

/* With a byte for each bit, the compiler adds up the fields' places. */
#define LAYOUT(name, bytes, fields) \
	struct name##_bits { fields }; \
	_Static_assert(sizeof(struct name##_bits) == (size_t)(bytes) * 8, #name " has another size");
#define NUMBER(type, member, bits) char member[bits];
#define GID(member) char member[128];
#define BYTES(member, bytes) char member[(bytes) * 8];
#include "wire/mgmt.def"

#define LAYOUT(name, bytes, rows) \
	const struct mad_layout *name##_layout(void) \
	{ \
		typedef struct name record; \
		typedef struct name##_bits places; \
		static const struct mad_field fields[] = { rows MAD_END }; \
		static const struct mad_layout layout = { fields, bytes }; \
		return &layout; \
	} \
	void name##_encode(const struct name *record, uint8_t *wire) \
	{ \
		memset(wire, 0, bytes); \
		mad_pack(name##_layout()->fields, record, wire); \
	} \
	struct name name##_decode(const uint8_t *wire) \
	{ \
		struct name record; \
		memset(&record, 0, sizeof(record)); \
		mad_unpack(name##_layout()->fields, &record, wire); \
		return record; \
	}
#define NUMBER(type, member, bits) MAD_FIELD(record, member, 0, offsetof(places, member), bits),
#define GID(member) NUMBER(, member, 128)
#define BYTES(member, bytes) NUMBER(, member, (bytes) * 8)
#include "wire/mgmt.def"

/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

static bool field_matches(const struct mad_field *field, const uint8_t *a, const uint8_t *b)
{
	for (size_t bit = field->first_bit; bit < (size_t)field->first_bit + field->bits; bit++) {
		if ((a[bit / 8] ^ b[bit / 8]) & 0x80 >> bit % 8)
			return false;
	}
	return true;
}

bool mad_layout_matches(const struct mad_layout *layout, const uint8_t *a, const uint8_t *b,
			uint64_t *components)
{
	for (const struct mad_field *field = layout->fields; field->name; field++) {
		if (*components & 1 && !field_matches(field, a, b))
			return false;
		*components >>= 1;
	}
	return true;
}

bool mad_is_response(const struct mad_header *header)
{
	return header->method & METHOD_RESPONSE || header->method == METHOD_TRAP_REPRESS ||
	       (header->mgmt_class == CLASS_BASEBOARD && header->modifier & 1);
}

size_t rmpp_data_offset(uint8_t mgmt_class)
{
	switch (mgmt_class) {
	case CLASS_SA:
		return SA_DATA_OFFSET;
	case CLASS_DEVICE:
	case CLASS_DEVICE_ADMINISTRATION:
	case CLASS_BOOT_INFORMATION:
		return MAD_DATA_OFFSET;
	default:
		return mad_class_has_oui(mgmt_class) ? VENDOR_DATA_OFFSET : 0;
	}
}

void mad_make_response(struct mad *mad, uint16_t status)
{
	struct mad_header header;
	struct mad response;

	mad_header_decode(&header, mad);
	header.method =
		METHOD_RESPONSE | (header.method == METHOD_SET ? METHOD_GET : header.method);
	header.status = status | (header.mgmt_class == CLASS_DIRECTED_SMP ? STATUS_RETURNING : 0);
	mad_header_encode(&header, &response);
	memcpy(mad, &response, MAD_HEADER_SIZE);
}
