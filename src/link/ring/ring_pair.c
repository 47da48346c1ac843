#include "link/ring/ring_pair.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/shm.h"
#include "link/ring/lane_rings.h"

/* About what a wake-up costs: waiting this long first at most doubles the delay. */
#define NUDGE_AFTER_NS (20 * NS_PER_US)

/* Longer than a busy machine keeps a runnable process waiting. */
#define STALL_AFTER_NS (500 * NS_PER_MS)

/* For each lane, so that memory grows by less than 1 MiB for each further peer. */
#define MAX_WIDE_RINGS 2
/* 128 MiB. The page faults of widening take about the time that it would have saved on those. */
#define WIDEN_AFTER_LAPS 512
#define NARROW_AFTER_NS NS_PER_S

#define MAPPED_SIZE (LINK_MEMORY_SIZE + LINK_SPROUT_SIZE)

_Static_assert(2 * sizeof(struct ring) <= LINK_MEMORY_SIZE, "two rings fit a link's memory");

void links_init(struct links *links, struct session *session)
{
	links->session = session;
	list_init(&links->all);
	links->lane_count = 1;
	sides_declare_limit(session->view);
	for (int lane = 0; lane < MAX_LANES; lane++) {
		list_init(&links->lanes[lane].all);
		list_init(&links->lanes[lane].unannounced);
	}
}

static bool is_loopback(const struct links *links, const struct link *link)
{
	return link->peer == links->session->self.process;
}

static void free_link(const struct links *links, struct link *link)
{
	pages_free(link->memory, link->sides ? LINK_MEMORY_SIZE : MAPPED_SIZE);
	if (!is_loopback(links, link))
		pages_free(link->view, sizeof(*link->view));
	pages_free(link, sizeof(*link));
}

void link_start(struct links *links, struct link *link)
{
	struct ring *rings = link->memory;
	bool goes_up = link_goes_up(links, link);
	bool is_circle = is_loopback(links, link) && link->way.ours == link->way.theirs;

	link->out.ring = &rings[goes_up];
	link->out.span = RING_NARROW_BYTES;
	link->in.ring = is_circle ? link->out.ring : &rings[!goes_up];
	/* Or the first 500 messages would take five times as long. */
	pages_touch(link->out.ring, offsetof(struct ring, bytes));
	pages_touch(link->in.ring, offsetof(struct ring, bytes));
	link->doorbell = session_doorbell(links->session, link->peer);
	link->lane = &links->lanes[link->way.ours];
	list_init(&link->port_events_node);
	list_init(&link->waiting);
	list_append(&link->lane->all, &link->lane_node);
	links_use_lane(links, link->way.ours);
}

/* @fds are the link's memory and the peer's view, or NULL for a link to this process itself. */
static int add_link(struct links *links, const struct ring_setup *offer, const int *fds)
{
	const struct session *session = links->session;
	struct link *link = pages_alloc(sizeof(*link));
	struct link **slot = &links->by_slot[process_slot(offer->peer)];

	if (!link)
		return log_fail(-ENOMEM, "no memory for a link to another process");
	link->peer = offer->peer;
	link->memory = fds ? shm_map(fds[0], MAPPED_SIZE, true) : pages_alloc(MAPPED_SIZE);
	link->view = fds ? shm_map(fds[1], sizeof(*link->view), false) : session->view;
	if (!link->memory || !link->view) {
		free_link(links, link);
		return log_fail(-ENOMEM, "no memory to map a link to another process");
	}

	link->main = link;
	link->life = atomic_load(&link->view->life);
	link->may_have_sides = !fds || shm_size(fds[0]) >= LINK_FILE_SIZE;
	link->host = (uint16_t)(offer->host % MAX_HOSTS);
	link_start(links, link);
	list_append(&links->all, &link->node);
	/* A process that has ended may have left packets, and its slot to a successor. */
	if (!*slot || directory_has_process(session->directory, offer->peer))
		*slot = link;
	return 0;
}

static bool has_link(const struct links *links, uint32_t peer)
{
	list_for_each(link, &links->all, struct link, node) {
		if (link->peer == peer)
			return true;
	}
	return false;
}

/* A @peer of 0 takes whichever link is on offer. */
static int take_offer(struct links *links, uint32_t peer)
{
	struct ring_setup offer;
	struct message message;
	int error;

	message_init(&message, REQUEST_LINK, &peer, sizeof(peer));
	error = session_call(links->session, &message, sizeof(offer), 2);
	if (error)
		return error;
	memcpy(&offer, message.body, sizeof(offer));
	if (!has_link(links, offer.peer))
		error = add_link(links, &offer, message.fds);
	message_close_fds(&message);
	if (error)
		return error;
	message_init(&message, REQUEST_LINK_TAKEN, &offer.peer, sizeof(offer.peer));
	return session_call(links->session, &message, 0, 0);
}

