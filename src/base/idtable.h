/*
 * Gives items small integer ids, and finds an item by its id in constant time. The id that has been
 * free longest is used first, so a stale id is unlikely to name a new item. To start, set `limit`
 * in a zeroed table.
 */
#pragma once

#include "base/util.h"

#define IDTABLE_MIN_CAPACITY 256

struct idtable_entry {
	void *item;
	uint32_t next_free;
	uint32_t uses; /* How often this id has been given out. */
};

struct idtable {
	struct idtable_entry *entries;
	uint32_t capacity;
	uint32_t count;
	uint32_t limit; /* Ids are below this. */
	uint32_t first_free;
	uint32_t last_free;
};

/* Returns the id of @item, which is not NULL, or -ENOMEM. */
int idtable_add(struct idtable *table, void *item);
void idtable_remove(struct idtable *table, uint32_t id);
/* Forgets every item and frees the table's own memory. */
void idtable_clear(struct idtable *table);

/* Takes any @id, and returns NULL if it is not in use. */
static inline void *idtable_get(const struct idtable *table, uint32_t id)
{
	return id < table->capacity ? table->entries[id].item : NULL;
}
