/*
 * What befalls a packet under --fault. That is a hash of the seed and of what names the packet, and
 * no draw from a sequence, so it depends neither on timing nor on other packets.
 */
#pragma once

#include "base/clock.h"
#include "base/util.h"

#define CERTAINTY (UINT64_C(1) << 32)
#define MAX_DELAY_NS (10 * NS_PER_S)

/* Any values are safe, since the agent reads these from a process's view. */
struct packet_faults {
	uint64_t seed;
	uint64_t drop; /* These four are chances, out of CERTAINTY. */
	uint64_t reorder;
	uint64_t duplicate;
	uint64_t corrupt;
	uint64_t delay_ns;
	uint64_t rate; /* In bits a second, or 0. */
};

/* A packet that is dropped meets nothing else. */
struct fate {
	bool is_dropped;
	bool is_reordered;
	bool is_duplicated;
	bool is_corrupted;
};

/* For the @attempt-th transmission of the packet with @number in @flow. */
struct fate fate_of(const struct packet_faults *faults, uint64_t flow, uint32_t number,
		    uint32_t attempt);

/* How long @bytes of payload, and their headers, occupy the line. */
uint64_t packet_faults_line_ns(const struct packet_faults *faults, uint32_t bytes);

static inline bool packet_faults_use_chance(const struct packet_faults *faults)
{
	return faults->drop || faults->reorder || faults->duplicate || faults->corrupt;
}

static inline bool packet_faults_exist(const struct packet_faults *faults)
{
	return packet_faults_use_chance(faults) || faults->delay_ns || faults->rate;
}
