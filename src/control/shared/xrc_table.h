/*
 * The XRC target QPs of a fabric. One belongs to no process: any that has its domain open may hold
 * it, change it, or execute its requests. The agent keeps the table while any process uses XRC, and
 * says which entries exist. Only the processes that use XRC map it, and they all may write to it.
 */
#pragma once

#include <infiniband/verbs.h>

#include "control/shared/directory.h"

/* No process gets these numbers. */
#define FIRST_XRC_TARGET 0xfe0000U
#define MAX_XRC_TARGETS 65536

enum xrc_event {
	XRC_EVENT_COMM_EST,
	XRC_EVENT_REQ_ERR,
	XRC_EVENT_ACCESS_ERR,
	XRC_EVENT_FATAL,
	XRC_EVENT_COUNT,
};

struct xrc_phase {
	_Alignas(4) uint16_t state;
	uint16_t resets; /* Tells one connection from the next. */
};

struct xrc_target {
	/* The agent writes these. */
	_Alignas(CACHE_LINE) _Atomic uint32_t domain; /* 0 if there is no such QP. */
	_Atomic uint32_t holder; /* Some QP number of a process that has a handle. */
	_Atomic uint32_t handles;
	uint16_t host;
	uint16_t adapter;

	_Atomic struct xrc_phase phase;
	_Atomic uint32_t changes; /* Raised after a change of `attr`, and before one of `phase`. */
	_Atomic uint64_t position; /* As in struct transport. */
	_Atomic uint8_t events[XRC_EVENT_COUNT]; /* How many there have been. */
	struct ibv_qp_attr attr;
};

struct xrc_table {
	/* For each slot whose process has the table, 1 more than its host. The agent writes it. */
	_Atomic uint16_t members[MAX_PROCESSES];
	struct xrc_target targets[MAX_XRC_TARGETS];
};

static inline bool number_is_xrc_target(uint32_t number)
{
	return number - FIRST_XRC_TARGET < MAX_XRC_TARGETS;
}

/* Takes any @number and a NULL @table, and returns NULL if there is no such QP. */
static inline struct xrc_target *xrc_table_find(struct xrc_table *table, uint32_t number)
{
	struct xrc_target *target = table && number_is_xrc_target(number) ?
					    &table->targets[number - FIRST_XRC_TARGET] :
					    NULL;

	return target && target->domain ? target : NULL;
}

static inline bool xrc_is_receiving(struct xrc_phase phase)
{
	return phase.state >= IBV_QPS_RTR && phase.state < IBV_QPS_ERR;
}

/* Moves the QP to ERR, unless it has been reset since it had @resets. True if that is news. */
static inline bool xrc_target_fail(struct xrc_target *target, uint16_t resets)
{
	struct xrc_phase phase = atomic_load(&target->phase);

	while (phase.resets == resets && phase.state != IBV_QPS_ERR) {
		if (atomic_compare_exchange_weak(&target->phase, &phase,
						 ((struct xrc_phase){ IBV_QPS_ERR, resets })))
			return true;
	}
	return false;
}

/* Has all that may stand for a target of @host look at it again. */
static inline void xrc_table_notify(const struct xrc_table *table, struct doorbells *doorbells,
				    uint16_t host)
{
	for (uint32_t slot = 0; slot < MAX_PROCESSES; slot++) {
		if (atomic_load_explicit(&table->members[slot], memory_order_relaxed) == host + 1)
			doorbell_give_notice(&doorbells->slots[slot]);
	}
}
