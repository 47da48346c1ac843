/*
 * The blocks of a pcapng file that has an interface for each link layer, in the host's byte order.
 */
#pragma once

#include "base/util.h"

enum pcapng_interface {
	PCAPNG_INFINIBAND, /* A frame runs from the LRH to the VCRC. */
	PCAPNG_ROCE, /* A frame is an IP packet. */
	PCAPNG_INTERFACE_COUNT,
};

enum {
	PCAPNG_MAX_HEADER_SIZE = 256,
	PCAPNG_MAX_FRAME_OVERHEAD = 52,
};

/* Each returns the size of what it wrote. @time_ns counts from the Unix epoch. */
size_t pcapng_encode_header(uint8_t out[PCAPNG_MAX_HEADER_SIZE]);
size_t pcapng_encode_frame(uint8_t *out, enum pcapng_interface interface, uint64_t time_ns,
			   const uint8_t *frame, size_t size);
