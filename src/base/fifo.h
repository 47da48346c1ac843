/* A queue of bytes that grows as needed. All zeroes is an empty one. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

struct fifo {
	char *bytes;
	size_t head;
	size_t tail;
	size_t capacity;
};

static inline size_t fifo_size(const struct fifo *fifo)
{
	return fifo->tail - fifo->head;
}

/* Valid until the queue changes. */
static inline const void *fifo_front(const struct fifo *fifo)
{
	return fifo->bytes + fifo->head;
}

/* An empty queue keeps no more than this. */
#define FIFO_IDLE_CAPACITY 65536

static inline bool fifo_make_room(struct fifo *fifo, size_t size)
{
	size_t used = fifo_size(fifo);
	size_t capacity = 2 * (used + size);
	char *bytes = malloc(capacity);

	if (!bytes)
		return false;
	if (used)
		memcpy(bytes, fifo_front(fifo), used);
	free(fifo->bytes);
	*fifo = (struct fifo){ .bytes = bytes, .tail = used, .capacity = capacity };
	return true;
}

/* Makes sure that pushing @size bytes will need no memory. */
static inline bool fifo_reserve(struct fifo *fifo, size_t size)
{
	return fifo->capacity - fifo->tail >= size || fifo_make_room(fifo, size);
}

/* Returns false if memory is short. */
static inline bool fifo_push(struct fifo *fifo, const void *bytes, size_t size)
{
	if (!fifo_reserve(fifo, size))
		return false;
	memcpy(fifo->bytes + fifo->tail, bytes, size);
	fifo->tail += size;
	return true;
}

static inline void fifo_clear(struct fifo *fifo)
{
	free(fifo->bytes);
	*fifo = (struct fifo){ 0 };
}

/* Forgets the first @size bytes. */
static inline void fifo_drop(struct fifo *fifo, size_t size)
{
	fifo->head += size;
	if (fifo->head < fifo->tail)
		return;
	fifo->head = fifo->tail = 0;
	if (fifo->capacity > FIFO_IDLE_CAPACITY)
		fifo_clear(fifo);
}
