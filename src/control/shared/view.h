/*
 * What a process publishes about itself. It alone can write here; its peers and the agent map the
 * view read-only and treat what they read as input.
 */
#pragma once

#include <linux/futex.h>

#include "control/settings/fate.h"
#include "control/shared/directory.h"
#include "control/shared/races.h"
#include "control/shared/report.h"
#include "control/shared/xrc_table.h"

/* X(CONSTANT, name in `verbena status`) */
#define COUNTERS(X)                                     \
	X(PACKETS_SENT, "packets_sent")                 \
	X(PACKETS_RECEIVED, "packets_received")         \
	X(BYTES_SENT, "bytes_sent")                     \
	X(BYTES_RECEIVED, "bytes_received")             \
	X(DIRECT_COPIES, "direct_copies")               \
	X(DIRECT_BYTES, "direct_bytes")                 \
	X(RETRANSMISSIONS, "retransmissions")           \
	X(RNR_NAKS, "rnr_naks")                         \
	X(SEND_DROPS, "send_drops")                     \
	X(RECEIVE_DROPS, "receive_drops")               \
	X(QKEY_VIOLATIONS, "qkey_violations")           \
	X(FAILED_COMPLETIONS, "failed_completions")     \
	X(INJECTED_DROPS, "injected_drops")             \
	X(INJECTED_REORDERS, "injected_reorders")       \
	X(INJECTED_DUPLICATES, "injected_duplicates")   \
	X(INJECTED_CORRUPTIONS, "injected_corruptions") \
	X(INJECTED_DELAYS, "injected_delays")           \
	X(INJECTED_FAILURES, "injected_failures")

enum counter {
#define X(constant, name) COUNTER_##constant,
	COUNTERS(X)
#undef X
	/* The rest are seen only through the port's counters. */
	COUNTER_FRAMES_SENT, /* These four are sums of struct tally. */
	COUNTER_WORDS_SENT,
	COUNTER_FRAMES_RECEIVED,
	COUNTER_WORDS_RECEIVED,
	COUNTER_MULTICASTS_SENT,
	COUNTER_MULTICASTS_RECEIVED,
	COUNTER_BAD_FRAMES, /* Malformed, or with a wrong ICRC. */
	COUNTER_LINK_DOWNS,
	COUNTER_MISSING_RECEIVES,
	COUNTER_SEQUENCE_GAPS,
	COUNTER_DUPLICATE_REQUESTS,
	COUNTER_SEQUENCE_NAKS,
	COUNTER_ACK_TIMEOUTS,
	COUNTER_FAILED_SENDS, /* With those that were flushed. */
	COUNTER_FLUSHED_SENDS,
	COUNTER_FAILED_RECEIVES,
	COUNTER_FLUSHED_RECEIVES,
	COUNTER_COUNT
};

#define NAMED_COUNTERS COUNTER_FRAMES_SENT

/* What a process counts for another port: the far end of its direct copies and its multicasts. */
struct view_proxy {
	_Atomic uint64_t frames_sent;
	_Atomic uint64_t words_sent;
	_Atomic uint64_t frames_received;
	_Atomic uint64_t words_received;
	_Atomic uint64_t multicasts_received;
};

/* Regions whose key index is beyond this are not published, and are reached by ring only. */
#define VIEW_KEYS 65536

/* Valid while `key` reads the same before and after the other fields. */
struct view_key {
	_Atomic uint32_t key;
	_Atomic uint32_t pd;
	_Atomic uint32_t access;
	/* New each time that the region is shown. 0 if its pages may change meanwhile. */
	_Atomic uint32_t serial;
	_Atomic uint64_t iova;
	_Atomic uint64_t length;
	_Atomic uint64_t address;
};

#define MAX_DOMAIN ((1U << 22) - 1)

struct view_qp {
	uint64_t peer_qpn : 24; /* 0 unless it is ready to execute that QP's requests. */
	uint64_t domain : 22; /* Its protection domain. */
	uint64_t access : 4;
	uint64_t mtu_shift : 4;
	uint64_t min_rnr_timer : 5;
	uint64_t is_established : 1; /* It has executed a request that came by ring. */
	uint64_t owes_reply : 1; /* It has consumed a request whose answer is not in a ring yet. */
	uint64_t has_failed : 1;
	uint64_t exists : 1;
};

