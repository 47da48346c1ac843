/*
 * Records the process's packets under --pcap. A packet is recorded before it leaves, and on arrival
 * only if its sender records to another file or none. No failure here reaches the program: it ends
 * the capture with a warning. Unless noted, these are called with the engine's lock.
 */
#pragma once

#include "link/udp/udp.h"
#include "transport/transport.h"

struct engine;
struct ring_pair;
struct qp;

/* Both are called without the lock, while no other thread uses the engine. */
void tap_start(struct engine *engine);
void tap_stop(struct engine *engine);
/* For a forked child. */
void tap_disown(void);

/* The ops for a tapped engine's QPs: the usual ones, which also record what goes to the rings. */
const struct transport_ops *tap_transport_ops(void);

void tap_ring_arrival(const struct ring_pair *pair, const struct arrival *arrival);
/* @qp is the packet's destination, or NULL. */
void tap_udp_arrival(const struct qp *qp, const struct udp_arrival *arrival);
udp_tap tap_udp_departure;
