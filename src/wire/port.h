/* The addresses and states of InfiniBand ports. */
#pragma once

#include "base/util.h"

/* The number of a host's port. */
#define PORT_NUMBER 1

/* What a port has until a subnet manager says otherwise. */
#define SUBNET_PREFIX UINT64_C(0xfe80000000000000)
#define SM_LID 1

#define FIRST_MULTICAST_LID 0xc000
#define MULTICAST_LIDS 0x3fff
/* Link-local, with the signature of an MGID that the subnet administrator chose. */
#define ASSIGNED_MGID_PREFIX UINT64_C(0xff12a01bfe800000)

/* As the PortInfo attribute encodes it. */
enum physical_state {
	PHYSICAL_POLLING = 2,
	PHYSICAL_DISABLED = 3,
	PHYSICAL_LINK_UP = 5,
};

static inline bool lid_is_multicast(uint16_t lid)
{
	return lid >= FIRST_MULTICAST_LID && lid < FIRST_MULTICAST_LID + MULTICAST_LIDS;
}

#define MAX_LMC 7

/* A port with that LID mask count has 2^@lmc LIDs, which differ in their path bits. */
static inline uint8_t lid_path_bits(uint16_t lid, uint8_t lmc)
{
	return lid & ((1U << lmc) - 1);
}

static inline bool lid_belongs_to(uint16_t lid, uint16_t base, uint8_t lmc)
{
	return !((lid ^ base) >> lmc);
}
