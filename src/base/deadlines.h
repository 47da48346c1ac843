/*
 * Any number of deadlines, earliest first: an intrusive pairing heap, which allocates nothing. All
 * zeroes is an empty set, and also a deadline that is not set.
 */
#pragma once

#include "base/clock.h"
#include "base/util.h"

struct deadline {
	uint64_t at_ns;
	struct deadline *child;
	struct deadline *sibling;
	struct deadline **link; /* What points to this node, or NULL. */
};

struct deadlines {
	struct deadline *first;
};

/* Adds @deadline, or moves it. */
void deadline_set(struct deadlines *set, struct deadline *deadline, uint64_t at_ns);
/* Does nothing to one that is not set. */
void deadline_cancel(struct deadlines *set, struct deadline *deadline);

static inline uint64_t deadlines_next_ns(const struct deadlines *set)
{
	return set->first ? set->first->at_ns : NEVER;
}
