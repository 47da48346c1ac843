/*
 * A region holds pages, not an address. It is a list of extents, each of which says where a run of
 * its pages is now. An index of all extents, by that place, tells whether a system call of the
 * program's concerns any region.
 *
 * All of this is under the engine's lock, unless it says otherwise.
 */
#pragma once

#include "base/interval_tree.h"
#include "device/memory/mr.h"

enum extent_state {
	EXTENT_IN_PLACE,
	EXTENT_MOVED, /* The program has the pages at another address. */
	EXTENT_KEPT, /* It has given them up, and they are in a mapping of ours. */
	EXTENT_LOST, /* They went before they could be kept. It is not in the index. */
};

/* The call of the program's that gave pages up. */
struct release {
	const char *call;
	uint16_t stack; /* For the observer. */
};

struct extent {
	struct interval pages; /* Where they are now. */
	uint64_t address; /* Where the first was when it was registered. */
	struct mr *mr; /* NULL if the extent is free. */
	struct extent *next; /* In its region, by @address. */
	struct extent *selected;
	enum extent_state state;
	bool is_protected; /* The mapping lacks an access that the region has. */
	uint16_t registered; /* The region's stack, for a child that may lack the region itself. */
	struct release release; /* The first, unless the pages are in place. */
};

/* Where its pages were when they were registered. */
static inline struct range extent_addresses(const struct extent *extent)
{
	return (struct range){ extent->address,
			       extent->address + range_length(extent->pages.range) };
}

/* Describes the pages of @key, for pin_attach(). Returns -ENOMEM, or 0 and perhaps NULL. */
int pin_create(const struct memory_key *key, struct extent **extent);
void pin_discard(struct extent *extent);
void pin_attach(struct mr *mr, struct extent *extent);
/* Also unmaps the kept pages that no other region has. */
void pin_detach(struct mr *mr);
/* After that, without the lock: returns when the engine may be destroyed. */
void pin_await_users(void);

/* The first extent with part of these bytes whose pages the program has given up, or NULL. */
const struct extent *pin_find_released(const struct mr *mr, uint64_t address, uint64_t length);

/* These two need no lock, and may be called in a signal handler or inside an allocator. */
bool pins_exist(void);
bool pins_overlap(struct range pages);

/* Takes the engine's lock there. It fails in a child, and in a handler that interrupted a verb. */
bool pins_lock(void);
void pins_unlock(void);

/* The first run of @pages that regions hold. It is empty if there is none. */
struct range pins_first_run(struct range pages);

/* Stops direct copies to and from @pages, until one of the next four has said what happened. */
void pins_suspend(struct range pages);
void pins_resume(struct range pages);
/* Returns whether some of the pages had been kept already. */
bool pins_move(struct range pages, uint64_t to, enum extent_state state, struct release release);
void pins_lose(struct range pages, struct release release);
void pins_protect(struct range pages, int protection);

/* Registers the handler that gives a child an empty index. This is done at load, if not before. */
void pins_watch_for_forks(void);

/* In a forked child: calls @visit for each extent of the parent's that is in place or moved. */
void pins_visit_inherited(void (*visit)(const struct extent *extent, void *argument),
			  void *argument);
