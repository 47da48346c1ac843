/*
 * One direction of a pair: a single-producer, single-consumer queue of packets in shared memory.
 *
 * A packet's headers fill a slot, and a short payload follows them there, so that a small message
 * costs one cache line. A longer payload lies in a ring of bytes. Each side keeps its own position
 * in private, and nothing that the other side writes can make it stray outside the ring.
 *
 * An acknowledgement always finds a slot. Other packets may fill only half of them, and a producer
 * takes slots back only just before it drains the opposite ring. So at most half of a ring holds
 * other packets, and at most half holds answers to the opposite ring's.
 */
#pragma once

#include <stdatomic.h>
#include <string.h>
#include <sys/uio.h>

#include "wire/packet.h"

#define RING_SLOTS 512U
#define RING_WINDOW (RING_SLOTS / 2)
#define SLOT_PAYLOAD 72U

/*
 * A producer wraps after a narrow span, and the rest of the bytes are never touched, unless a
 * stream makes it widen the span. Between cores that share no cache, a stream is up to half as fast
 * again when its data has left the sender's private cache by the time the receiver asks for it.
 */
#define RING_NARROW_BYTES (256U * 1024)
#define RING_BYTES (2U * 1024 * 1024)

/* Small enough that the two copies of a message overlap, and large enough to hide the headers. */
#define RING_MAX_PAYLOAD (32U * 1024)

struct ring_slot {
	_Alignas(2 *
		 CACHE_LINE) _Atomic uint32_t stamp; /* Its position plus one, once it is full. */
	uint32_t offset; /* Of a longer payload, in bytes ever written. */
	struct packet packet;
	uint8_t payload[SLOT_PAYLOAD];
};

_Static_assert(sizeof(struct ring_slot) == 2 * CACHE_LINE, "a slot is two cache lines");

/* The direct copy that the ring's producer is making; see link/direct/intent.h. */
struct direct_intent {
	_Atomic uint32_t sequence; /* Odd during a copy. */
	_Atomic int32_t thread;
	struct iovec remote[2]; /* The kernel reads these from here. */
};

#define MAPPED_FILTER_WORDS 16

struct ring {
	/* The consumer writes these. */
	_Alignas(2 * CACHE_LINE) _Atomic uint32_t consumed_slots;
	_Atomic uint32_t consumed_bytes;
	_Atomic uint64_t overflow_taken; /* Of a main pair. See overflow.h. */

	/* The producer writes the rest. */
	_Alignas(2 * CACHE_LINE) _Atomic uint32_t wants_room;
	_Atomic uint64_t sides; /* Of a main pair: a bit for each side pair that it has opened. */
	_Atomic uint64_t overflow_written;
	_Alignas(2 * CACHE_LINE) struct direct_intent intent;
	/* The producer may have mapped the consumer's regions whose slots come to these bits. */
	_Alignas(2 * CACHE_LINE) _Atomic uint64_t mapped_filter[MAPPED_FILTER_WORDS];
	struct ring_slot slots[RING_SLOTS];
	_Alignas(4096) uint8_t bytes[RING_BYTES];
};

struct ring_producer {
	struct ring *ring;
	uint32_t span;
	uint32_t position;
	uint32_t reclaimed; /* What it last saw of consumed_slots. */
	uint32_t offset;
	uint32_t reclaimed_bytes;
	uint32_t reserved_end; /* Becomes `offset` when the packet is committed. */
};

struct ring_consumer {
	struct ring *ring;
	uint32_t position;
};

/* Pairs with the release in ring_release(). */
static inline uint32_t ring_consumed(const struct ring_producer *producer)
{
	return atomic_load_explicit(&producer->ring->consumed_slots, memory_order_acquire);
}

/* Whether the packet before @position is still in the ring. Any thread may ask. */
static inline bool ring_holds(const struct ring *ring, uint32_t position)
{
	uint32_t consumed = atomic_load_explicit(&ring->consumed_slots, memory_order_acquire);

	return position - consumed - 1 < RING_SLOTS &&
	       atomic_load_explicit(&ring->slots[(position - 1) % RING_SLOTS].stamp,
				    memory_order_relaxed) == position;
}

/* Takes back consumed slots when they run short. Drain the opposite ring next. */
static inline void ring_reclaim(struct ring_producer *producer)
{
	if (producer->position - producer->reclaimed > RING_WINDOW / 2)
		producer->reclaimed = ring_consumed(producer);
}

