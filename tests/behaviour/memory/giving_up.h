/* The ways in which a program can give up registered pages, and what must hold after each. */
#pragma once

#include "harness.h"

#include <sys/mman.h>

#define UNIT max_u64((size_t)getpagesize(), 16 * KIB)
#define LENGTH (4 * UNIT)

/* LENGTH bytes of memory. */
struct area {
	uint8_t *memory;
	int fd; /* Of its file. */
	void *block; /* The former break, if it came from there. */
};

struct way {
	const char *name;
	void (*obtain)(struct area *area);
	/* Leaves fresh memory in the place of at least that part of the area. */
	void (*give_up)(struct area *area, size_t offset, size_t length);
	bool is_all_or_nothing;
};

extern const struct way ways[];
extern const size_t way_count;

void obtain_private(struct area *area);
void obtain_shared(struct area *area);
void obtain_file(struct area *area);
void map_fresh(void *address, size_t length, int flags);

/* Fills the memory with pattern 1, makes it a->extra_mr, and aims the peer at it. */
void register_memory(struct endpoint *a, uint8_t *memory);

/* Asserts that a->extra_mr holds pattern 1, and serves every kind of request. It leaves pattern 3.
 */
void assert_region_works(struct endpoint *a);

/* Registers an area with @a, gives it or its middle up, and asserts that no page is confused. */
void assert_pages_are_kept(struct endpoint *a, const struct way *way, bool is_partial);
