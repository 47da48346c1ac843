/* Counts a process's traffic as its port would, for agent/fabric/counters.c to add up. */
#pragma once

#include "device/engine.h"
#include "wire/tally.h"

static inline void traffic_count_sent(struct view_lane *counters, struct tally tally)
{
	view_count(counters, COUNTER_FRAMES_SENT, tally.frames);
	view_count(counters, COUNTER_WORDS_SENT, tally.words);
}

static inline void traffic_count_received(struct view_lane *counters, struct tally tally)
{
	view_count(counters, COUNTER_FRAMES_RECEIVED, tally.frames);
	view_count(counters, COUNTER_WORDS_RECEIVED, tally.words);
}

/* A multicast packet reaches @host once, however many of its processes get it. */
void traffic_count_multicast(struct engine *engine, uint16_t host, struct tally tally);

/* Counts, for both ends, the packets that a direct copy to or from @host has saved. */
void traffic_count_direct(struct engine *engine, uint16_t host, const struct transport *transport,
			  const struct send_wqe *wqe);
