/* Two connected transports on a simulated wire, in virtual time. */
#pragma once

#include "lib/sim_wire.h"

#define SIM_DEPTH 32
#define SIM_MEMORY (128 * 1024)
#define SIM_MTU 256
#define SIM_MAX_PAYLOAD 1024
#define SIM_WIRE_PACKETS 64

struct sim;

struct sim_end {
	struct transport transport;
	struct sim_link link;
	struct congestion path;
	struct sim *sim;
	struct key_table keys;
	struct memory_key region;
	struct recv_queue rq;
	_Alignas(8) uint8_t memory[SIM_MEMORY];

	struct sim_wire wire; /* To its peer. */

	struct ibv_wc sends[SIM_DEPTH], receives[SIM_DEPTH];
	unsigned int send_count, receive_count;
	unsigned int incidents[INCIDENT_QKEY_VIOLATION + 1];
	unsigned int events; /* A bit for each type. */
};

struct sim {
	struct sim_end a, b;
	uint64_t now_ns;
	uint64_t random;
	unsigned int drop_percent, duplicate_percent, reorder_percent;
	int drop_next; /* An enum operation, or -1. */
	bool peer_is_slow; /* Nothing arrives, and the link knows that nothing is lost. */
};

/* An RC connection whose PSNs start at @psn, with timeout 10 and 7 retries. */
struct sim *sim_create(uint32_t psn, uint32_t max_payload);
/* Paces both ends, as on UDP. */
void sim_pace(struct sim *sim);
/* Makes a wire that took no time, and had no faults, a bad one. */
void sim_spoil(struct sim *sim, unsigned int drop_percent, unsigned int duplicate_percent,
	       unsigned int reorder_percent);
void sim_destroy(struct sim *sim);

/* Offsets are into each end's `memory`. The request can still be changed before sim_run(). */
struct send_wqe *sim_post_send(struct sim_end *end, enum ibv_wr_opcode opcode, uint32_t offset,
			       uint32_t length, uint32_t remote_offset);
void sim_post_receive(struct sim_end *end, uint32_t offset, uint32_t length);

/* Runs until nothing is in flight and no timer ends within @duration_ns. */
void sim_run(struct sim *sim, uint64_t duration_ns);
