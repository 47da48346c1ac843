/*
 * What a reliable QP needs on a link that loses packets and does not push back: a limit on the
 * packets in flight, and probes that find a loss long before the acknowledgement timer would. Like
 * the rest of the transport, this reads no clock.
 */
#pragma once

#include "base/list.h"

struct transport;

/* What the QPs that send to one place share. Amounts are PSNs. */
struct congestion {
	uint32_t window;
	uint32_t threshold; /* Up to here, the window doubles in each round trip. */
	uint32_t growth; /* Acknowledged since the window last grew. */
	uint32_t in_flight;
	uint32_t before_cut; /* Still to be acknowledged before another loss is a new one. */

	uint64_t round_trip_ns; /* Smoothed, and 0 until it has been measured. */
	uint64_t variation_ns;
	uint64_t least_round_trip_ns;

	struct list waiting; /* Pacers that wait for the window, in order. */
};

struct pacer {
	struct congestion *path; /* NULL on a link that loses nothing. */
	struct list turn;
	bool has_turn; /* It has waited, and so may pass those that still do. */
	bool has_pass; /* Its next packet goes whatever the window. */
	uint32_t in_flight; /* Its part of the path's. */

	uint8_t probes; /* Since the last answer. */
	uint64_t probe_ns; /* 0 until pacer_watch() starts the timer. */

	uint32_t seen_psn;
	uint32_t timed_psn; /* The round trip ends when all before this is acknowledged. */
	uint64_t timed_since_ns; /* 0 if none is being timed. */
};

void congestion_init(struct congestion *path);

/*
 * Returns a transport that has waited for the window and may now send, or NULL. Its owner calls
 * transport_transmit() on it, and asks again.
 */
struct transport *congestion_next(struct congestion *path);

/* Moves a reliable transport with nothing in flight to @path, which may be NULL. */
void pacer_set_path(struct transport *transport, struct congestion *path);

/*
 * Tells a transport that has a path the time, after each turn and each batch of arrivals. Returns
 * when it wants a transport_tick(), or NEVER.
 */
uint64_t pacer_watch(struct transport *transport, uint64_t now_ns);
