/*
 * A slot for each descriptor number, at first all zeroes. It takes no lock, since hooks come here
 * from signal handlers too. Only the pages in use cost memory, and they are never freed.
 */
#pragma once

#include <stdatomic.h>

#include "base/shm.h"

struct fd_slots {
	size_t slot_size;
	unsigned int count;
	void *_Atomic table;
};

/* Takes any @fd. Returns NULL if that is out of range, or no slot has ever been obtained. */
static inline void *fd_slots_find(const struct fd_slots *slots, int fd)
{
	/* Pairs with the exchange below. */
	char *table = atomic_load_explicit(&slots->table, memory_order_acquire);

	return likely(!table) || (unsigned int)fd >= slots->count ? NULL :
								    table + fd * slots->slot_size;
}

/* Returns NULL if @fd is out of range, or memory is short. */
static inline void *fd_slots_obtain(struct fd_slots *slots, int fd)
{
	if (!slots->table) {
		void *none = NULL, *table = pages_alloc(slots->count * slots->slot_size);

		if (table && !atomic_compare_exchange_strong(&slots->table, &none, table))
			pages_free(table, slots->count * slots->slot_size);
	}
	return fd_slots_find(slots, fd);
}
