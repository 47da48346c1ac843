/* What every libFuzzer target includes. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define require(condition)                                                                     \
	do {                                                                                   \
		if (!(condition)) {                                                            \
			fprintf(stderr, "%s:%d: false: %s\n", __FILE__, __LINE__, #condition); \
			abort();                                                               \
		}                                                                              \
	} while (0)

/* The part of the fuzzer's input that has not been used yet. */
struct input {
	const uint8_t *data;
	size_t size;
};

/* Past the end of the input, there are zeroes. */
static inline void take_bytes(struct input *input, void *to, size_t size)
{
	size_t there = min_u64(size, input->size);

	memset(to, 0, size);
	memcpy(to, input->data, there);
	input->data += there;
	input->size -= there;
}

static inline uint8_t take_byte(struct input *input)
{
	uint8_t byte;

	take_bytes(input, &byte, 1);
	return byte;
}
