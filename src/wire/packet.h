/* An InfiniBand packet's headers in host order, as the transport and the links exchange them. */
#pragma once

#include "wire/opcode.h"
#include "wire/pkey.h"

#define PSN_MASK 0xffffffU
#define QPN_MASK 0xffffffU
#define MULTICAST_QPN 0xffffffU
/* The QP of the general services, such as the connection manager, and its Q_Key. */
#define GSI_QPN 1
#define GSI_QKEY 0x80010000U

/*
 * The most PSNs that may be unacknowledged: half the space, so that old and new can be told apart.
 */
#define PSN_WINDOW (1U << 23)

/* An atomic request's payload: the swap or add operand, then the compare operand, big-endian. */
#define ATOMIC_OPERANDS_SIZE 16
#define ATOMIC_SIZE 8

/*
 * A SEND_LAST_IMM with no message before it is an invalid request to any adapter. With this mark
 * and an enum ibv_wc_status as its immediate data, it is how --fault asks for that status.
 */
#define REFUSAL_MARK 0x76624600U

enum packet_flag {
	PACKET_SOLICITED = 1 << 0,
	PACKET_WANTS_ACK = 1 << 1,
	PACKET_HAS_GRH = 1 << 2, /* A datagram's payload starts with its global route header. */
	PACKET_IS_CORRUPT = 1 << 3, /* By --fault. Where it has an ICRC, that is wrong. */
};

struct packet {
	uint8_t opcode;
	uint8_t flags;
	uint16_t pkey;
	uint32_t dest_qpn;
	uint32_t psn;
	uint32_t length; /* Of the payload. */

	uint16_t dlid;
	uint8_t sl;
	/*
	 * The sender's path MTU is 2^mtu_shift. A longer payload stands for the run of packets that
	 * would have carried it, and takes their PSNs.
	 */
	uint8_t mtu_shift;

	uint32_t src_qpn; /* Of a datagram. */
	union {
		uint32_t xrceth; /* For the codec, which takes its low 24 bits. */
		struct {
			uint32_t srqn : 24; /* XRC requests only. */
			uint32_t origin : 8; /* On a ring: see enum origin in link/flow.h. */
		};
	};
	union {
		uint32_t immediate;
		uint32_t invalidate_key;
		uint32_t aeth;
	};
	union {
		uint32_t rkey;
		uint32_t qkey;
	};
	uint32_t dma_length;
	union {
		uint64_t va;
		uint64_t original; /* What an atomic request found. */
	};
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "srqn is the low bits of xrceth");

static inline bool packet_is_ack(const struct packet *packet)
{
	return opcode_operation(packet->opcode) == OP_ACKNOWLEDGE;
}

static inline bool packet_is_request(const struct packet *packet)
{
	return !(operation_traits[opcode_operation(packet->opcode)] & IS_RESPONSE);
}

static inline uint32_t psn_add(uint32_t psn, uint32_t count)
{
	return (psn + count) & PSN_MASK;
}

/* How many steps forwards lead from @from to @to. */
static inline uint32_t psn_distance(uint32_t from, uint32_t to)
{
	return (to - from) & PSN_MASK;
}

/* How many PSNs a message or packet of @length bytes takes. */
static inline uint32_t psn_count(uint32_t length, unsigned int mtu_shift)
{
	return length ? ((length - 1) >> mtu_shift) + 1 : 1;
}

/* The acknowledgement header is a syndrome, then a 24-bit count of messages. */
enum syndrome {
	SYNDROME_TYPE_MASK = 0xe0,
	SYNDROME_TYPE_ACK = 0x00,
	SYNDROME_TYPE_RNR = 0x20, /* The low bits encode how long to wait. */

	SYNDROME_ACK = 0x1f, /* With no count of credits. */
	SYNDROME_SEQUENCE_ERROR = 0x60,
	SYNDROME_INVALID_REQUEST = 0x61,
	SYNDROME_ACCESS_ERROR = 0x62,
	SYNDROME_OPERATION_ERROR = 0x63,
};

static inline uint32_t aeth_make(uint8_t syndrome, uint32_t msn)
{
	return (uint32_t)syndrome << 24 | (msn & 0xffffff);
}

static inline uint8_t aeth_syndrome(uint32_t aeth)
{
	return aeth >> 24;
}
