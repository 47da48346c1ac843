/* The middle of a set of measurements. */
#pragma once

#include <stdint.h>
#include <stdlib.h>

static inline int compare_u64(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

	return (left > right) - (left < right);
}

/* Sorts the @count @values, of which there is at least one. */
static inline uint64_t median_u64(uint64_t *values, size_t count)
{
	qsort(values, count, sizeof(*values), compare_u64);
	return values[count / 2];
}
