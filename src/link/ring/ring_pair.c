#include "link/ring/ring_pair.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/shm.h"
#include "control/ring_request.h"
#include "link/ring/lane_rings.h"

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

void rings_init(struct rings *rings, struct session *session)
{
	rings->session = session;
	list_init(&rings->all);
	list_init(&rings->awaiting_agent);
	rings->lane_count = 1;
	sides_declare_limit(session->view);
	for (int lane = 0; lane < MAX_LANES; lane++) {
		list_init(&rings->lanes[lane].all);
		list_init(&rings->lanes[lane].unannounced);
	}
}

static bool is_loopback(const struct rings *rings, const struct ring_pair *pair)
{
	return pair->peer == rings->session->self.process;
}

static void free_pair(const struct rings *rings, struct ring_pair *pair)
{
	pages_free(pair->memory, pair->sides ? LINK_MEMORY_SIZE : RINGS_MAPPED_SIZE);
	if (!is_loopback(rings, pair))
		pages_free(pair->view, sizeof(*pair->view));
	pages_free(pair, sizeof(*pair));
}

void pair_start(struct rings *rings, struct ring_pair *pair)
{
	struct ring *both = pair->memory;
	bool goes_up = pair_goes_up(rings, pair);
	bool is_circle = is_loopback(rings, pair) && pair->ends.ours == pair->ends.theirs;

	pair->out.ring = &both[goes_up];
	pair->out.span = RING_NARROW_BYTES;
	pair->in.ring = is_circle ? pair->out.ring : &both[!goes_up];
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

static bool has_pair(const struct rings *rings, uint32_t peer)
{
	list_for_each(pair, &rings->all, struct ring_pair, node) {
		if (pair->peer == peer)
			return true;
	}
	return false;
}

static void unmap_rings(const struct rings *rings, const struct mapped_rings *mapped)
{
	pages_free(mapped->memory, RINGS_MAPPED_SIZE);
	if (mapped->view != rings->session->view)
		pages_free(mapped->view, sizeof(*mapped->view));
}

static int add_pair(void *context, const struct mapped_rings *mapped)
{
	struct rings *rings = context;
	const struct session *session = rings->session;
	struct ring_pair **slot = &rings->by_slot[process_slot(mapped->peer)];
	struct ring_pair *pair;

	if (has_pair(rings, mapped->peer) ||
	    rings->ended[process_slot(mapped->peer)] == mapped->peer) {
		unmap_rings(rings, mapped);
		return 0;
	}
	pair = mapped->memory ? pages_alloc(sizeof(*pair)) : NULL;
	if (!pair) {
		unmap_rings(rings, mapped);
		return log_fail(-ENOMEM, "no memory for the rings to another process");
	}
	pair->peer = mapped->peer;
	pair->memory = mapped->memory;
	pair->view = mapped->view;
	pair->main = pair;
	pair->life = atomic_load(&pair->view->life);
	pair->may_have_sides = mapped->has_lanes;
	pair->host = (uint16_t)(mapped->host % MAX_HOSTS);
	pair_start(rings, pair);
	list_append(&rings->all, &pair->node);
	/* A process that has ended may have left packets, and its slot to a successor. */
	if (!*slot || directory_has_process(session->directory, mapped->peer))
		*slot = pair;
	return 0;
}

static int add_loopback(struct rings *rings)
{
	const struct session *session = rings->session;
	const struct mapped_rings own = { session->self.process, session->self.host,
					  pages_alloc(RINGS_MAPPED_SIZE), session->view, true };

	return add_pair(rings, &own);
}

int rings_open(struct rings *rings, uint32_t peer, struct ring_pair **pair)
{
	int error;

	*pair = NULL;
	if (rings->ended[process_slot(peer)] == peer)
		return -ENOENT;
	error = peer == rings->session->self.process ?
			add_loopback(rings) :
			session_request_rings(rings->session, peer, add_pair, rings);
	*pair = rings_find(rings, peer);
	if (*pair)
		return 0;
	return error ? error : -ENOENT;
}

int rings_accept(struct rings *rings)
{
	return session_request_rings(rings->session, 0, add_pair, rings);
}

void pair_close(struct rings *rings, struct ring_pair *pair)
{
	if (rings_find(rings, pair->peer) == pair)
		rings->by_slot[process_slot(pair->peer)] = NULL;
	for_each_pair(side, pair) {
		side->lane->wide_count -= pair_is_wide(side);
		list_remove(&side->lane_node);
		list_remove(&side->announce_node);
	}
	list_remove(&pair->node);
	rings->closings++;
	if (!is_loopback(rings, pair) && pair_peer_is_dead(rings, pair)) {
		rings->ended[process_slot(pair->peer)] = pair->peer;
		session_tell(rings->session, REQUEST_RINGS_CLOSED, &pair->peer, sizeof(pair->peer));
	}
	sides_unmap(pair);
	free_pair(rings, pair);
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
	if (bell != BELL_SILENT && bell != pair->rung_bell) {
		pair->rung_bell = bell;
		doorbell_ring(pair->doorbell, bell_sleeper(bell));
	}
}

void rings_ring_doorbells(struct lane_rings *lane)
{
	struct ring_pair *pair;

	/*
	 * We publish packets or room, fence, and read the bell. A sleeper publishes its bell,
	 * fences, and looks at the rings: see wakeup_set_bell(). At least one of us sees the
	 * other.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	while ((pair = list_first(&lane->unannounced, struct ring_pair, announce_node))) {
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
		 is_loopback(rings, pair) ? MADV_DONTNEED : MADV_REMOVE);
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
			atomic_store(&pair->doorbell->mail, 1);
		doorbell_ring(pair->doorbell, SLEEPER_THREAD);
	}
	pair->stalled =
		!is_loopback(rings, pair) && now_ns >= pair->stuck_since_ns + STALL_AFTER_NS;
}
