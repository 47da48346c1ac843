/* Completion queues. */
#pragma once

#include "device/objects/pd.h"

struct completion {
	struct ibv_wc wc;
	/* Polling it adds `slots` to a work queue's count of freed slots, as on hardware. */
	uint32_t *freed;
	uint32_t slots;
	/*
	 * The completions of one queue of one QP form a chain, so that the QP can go without a
	 * search. These are in the terms of cq->head, and may be stale: see chained_entry().
	 */
	uint32_t previous;
	uint32_t *newest; /* The QP's note of that, or the CQ's own for no QP's. NULL in a hole. */
	uint64_t time_ns;
};

enum arming {
	ARMED_NOT,
	ARMED_FOR_SOLICITED,
	ARMED_FOR_ANY,
};

struct cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	struct engine *engine;
	struct cq_status *stats;
	struct lane_binding binding;

	struct completion *entries;
	uint32_t mask;
	uint32_t capacity;
	uint32_t head;
	_Atomic uint32_t count; /* May be read without the lock. */
	uint32_t holes; /* Entries among those whose completions have been removed. */

	enum arming arming;
	atomic_bool has_overrun; /* May be read without the lock. */
	bool ignores_overrun;
	bool has_timestamps;
	/* Held from ibv_start_poll() to ibv_end_poll(), and covers `current`. */
	struct lock reader;

	struct event_source completion_event;
	struct event_source error_event;
	struct object object;
	struct buffer buffer;
	struct ibv_pd *parent_domain;

	uint32_t disowned; /* What completions free that have outlived their queue. */
	uint32_t newest_unowned;
	struct completion current;
};

static inline struct cq *to_cq(struct ibv_cq *ibv)
{
	return container_of(ibv, struct cq, ibv);
}

static inline uint32_t cq_count(const struct cq *cq)
{
	return atomic_load_explicit(&cq->count, memory_order_relaxed);
}

int cq_create(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr,
	      struct ibv_cq **cq);
int cq_resize(struct ibv_cq *cq, int capacity);
int cq_destroy(struct ibv_cq *cq);
int cq_arm(struct ibv_cq *cq, bool solicited_only);

/* Returns -EDEADLK inside this thread's own ibv_start_poll(). @cq may be NULL. */
int cq_check_batch(struct ibv_cq *cq);

/* Runs the engine. Returns a count, or -EOVERFLOW once a CQ that has overrun is empty. */
int cq_poll(struct ibv_cq *cq, int count, struct ibv_wc *wcs);
/* The same for one completion, which it leaves in cq->current. */
int cq_poll_current(struct cq *cq);

/* The rest are called with the lock. @newest is as in struct completion. */
void cq_push(struct cq *cq, const struct ibv_wc *wc, uint32_t *freed, uint32_t slots,
	     uint32_t *newest, bool solicited);
/* Frees the slots of a chain's completions now, and removes those unless it @keeps them. */
void cq_release_chain(struct cq *cq, const uint32_t *newest, bool keeps);
/* Removes the completions of the work queue that has @freed, whatever their QPs. */
void cq_purge(struct cq *cq, const uint32_t *freed);
/* The completion that has @position others before it. */
const struct ibv_wc *cq_peek(struct cq *cq, uint32_t position);
