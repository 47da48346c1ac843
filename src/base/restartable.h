/*
 * Accesses that another process can call off. Each looks at a permit, and then runs, inside one of
 * Linux's restartable sequences: a thread that loses its core there, or stops, starts again at the
 * look. So once the permit is NULL, only a thread that is on a core can still be making the access.
 *
 * Each returns false if the permit is NULL, on a fault, or if the thread has no such sequences.
 */
#pragma once

#include "base/util.h"

/* They take x86-64, and glibc 2.35 or later. */
bool restartable_is_available(void);

/* It moves 2, 4 or 8 bytes in one piece. After a failure, more than that may be partly copied. */
bool restartable_copy(void *const *permit, void *to, const void *from, size_t length);

struct word_change {
	bool is_addition; /* Or else a swap, if the word equals @compare. */
	uint64_t operand;
	uint64_t compare;
	uint64_t original; /* Gets what the word held. */
};

/* Is atomic, and after a failure has not happened. */
bool restartable_change(void *const *permit, uint64_t *word, struct word_change *change);