int links_open(struct links *links, uint32_t peer, struct link **link)
{
	const struct membership *self = &links->session->self;
	int error = peer == self->process ?
			    add_link(links, &(struct ring_setup){ peer, self->host }, NULL) :
			    take_offer(links, peer);

	*link = links_find(links, peer);
	if (*link)
		return 0;
	return error ? error : -ENOENT;
}

int links_accept(struct links *links)
{
	int error;

	do
		error = take_offer(links, 0);
	while (!error);
	return error == -ENOENT ? 0 : error;
}

void link_close(struct links *links, struct link *link)
{
	if (links_find(links, link->peer) == link)
		links->by_slot[process_slot(link->peer)] = NULL;
	for_each_way(side, link) {
		side->lane->wide_count -= link_is_wide(side);
		list_remove(&side->lane_node);
		list_remove(&side->port_events_node);
	}
	list_remove(&link->node);
	links->closings++;
	sides_unmap(link);
	free_link(links, link);
}

bool link_peer_is_dead(const struct links *links, const struct link *link)
{
	return view_says_dead(link->view) ||
	       !directory_has_process(links->session->directory, link->peer);
}

static void ring_bell(struct link *link)
{
	uint32_t bell = atomic_load_explicit(&link->view->bell, memory_order_acquire);

	/* Only the peer resets its bell, so a sender that dies here cannot make it miss others. */
	if (bell != BELL_SILENT && bell != link->rung_bell) {
		link->rung_bell = bell;
		doorbell_ring(link->doorbell, bell_sleeper(bell));
	}
}

void links_ring_doorbells(struct lane_links *lane)
{
	struct link *link;

	/*
	 * We publish packets or room, fence, and read the bell. A sleeper publishes its bell,
	 * fences, and looks at the rings: see wakeup_set_bell(). At least one of us sees the
	 * other.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	while ((link = list_first(&lane->unannounced, struct link, port_events_node))) {
		list_remove(&link->port_events_node);
		if (link->has_sent ||
		    atomic_load_explicit(&link->in.ring->wants_room, memory_order_relaxed))
			ring_bell(link);
		link->has_sent = false;
	}
}

void link_want_room(struct link *link, bool wanted)
{
	link->wants_room = wanted;
	atomic_store_explicit(&link->out.ring->wants_room, wanted, memory_order_relaxed);
	/* The caller tries once more, in case the peer freed room before it could see this. */
	atomic_thread_fence(memory_order_seq_cst);
}

void link_end_lap(struct link *link)
{
	stream_end_lap(&link->stream, link->out.span, clock_now_ns());
	if (link_is_wide(link) || link->stream.length < WIDEN_AFTER_LAPS ||
	    link->lane->wide_count == MAX_WIDE_RINGS)
		return;
	pages_touch(link->out.ring->bytes, RING_BYTES);
	link->out.span = RING_BYTES;
	link->stream = (struct stream){ .bypasses_cache = link->stream.bypasses_cache };
	link->quiet_since_ns = 0;
	link->lane->wide_count++;
}

/* The bytes start on a page only where pages have 4 KiB, and arm64 also has 16 and 64. */
static void discard_wide_bytes(const struct links *links, const struct link *link)
{
	uintptr_t bytes = (uintptr_t)link->out.ring->bytes, page = (uintptr_t)getpagesize();
	uintptr_t start = align_up(bytes + (size_t)RING_NARROW_BYTES, page);
	uintptr_t end = (bytes + (size_t)RING_BYTES) / page * page;

	sys_call(madvise, start, end - start,
		 is_loopback(links, link) ? MADV_DONTNEED : MADV_REMOVE);
}

/* For an empty ring. */
static void narrow_if_quiet(struct links *links, struct link *link, uint64_t now_ns)
{
	if (link->quiet_offset != link->out.offset || !link->quiet_since_ns) {
		link->quiet_offset = link->out.offset;
		link->quiet_since_ns = now_ns;
	} else if (now_ns >= link->quiet_since_ns + NARROW_AFTER_NS) {
		link->out.span = RING_NARROW_BYTES;
		link->stream = (struct stream){ 0 };
		link->lane->wide_count--;
		discard_wide_bytes(links, link);
	}
}

void link_watch(struct links *links, struct link *link, uint64_t now_ns)
{
	uint32_t consumed = ring_consumed(&link->out);
	bool is_empty = consumed == link->out.position;

	if (is_empty && link_is_wide(link))
		narrow_if_quiet(links, link, now_ns);
	if (is_empty || consumed != link->stuck_position || !link->stuck_since_ns) {
		link->stuck_position = consumed;
		link->stuck_since_ns = is_empty ? 0 : now_ns;
		link->nudged = link->stalled = false;
		return;
	}
	if (!link->nudged && now_ns >= link->stuck_since_ns + NUDGE_AFTER_NS) {
		link->nudged = true;
		/* The peer may not know of a side link, if someone has wiped its doorbell. */
		if (link != link->main && !consumed)
			atomic_store(&link->doorbell->mail, 1);
		doorbell_ring(link->doorbell, SLEEPER_THREAD);
	}
	link->stalled = now_ns >= link->stuck_since_ns + STALL_AFTER_NS;
}