/* Its alternate path is on the device's other port, where it takes packets too. */
#define QP_HAS_ALTERNATE 0x80

/*
 * How to wake the process. While its bell is set, that says which sleeper to wake, in a value that
 * differs for each sleep. Otherwise it will look at its rings soon in any case.
 */
#define BELL_SILENT 0
/*
 * It is polling, and will take a last look a nap after it has stopped. A sender that reads this
 * needs no fence, since its packet is visible long before then.
 */
#define BELL_POLLED 1
#define BELL_IS_SET 4U
/* An event loop would rather be woken in that sleeper's place: see link/ring/bell_socket.h. */
#define BELL_PREFERS_SOCKET 2U

static inline uint32_t bell_value(uint32_t generation, enum sleeper sleeper)
{
	return generation << 3 | BELL_IS_SET | sleeper;
}

static inline enum sleeper bell_sleeper(uint32_t bell)
{
	return (enum sleeper)(bell & 1);
}

/* Under the checker: the latest reasons of each kind, placed by QP number. */
#define QP_REASONS 64
#define VIEW_REASONS (QP_REASONS + 16)

/* XRC targets are numbered apart, and must not share a place with a requester in their process. */
static inline uint32_t reason_index(uint32_t qpn)
{
	return number_is_xrc_target(qpn) ? QP_REASONS + qpn % (VIEW_REASONS - QP_REASONS) :
					   qpn % QP_REASONS;
}

enum reason_kind {
	REASON_FOR_FAILURE, /* A request failed here, or was refused. */
	REASON_FOR_DROP, /* A packet was dropped, lost or put off. */
	REASON_KINDS,
};

/* Which end reports a refused request; see check/rules/refusals.h. */
enum reporter {
	REPORTER_NONE, /* The reason is no refusal. */
	REPORTER_UNDECIDED,
	REPORTER_REQUESTER,
	REPORTER_RESPONDER,
};

/* Valid while `sequence` reads the same even number before and after the other fields. */
struct view_reason {
	_Atomic uint32_t sequence;
	uint32_t value; /* As in struct breach. */
	_Atomic uint32_t reporter;
	uint32_t requester; /* A QP's number. This and `psn` are set before `reporter`. */
	uint32_t psn; /* Of the NAK. */
	struct report report;
};

/* How many threads of a process can move packets at once; see device/engine/lane.h. */
#define MAX_LANES 8

struct view_lane {
	/* A hint that some thread is draining the lane's rings right now. */
	_Alignas(2 * CACHE_LINE) _Atomic uint32_t draining;
	_Alignas(CACHE_LINE) _Atomic uint64_t counters[COUNTER_COUNT];
};

#define VIEW_LAST_ACKS 1024

/* A QP's last ACK, in case that is lost and its process dies; see link/last_ack.h. */
struct view_ack {
	_Atomic uint32_t owner; /* The number of the QP that has sent it, or 0. */
	uint32_t dest_qpn;
	uint32_t psn;
	uint32_t aeth;
	uint16_t pkey;
	uint8_t opcode;
	uint8_t traffic_class;
	struct in6_addr destination; /* All zeroes for a peer in the fabric. */
};

#define VIEW_COMMANDS 256

/* A command for the connection manager; see control/protocol/cm_queue.h. */
struct view_command {
	_Atomic uint64_t serial;
	uint64_t body[39];
};

struct process_view {
	/*
	 * A robust futex that holds the background thread's id. The kernel marks it when that
	 * thread ends, by exit, signal or exec. It is 0 where robust futexes are not to be had.
	 */
	_Atomic uint32_t life;
	uint64_t pid_namespace; /* 0 if the process allows no direct copy. */
	_Atomic bool needs_packets; /* It allows none for now, since its links are wrapped. */
	uint64_t key_secret; /* As in its struct key_table. */
	_Atomic uint32_t rail_set; /* The ports that it has. */
	bool lacks_address_space; /* For side links; see link/ring/lane_rings.h. */
	_Atomic uint32_t datagram_moves; /* Rises before and after a UD QP changes its lane. */
	uint64_t capture_id; /* Of the file that gets the packets that it sends, or 0. */
	struct packet_faults faults; /* For the MADs that the agent sends in its name. */
	_Atomic uint32_t spoilt_qpn; /* The last QP on which --fault has made a receive fail. */

