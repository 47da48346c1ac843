/*
 * What the device tells the checker, which lies above it. An observer watches, and changes no
 * outcome. With none, each of these costs one predictable branch.
 */
#pragma once

#include "base/util.h"

struct acknowledgements;
struct context;
struct ibv_comp_channel;
struct ibv_context;
struct ibv_wc;
struct memory_access;
struct object;
struct qp;
struct recv_wqe;

/* The observer's own notes on an object. All zeroes at first. */
struct history {
	uint16_t created; /* Where: the id of a stack. */
	uint16_t changed;
	uint16_t reset; /* The latest move to RESET that discarded receives. */
	uint32_t posted_at_reset;
	uint32_t mark; /* What the watchdog saw last, and for how many looks. */
	uint32_t looks;
	uint64_t amount;
	void *more;
};

struct observer {
	/* These are called without the engine's lock. */
	void (*context_opened)(struct context *context);
	void (*context_closing)(struct context *context); /* It still has its objects. */
	void (*context_closed)(struct context *context);
	/* The program has called a verb whose place in the program may matter later. */
	void (*call_begins)(void);
	/* A post, or a poll that found something, is about to return. */
	void (*call_ends)(void);
	/* @function has logged a breach, and is about to return @error, which is negative or 0. */
	void (*call_failed)(const char *function, int error);
	void (*call_concerns)(const struct object *object); /* Just before that. */
	void (*awaits_event)(const struct ibv_comp_channel *channel);
	void (*awaits_acknowledgements)(const struct object *object,
					const struct acknowledgements *acknowledgements,
					uint32_t delivered);
	void (*wait_ends)(void);
	/* librdmacm is destroying its id at @address, and waits by itself for acknowledgements. */
	void (*may_await_cm_events)(uint64_t address);

	void (*object_missing)(const struct object *object); /* It must not be read. */
	/* The program is about to acknowledge @count events of the kind that @acknowledged counts.
	 */
	void (*acknowledges)(struct ibv_context *context, const struct object *object,
			     const uint32_t *acknowledged, uint32_t count);
	/* The program is giving registered pages up, perhaps in free(). Returns a stack's id. */
	uint16_t (*pages_released)(void);
	/* In a forked child's handler of SIGSEGV. */
	void (*withheld_page_touched)(uint64_t address, uint16_t registered);

	/* These are called with it. */
	void (*receives_discarded)(struct qp *qp); /* By the move to RESET that is under way. */
	void (*object_created)(struct object *object);
	void (*object_destroyed)(struct object *object);
	void (*object_busy)(const struct context *context, struct object *object);
	void (*object_changed)(struct object *object); /* A QP modified, or a CQ armed. */
	void (*send_posted)(struct qp *qp);
	void (*receive_posted)(struct recv_wqe *wqe);
	void (*packet_received)(struct qp *qp);
	void (*packet_dropped)(struct qp *qp);
	void (*request_deferred)(struct qp *qp); /* By an RNR NAK. */
	void (*request_refused)(struct qp *qp); /* With an async event for the responder. */
	void (*send_completed)(struct qp *qp, const struct ibv_wc *wc, uint32_t index);
	void (*receive_failed)(struct qp *qp, const struct ibv_wc *wc);
	void (*memory_will_change)(uint64_t address, size_t length);
	void (*displaced_region_accessed)(const struct memory_access *access);
	void (*cq_overran)(struct object *cq);
	void (*completions_ready)(void); /* The program is about to be given some. */
};

/* Set at most once, before the first context opens. */
extern const struct observer *observer;

#define OBSERVE(hook, ...)                           \
	do {                                         \
		if (unlikely(observer))              \
			observer->hook(__VA_ARGS__); \
	} while (0)
