/*
 * What both ways of direct copy share: the request, and how the requester stays within its rights.
 *
 * The owner revokes by changing its view, fencing, and spoiling the iovecs of a copy that is under
 * way: see direct_export_revoke(). We announce the copy, fence, and check the view. So either we
 * see the revocation, or the owner sees us, even if we stop just before the copy.
 */
#pragma once

#include "link/ring/ring_pair.h"

struct direct_request {
	uint32_t qpn;
	uint32_t dest_index; /* Of the peer's QP in its view. */
	uint32_t slot; /* Of the key there. */
	uint32_t access; /* The one that it needs. */
	uint8_t mtu_shift;
	const struct send_wqe *wqe;
	const struct iovec *local;
	size_t local_count;
};

/* Returns the address in the peer, or 0 if its view does not plainly allow the request. */
uint64_t direct_translate(const struct process_view *view, const struct direct_request *request);

/*
 * Announces a copy, whose iovecs have been set. Then translates as above, unless the peer has gone.
 * intent_end() follows in any case.
 */
uint64_t intent_begin(const struct rings *rings, struct ring_pair *pair,
		      const struct direct_request *request);

static inline void intent_end(struct ring_pair *pair)
{
	_Atomic uint32_t *sequence = &pair->out.ring->intent.sequence;

	/* Pairs with the load in wait_for_copy(). */
	atomic_store_explicit(sequence, atomic_load_explicit(sequence, memory_order_relaxed) + 1,
			      memory_order_release);
}
