#include "agent/base/fifo.h"

#include <stdlib.h>
#include <string.h>

/* An empty queue keeps no more than this. */
#define IDLE_CAPACITY 65536

static bool make_room(struct fifo *fifo, size_t size)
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

bool fifo_reserve(struct fifo *fifo, size_t size)
{
	return fifo->capacity - fifo->tail >= size || make_room(fifo, size);
}

bool fifo_push(struct fifo *fifo, const void *bytes, size_t size)
{
	if (!fifo_reserve(fifo, size))
		return false;
	memcpy(fifo->bytes + fifo->tail, bytes, size);
	fifo->tail += size;
	return true;
}

void fifo_drop(struct fifo *fifo, size_t size)
{
	fifo->head += size;
	if (fifo->head < fifo->tail)
		return;
	fifo->head = fifo->tail = 0;
	if (fifo->capacity > IDLE_CAPACITY)
		fifo_clear(fifo);
}

void fifo_clear(struct fifo *fifo)
{
	free(fifo->bytes);
	*fifo = (struct fifo){ 0 };
}
