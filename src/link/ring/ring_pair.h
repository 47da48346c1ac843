/*
 * Links: a pair of rings to each process that this one talks to, itself included. Opening and
 * closing one takes the whole engine, and using one takes its lane.
 */
#pragma once

#include "base/clock.h"
#include "base/list.h"
#include "control/session.h"
#include "link/ring/nontemporal.h"
#include "link/ring/ring.h"

struct direct_history {
	bool forbidden;
	uint32_t streak; /* Direct copies in a row. */
	uint32_t patience; /* How long a streak may grow before the peer is woken instead. */
	uint32_t peer_sequence;
	uint32_t false_sequence; /* The peer claims that copy, and has been found not to make it. */
};

/* Which lanes a link joins. */
struct way {
	uint8_t ours;
	uint8_t theirs;
};

#define WAY_COUNT (MAX_LANES * MAX_LANES)

static inline uint32_t way_index(struct way way)
{
	return way.ours * MAX_LANES + way.theirs;
}

static inline bool way_is_main(struct way way)
{
	return !(way.ours | way.theirs);
}

/* Where a packet was sent. */
struct place {
	uint32_t peer; /* 0 for nowhere. */
	uint32_t position; /* In the ring, just after it. */
	struct way way;
};

struct lane_links {
	_Alignas(2 * CACHE_LINE) struct list all;
	struct list unannounced;
	unsigned int wide_count;
};

struct link {
	/* Every lane reads these. */
	struct list node;
	uint32_t peer;
	uint16_t host;
	struct way way;
	uint32_t life; /* As the view first had it. Only a main link has this. */
	const struct process_view *view;
	struct doorbell *doorbell;
	struct lane_links *lane;
	void *memory;
	struct link *main; /* See side.h. The next three are a main link's. */
	struct link *sides;
	void *side_memory;
	bool may_have_sides;

	_Alignas(2 * CACHE_LINE) struct list lane_node;
	struct ring_consumer in;
	struct ring_producer out;

	struct list port_events_node;
	bool has_sent; /* Since the last links_announce(). */
	uint32_t rung_bell;

	struct list waiting; /* The engine's: QPs that wait for room, in order. */
	bool wants_room;

	uint32_t stuck_position; /* What the peer had consumed when it was last seen to move. */
	uint64_t stuck_since_ns;
	bool nudged;
	bool stalled; /* Unreliable packets are dropped rather than kept waiting. */

	struct stream stream;
	uint32_t quiet_offset; /* Of a wide ring, when it was last seen to carry a long payload. */
	uint64_t quiet_since_ns;

	struct direct_history direct;
};

struct links {
	struct session *session;
	struct list all; /* The main links. */
	uint32_t closings; /* While this count stays the same, pointers to links stay valid. */
	uint32_t lane_count; /* The lanes beyond these have never been used. */
	struct lane_links lanes[MAX_LANES];
	struct link *by_slot[MAX_PROCESSES];
};

void links_init(struct links *links, struct session *session);

static inline void links_use_lane(struct links *links, uint32_t lane)
{
	links->lane_count = max_u32(links->lane_count, lane + 1);
}

static inline struct link *links_find(const struct links *links, uint32_t peer)
{
	struct link *link = links->by_slot[process_slot(peer)];

	return link && link->peer == peer ? link : NULL;
}

/* Asks the agent for a link to @peer. Returns -ENOENT if that process has gone. */
int links_open(struct links *links, uint32_t peer, struct link **link);

/* Maps the links that other processes have opened to this one. */
int links_accept(struct links *links);

/* Closes a main link and its sides. */
void link_close(struct links *links, struct link *link);

/* For side.c: puts to use a link that has its peer, way and memory. */
void link_start(struct links *links, struct link *link);

/* Orders a link's two ends, which tells each what part of their memory is whose. */
static inline bool link_goes_up(const struct links *links, const struct link *link)
{
	uint32_t self = links->session->self.process;

	return self == link->peer ? link->way.ours < link->way.theirs : self < link->peer;
}

/* Sets *@place to where the next packet will be. */
static inline void link_note_place(const struct link *link, struct place *place)
{
	place->peer = link->peer;
	place->position = link->out.position + 1;
	place->way = link->way;
}

bool link_peer_is_dead(const struct links *links, const struct link *link);

static inline bool link_is_wide(const struct link *link)
{
	return link->out.span == RING_BYTES;
}

/* Whether to write the payload of @packet with stream_copy(). */
static inline bool link_bypasses_cache(const struct link *link, const struct packet *packet)
{
	return link->stream.bypasses_cache && packet->length >= STREAM_MIN_PAYLOAD;
}

/* Notes that the peer may need waking: it has new packets, or new room. */
static inline void link_note_sent(struct link *link)
{
	if (!list_linked(&link->port_events_node))
		list_append(&link->lane->unannounced, &link->port_events_node);
}

void link_end_lap(struct link *link);

static inline void link_commit(struct link *link)
{
	if (unlikely((link->out.offset ^ link->out.reserved_end) >= RING_BYTES))
		link_end_lap(link);
	ring_commit(&link->out);
	link->has_sent = true;
	link_note_sent(link);
}

/* Wakes each peer that has news and has said that it is asleep. */
void links_ring_doorbells(struct lane_links *lane);

static inline void links_announce(struct lane_links *lane)
{
	if (!list_empty(&lane->unannounced))
		links_ring_doorbells(lane);
}

/* Asks to be woken when the peer frees room, or stops asking. */
void link_want_room(struct link *link, bool wanted);

/*
 * Looks at whether the peer is consuming. One that counted on its program to poll gets its thread
 * woken, and one that stays still for long is marked as stalled. A wide ring that has been quiet
 * for long gives its memory back.
 */
void link_watch(struct links *links, struct link *link, uint64_t now_ns);

/* Ticks may end while a link is stalled, so the mark holds only until the peer moves. */
static inline bool link_is_stalled(const struct link *link)
{
	return link->stalled && ring_consumed(&link->out) == link->stuck_position;
}
