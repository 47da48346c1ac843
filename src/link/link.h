/*
 * Links: a pair of rings to each process that this one talks to, itself included. The engine's lock
 * covers everything here.
 */
#pragma once

#include "base/clock.h"
#include "base/list.h"
#include "control/session.h"
#include "link/ring.h"
#include "link/stream.h"

struct direct_history {
	bool forbidden;
	uint32_t streak; /* Direct copies in a row. */
	uint32_t patience; /* How long a streak may grow before the peer is woken instead. */
	uint32_t peer_sequence;
};

struct link {
	struct list node;
	struct ring_consumer in;
	struct ring_producer out;
	uint32_t peer;
	uint16_t host;
	const struct process_view *view;
	struct doorbell *doorbell;

	struct list news_node;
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
	void *memory;
};

struct links {
	struct session *session;
	struct list all;
	struct list with_news;
	unsigned int wide_count;
	struct link *by_slot[MAX_PROCESSES];
};

void links_init(struct links *links, struct session *session);

static inline struct link *links_find(const struct links *links, uint32_t peer)
{
	struct link *link = links->by_slot[process_slot(peer)];

	return link && link->peer == peer ? link : NULL;
}

/* Asks the agent for a link to @peer. Returns -ENOENT if that process has gone. */
int links_open(struct links *links, uint32_t peer, struct link **link);

/* Maps the links that other processes have opened to this one. */
int links_accept(struct links *links);

void link_close(struct links *links, struct link *link);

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
static inline void link_note_news(struct links *links, struct link *link)
{
	if (!list_linked(&link->news_node))
		list_append(&links->with_news, &link->news_node);
}

static inline void link_commit(struct links *links, struct link *link)
{
	if (unlikely((link->out.offset ^ link->out.reserved_end) >= RING_BYTES) &&
	    link_is_wide(link))
		stream_end_lap(&link->stream, clock_now_ns());
	ring_commit(&link->out);
	link->has_sent = true;
	link_note_news(links, link);
}

/* Wakes each peer that has news and has said that it is asleep. */
void links_announce(struct links *links);

/* For a ring that is full: gives it all its bytes, if it lacks those and few other rings have them.
 */
void link_widen(struct links *links, struct link *link);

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

/* Whether the peer has yet to consume the packet before @position. */
static inline bool link_has_unconsumed(const struct link *link, uint32_t position)
{
	uint32_t backlog = link->out.position - ring_consumed(&link->out);

	return link->out.position - position < backlog;
}
