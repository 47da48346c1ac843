/* Partition keys: the low 15 bits name a partition, and the top one makes a member a full one. */
#pragma once

#include "base/util.h"

#define DEFAULT_PKEY 0xffff
#define PKEY_FULL_MEMBER 0x8000

/* 0 for an unused entry of a table. */
static inline uint16_t pkey_partition(uint16_t pkey)
{
	return pkey & ~PKEY_FULL_MEMBER;
}

/* Whether the holders of two keys can talk. Two limited members of a partition cannot. */
static inline bool pkeys_match(uint16_t a, uint16_t b)
{
	return pkey_partition(a) == pkey_partition(b) && pkey_partition(a) &&
	       (a | b) & PKEY_FULL_MEMBER;
}
