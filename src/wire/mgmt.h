/* Subnet management on the wire: the numbers, and the structs and codecs of mgmt.def. */
#pragma once

#include <netinet/in.h>

#include "wire/mad.h"

#define SMI_QPN 0
#define PERMISSIVE_LID 0xffff

enum mad_class {
	CLASS_SMP = 0x01,
	CLASS_SA = 0x03,
	CLASS_PERFORMANCE = 0x04,
	CLASS_BASEBOARD = 0x05,
	CLASS_DEVICE = 0x06,
	CLASS_DEVICE_ADMINISTRATION = 0x10,
	CLASS_BOOT_INFORMATION = 0x12,
	CLASS_FIRST_WITH_OUI = 0x30,
	CLASS_LAST_WITH_OUI = 0x4f,
	CLASS_DIRECTED_SMP = 0x81,
};

#define SMP_CLASS_VERSION 1
#define PERFORMANCE_CLASS_VERSION 1
#define SA_CLASS_VERSION 2

enum mad_method {
	METHOD_GET = 0x01,
	METHOD_SET = 0x02,
	METHOD_TRAP = 0x05,
	METHOD_TRAP_REPRESS = 0x07,
	METHOD_GET_TABLE = 0x12,
	METHOD_GET_TRACE_TABLE = 0x13,
	METHOD_GET_MULTI = 0x14,
	METHOD_DELETE = 0x15,
	METHOD_RESPONSE = 0x80,
};

enum mad_status {
	STATUS_BAD_VERSION = 1 << 2,
	STATUS_BAD_METHOD = 2 << 2,
	STATUS_UNSUPPORTED = 3 << 2, /* That method on that attribute. */
	STATUS_BAD_VALUE = 7 << 2,
	STATUS_SA_NO_RESOURCES = 1 << 8,
	STATUS_SA_INVALID = 2 << 8,
	STATUS_SA_NO_RECORDS = 3 << 8,
	STATUS_SA_TOO_MANY_RECORDS = 4 << 8,
	STATUS_SA_INVALID_GID = 5 << 8,
	STATUS_SA_TOO_FEW_COMPONENTS = 6 << 8,
	STATUS_RETURNING = 1 << 15, /* A directed-route SMP is on its way back. */
};

enum mad_attribute {
	ATTRIBUTE_CLASS_PORT_INFO = 0x01,
	ATTRIBUTE_NOTICE = 0x02,

	SMP_NODE_DESCRIPTION = 0x10,
	SMP_NODE_INFO = 0x11,
	SMP_SWITCH_INFO = 0x12,
	SMP_GUID_INFO = 0x14,
	SMP_PORT_INFO = 0x15,
	SMP_PKEY_TABLE = 0x16,
	SMP_LINEAR_TABLE = 0x19,
	SMP_MULTICAST_TABLE = 0x1b,
	SMP_SM_INFO = 0x20,

	PMA_COUNTERS = 0x12,
	PMA_EXTENDED_COUNTERS = 0x1d,

	SA_NODE_RECORD = 0x11,
	SA_PORT_RECORD = 0x12,
	SA_SL_TO_VL_RECORD = 0x13,
	SA_SWITCH_RECORD = 0x14,
	SA_LINEAR_RECORD = 0x15,
	SA_MULTICAST_RECORD = 0x17,
	SA_SM_RECORD = 0x18,
	SA_LINK_RECORD = 0x20,
	SA_GUID_RECORD = 0x30,
	SA_SERVICE_RECORD = 0x31,
	SA_PKEY_RECORD = 0x33,
	SA_PATH_RECORD = 0x35,
	SA_VL_ARBITRATION_RECORD = 0x36,
	SA_MEMBER_RECORD = 0x38,
	SA_INFORM_RECORD = 0xf3,
};

/* Where things are in a MAD. */
enum {
	MAD_METHOD_OFFSET = 3,
	SMP_HOP_POINTER_OFFSET = 6,
	SMP_HOP_COUNT_OFFSET = 7,
	MAD_TID_OFFSET = 8,
	RMPP_PAYLOAD_OFFSET = 36, /* Also where the SA's header, or a vendor's OUI, is. */
	VENDOR_DATA_OFFSET = 40,
	SA_DATA_OFFSET = 56,
	MAD_DATA_OFFSET = 64, /* In an SMP, and in most other classes. */
	SMP_INITIAL_PATH_OFFSET = 128,
	SMP_RETURN_PATH_OFFSET = 192,
};

#define SMP_DATA_SIZE 64
#define SMP_MAX_HOPS 63

/* A member_record's `join_state`. */
enum {
	JOIN_FULL = 1,
	JOIN_NON_MEMBER = 2,
	JOIN_SEND_ONLY = 4,
	JOIN_SEND_ONLY_FULL = 8,
};

struct mad_layout {
	const struct mad_field *fields;
	size_t size;
};

#define U8(member, bits) NUMBER(uint8_t, member, bits)
#define U16(member, bits) NUMBER(uint16_t, member, bits)
#define U32(member, bits) NUMBER(uint32_t, member, bits)
#define U64(member, bits) NUMBER(uint64_t, member, bits)

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and declarators. */
#define LAYOUT(name, bytes, fields) \
	struct name { fields }; \
	const struct mad_layout *name##_layout(void); \
	void name##_encode(const struct name *record, uint8_t *wire); \
	struct name name##_decode(const uint8_t *wire);
#define NUMBER(type, member, bits) type member;
#define GID(member) struct in6_addr member;
#define BYTES(member, bytes) uint8_t member[bytes];
#include "wire/mgmt.def"

#define LAYOUT(name, bytes, fields) struct name##_components { fields };
#define NUMBER(type, member, bits) char member;
#define GID(member) char member;
#define BYTES(member, bytes) char member;
#include "wire/mgmt.def"
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

/* A field's bit in a component mask, counted from its layout's first field. */
#define COMPONENT(name, member) (UINT64_C(1) << offsetof(struct name##_components, member))

/*
 * Whether two encoded records agree in the fields that *@components names. Shifts the layout's
 * bits out of that mask, which is then ready for what follows in the record.
 */
bool mad_layout_matches(const struct mad_layout *layout, const uint8_t *a, const uint8_t *b,
			uint64_t *components);

bool mad_is_response(const struct mad_header *header);

static inline bool mad_class_is_smp(uint8_t mgmt_class)
{
	return mgmt_class == CLASS_SMP || mgmt_class == CLASS_DIRECTED_SMP;
}

static inline bool mad_class_has_oui(uint8_t mgmt_class)
{
	return mgmt_class >= CLASS_FIRST_WITH_OUI && mgmt_class <= CLASS_LAST_WITH_OUI;
}

/* How many bytes of headers each RMPP segment repeats, or 0 if the class does not use RMPP. */
size_t rmpp_data_offset(uint8_t mgmt_class);

/* Turns a request into its response, leaving all that follows the common header. */
void mad_make_response(struct mad *mad, uint16_t status);
