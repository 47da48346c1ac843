/*
 * What processes share under --check=races; check/races/races.h has the method. It stays zero
 * otherwise. Times are those of clock_now_ns(), and a reader treats everything as input.
 */
#pragma once

#include <stdatomic.h>

#include "control/shared/report.h"

#define RACE_CLOCK_ENTRIES 6

/* A vector clock: up to what time somebody may know of each process's events. */
struct race_clock {
	uint64_t all_ns; /* For every process. An entry that finds no room raises it. */
	uint64_t ns[RACE_CLOCK_ENTRIES];
	uint32_t processes[RACE_CLOCK_ENTRIES];
};

/* A send request of an RC QP, as it was posted. */
struct race_request {
	uint32_t qpn;
	uint32_t psn; /* Of its first packet. */
	int32_t pid;
	uint32_t thread;
	uint64_t remote_address;
	uint32_t length;
	uint16_t stack;
	uint8_t opcode; /* enum ibv_wr_opcode */
	uint64_t posted_ns;
	struct race_clock clock;
};

/* A prime, so that requests of any one size get different places. */
#define RACE_REQUESTS 4093

/* In a process's view. */
struct race_log {
	struct race_entry {
		_Atomic uint32_t sequence; /* Odd while `request` changes. */
		_Atomic uint64_t finished_ns; /* When the program learnt of its end, or 0. */
		struct race_request request;
	} entries[RACE_REQUESTS]; /* Placed by QP number and PSN. */
	struct stack_table stacks;
};

#define RACE_STREAMS 1021

/* One for the fabric. Every process writes to it. */
struct race_streams {
	_Atomic uint64_t signalled_ns; /* When a process last sent a signal. */
	/* One direction of a pipe or a connected socket. */
	struct race_stream {
		_Atomic bool is_busy; /* Covers changes to the rest. */
		_Atomic uint64_t key;
		_Atomic int64_t unread; /* Of the bytes that `clock` accounts for. */
		int32_t writer; /* The id of the thread that has written last. */
		struct race_clock clock;
	} streams[RACE_STREAMS]; /* Placed by key, or just after that. */
};
