/* The opcodes of the base transport header: a service in the top three bits, then an operation. */
#pragma once

#include "base/util.h"

enum service {
	SERVICE_RC = 0x00,
	SERVICE_UC = 0x20,
	SERVICE_UD = 0x60,
	SERVICE_XRC = 0xa0,
};

enum operation {
	OP_SEND_FIRST = 0x00,
	OP_SEND_MIDDLE = 0x01,
	OP_SEND_LAST = 0x02,
	OP_SEND_LAST_IMM = 0x03,
	OP_SEND_ONLY = 0x04,
	OP_SEND_ONLY_IMM = 0x05,
	OP_WRITE_FIRST = 0x06,
	OP_WRITE_MIDDLE = 0x07,
	OP_WRITE_LAST = 0x08,
	OP_WRITE_LAST_IMM = 0x09,
	OP_WRITE_ONLY = 0x0a,
	OP_WRITE_ONLY_IMM = 0x0b,
	OP_READ_REQUEST = 0x0c,
	OP_READ_RESPONSE_FIRST = 0x0d,
	OP_READ_RESPONSE_MIDDLE = 0x0e,
	OP_READ_RESPONSE_LAST = 0x0f,
	OP_READ_RESPONSE_ONLY = 0x10,
	OP_ACKNOWLEDGE = 0x11,
	OP_ATOMIC_ACKNOWLEDGE = 0x12,
	OP_COMPARE_SWAP = 0x13,
	OP_FETCH_ADD = 0x14,
	OP_SEND_LAST_INVALIDATE = 0x16,
	OP_SEND_ONLY_INVALIDATE = 0x17,
	OP_ATOMIC_WRITE = 0x1d,
	OP_COUNT = 0x20,
};

enum opcode_trait {
	/* Exactly one of these. */
	IS_SEND = 1 << 0,
	IS_WRITE = 1 << 1,
	IS_READ = 1 << 2,
	IS_ATOMIC = 1 << 3,
	IS_RESPONSE = 1 << 4,
	KIND_TRAITS = (1 << 5) - 1,

	IS_FIRST = 1 << 5,
	IS_LAST = 1 << 6,
	HAS_IMMEDIATE = 1 << 7,
	HAS_INVALIDATE = 1 << 8,

	/* Every operation exists in RC and XRC. */
	ALSO_IN_UC = 1 << 9,
	ALSO_IN_UD = 1 << 10,

	/* The other extended headers that the packet has on the wire. */
	HAS_RETH = 1 << 11,
	HAS_ATOMIC_ETH = 1 << 12,
	HAS_AETH = 1 << 13,
	HAS_ATOMIC_ACK_ETH = 1 << 14,
};

extern const uint16_t operation_traits[OP_COUNT];

static inline enum service opcode_service(uint8_t opcode)
{
	return (enum service)(opcode & 0xe0);
}

static inline enum operation opcode_operation(uint8_t opcode)
{
	return (enum operation)(opcode & 0x1f);
}

/* Returns 0 unless @opcode is one that @service has. */
static inline unsigned int opcode_traits(uint8_t opcode, enum service service)
{
	unsigned int traits = operation_traits[opcode_operation(opcode)];

	if (opcode_service(opcode) != service ||
	    (service == SERVICE_UC && !(traits & ALSO_IN_UC)) ||
	    (service == SERVICE_UD && !(traits & ALSO_IN_UD)))
		return 0;
	return traits;
}
