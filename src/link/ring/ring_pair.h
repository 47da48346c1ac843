/*
 * Ring pairs: a pair of rings to each process that this one talks to, itself included. Opening and
 * closing one takes all lanes, and using one takes its lane.
 */
#pragma once

#include "base/clock.h"
#include "base/list.h"
#include "link/flow.h"
#include "link/ring/nontemporal.h"
#include "link/ring/regions.h"
#include "link/ring/ring.h"

struct direct_history {
	bool forbidden;
	uint32_t streak; /* Direct copies in a row. */
	uint32_t patience; /* How long a streak may grow before the peer is woken instead. */
	uint32_t position; /* Of the ring, at the last direct copy. */
	uint32_t peer_sequence;
	uint32_t false_sequence; /* The peer claims that copy, and has been found not to make it. */
};

#define ENDS_COUNT (MAX_LANES * MAX_LANES)

static inline uint32_t ends_index(struct ends ends)
{
	return ends.ours * MAX_LANES + ends.theirs;
}

static inline bool ends_is_main(struct ends ends)
{
	return !(ends.ours | ends.theirs);
}

struct lane_rings {
	_Alignas(2 * CACHE_LINE) struct list all;
	struct list unannounced;
	const struct guarded_fd *bell_socket;
	struct list deferred; /* Flows that wait for a pass with all lanes. */
	unsigned int wide_count;
	uint8_t scratch[RING_MAX_PAYLOAD]; /* For a packet to a group, an overflow, or nobody. */
	struct ring_pair *scratch_overflow;
};

struct ring_pair {
	/* Every lane reads these. */
	struct list node;
	uint32_t peer;
	uint16_t host;
	struct ends ends;
	uint32_t life; /* As the view first had it. Only a main pair has this. */
	const struct process_view *view;
	struct doorbell *doorbell;
	struct lane_rings *lane;
	void *memory;
	struct ring_pair *main; /* See lane_rings.h. The rest of these are a main pair's. */
	struct ring_pair *sides;
	void *side_memory;
	size_t side_memory_size;
	uint64_t overflow_written; /* See overflow.h. */
	uint64_t overflow_taken;
	bool may_have_sides;

	_Alignas(2 * CACHE_LINE) struct list lane_node;
	struct ring_consumer in;
	struct ring_producer out;

	struct list announce_node;
	bool is_circle; /* It leads back to its own lane, and so has one ring. */
	bool has_sent; /* Since the last rings_announce(). */
	uint32_t rung_bell;

	struct list waiting; /* Flows that wait for room, in order. */
	bool wants_room;
	uint32_t datagram_moves; /* Of both processes, when it last waited for their other pairs. */

	uint32_t stuck_position; /* What the peer had consumed when it was last seen to move. */
	uint64_t stuck_since_ns;
	bool nudged;
	bool stalled; /* Unreliable packets go to the overflow rather than wait. */

	struct stream stream;
	uint32_t quiet_offset; /* Of a wide ring, when it was last seen to carry a long payload. */
	uint64_t quiet_since_ns;

	struct direct_history direct;
	struct peer_regions regions;
};

struct rings {
	struct link link;
	struct session *session;
	struct guarded_fd bell_socket;
	struct list awaiting_agent; /* Flows to a peer whose rings it has yet to give. */
	struct list all; /* The main pairs. */
	uint32_t closings; /* While this count stays the same, pointers to pairs stay valid. */
	uint32_t last_serial; /* Of struct view_key. */
	uint32_t lane_count; /* The lanes beyond these have never been used. */
	bool must_update; /* A pair could not be mapped, and each tick tries again. */
	bool lacks_sides; /* For want of address space, a flow uses the pair of another lane. */
	bool has_crossed_lanes; /* A multicast or an overflow has.  The owner clears this. */
	struct lane_rings lanes[MAX_LANES];
	struct ring_pair *by_slot[MAX_PROCESSES];
	uint32_t ended[MAX_PROCESSES]; /* The last peer in each slot that was seen to have ended. */
};

void rings_init(struct rings *rings, struct session *session);

static inline void rings_use_lane(struct rings *rings, uint32_t lane)
{
	rings->lane_count = max_u32(rings->lane_count, lane + 1);
}

