/*
 * What a pair knows of its peer's regions, and those of them that it has mapped because they lie in
 * shared memory. A region is mapped once it has been used enough to repay that, and unmapped when
 * the peer withdraws it. link/direct/mapped.c makes the accesses.
 */
#pragma once

#include "base/attachment.h"
#include "control/shared/view.h"

struct ring_pair;

struct peer_region {
	uint32_t serial; /* As in struct view_key. */
	uint32_t weight; /* Of its uses, until mapping it has been tried. */
	struct attachment attachment;
};

/* Indexed like the keys in the view. */
struct peer_regions {
	struct peer_region *entries;
	uint32_t capacity;
};

/* Finding out that a region is private takes about as long as ten system calls that copy. */
#define REGION_TRIAL_WEIGHT 32U

/*
 * The region in @slot of the peer's @view, if mapping it has been tried, or else NULL. Each access
 * must find its serial in the view again.
 */
static inline const struct peer_region *regions_find(const struct peer_regions *regions,
						     const struct process_view *view, uint32_t slot)
{
	if (slot >= regions->capacity || regions->entries[slot].weight < REGION_TRIAL_WEIGHT ||
	    regions->entries[slot].serial != view->keys[slot].serial)
		return NULL;
	return &regions->entries[slot];
}

/* The same, after noting a use. A small request has a @weight of 1, and one use is never enough. */
const struct peer_region *regions_use(struct ring_pair *pair, uint32_t slot, uint32_t weight);

/* Unmaps the regions that the peer has withdrawn. */
void regions_sweep(struct ring_pair *pair);
void regions_free(struct ring_pair *pair);

/* For the owner, once it has withdrawn the region in @slot: has the peer sweep if need be. */
void regions_recall(struct ring_pair *pair, uint32_t slot);
