#include "link/ring/regions.h"

#include "base/shm.h"
#include "link/ring/ring_pair.h"
#include "transport/keys.h"

#define FIRST_CAPACITY 64U

static size_t filter_word(uint32_t slot)
{
	return slot / 64 % MAPPED_FILTER_WORDS;
}

static uint64_t filter_bit(uint32_t slot)
{
	return UINT64_C(1) << slot % 64;
}

static bool grow(struct peer_regions *regions, uint32_t slot)
{
	uint32_t capacity = max_u32(round_up_pow2(slot + 1), FIRST_CAPACITY);
	size_t size = sizeof(*regions->entries);
	struct peer_region *entries =
		regions->entries ?
			pages_grow(regions->entries, regions->capacity * size, capacity * size) :
			pages_alloc(capacity * size);

	if (entries)
		*regions = (struct peer_regions){ entries, capacity };
	return entries;
}

/*
 * The owner withdraws a region before it changes what is mapped there, and then looks at our
 * filter. So if the serial has stayed, these are the region's pages, and we will hear when it goes.
 */
static void map_region(struct ring_pair *pair, uint32_t slot, struct peer_region *region)
{
	const struct view_key *key = &pair->view->keys[slot];
	uint64_t address = key->address;

	pair->out.ring->mapped_filter[filter_word(slot)] |= filter_bit(slot);
	attachment_open(&region->attachment, (pid_t)(pair->main->life & FUTEX_TID_MASK),
			(struct range){ address, address + key->length },
			key->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC));
	if (!region->attachment.pieces || key->serial != region->serial)
		regions_sweep(pair);
}

const struct peer_region *regions_use(struct ring_pair *pair, uint32_t slot, uint32_t weight)
{
	uint32_t serial = slot < VIEW_KEYS ? pair->view->keys[slot].serial : 0;
	struct peer_regions *regions = &pair->regions;
	struct peer_region *region;

	if (!serial || (unlikely(slot >= regions->capacity) && !grow(regions, slot)))
		return NULL;
	region = &regions->entries[slot];
	if (unlikely(region->serial != serial)) {
		attachment_close(&region->attachment);
		*region = (struct peer_region){ .serial = serial };
	}
	if (unlikely(region->weight < REGION_TRIAL_WEIGHT)) {
		region->weight += min_u32(weight, REGION_TRIAL_WEIGHT / 2);
		if (region->weight >= REGION_TRIAL_WEIGHT)
			map_region(pair, slot, region);
	}
	return regions_find(regions, pair->view, slot);
}

void regions_sweep(struct ring_pair *pair)
{
	uint64_t filter[MAPPED_FILTER_WORDS] = { 0 };

	if (!pair->regions.capacity)
		return;
	for (uint32_t slot = 0; slot < pair->regions.capacity; slot++) {
		struct peer_region *region = &pair->regions.entries[slot];

		if (!region->attachment.pieces)
			continue;
		if (pair->view->keys[slot].serial == region->serial)
			filter[filter_word(slot)] |= filter_bit(slot);
		else
			attachment_close(&region->attachment);
	}
	for (size_t i = 0; i < MAPPED_FILTER_WORDS; i++)
		atomic_store_explicit(&pair->out.ring->mapped_filter[i], filter[i],
				      memory_order_relaxed);
}

void regions_free(struct ring_pair *pair)
{
	struct peer_regions *regions = &pair->regions;

	for (uint32_t slot = 0; slot < regions->capacity; slot++)
		attachment_close(&regions->entries[slot].attachment);
	pages_free(regions->entries, regions->capacity * sizeof(*regions->entries));
}

void regions_recall(struct ring_pair *pair, uint32_t slot)
{
	if (pair->in.ring->mapped_filter[filter_word(slot)] & filter_bit(slot)) {
		atomic_store(&pair->doorbell->has_notice, 1);
		doorbell_ring(pair->doorbell, SLEEPER_THREAD);
	}
}
