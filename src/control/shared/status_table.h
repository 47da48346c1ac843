/*
 * The status table: a process's QPs and queues, for `verbena status`. It is always up to date,
 * since a stopped process cannot be asked. The process only writes here, and only what has changed;
 * readers take a copy, which may be torn, and treat it as input. Peers do not map it.
 *
 * Counts of requests run freely and wrap at 2^16, which is twice the depth of the deepest queue.
 */
#pragma once

#include "control/settings/capacity.h"
#include "control/shared/view.h"

struct receive_status {
	uint16_t depth;
	uint16_t posted;
	uint16_t taken;
};

/* What has happened to a QP. Each holds while the count that is named still equals its `*_at`. */
enum status_mark {
	MARK_REFUSED = 1 << 0, /* The send queue was full: `posted`. */
	MARK_DEFERRED = 1 << 1, /* An RNR NAK came: `done`. */
	MARK_NO_RECEIVE = 1 << 2, /* A message found no receive: `taken`. */
	MARK_WRONG_QKEY = 1 << 3, /* A datagram had another Q_Key: `taken`. */
	MARK_FLUSH_KEY = 1 << 4, /* A READ with FLUSH_KEY was refused. It holds until RESET. */
};

/* An entry has a cache line to itself, so that threads do not share one. */
struct qp_status {
	_Alignas(CACHE_LINE) uint32_t number; /* 0 if the entry is free. */
	uint32_t peer_qpn;
	uint32_t send_cq; /* These two and `srq` are a handle plus 1, or 0 for none. */
	uint32_t recv_cq;
	struct in6_addr peer_gid;
	uint16_t peer_lid;
	uint16_t srq;
	uint8_t type; /* enum ibv_qp_type */
	uint8_t state;
	uint8_t failure; /* The status of the first completion that failed, but not by a flush. */
	uint8_t is_remote; /* Its peer is outside the fabric. */

	uint16_t send_depth;
	uint16_t posted;
	uint16_t done; /* Or `reported`, if that is later. */
	uint16_t reported; /* Completions cover every request before this one. */
	struct receive_status receives;

	uint16_t refused_at;
	uint16_t deferred_at;
	uint16_t missed_at;
	uint8_t marks;
	uint8_t rail;
};

struct cq_status {
	_Alignas(CACHE_LINE) uint32_t depth; /* 0 if the entry is free. */
	uint32_t count;
	uint32_t polled;
	uint32_t events_raised;
	uint32_t events_taken;
	uint8_t has_channel;
	uint8_t is_armed;
	uint8_t is_solicited_only;
	uint8_t has_overrun;
};

struct srq_status {
	_Alignas(CACHE_LINE) struct receive_status receives; /* Of depth 0 if the entry is free. */
};

/* How many entries of each kind have ever been used. */
struct status_extent {
	uint32_t qps;
	uint32_t cqs;
	uint32_t srqs;
};

struct status_table {
	struct status_extent extent;
	struct qp_status qps[PROCESS_NUMBERS]; /* Placed as in the view. */
	struct cq_status cqs[MAX_CQ]; /* By handle. */
	struct srq_status srqs[MAX_SRQ];
};

_Static_assert(sizeof(struct qp_status) == CACHE_LINE, "a QP's entry is one cache line");
_Static_assert(MAX_QP_WR <= 1 << 15 && MAX_SRQ_WR <= 1 << 15 && MAX_SRQ < 1 << 16,
	       "16 bits are enough");

/* What the agent gives a process when it joins. */
struct process_memory {
	struct process_view view;
	struct status_table stats;
};

static inline const char *qp_state_name(unsigned int state)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	return state < ARRAY_SIZE(names) ? names[state] : "unknown";
}
