/*
 * What the next agent must know if this one is killed. Each object writes its record, in the
 * fabric's file, before it tells anyone of a change. A kill leaves every record old or new, never a
 * mixture.
 */
#pragma once

#include "base/util.h"
#include "control/client/admission.h"
#include "wire/port.h"

#define RECORD_SIZE 2040

enum record_type {
	RECORD_FREE,
	RECORD_HOST,
	RECORD_PROCESS,
	RECORD_RINGS,
	RECORD_XRCD,
	RECORD_ENDPOINT,
};

/* What belongs to no object. The agent works on it in place. */
struct fabric_counts {
	struct admission admission;
	uint32_t last_process;
	uint32_t last_block;
	uint64_t xrcd_made;
	uint64_t xrc_table_offset; /* In the file, or 0. */
	uint64_t last_notice;
	uint32_t last_service;
	uint64_t groups_used[(MULTICAST_LIDS + 63) / 64];
	/* Something that the next agent would need is not in the file, so none may take over. */
	bool is_incomplete;
};

struct records {
	struct fabric_counts *counts;
	struct record_table *table;
	size_t mapped_size;
	uint32_t first_free;
};

/* The room to give the records in a file that may have @file_limit bytes. */
uint64_t records_room(uint64_t file_limit);

/* Maps those in the fabric's file @fd, for which a new file has @room. Returns -ENOMEM or 0. */
int records_open(struct records *records, int fd, uint64_t room);
void records_close(struct records *records);

/*
 * Replaces the record *@id or, if that is 0, adds one and sets *@id. If there is no room for it,
 * the fabric goes on, but is incomplete.
 */
void record_write(struct records *records, uint32_t *id, enum record_type type, const void *bytes,
		  size_t size);
/* Ignores 0. */
void record_remove(struct records *records, uint32_t id);

/* Valid until a record is added. */
const void *record_read(const struct records *records, uint32_t id);
/* The first record of @type after @id, or 0. */
uint32_t record_next(const struct records *records, enum record_type type, uint32_t id);

/* NOLINTBEGIN(bugprone-macro-parentheses): @id is a declarator. */
#define for_each_record(id, records, type) \
	for (uint32_t id = 0; (id = record_next(records, type, id));)
/* NOLINTEND(bugprone-macro-parentheses) */

#define record_save(records, id, type, object)                                        \
	do {                                                                          \
		_Static_assert(sizeof(*(object)) <= RECORD_SIZE, "it fits a record"); \
		record_write(records, id, type, object, sizeof(*(object)));           \
	} while (0)
