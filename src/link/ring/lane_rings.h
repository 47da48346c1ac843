/*
 * Side links. Threads that run in parallel must not share a ring, so two processes have a link for
 * each pair of their lanes that talk. The one between the first lanes is the main link, which the
 * agent makes. The rest lie behind it in the same file, and need no agent and no descriptor.
 */
#pragma once

#include "link/ring/ring_pair.h"

/* A packet that says where its QP sent the one before, which must be taken first. */
#define OPCODE_RING_SWITCH 0xfe

/* The link that goes @way to the peer of @main_link, or NULL if it is not open. */
static inline struct link *side_find(struct link *main_link, struct way way)
{
	struct link *link;

	if (likely(way_is_main(way)))
		return main_link;
	link = main_link->sides ? &main_link->sides[way_index(way)] : NULL;
	return link && link->lane ? link : NULL;
}

static inline struct link *side_at(const struct links *links, struct place place)
{
	struct link *main_link = links_find(links, place.peer);

	return main_link ? side_find(main_link, place.way) : NULL;
}

/* Under `ulimit -v`, tells peers to open none: what they sent there might never be taken. */
void sides_declare_limit(struct process_view *view);

/* Opens the link, and tells the peer. Returns NULL if either lacks the address space. */
struct link *side_open(struct links *links, struct link *main_link, struct way way);

/* Opens those that the peer has opened. */
int sides_accept(struct links *links, struct link *main_link);

void sides_unmap(struct link *main_link);

/* The next open link to the same peer, or NULL. */
struct link *side_next(const struct link *link);

/* NOLINTBEGIN(bugprone-macro-parentheses): @item is a declarator. */
#define for_each_way(item, main_link) \
	for (struct link *item = main_link; item; item = side_next(item))
/* NOLINTEND(bugprone-macro-parentheses) */

/*
 * Sends a ring switch to *@last unless that packet has been taken, and updates *@last. Returns
 * false if there is no room.
 */
bool side_point_back(struct link *link, struct place *last, bool is_for_ack);

/* Whether the packet to which @ring switch points has been taken. */
bool side_may_pass(const struct link *link, const struct packet *ring_switch);
