#include "link/direct/copy.h"

#include "base/log.h"
#include "transport/keys.h"

#define MIN_PATIENCE 4U
#define MAX_PATIENCE 4096U
/* So many packets since the last direct copy show that the ring has taken a stream over. */
#define STREAM_PACKETS 64U

/*
 * A stream is better served by the peer's thread, once that is awake and has a core. So after a
 * streak of direct copies, one request takes the ring. If the stream does not follow it
 * there, the next streak is twice as long.
 */
static bool streak_may_go_on(struct ring_pair *pair)
{
	struct direct_history *history = &pair->direct;
	uint32_t known_sequence = history->peer_sequence;

	if (pair->out.position - history->position >= STREAM_PACKETS)
		history->patience = history->streak = 0;
	history->position = pair->out.position;
	if (++history->streak <= max_u32(history->patience, MIN_PATIENCE))
		return true;
	history->streak = 0;
	history->patience = min_u32(max_u32(history->patience, MIN_PATIENCE) * 2, MAX_PATIENCE);
	/* A peer that copies to us as well is taking turns, and has no core to spare. */
	history->peer_sequence =
		atomic_load_explicit(&pair->in.ring->intent.sequence, memory_order_relaxed);
	return history->peer_sequence != known_sequence;
}

bool direct_is_worthwhile(struct ring_pair *pair)
{
	if (pair->direct.forbidden)
		return false;
	if (atomic_load_explicit(&pair->view->lanes[pair->ends.theirs].draining,
				 memory_order_relaxed)) {
		pair->direct.streak = 0;
		pair->direct.patience -= pair->direct.patience / 8;
		return false;
	}
	return streak_may_go_on(pair);
}

/* How much of a write must land after all the rest. The kernel copies iovecs in order. */
static size_t tail_length(uint64_t address, size_t length)
{
#if defined(__x86_64__)
	/* A copy within one cache line is seen in order, and a second iovec costs a third more. */
	const size_t unit = CACHE_LINE;
#else
	const size_t unit = sizeof(uint64_t);
#endif

	return min_u64((address + length - 1) % unit + 1, length);
}

/* Returns the number of iovecs. */
static size_t describe(struct direct_intent *intent, uint64_t address,
		       const struct direct_request *request)
{
	size_t length = request->wqe->length, count = 0;
	size_t body = request->access == IBV_ACCESS_REMOTE_WRITE ?
			      length - tail_length(address, length) :
			      0;

	if (body)
		intent->remote[count++] = (struct iovec){ u64_to_ptr(address), body };
	intent->remote[count++] = (struct iovec){ u64_to_ptr(address + body), length - body };
	return count;
}

static long copy_under_intent(const struct rings *rings, struct ring_pair *pair, uint64_t address,
			      const struct direct_request *request)
{
	/* Naming the peer's thread, which an exec ends, keeps us out of its next program. */
	pid_t peer = (pid_t)(pair->main->life & FUTEX_TID_MASK);
	struct direct_intent *intent = &pair->out.ring->intent;
	size_t count = describe(intent, address, request);
	long copied;

	if (intent_begin(rings, pair, request) != address)
		copied = -EAGAIN;
	else if (request->access == IBV_ACCESS_REMOTE_WRITE)
		copied = sys_call(process_vm_writev, peer, request->local, request->local_count,
				  intent->remote, count, 0L);
	else
		copied = sys_call(process_vm_readv, peer, request->local, request->local_count,
				  intent->remote, count, 0L);
	intent_end(pair);
	return copied;
}

bool direct_copy(const struct rings *rings, struct ring_pair *pair,
		 const struct direct_request *request)
{
	uint64_t address = direct_translate(pair->view, request);
	long copied;

	if (!address)
		return false;
	copied = copy_under_intent(rings, pair, address, request);
	if (copied == -EPERM || copied == -ENOSYS || copied == -EACCES) {
		pair->direct.forbidden = true;
		log_reason(
			"the system forbids direct copy to a peer, so it is served by ring alone");
	}
	return copied == request->wqe->length;
}