	_Alignas(CACHE_LINE) _Atomic uint32_t bell;
	_Atomic uint64_t bell_socket; /* The number in its name, or 0. */
	/* Those of rail 0, and then more that hold only each further rail's counters. */
	struct view_lane lanes[MAX_RAILS * MAX_LANES];
	/* How many proxies of other processes' XRC targets owe a reply. */
	_Atomic uint32_t proxy_answers_owed;
	/* How much it has acted on, of its ports' events and of its struct qp_orders. */
	_Atomic uint32_t events_seen[MAX_RAILS][PORT_EVENT_COUNT];
	_Atomic uint32_t orders_obeyed;
	_Atomic uint32_t fault_changes_seen;
	_Atomic bool takes_notices; /* Otherwise it has no adapter, and those three mean nothing. */

	_Alignas(CACHE_LINE) struct view_proxy proxies[MAX_HOSTS];
	_Alignas(CACHE_LINE) _Atomic struct view_qp qps[PROCESS_NUMBERS];
	_Atomic uint8_t qp_lanes[PROCESS_NUMBERS];
	_Atomic uint8_t qp_rails[PROCESS_NUMBERS]; /* Perhaps with QP_HAS_ALTERNATE. */
	_Atomic uint8_t pkey_indexes[PROCESS_NUMBERS];
	struct view_key keys[VIEW_KEYS];
	struct view_ack last_acks[VIEW_LAST_ACKS]; /* Placed by QP number. */
	struct view_command commands[VIEW_COMMANDS]; /* Placed by serial. */

	/* The rest stays zero, and so costs nothing, unless the process runs the checker. */
	_Atomic bool is_checked;
	_Atomic uint8_t responder_depths[PROCESS_NUMBERS]; /* Each QP's max_dest_rd_atomic. */
	_Atomic bool has_abandoned[PROCESS_NUMBERS]; /* The QP will take no NAK for what it sent. */
	struct view_reason reasons[REASON_KINDS][VIEW_REASONS];
	struct race_log races;
};

static inline bool view_says_dead(const struct process_view *view)
{
	return atomic_load_explicit(&view->life, memory_order_acquire) & FUTEX_OWNER_DIED;
}

/* One thread at a time may count in a lane, so this needs no atomic addition. */
static inline void view_count(struct view_lane *lane, enum counter counter, uint64_t amount)
{
	uint64_t value = atomic_load_explicit(&lane->counters[counter], memory_order_relaxed);

	atomic_store_explicit(&lane->counters[counter], value + amount, memory_order_relaxed);
}

/* Where to count for @rail, in the lane that has @counters for rail 0. */
static inline struct view_lane *view_rail(struct view_lane *counters, uint32_t rail)
{
	return counters + (size_t)rail * MAX_LANES;
}

static inline uint64_t view_rail_sum(const struct process_view *view, uint32_t rail_set,
				     enum counter counter)
{
	uint64_t sum = 0;

	for_each_rail(rail, rail_set) {
		for (uint32_t lane = rail * MAX_LANES; lane < (rail + 1) * MAX_LANES; lane++)
			sum += atomic_load_explicit(&view->lanes[lane].counters[counter],
						    memory_order_relaxed);
	}
	return sum;
}

/* A link counts these for rail 0, before it is known which port a packet is for. */
static inline bool rail_0_has_total(enum counter counter)
{
	return counter == COUNTER_PACKETS_RECEIVED || counter == COUNTER_BYTES_RECEIVED;
}

static inline uint64_t view_port_counter(const struct process_view *view, uint32_t rail,
					 enum counter counter)
{
	uint64_t sum = view_rail_sum(view, 1U << rail, counter);

	if (!rail && rail_0_has_total(counter))
		sum -= min_u64(sum, view_rail_sum(view, view->rail_set & ~1U, counter));
	return sum;
}

/* Of all its ports. */
static inline uint64_t view_counter(const struct process_view *view, enum counter counter)
{
	return view_rail_sum(view, rail_0_has_total(counter) ? 1 : view->rail_set | 1, counter);
}
