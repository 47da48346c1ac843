#include "device/memory/pin.h"

#include <sys/mman.h>

#include "base/log.h"
#include "base/maps.h"
#include "base/shm.h"
#include "link/direct/export.h"

/* Extents are split inside the program's allocator, so they cannot come from it. */
struct block {
	struct block *next;
	size_t used;
	struct extent extents[1024];
};

static struct block first_block;

static struct pins {
	/* Held for as long as a call of the program's uses @engine. Taken before the engine's. */
	struct lock user_lock;
	/* Taken after the engine's. Either suffices for reading the index. */
	struct lock index_lock;
	struct interval_tree index;
	_Atomic size_t region_count;
	struct engine *engine;
	_Atomic pid_t process;
	struct block *blocks;
	struct extent *free;
} pins = { .blocks = &first_block };

static const struct block *inherited_blocks;

#define for_each_overlap(extent, range) \
	for (struct extent *extent = NULL; (extent = next_overlap(extent, range));) /* NOLINT */

static struct extent *next_overlap(const struct extent *previous, struct range pages)
{
	struct interval *next =
		interval_next(&pins.index, previous ? &previous->pages : NULL, pages);

	return next ? container_of(next, struct extent, pages) : NULL;
}

static struct extent *allocate(void)
{
	struct extent *extent = pins.free;

	if (extent) {
		pins.free = extent->next;
		return extent;
	}
	if (!pins.blocks || pins.blocks->used == ARRAY_SIZE(pins.blocks->extents)) {
		struct block *block = pages_alloc(sizeof(*block));

		if (!block)
			return NULL;
		block->next = pins.blocks;
		pins.blocks = block;
	}
	return &pins.blocks->extents[pins.blocks->used++];
}

void pin_discard(struct extent *extent)
{
	if (extent) {
		*extent = (struct extent){ .next = pins.free };
		pins.free = extent;
	}
}

/* Returns false in a signal handler that has interrupted a look at the index. */
static bool lock_index(void)
{
	if (lock_is_mine(&pins.index_lock))
		return false;
	lock_acquire(&pins.index_lock);
	return true;
}

static void unlock_index(bool was_taken)
{
	if (was_taken)
		lock_release(&pins.index_lock);
}

static void start_anew_in_child(void)
{
	inherited_blocks = pins.blocks;
	pins = (struct pins){ 0 };
}

static void watch_for_forks(void)
{
	pthread_atfork(NULL, NULL, start_anew_in_child);
}

__attribute__((constructor)) void pins_watch_for_forks(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_for_forks);
}

int pin_create(const struct memory_key *key, struct extent **extent)
{
	struct range pages = pages_of(key->address, key->length);

	*extent = range_is_empty(pages) ? NULL : allocate();
	if (*extent)
		**extent = (struct extent){ .pages.range = pages, .address = pages.start };
	else if (!range_is_empty(pages))
		return log_fail(-ENOMEM, "no memory for a region's translation");
	return 0;
}

void pin_attach(struct mr *mr, struct extent *extent)
{
	bool is_locked;

	mr->extents = extent;
	mr->displaced_count = 0;
	mr->is_writable = mr->key.access & IBV_ACCESS_LOCAL_WRITE;
	if (!extent)
		return;
	extent->mr = mr;
	extent->registered = mr->object.history.created;
	is_locked = lock_index();
	interval_insert(&pins.index, &extent->pages);
	if (!pins.region_count) {
		pins.engine = engine_of(mr->ibv.context);
		pins.process = getpid();
	}
	pins.region_count++;
	unlock_index(is_locked);
}

static void unmap_unless_held(struct range pages)
{
	while (!range_is_empty(pages)) {
		struct range held = pins_first_run(pages);

		if (range_is_empty(held))
			held = (struct range){ pages.end, pages.end };
		if (held.start > pages.start)
			pages_free(u64_to_ptr(pages.start), held.start - pages.start);
		pages.start = held.end;
	}
}

void pin_detach(struct mr *mr)
{
	if (!mr->extents)
		return;
	for (struct extent *extent = mr->extents, *next; extent; extent = next) {
		bool is_locked = lock_index();

		if (extent->state != EXTENT_LOST)
			interval_remove(&pins.index, &extent->pages);
		unlock_index(is_locked);
		if (extent->state == EXTENT_KEPT)
			unmap_unless_held(extent->pages.range);
		next = extent->next;
		pin_discard(extent);
	}
	mr->extents = NULL;
	pins.region_count--;
}

void pin_await_users(void)
{
	if (!pins.region_count && !lock_is_mine(&pins.user_lock)) {
		lock_acquire(&pins.user_lock);
		lock_release(&pins.user_lock);
	}
}

const struct extent *pin_find_released(const struct mr *mr, uint64_t address, uint64_t length)
{
	for (const struct extent *extent = mr->displaced_count ? mr->extents : NULL;
	     extent && extent->address < address + length; extent = extent->next) {
		if (extent->state != EXTENT_IN_PLACE && extent_addresses(extent).end > address)
			return extent;
	}
	return NULL;
}

bool pins_exist(void)
{
	return atomic_load_explicit(&pins.region_count, memory_order_relaxed);
}

bool pins_overlap(struct range pages)
{
	bool overlaps;

	if (range_is_empty(pages))
		return false;
	if (!lock_grab(&pins.index_lock)) {
		/* A child whose fork handlers have not run may have inherited the lock held. */
		if (lock_is_mine(&pins.index_lock) || getpid() != pins.process)
			return false;
		lock_wait(&pins.index_lock);
	}
	overlaps = next_overlap(NULL, pages);
	lock_release(&pins.index_lock);
	return overlaps;
}

