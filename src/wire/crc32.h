/* The CRC-32 of Ethernet and zlib. */
#pragma once

#include "base/util.h"

/* @crc is that of the bytes before these, or 0. */
uint32_t crc32_update(uint32_t crc, const uint8_t *bytes, size_t size);
