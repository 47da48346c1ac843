/*
 * Work queues. Their counters run freely and wrap at 2^32; storage is a power of two, while the
 * depth that the program sees is exactly what it asked for. The caller supplies the storage.
 */
#pragma once

#include <infiniband/verbs.h>

#include "base/util.h"

#define MAX_SGE 32

/* In send_wqe.flags, above enum ibv_send_flags. */
#define WQE_IS_MARKED (1 << 6) /* For the owner's use. */

/* Whether the responder's answer to such a request brings data: a READ, or an atomic. */
static inline bool opcode_fetches(enum ibv_wr_opcode opcode)
{
	return opcode >= IBV_WR_RDMA_READ && opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD;
}

struct window_binding {
	uint32_t rkey; /* The window's index, and its new tag. */
	uint32_t region;
	uint32_t access;
	uint64_t iova;
	uint64_t length;
};

struct send_wqe {
	uint64_t wr_id;
	uint8_t opcode; /* enum ibv_wr_opcode */
	uint8_t flags;
	uint8_t status; /* Once set, it completes with this error when its turn comes. */
	uint8_t sge_count;
	uint32_t length;
	uint32_t first_psn;
	uint32_t immediate; /* In host order. Or the key to invalidate. */
	union {
		uint32_t srqn;
		uint32_t ah; /* UD: the handle of the AH that `address` is a copy of. */
	};
	uint32_t responder; /* XRC: a number of the process that executes it. */
	union {
		struct {
			uint64_t va;
			uint64_t swap_or_add;
			uint64_t compare;
			uint32_t rkey;
		} remote;
		struct {
			struct ibv_ah_attr address;
			uint32_t qpn;
			uint32_t qkey;
		} datagram;
		struct window_binding bind;
	};
	struct ibv_sge sges[]; /* With IBV_SEND_INLINE, the data itself. */
};

/* freed <= done <= next <= started <= posted */
struct send_queue {
	uint8_t *storage;
	uint32_t stride;
	uint32_t mask;
	uint32_t depth;

	uint32_t freed; /* A completion at or after each earlier request has been polled. */
	uint32_t done; /* Earlier ones have completed. */
	uint32_t next; /* Being sent, for the first time or again. */
	uint32_t started; /* Earlier ones have been sent at least in part. */
	uint32_t posted;
};

struct recv_wqe {
	uint64_t wr_id;
	uint32_t capacity;
	uint16_t sge_count;
	uint16_t origin; /* For the checker: where it was posted. */
	struct ibv_sge sges[];
};

struct recv_queue {
	uint8_t *storage;
	uint32_t stride;
	uint32_t mask;
	uint32_t depth;
	uint32_t max_sge;
	uint32_t pd; /* Of the keys in its requests. */
	uint32_t limit; /* An SRQ's armed low-water mark, or 0. */

	uint32_t freed; /* How many completions have been polled. */
	uint32_t taken;
	uint32_t posted;
	struct receive_status *stats; /* The caller's. */
};

/* Both leave the queue empty and without storage. */
void send_queue_init(struct send_queue *queue, uint32_t depth, uint32_t max_sge,
		     uint32_t max_inline);
void recv_queue_init(struct recv_queue *queue, uint32_t depth, uint32_t max_sge, uint32_t pd);

static inline size_t send_queue_bytes(const struct send_queue *queue)
{
	return ((size_t)queue->mask + 1) * queue->stride;
}

static inline size_t recv_queue_bytes(const struct recv_queue *queue)
{
	return ((size_t)queue->mask + 1) * queue->stride;
}

static inline struct send_wqe *send_queue_at(const struct send_queue *queue, uint32_t index)
{
	return (void *)(queue->storage + (size_t)(index & queue->mask) * queue->stride);
}

static inline struct recv_wqe *recv_queue_at(const struct recv_queue *queue, uint32_t index)
{
	return (void *)(queue->storage + (size_t)(index & queue->mask) * queue->stride);
}

static inline uint32_t send_queue_room(const struct send_queue *queue)
{
	return queue->depth - (queue->posted - queue->freed);
}

/* Copies a list, and returns its length in bytes, up to UINT32_MAX. */
static inline uint32_t sges_copy(struct ibv_sge *to, const struct ibv_sge *from, uint32_t count)
{
	uint64_t length = 0;

	if (likely(count == 1)) {
		*to = *from;
		return from->length;
	}
	for (uint32_t i = 0; i < count; i++) {
		to[i] = from[i];
		length += from[i].length;
	}
	return (uint32_t)min_u64(length, UINT32_MAX);
}

__attribute__((cold)) int recv_queue_refuse(const struct recv_queue *queue,
					    const struct ibv_recv_wr *wr);

/* Posts one request, or returns -EINVAL or -ENOMEM. */
static inline int recv_queue_post(struct recv_queue *queue, const struct ibv_recv_wr *wr)
{
	struct recv_wqe *wqe = recv_queue_at(queue, queue->posted);
	uint32_t count = (uint32_t)wr->num_sge;

	if (unlikely(count > queue->max_sge || queue->posted - queue->freed >= queue->depth))
		return recv_queue_refuse(queue, wr);
	queue->posted++;
	wqe->wr_id = wr->wr_id;
	wqe->sge_count = (uint16_t)count;
	wqe->origin = 0;
	wqe->capacity = sges_copy(wqe->sges, wr->sg_list, count);
	return 0;
}

/* Moves the requests of @from to @to, which is empty, has storage and is deep enough. */
void recv_queue_move(struct recv_queue *to, const struct recv_queue *from);
