#include "base/idtable.h"

#include <errno.h>
#include <string.h>

#include "base/shm.h"

/* Memory comes from the kernel, not malloc: tables grow under locks that its hooks may want. */
static int grow(struct idtable *table)
{
	uint32_t capacity =
		min_u32(max_u32(table->capacity * 2, IDTABLE_MIN_CAPACITY), table->limit);
	struct idtable_entry *entries;

	if (capacity == table->capacity)
		return -ENOMEM;
	entries = pages_alloc(capacity * sizeof(*entries));
	if (!entries)
		return -ENOMEM;
	if (table->entries)
		memcpy(entries, table->entries, table->capacity * sizeof(*entries));
	pages_free(table->entries, table->capacity * sizeof(*entries));

	for (uint32_t id = table->capacity; id < capacity; id++)
		entries[id].next_free = id + 1;
	table->first_free = table->capacity;
	table->last_free = capacity - 1;
	table->entries = entries;
	table->capacity = capacity;
	return 0;
}

int idtable_add(struct idtable *table, void *item)
{
	uint32_t id;

	if (table->count == table->capacity && grow(table))
		return -ENOMEM;
	id = table->first_free;
	table->first_free = table->entries[id].next_free;
	table->entries[id].item = item;
	table->entries[id].uses++;
	table->count++;
	return (int)id;
}

void idtable_remove(struct idtable *table, uint32_t id)
{
	if (table->count == table->capacity)
		table->first_free = id;
	else
		table->entries[table->last_free].next_free = id;
	table->last_free = id;
	table->entries[id].item = NULL;
	table->count--;
}

void idtable_clear(struct idtable *table)
{
	pages_free(table->entries, table->capacity * sizeof(*table->entries));
	*table = (struct idtable){ .limit = table->limit };
}