/* Returns where a long payload would start, and sets *@fits. No payload wraps round. */
static inline uint32_t ring_place(struct ring_producer *producer, uint32_t length, bool *fits)
{
	uint32_t start = producer->offset;

	if (start % RING_BYTES + length > producer->span)
		start += RING_BYTES - start % RING_BYTES;

	/* Pairs with the release in ring_pop(). */
	if (start + length - producer->reclaimed_bytes > RING_BYTES)
		producer->reclaimed_bytes =
			atomic_load_explicit(&producer->ring->consumed_bytes, memory_order_acquire);
	*fits = start + length - producer->reclaimed_bytes <= RING_BYTES;
	return start;
}

static inline struct ring_slot *ring_next_slot(const struct ring_producer *producer)
{
	return &producer->ring->slots[producer->position % RING_SLOTS];
}

/* Starts to take the next slot from a consumer that watches it, while the packet is being made. */
static inline void ring_expect(const struct ring_producer *producer)
{
	prefetch_for_writing(ring_next_slot(producer));
}

/*
 * Returns where a payload of at most RING_MAX_PAYLOAD goes, or NULL if there is no room. The caller
 * puts the headers in ring_next_slot(). A reservation that is not committed is forgotten.
 */
static inline void *ring_make_room(struct ring_producer *producer, uint32_t length, bool is_ack)
{
	struct ring_slot *slot = ring_next_slot(producer);
	uint32_t start;
	bool fits;

	if (unlikely(producer->position - producer->reclaimed >=
		     (is_ack ? RING_SLOTS : RING_WINDOW)))
		return NULL;
	if (length <= SLOT_PAYLOAD) {
		producer->reserved_end = producer->offset;
		return slot->payload;
	}
	start = ring_place(producer, length, &fits);
	if (!fits)
		return NULL;
	slot->offset = start;
	producer->reserved_end = start + (uint32_t)align_up(length, CACHE_LINE);
	return &producer->ring->bytes[start % RING_BYTES];
}

/* The same, for headers that are ready. */
static inline void *ring_reserve(struct ring_producer *producer, const struct packet *packet)
{
	void *payload = ring_make_room(producer, packet->length, packet_is_ack(packet));

	if (likely(payload))
		ring_next_slot(producer)->packet = *packet;
	return payload;
}

static inline void ring_commit(struct ring_producer *producer)
{
	struct ring_slot *slot = &producer->ring->slots[producer->position++ % RING_SLOTS];

	producer->offset = producer->reserved_end;
	/* Pairs with the acquire in ring_has_packet(). */
	atomic_store_explicit(&slot->stamp, producer->position, memory_order_release);
	/*
	 * The consumer has this line from the last lap. It may be watching the next, so not that.
	 */
	prefetch_for_writing(&producer->ring->slots[(producer->position + 2) % RING_SLOTS]);
}

static inline bool ring_has_packet(const struct ring_consumer *consumer)
{
	const struct ring_slot *slot = &consumer->ring->slots[consumer->position % RING_SLOTS];

	return atomic_load_explicit(&slot->stamp, memory_order_acquire) == consumer->position + 1;
}

/* For a consumer that has fallen behind, whose misses would otherwise come one at a time. */
static inline void ring_prefetch(const struct ring_consumer *consumer, uint32_t distance)
{
	__builtin_prefetch(&consumer->ring->slots[(consumer->position + distance) % RING_SLOTS]);
}

/*
 * Copies out the next packet's headers, and sets *@end for ring_pop(). Returns its payload, or NULL
 * if the headers put that out of bounds.
 */
static inline const uint8_t *ring_peek(const struct ring_consumer *consumer, struct packet *packet,
				       uint32_t *end)
{
	const struct ring_slot *slot = &consumer->ring->slots[consumer->position % RING_SLOTS];
	uint32_t offset = slot->offset;

	*packet = slot->packet;
	/* From here on the compiler must use the copies, which the producer cannot change. */
	atomic_signal_fence(memory_order_seq_cst);
	*end = offset + (uint32_t)align_up(packet->length, CACHE_LINE);
	if (packet->length <= SLOT_PAYLOAD)
		return slot->payload;
	if (!range_within(offset % RING_BYTES, packet->length, 0, RING_BYTES))
		return NULL;
	return &consumer->ring->bytes[offset % RING_BYTES];
}

/* Frees the packet's payload at once. Its slot stays taken until ring_release(). */
static inline void ring_pop(struct ring_consumer *consumer, const struct packet *packet,
			    uint32_t end)
{
	consumer->position++;
	if (packet->length > SLOT_PAYLOAD)
		atomic_store_explicit(&consumer->ring->consumed_bytes, end, memory_order_release);
}

/* Says that every popped packet has been answered, or is marked in the view as owed an answer. */
static inline void ring_release(struct ring_consumer *consumer)
{
	atomic_store_explicit(&consumer->ring->consumed_slots, consumer->position,
			      memory_order_release);
}
