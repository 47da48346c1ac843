/* Completion queues. */
#pragma once

#include "device/objects/pd.h"

struct completion {
	struct ibv_wc wc;
	/* Polling it adds `slots` to a work queue's count of freed slots, as on hardware. */
	uint32_t *freed;
	uint32_t slots;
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

static inline void cq_set_count(struct cq *cq, uint32_t count)
{
	atomic_store_explicit(&cq->count, count, memory_order_relaxed);
	cq->stats->count = count;
}

static inline struct completion *cq_entry(const struct cq *cq, uint32_t position)
{
	return &cq->entries[(cq->head + position) & cq->mask];
}

/* Whether a successful completion would take no more than cq_append(). */
static inline bool cq_is_plain(const struct cq *cq)
{
	return cq_count(cq) < cq->capacity && !cq->has_overrun && cq->arming == ARMED_NOT &&
	       !cq->has_timestamps;
}

/* The CQ has room. The caller fills in `wc`. */
static inline struct completion *cq_append(struct cq *cq, uint32_t *freed, uint32_t slots)
{
	uint32_t count = cq_count(cq);
	struct completion *entry = cq_entry(cq, count);

	entry->freed = freed;
	entry->slots = slots;
	entry->time_ns = 0;
	cq_set_count(cq, count + 1);
	return entry;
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

/* These three are called with the engine's lock. */
void cq_push(struct cq *cq, const struct ibv_wc *wc, uint32_t *freed, uint32_t slots,
	     bool solicited);
/*
 * Removes the completions of the work queue that has @freed: only those of @qpn, unless that is 0.
 */
void cq_purge(struct cq *cq, const uint32_t *freed, uint32_t qpn);
/* Leaves those completions to be polled, but frees their slots now. */
void cq_disown(struct cq *cq, const uint32_t *freed, uint32_t qpn);
