/* Partition keys: the low 15 bits name a partition, and the top one makes a member a full one. */
#pragma once

#include <errno.h>

#include "base/util.h"

#define MAX_PKEYS 128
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

/* The index of the entry to send with in the partition of @pkey, a full one if any; or -ENOENT. */
static inline int pkey_find(const uint16_t *table, uint32_t count, uint16_t pkey)
{
	int found = -ENOENT;

	for (uint32_t i = 0; i < count && pkey_partition(pkey); i++) {
		if (table[i] == (pkey | PKEY_FULL_MEMBER))
			return (int)i;
		if (table[i] == pkey_partition(pkey) && found < 0)
			found = (int)i;
	}
	return found;
}

/* What a port uses when no peer narrows the choice: its first full membership, if it has one. */
static inline uint16_t pkey_preferred(const uint16_t *table, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		if (pkeys_match(table[i], table[i]))
			return table[i];
	}
	return table[0];
}
