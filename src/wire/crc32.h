/* The CRC-32 of Ethernet and zlib, which is InfiniBand's ICRC. */
#pragma once

#include "base/util.h"

/* With x^0 in the top bit, and without x^32. */
#define CRC32_POLYNOMIAL 0xedb88320U

/* @crc is that of the bytes before these, or 0. */
uint32_t crc32_update(uint32_t crc, const uint8_t *bytes, size_t size);

/* What that comes down to on a processor that has no instruction for it. */
uint32_t crc32_by_table(uint32_t crc, const uint8_t *bytes, size_t size);