bool pins_lock(void)
{
	if (getpid() != pins.process || lock_is_mine(&pins.user_lock))
		return false;
	lock_acquire(&pins.user_lock);
	if (pins.region_count && !engine_enter(pins.engine))
		return true;
	lock_release(&pins.user_lock);
	return false;
}

void pins_unlock(void)
{
	engine_leave(pins.engine);
	lock_release(&pins.user_lock);
}

struct range pins_first_run(struct range pages)
{
	struct range run = { 0, 0 };

	for_each_overlap(extent, pages)
	{
		if (range_is_empty(run))
			run = extent->pages.range;
		if (extent->pages.range.start > run.end || run.end >= pages.end)
			break;
		run.end = max_u64(run.end, extent->pages.range.end);
	}
	return range_intersection(run, pages);
}

static bool is_displaced(const struct extent *extent)
{
	return extent->state != EXTENT_IN_PLACE || extent->is_protected;
}

void pins_suspend(struct range pages)
{
	for_each_overlap(extent, pages)
	{
		struct memory_key *key = &extent->mr->key;

		if (key->backing == BACKING_MAPPED) {
			key->backing = BACKING_DISPLACED;
			direct_export_hide_key(&pins.engine->links.rings, key);
		}
	}
}

void pins_resume(struct range pages)
{
	for_each_overlap(extent, pages)
	{
		struct memory_key *key = &extent->mr->key;

		if (key->backing == BACKING_DISPLACED && !extent->mr->displaced_count) {
			key->backing = BACKING_MAPPED;
			direct_export_show_key(&pins.engine->links.rings, key);
		}
	}
}

/* Changes an extent that is not in the index. */
static void set_state(struct extent *extent, enum extent_state state, bool is_protected,
		      struct release release)
{
	if (extent->state == EXTENT_IN_PLACE)
		extent->release = release;
	extent->mr->displaced_count -= is_displaced(extent);
	extent->state = state;
	extent->is_protected = is_protected;
	extent->mr->displaced_count += is_displaced(extent);
}

/* Ends @extent at @place, which is inside it, and returns a new one for the rest, or NULL. */
static struct extent *split(struct extent *extent, uint64_t place)
{
	struct extent *rest = allocate();

	if (!rest)
		return NULL;
	*rest = *extent;
	rest->address += place - extent->pages.range.start;
	rest->pages.range.start = extent->pages.range.end = place;
	extent->next = rest;
	extent->mr->displaced_count += is_displaced(rest);
	return rest;
}

/* Leaves in the index the parts of @extent outside @pages. Returns the part within, or NULL. */
static struct extent *take_part(struct extent *extent, struct range pages)
{
	struct extent *part = extent;

	interval_remove(&pins.index, &extent->pages);
	if (extent->pages.range.end > pages.end) {
		if (!split(extent, pages.end))
			return NULL;
		interval_insert(&pins.index, &extent->next->pages);
	}
	if (extent->pages.range.start < pages.start) {
		part = split(extent, pages.start);
		if (part)
			interval_insert(&pins.index, &extent->pages);
	}
	return part;
}

/* Takes exactly @pages out of the index, and returns their extents, linked by @selected. */
static struct extent *take(struct range pages)
{
	struct extent *list = NULL, *extent;

	while ((extent = next_overlap(NULL, pages))) {
		struct extent *part = take_part(extent, pages);

		if (part) {
			part->selected = list;
			list = part;
		} else {
			set_state(extent, EXTENT_LOST, false, (struct release){ 0 });
		}
	}
	return list;
}

bool pins_move(struct range pages, uint64_t to, enum extent_state state, struct release release)
{
	bool is_locked = lock_index(), was_kept = false;

	for (struct extent *extent = take(pages); extent; extent = extent->selected) {
		was_kept |= extent->state == EXTENT_KEPT;
		extent->pages.range.start += to - pages.start;
		extent->pages.range.end += to - pages.start;
		set_state(extent, state, state == EXTENT_MOVED && extent->is_protected, release);
		interval_insert(&pins.index, &extent->pages);
	}
	unlock_index(is_locked);
	return was_kept;
}

void pins_lose(struct range pages, struct release release)
{
	bool is_locked;

	pins_suspend(pages);
	is_locked = lock_index();
	for (struct extent *extent = take(pages); extent; extent = extent->selected)
		set_state(extent, EXTENT_LOST, false, release);
	unlock_index(is_locked);
}

void pins_protect(struct range pages, int protection)
{
	bool is_locked = lock_index();

	for (struct extent *extent = take(pages); extent; extent = extent->selected) {
		int needed = extent->mr->is_writable ? PROT_READ | PROT_WRITE : PROT_READ;

		set_state(extent, extent->state, needed & ~protection, (struct release){ 0 });
		interval_insert(&pins.index, &extent->pages);
	}
	unlock_index(is_locked);
	pins_resume(pages);
}

/* Another thread may have been rebalancing the index at the fork, so this does not use that. */
void pins_visit_inherited(void (*visit)(const struct extent *extent, void *argument),
			  void *argument)
{
	for (const struct block *block = inherited_blocks; block; block = block->next) {
		for (const struct extent *extent = block->extents;
		     extent < block->extents + block->used; extent++) {
			if (extent->mr && extent->state <= EXTENT_MOVED)
				visit(extent, argument);
		}
	}
}
