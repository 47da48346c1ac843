/* A queue of bytes that grows as needed. All zeroes is an empty one. */
#pragma once

#include "base/util.h"

struct fifo {
	char *bytes;
	size_t head;
	size_t tail;
	size_t capacity;
};

/* Returns false if memory is short. */
bool fifo_push(struct fifo *fifo, const void *bytes, size_t size);
/* Makes sure that pushing @size bytes will need no memory. */
bool fifo_reserve(struct fifo *fifo, size_t size);
/* Forgets the first @size bytes. */
void fifo_drop(struct fifo *fifo, size_t size);
void fifo_clear(struct fifo *fifo);

static inline size_t fifo_size(const struct fifo *fifo)
{
	return fifo->tail - fifo->head;
}

/* Valid until the queue changes. */
static inline const void *fifo_front(const struct fifo *fifo)
{
	return fifo->bytes + fifo->head;
}
