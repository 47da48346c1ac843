#include "link/ring/ring_pair.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/shm.h"
#include "link/ring/bell_socket.h"

/* About what a wake-up costs: waiting this long first at most doubles the delay. */
#define NUDGE_AFTER_NS (20 * NS_PER_US)

/* Longer than most machines keep a runnable process waiting. */
#define STALL_AFTER_NS (100 * NS_PER_MS)

/* For each lane, so that memory grows by less than 1 MiB for each further peer. */
#define MAX_WIDE_RINGS 2
/* 128 MiB. The page faults of widening take about the time that it would have saved on those. */
#define WIDEN_AFTER_LAPS 512
#define NARROW_AFTER_NS NS_PER_S

_Static_assert(2 * sizeof(struct ring) <= LINK_MEMORY_SIZE, "two rings fit a link's memory");

void pair_start(struct rings *rings, struct ring_pair *pair)
{
	struct ring *both = pair->memory;
	bool goes_up = pair_goes_up(rings, pair);

	pair->is_circle = pair_is_loopback(rings, pair) && pair->ends.ours == pair->ends.theirs;
	pair->out.ring = &both[goes_up];
	pair->out.span = RING_NARROW_BYTES;
	pair->in.ring = pair->is_circle ? pair->out.ring : &both[!goes_up];
	/* Or the first 500 messages would take five times as long. */
	pages_touch(pair->out.ring, offsetof(struct ring, bytes));
	pages_touch(pair->in.ring, offsetof(struct ring, bytes));
	pair->doorbell = session_doorbell(rings->session, pair->peer);
	pair->lane = &rings->lanes[pair->ends.ours];
	list_init(&pair->announce_node);
	list_init(&pair->waiting);
	list_append(&pair->lane->all, &pair->lane_node);
	rings_use_lane(rings, pair->ends.ours);
}

bool pair_peer_is_dead(const struct rings *rings, const struct ring_pair *pair)
{
	return view_says_dead(pair->view) ||
	       !directory_has_process(rings->session->directory, pair->peer);
}

static void ring_bell(struct ring_pair *pair)
{
	uint32_t bell = atomic_load_explicit(&pair->view->bell, memory_order_acquire);

	/* Only the peer resets its bell, so a sender that dies here cannot make it miss others. */
	if (!(bell & BELL_IS_SET) || bell == pair->rung_bell)
		return;
	pair->rung_bell = bell;
	if (!(bell & BELL_PREFERS_SOCKET) || !bell_socket_ring(pair->lane->bell_socket, pair->view))
		doorbell_ring(pair->doorbell, bell_sleeper(bell));
}

void rings_ring_doorbells(struct lane_rings *lane)
{
	bool has_fenced = false;
	struct ring_pair *pair;

	/*
	 * We publish packets or room, fence, and read the bell. A sleeper publishes its bell,
	 * fences, and looks at the rings: see wakeup_set_bell(). At least one of us sees the
	 * other. On a circle it does that under the lane's lock, which is order enough.
	 */
	while ((pair = list_first(&lane->unannounced, struct ring_pair, announce_node))) {
		if (!has_fenced && !pair->is_circle) {
			atomic_thread_fence(memory_order_seq_cst);
			has_fenced = true;
		}
		list_remove(&pair->announce_node);
		if (pair->has_sent ||
		    atomic_load_explicit(&pair->in.ring->wants_room, memory_order_relaxed))
			ring_bell(pair);
		pair->has_sent = false;
	}
}

void pair_want_room(struct ring_pair *pair, bool wanted)
{
	pair->wants_room = wanted;
	atomic_store_explicit(&pair->out.ring->wants_room, wanted, memory_order_relaxed);
	/* The caller tries once more, in case the peer freed room before it could see this. */
	atomic_thread_fence(memory_order_seq_cst);
}

void pair_end_lap(struct ring_pair *pair)
{
	stream_end_lap(&pair->stream, pair->out.span, clock_now_ns());
	if (pair_is_wide(pair) || pair->stream.length < WIDEN_AFTER_LAPS ||
	    pair->lane->wide_count == MAX_WIDE_RINGS)
		return;
	pages_touch(pair->out.ring->bytes, RING_BYTES);
	pair->out.span = RING_BYTES;
	pair->stream = (struct stream){ .bypasses_cache = pair->stream.bypasses_cache };
	pair->quiet_since_ns = 0;
	pair->lane->wide_count++;
}

/* The bytes start on a page only where pages have 4 KiB, and arm64 also has 16 and 64. */
static void discard_wide_bytes(const struct rings *rings, const struct ring_pair *pair)
{
	uintptr_t bytes = (uintptr_t)pair->out.ring->bytes, page = (uintptr_t)getpagesize();
	uintptr_t start = align_up(bytes + (size_t)RING_NARROW_BYTES, page);
	uintptr_t end = (bytes + (size_t)RING_BYTES) / page * page;

	sys_call(madvise, start, end - start,
		 pair_is_loopback(rings, pair) ? MADV_DONTNEED : MADV_REMOVE);
}

/* For an empty ring. */
static void narrow_if_quiet(struct rings *rings, struct ring_pair *pair, uint64_t now_ns)
{
	if (pair->quiet_offset != pair->out.offset || !pair->quiet_since_ns) {
		pair->quiet_offset = pair->out.offset;
		pair->quiet_since_ns = now_ns;
	} else if (now_ns >= pair->quiet_since_ns + NARROW_AFTER_NS) {
		pair->out.span = RING_NARROW_BYTES;
		pair->stream = (struct stream){ 0 };
		pair->lane->wide_count--;
		discard_wide_bytes(rings, pair);
	}
}

void pair_watch(struct rings *rings, struct ring_pair *pair, uint64_t now_ns)
{
	uint32_t consumed = pair_peer_progress(pair);
	bool is_empty =
		ring_consumed(&pair->out) == pair->out.position && !pair_is_overflowing(pair);

	if (is_empty && pair_is_wide(pair))
		narrow_if_quiet(rings, pair, now_ns);
	if (is_empty || consumed != pair->stuck_position || !pair->stuck_since_ns) {
		pair->stuck_position = consumed;
		pair->stuck_since_ns = is_empty ? 0 : now_ns;
		pair->nudged = pair->stalled = false;
		return;
	}
	if (!pair->nudged && now_ns >= pair->stuck_since_ns + NUDGE_AFTER_NS) {
		pair->nudged = true;
		/* It may not know where to look, if someone has wiped its doorbell. */
		if ((pair != pair->main && !ring_consumed(&pair->out)) || pair_is_overflowing(pair))
			atomic_store(&pair->doorbell->has_notice, 1);
		doorbell_ring(pair->doorbell, SLEEPER_THREAD);
	}
	pair->stalled =
		!pair_is_loopback(rings, pair) && now_ns >= pair->stuck_since_ns + STALL_AFTER_NS;
}
