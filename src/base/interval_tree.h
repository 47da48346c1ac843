/* An intrusive set of ranges, which may overlap or be equal. Each call takes logarithmic time. */
#pragma once

#include "base/util.h"

/* From @start up to, but without, @end. */
struct range {
	uint64_t start;
	uint64_t end;
};

static inline bool range_is_empty(struct range range)
{
	return range.start >= range.end;
}

static inline uint64_t range_length(struct range range)
{
	return range.end - range.start;
}

static inline struct range range_intersection(struct range a, struct range b)
{
	return (struct range){ max_u64(a.start, b.start), min_u64(a.end, b.end) };
}

struct interval {
	struct range range; /* Not empty, and constant while it is in a tree. */
	uint64_t last_end; /* The highest end in its subtree. */
	struct interval *child[2];
};

/* All zeroes is an empty tree. */
struct interval_tree {
	struct interval *root;
};

void interval_insert(struct interval_tree *tree, struct interval *interval);
void interval_remove(struct interval_tree *tree, struct interval *interval);

/* The intervals that overlap @range, by their starts: the one after @previous, or the first. */
struct interval *interval_next(const struct interval_tree *tree, const struct interval *previous,
			       struct range range);
