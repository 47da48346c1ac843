/*
 * A card takes a UC or UD message whether or not its process runs. So what a stalled peer's ring
 * has no room for goes to the overflow: a far longer queue behind the rings, in the same file,
 * which is mapped on first use and costs only the pages that hold packets.
 *
 * The peer takes it after all that was in its rings. A sender uses the rings again only once the
 * peer has, and so order is kept. All of these take a main pair, and all lanes.
 */
#pragma once

#include "link/ring/ring_pair.h"

/* Returns false if the overflow is full, or cannot be mapped. */
bool overflow_has_room(const struct rings *rings, struct ring_pair *pair);
void overflow_put(struct ring_pair *pair, const struct packet *packet, const void *payload);

/* How far the peer has written. What it had put in its rings by then comes first. */
static inline uint64_t overflow_end(const struct ring_pair *pair)
{
	/* Pairs with the release in overflow_put(). */
	return atomic_load_explicit(&pair->in.ring->overflow_written, memory_order_acquire);
}

/*
 * Copies out the headers of the next packet before @end, and returns its payload, which stays until
 * overflow_release(). Returns NULL if there is none.
 */
const uint8_t *overflow_take(const struct rings *rings, struct ring_pair *pair, uint64_t end,
			     struct packet *packet);
/* Gives back all that has been taken since the position @start. */
void overflow_release(struct ring_pair *pair, uint64_t start);
