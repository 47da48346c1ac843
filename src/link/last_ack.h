/*
 * Once a QP has gone, a peer that has missed its last ACK would ask again in vain, and fail a
 * request that has succeeded. No program can guard against that. So a link that may lose or hold
 * ACKs notes each here, and repeats the last as the flow ends. The note is also in the view, in
 * case the process has no time for that: a peer on a ring takes it from there, and for one outside
 * the fabric the agent sends it.
 */
#pragma once

#include "link/flow.h"

void last_ack_note(struct process_view *view, struct flow *flow, const struct packet *ack);
void last_ack_forget(struct process_view *view, struct flow *flow);

/* Returns false if @link has no room. */
bool last_ack_repeat(struct link *link, struct flow *flow);

/* Takes any @shown, and returns false if that holds no ACK. */
bool last_ack_read(const struct view_ack *shown, struct packet *ack);

static inline bool last_ack_goes_outside(const struct view_ack *shown)
{
	return !IN6_IS_ADDR_UNSPECIFIED(&shown->destination);
}