static inline struct ring_pair *rings_find(const struct rings *rings, uint32_t peer)
{
	struct ring_pair *pair = rings->by_slot[process_slot(peer)];

	return pair && pair->peer == peer ? pair : NULL;
}

/* Asks the agent for a pair to @peer. Returns -ENOENT if that process has gone, and -EAGAIN if the
 * agent is slow to answer. */
int rings_open(struct rings *rings, uint32_t peer, struct ring_pair **pair);

/* Maps the pairs that other processes have opened to this one. */
int rings_accept(struct rings *rings);

/* Closes a main pair and its sides. */
void pair_close(struct rings *rings, struct ring_pair *pair);

/* For lane_rings.c: puts to use a pair that has its peer, way and memory. */
void pair_start(struct rings *rings, struct ring_pair *pair);

static inline bool pair_is_loopback(const struct rings *rings, const struct ring_pair *pair)
{
	return pair->peer == rings->session->self.process;
}

/* Orders a pair's two ends, which tells each what part of their memory is whose. */
static inline bool pair_goes_up(const struct rings *rings, const struct ring_pair *pair)
{
	uint32_t self = rings->session->self.process;

	return self == pair->peer ? pair->ends.ours < pair->ends.theirs : self < pair->peer;
}

/* Sets *@place to where the last packet is. */
static inline void pair_note_place(const struct ring_pair *pair, struct place *place)
{
	place->peer = pair->peer;
	place->position = pair->out.position;
	place->ends = pair->ends;
}

bool pair_peer_is_dead(const struct rings *rings, const struct ring_pair *pair);

static inline bool pair_is_wide(const struct ring_pair *pair)
{
	return pair->out.span == RING_BYTES;
}

/* Whether to write the payload of @packet with stream_copy(). */
static inline bool pair_bypasses_cache(const struct ring_pair *pair, const struct packet *packet)
{
	return pair->stream.bypasses_cache && packet->length >= STREAM_MIN_PAYLOAD;
}

/* Notes that the peer may need waking: it has new packets, or new room. */
static inline void pair_note_sent(struct ring_pair *pair, bool has_packets)
{
	/* A bell that was read before the store could be a whole time slice old. */
	atomic_signal_fence(memory_order_seq_cst);
	if (atomic_load_explicit(&pair->view->bell, memory_order_relaxed) == BELL_POLLED)
		return;
	pair->has_sent |= has_packets;
	if (!list_linked(&pair->announce_node))
		list_append(&pair->lane->unannounced, &pair->announce_node);
}

void pair_end_lap(struct ring_pair *pair);

static inline void pair_commit(struct ring_pair *pair)
{
	if (unlikely((pair->out.offset ^ pair->out.reserved_end) >= RING_BYTES))
		pair_end_lap(pair);
	ring_commit(&pair->out);
	pair_note_sent(pair, true);
}

/* Wakes each peer that has new packets or room and has said that it is asleep. */
void rings_ring_doorbells(struct lane_rings *lane);

static inline void rings_announce(struct lane_rings *lane)
{
	if (!list_empty(&lane->unannounced))
		rings_ring_doorbells(lane);
}

/* Asks to be woken when the peer frees room, or stops asking. */
void pair_want_room(struct ring_pair *pair, bool wanted);

/*
 * Looks at whether the peer is consuming. One that counted on its program to poll gets its thread
 * woken, and one that stays still for long is marked as stalled. A wide ring that has been quiet
 * for long gives its memory back.
 */
void pair_watch(struct rings *rings, struct ring_pair *pair, uint64_t now_ns);

/* Pairs with the release in overflow_release(). */
static inline uint64_t pair_overflow_taken(const struct ring_pair *pair)
{
	return atomic_load_explicit(&pair->main->out.ring->overflow_taken, memory_order_acquire);
}

static inline bool pair_is_overflowing(const struct ring_pair *pair)
{
	uint64_t written = pair->main->overflow_written;

	return written && written != pair_overflow_taken(pair);
}

/* Changes whenever the peer takes a packet. */
static inline uint32_t pair_peer_progress(const struct ring_pair *pair)
{
	return ring_consumed(&pair->out) + (uint32_t)pair_overflow_taken(pair);
}

/* Ticks may end while a pair is stalled, so the mark holds only until the peer moves. */
static inline bool pair_is_stalled(const struct ring_pair *pair)
{
	return pair->stalled && pair_peer_progress(pair) == pair->stuck_position;
}
