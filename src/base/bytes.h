/* Big-endian fields at any alignment. */
#pragma once

#include <stdint.h>

static inline uint16_t load_be16(const uint8_t *p)
{
	return (uint16_t)(p[0] << 8 | p[1]);
}

static inline uint32_t load_be32(const uint8_t *p)
{
	return (uint32_t)load_be16(p) << 16 | load_be16(p + 2);
}

static inline uint64_t load_be64(const uint8_t *p)
{
	return (uint64_t)load_be32(p) << 32 | load_be32(p + 4);
}

static inline void store_be16(uint8_t *p, uint16_t value)
{
	p[0] = value >> 8;
	p[1] = value & 0xff;
}

static inline void store_be32(uint8_t *p, uint32_t value)
{
	store_be16(p, value >> 16);
	store_be16(p + 2, value & 0xffff);
}

static inline void store_be64(uint8_t *p, uint64_t value)
{
	store_be32(p, value >> 32);
	store_be32(p + 4, value & 0xffffffff);
}
