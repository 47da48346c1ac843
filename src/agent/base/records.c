#include "agent/base/records.h"

#include <string.h>

#include "control/shared/fabric_file.h"

/* Four million records: room for every connection that the manager allows, and all else. */
#define MAX_ROOM (UINT64_C(8) << 30)
#define FIRST_MAPPED_SIZE SHM_ALIGN(1)
/* One call brings their pages in for less than half of what faults would cost. */
#define TOUCHED_RECORDS 64

struct record {
	uint32_t type;
	uint32_t next_free;
	uint8_t bytes[RECORD_SIZE];
};

struct record_table {
	struct fabric_counts counts;
	uint64_t room;
	uint32_t used; /* The highest id so far. */
	uint32_t staged_id; /* While this is not 0, that record is being copied from the first. */
	struct record records[];
};

/* The only reader to order the stores for is the next agent, after this one has ended. */
static void order_stores(void)
{
	atomic_signal_fence(memory_order_seq_cst);
}

static size_t size_with(uint32_t id)
{
	return sizeof(struct record_table) + ((size_t)id + 1) * sizeof(struct record);
}

uint64_t records_room(uint64_t file_limit)
{
	uint64_t rest = file_limit - min_u64(file_limit, RECORDS_OFFSET);

	return SHM_ALIGN(max_u64(min_u64(rest / 4, MAX_ROOM), 1));
}

static bool map_up_to(struct records *records, uint32_t id)
{
	size_t size = min_u64(SHM_ALIGN(2 * size_with(id)), records->table->room);
	struct record_table *table;

	if (size_with(id) <= records->mapped_size)
		return true;
	table = size_with(id) <= size ? pages_grow(records->table, records->mapped_size, size) :
					NULL;
	if (!table)
		return false;
	records->table = table;
	records->counts = &table->counts;
	records->mapped_size = size;
	return true;
}

static void add_to_free_list(struct records *records, uint32_t id)
{
	records->table->records[id].next_free = records->first_free;
	records->first_free = id;
}

int records_open(struct records *records, int fd, uint64_t room)
{
	struct record_table *table = shm_map_at(fd, RECORDS_OFFSET, FIRST_MAPPED_SIZE, true);

	if (!table)
		return -ENOMEM;
	*records = (struct records){ &table->counts, table, FIRST_MAPPED_SIZE, 0 };
	if (room)
		table->room = room;
	if (table->room > shm_size(fd) - RECORDS_OFFSET || table->staged_id > table->used ||
	    !map_up_to(records, table->used)) {
		records_close(records);
		return -ENOMEM;
	}
	table = records->table;
	if (table->staged_id)
		table->records[table->staged_id] = table->records[0];
	order_stores();
	table->staged_id = 0;
	for (uint32_t id = table->used; id; id--) {
		if (table->records[id].type == RECORD_FREE)
			add_to_free_list(records, id);
	}
	return 0;
}

void records_close(struct records *records)
{
	pages_free(records->table, records->mapped_size);
	*records = (struct records){ 0 };
}

/* Returns 0 if there is no room. */
static uint32_t take_id(struct records *records)
{
	uint32_t id = records->first_free;

	if (id) {
		records->first_free = records->table->records[id].next_free;
		return id;
	}
	id = records->table->used + 1;
	if (!map_up_to(records, id))
		return 0;
	if (id % TOUCHED_RECORDS == 0 && size_with(id + TOUCHED_RECORDS) <= records->mapped_size)
		pages_touch(&records->table->records[id], TOUCHED_RECORDS * sizeof(struct record));
	return records->table->used = id;
}

void record_write(struct records *records, uint32_t *id, enum record_type type, const void *bytes,
		  size_t size)
{
	struct record_table *table;

	if (!*id && !(*id = take_id(records))) {
		records->counts->is_incomplete = true;
		return;
	}
	table = records->table;
	table->records[0].type = type;
	memcpy(table->records[0].bytes, bytes, size);
	order_stores();
	table->staged_id = *id;
	order_stores();
	memcpy(&table->records[*id], &table->records[0], offsetof(struct record, bytes) + size);
	order_stores();
	table->staged_id = 0;
	order_stores();
}

void record_remove(struct records *records, uint32_t id)
{
	if (!id)
		return;
	records->table->records[id].type = RECORD_FREE;
	add_to_free_list(records, id);
}

const void *record_read(const struct records *records, uint32_t id)
{
	return records->table->records[id].bytes;
}

uint32_t record_next(const struct records *records, enum record_type type, uint32_t id)
{
	while (++id <= records->table->used) {
		if (records->table->records[id].type == type)
			return id;
	}
	return 0;
}
