#include "link/direct/copy.h"

#include "base/log.h"
#include "transport/keys.h"

#define MIN_PATIENCE 4U
#define MAX_PATIENCE 4096U

/*
 * A stream is better served by the peer's thread, once that is awake and has a core. So after a
 * streak of direct copies, one request takes the ring. If the peer is still not draining after
 * that, the next streak is twice as long.
 */
static bool streak_may_go_on(struct ring_pair *pair)
{
	struct direct_history *history = &pair->direct;
	uint32_t known_sequence = history->peer_sequence;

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

/* Returns the address in the peer, or 0 if its view does not plainly allow the request. */
static uint64_t translate(const struct process_view *view, const struct direct_request *request)
{
	uint32_t access = request->is_write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
	uint32_t slot = key_slot(view->key_secret, request->rkey);
	const struct view_key *key;
	struct view_qp qp;
	uint64_t address;

	if (slot >= VIEW_KEYS || request->dest_index >= PROCESS_NUMBERS)
		return 0;
	key = &view->keys[slot];
	qp = atomic_load(&view->qps[request->dest_index]);
	if (qp.peer_qpn != request->qpn || !qp.is_established ||
	    qp.mtu_shift != request->mtu_shift || !(qp.access & access))
		return 0;
	if (key->key != request->rkey || key->pd != qp.domain || !(key->access & access) ||
	    !range_within(request->va, request->length, key->iova, key->length))
		return 0;
	address = key->address + (request->va - key->iova);
	return key->key == request->rkey ? address : 0;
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
	size_t body =
		request->is_write ? request->length - tail_length(address, request->length) : 0;
	size_t count = 0;

	if (body)
		intent->remote[count++] = (struct iovec){ u64_to_ptr(address), body };
	intent->remote[count++] =
		(struct iovec){ u64_to_ptr(address + body), request->length - body };
	return count;
}

static pid_t own_thread_id(const struct session *session)
{
	/* A forked child inherits these, but joins the fabric with a thread of its own. */
	static _Thread_local uint32_t known_for;
	static _Thread_local pid_t id;
	uint32_t life = atomic_load_explicit(&session->view->life, memory_order_relaxed);

	if (known_for != life) {
		known_for = life;
		id = gettid();
	}
	return id;
}

/*
 * The owner revokes by changing its view, fencing, and spoiling the iovecs of a copy that is under
 * way: see direct_export_revoke(). We announce the copy, fence, and check the view again. So either
 * we see the revocation, or the owner sees us, even if we stop just before the system call.
 */
static long copy_under_intent(const struct rings *rings, struct ring_pair *pair, uint64_t address,
			      const struct direct_request *request)
{
	struct direct_intent *intent = &pair->out.ring->intent;
	uint32_t sequence = atomic_load_explicit(&intent->sequence, memory_order_relaxed) | 1;
	size_t count = describe(intent, address, request);
	long copied = -EAGAIN;
	uint32_t life;

	atomic_store_explicit(&intent->thread, own_thread_id(rings->session), memory_order_relaxed);
	atomic_store(&intent->sequence, sequence);
	life = atomic_load(&pair->view->life);
	/* A spoilt view must not send us into some other process. */
	if (life && life == pair->main->life && !(life & FUTEX_OWNER_DIED) &&
	    translate(pair->view, request) == address) {
		/*
		 * Naming the peer's thread, which an exec ends, keeps us out of its next program.
		 */
		pid_t peer = (pid_t)(life & FUTEX_TID_MASK);

		if (request->is_write)
			copied = sys_call(process_vm_writev, peer, request->local,
					  request->local_count, intent->remote, count, 0L);
		else
			copied = sys_call(process_vm_readv, peer, request->local,
					  request->local_count, intent->remote, count, 0L);
	}
	/* Pairs with the load in wait_for_copy(). */
	atomic_store_explicit(&intent->sequence, sequence + 1, memory_order_release);
	return copied;
}

bool direct_copy(const struct rings *rings, struct ring_pair *pair,
		 const struct direct_request *request)
{
	uint64_t address = translate(pair->view, request);
	long copied;

	if (!address)
		return false;
	copied = copy_under_intent(rings, pair, address, request);
	if (copied == -EPERM || copied == -ENOSYS || copied == -EACCES) {
		pair->direct.forbidden = true;
		log_reason(
			"the system forbids direct copy to a peer, so it is served by ring alone");
	}
	return copied == request->length;
}
