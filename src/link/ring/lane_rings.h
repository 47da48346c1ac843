/*
 * Side pairs. Threads that run in parallel must not share a ring, so two processes have a pair for
 * each pair of their lanes that talk. The one between the first lanes is the main pair, which the
 * agent makes. The rest lie behind it in the same file, and need no agent and no descriptor.
 */
#pragma once

#include "link/ring/ring_pair.h"

/* A packet that points to an earlier one in another ring, which must be taken first. */
#define OPCODE_RING_SWITCH 0xfe

/* The pair that goes @ends to the peer of @main_pair, or NULL if it is not open. */
static inline struct ring_pair *side_find(struct ring_pair *main_pair, struct ends ends)
{
	struct ring_pair *pair;

	if (likely(ends_is_main(ends)))
		return main_pair;
	pair = main_pair->sides ? &main_pair->sides[ends_index(ends)] : NULL;
	return pair && pair->lane ? pair : NULL;
}

static inline struct ring_pair *side_at(const struct rings *rings, struct place place)
{
	struct ring_pair *main_pair = rings_find(rings, place.peer);

	return main_pair ? side_find(main_pair, place.ends) : NULL;
}

/* Under `ulimit -v`, tells peers to open none: what they sent there might never be taken. */
void sides_declare_limit(struct process_view *view);

/* Opens the pair, and tells the peer. Returns NULL if either lacks the address space. */
struct ring_pair *side_open(struct rings *rings, struct ring_pair *main_pair, struct ends ends);

/* Opens those that the peer has opened. */
int sides_accept(struct rings *rings, struct ring_pair *main_pair);

/* Maps the rest of the pair's memory, the first time. */
int sides_map(const struct rings *rings, struct ring_pair *main_pair);
void sides_unmap(struct ring_pair *main_pair);

/* The next open pair to the same peer, or NULL. */
struct ring_pair *side_next(const struct ring_pair *pair);

/* NOLINTBEGIN(bugprone-macro-parentheses): @item is a declarator. */
#define for_each_pair(item, main_pair) \
	for (struct ring_pair *item = main_pair; item; item = side_next(item))
/* NOLINTEND(bugprone-macro-parentheses) */

/*
 * Sends a ring switch to *@last unless that packet has been taken, and updates *@last. Returns
 * false if there is no room.
 */
bool side_point_back(struct ring_pair *pair, struct place *last, bool is_for_ack);

/* Whether the packet to which @ring_switch points has been taken. */
bool side_may_pass(const struct ring_pair *pair, const struct packet *ring_switch);
