/* Repeatable pseudo-random numbers and hashes. Neither is fit for secrets. */
#pragma once

#include <stdint.h>

/* Spreads every bit of @value over the result. The constants are SplitMix64's. */
static inline uint64_t hash_u64(uint64_t value)
{
	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

/* Any value, zero too, is a good seed for @state. */
static inline uint64_t random_next(uint64_t *state)
{
	*state += 0x9e3779b97f4a7c15;
	return hash_u64(*state);
}

/* Hosts take their GUIDs, LIDs and addresses from this, so its values must never change. */
static inline uint64_t hash_string(const char *text)
{
	uint64_t hash = 0;

	while (*text)
		hash = hash_u64(hash + (uint8_t)*text++);
	return hash;
}
