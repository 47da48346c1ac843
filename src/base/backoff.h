/* For something that pays only at times: after each miss, twice as many chances are passed up. */
#pragma once

#include "base/util.h"

#define BACKOFF_MAX_MISSES 7

/* All zeroes is a fresh one. */
struct backoff {
	uint8_t misses; /* In a row. */
	uint8_t skips; /* How many more chances are passed up. */
};

/* Asked at each chance. */
static inline bool backoff_may_try(struct backoff *backoff)
{
	if (!backoff->skips)
		return true;
	backoff->skips--;
	return false;
}

static inline void backoff_note(struct backoff *backoff, bool has_paid)
{
	if (has_paid) {
		backoff->misses = 0;
	} else {
		backoff->skips = (1U << backoff->misses) - 1;
		backoff->misses += backoff->misses < BACKOFF_MAX_MISSES;
	}
}
