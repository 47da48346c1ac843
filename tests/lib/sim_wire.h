/*
 * One direction of a wire in virtual time, for every test that drives protocol cores itself. It
 * carries packets and MADs, and is a link to the transports that are attached to it. Its owner
 * decides the fate of each frame, and moves the clock.
 */
#pragma once

#include "bare_qp.h"
#include "base/clock.h"
#include "base/list.h"
#include "wire/mad.h"

#define SIM_FRAME_SIZE 2048

struct sim_frame {
	struct list node;
	uint64_t arrival_ns;
	bool is_mad, takes_room;
	struct packet packet;
	union {
		uint8_t payload[SIM_FRAME_SIZE];
		struct mad mad;
	};
};

/* All zeroes: it arrives once, on time. */
struct sim_fate {
	bool is_lost, is_duplicated;
	uint64_t late_ns, copy_late_ns;
};

struct sim_wire {
	/* The owner's to set. */
	const uint64_t *now_ns;
	struct sim_fate (*decide)(struct sim_wire *wire, const struct sim_frame *frame);
	void (*deliver)(struct sim_wire *wire, const struct sim_frame *frame);
	uint64_t latency_ns, spacing_ns;
	unsigned int room; /* For packets that are on time. Beyond that, reserve() refuses. */

	struct list frames; /* In order of arrival. */
	unsigned int in_flight;
	uint64_t last_arrival_ns;
	struct sim_frame draft;
};

struct sim_link {
	struct bare_link bare;
	struct sim_wire *wire;
};

/* Call it once the owner's fields are set, and the rest are zero. */
void sim_wire_init(struct sim_wire *wire);
/* Loses what is in flight. */
void sim_wire_clear(struct sim_wire *wire);

void sim_wire_attach(struct sim_wire *wire, struct transport *transport, struct sim_link *link,
		     uint32_t max_payload);
void sim_wire_send_mad(struct sim_wire *wire, const struct mad *mad);

static inline struct sim_frame *sim_wire_first(const struct sim_wire *wire)
{
	return list_first(&wire->frames, struct sim_frame, node);
}

static inline uint64_t sim_wire_next_ns(const struct sim_wire *wire)
{
	return list_empty(&wire->frames) ? NEVER : sim_wire_first(wire)->arrival_ns;
}

/* Delivers the first frame if its time has come, and returns whether it did. */
bool sim_wire_deliver(struct sim_wire *wire);
