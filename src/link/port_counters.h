/* Counts a process's traffic as its port would, for agent/fabric/counters.c to add up. */
#pragma once

#include "link/flow.h"
#include "wire/tally.h"

static inline void port_count_sent(struct view_lane *counters, struct tally tally)
{
	view_count(counters, COUNTER_FRAMES_SENT, tally.frames);
	view_count(counters, COUNTER_WORDS_SENT, tally.words);
}

static inline void port_count_received(struct view_lane *counters, struct tally tally)
{
	view_count(counters, COUNTER_FRAMES_RECEIVED, tally.frames);
	view_count(counters, COUNTER_WORDS_RECEIVED, tally.words);
}

static inline struct tally departure_tally(const struct departure *out)
{
	return frame_tally(&out->packet, out->address->is_global);
}

/* A packet that has gone to a peer, with @length bytes of payload. */
static inline void flow_count_packet(const struct flow *flow, uint32_t length)
{
	flow_count(flow, COUNTER_PACKETS_SENT, 1);
	flow_count(flow, COUNTER_BYTES_SENT, length);
}

/* A multicast packet reaches @host once, however many of its processes get it. */
void port_count_multicast(struct process_view *view, uint16_t host, struct tally tally);

/* Counts, for both ends, the packets that a direct copy to or from @host has saved. */
void port_count_direct(struct process_view *view, const struct flow *flow, uint16_t host,
		       const struct send_wqe *wqe);
