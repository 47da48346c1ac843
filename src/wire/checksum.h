/* The Internet checksum (RFC 1071). */
#pragma once

#include "base/bytes.h"
#include "base/util.h"

/* Of up to 64 KiB, and of words whose sum is @sum. Over a right checksum too, it is 0. */
static inline uint16_t internet_checksum(uint32_t sum, const uint8_t *bytes, size_t size)
{
	for (size_t i = 0; i + 1 < size; i += 2)
		sum += load_be16(bytes + i);
	if (size % 2)
		sum += (uint32_t)bytes[size - 1] << 8;
	sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t) ~(sum + (sum >> 16));
}
