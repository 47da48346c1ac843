/* Sets of small integers, as arrays of 64-bit words. */
#pragma once

#include "base/util.h"

static inline bool bitmap_test(const uint64_t *bitmap, size_t bit)
{
	return bitmap[bit / 64] >> bit % 64 & 1;
}

static inline void bitmap_assign(uint64_t *bitmap, size_t bit, bool value)
{
	bitmap[bit / 64] &= ~(UINT64_C(1) << bit % 64);
	bitmap[bit / 64] |= (uint64_t)value << bit % 64;
}
