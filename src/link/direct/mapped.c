#include "link/direct/mapped.h"

#include "base/restartable.h"

/* What the owner spoils in a copy by the kernel is the permit for ours. */
static void **permit_of(const struct ring_pair *pair)
{
	return &pair->out.ring->intent.remote[0].iov_base;
}

/* Returns where we have the request's remote bytes, or NULL. intent_end() follows in any case. */
static uint8_t *begin(const struct rings *rings, struct ring_pair *pair,
		      const struct peer_region *region, const struct direct_request *request)
{
	const struct attachment *attachment = &region->attachment;
	uint64_t address;

	*permit_of(pair) = u64_to_ptr(request->wqe->remote.va | 1);
	address = intent_begin(rings, pair, request);
	if (!address || pair->view->keys[request->slot].serial != region->serial ||
	    !range_within(address + attachment->shift, request->wqe->length,
			  attachment->pages.start, range_length(attachment->pages)))
		return NULL;
	return u64_to_ptr(address + attachment->shift);
}

/* As key_copy_in_order(). */
static bool copy_in_order(void *const *permit, uint8_t *to, const uint8_t *from, size_t length)
{
	size_t body = length - key_final_word_size(to, length);

	return (!body || restartable_copy(permit, to, from, body)) &&
	       restartable_copy(permit, to + body, from + body, length - body);
}

static bool copy_parts(void *const *permit, uint8_t *remote, const struct direct_request *request)
{
	const struct iovec *part = request->local, *last = part + request->local_count - 1;
	bool is_write = request->access == IBV_ACCESS_REMOTE_WRITE;

	/* The final word lands in one piece, and so has to be gathered first. */
	if (is_write && part != last &&
	    last->iov_len < key_final_word_size(remote, request->wqe->length))
		return false;
	for (; part <= last; remote += part++->iov_len) {
		if (!copy_in_order(permit, is_write ? remote : part->iov_base,
				   is_write ? part->iov_base : remote, part->iov_len))
			return false;
	}
	return true;
}

bool mapped_copy(const struct rings *rings, struct ring_pair *pair,
		 const struct peer_region *region, const struct direct_request *request)
{
	uint8_t *remote = begin(rings, pair, region, request);
	bool is_done = remote && copy_parts(permit_of(pair), remote, request);

	intent_end(pair);
	return is_done;
}

bool mapped_atomic(const struct rings *rings, struct ring_pair *pair,
		   const struct peer_region *region, const struct direct_request *request,
		   uint64_t *original)
{
	const struct send_wqe *wqe = request->wqe;
	struct word_change change = { .is_addition = wqe->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD,
				      .operand = wqe->remote.swap_or_add,
				      .compare = wqe->remote.compare };
	void *word = begin(rings, pair, region, request);
	bool is_done = word && ((uintptr_t)word | wqe->remote.va) % ATOMIC_SIZE == 0 &&
		       restartable_change(permit_of(pair), word, &change);

	intent_end(pair);
	*original = change.original;
	return is_done;
}
