#include "device/memory/retain.h"

#include <sys/mman.h>

#include "base/maps.h"
#include "base/shm.h"
#include "base/sys.h"
#include "device/memory/uaccess.h"

/* How far below the program's latest mappings ours begin, and how far they go on from there. */
#define DISTANCE ((uint64_t)32 << 30)

struct piece {
	struct range pages;
	uint64_t aside; /* Where they are kept, or 0 if they cannot be. */
	bool was_taken; /* The program's mapping has lost its contents to us. */
	enum loss loss;
};

static struct {
	struct piece *pieces;
	size_t count;
	size_t size; /* In bytes. */
} pending;

static struct piece *add_piece(struct range pages, enum loss loss)
{
	if ((pending.count + 1) * sizeof(struct piece) > pending.size) {
		size_t size = pending.size ? 2 * pending.size : (size_t)getpagesize();
		struct piece *pieces = pending.size ?
					       pages_grow(pending.pieces, pending.size, size) :
					       pages_alloc(size);

		if (!pieces)
			return NULL;
		pending.pieces = pieces;
		pending.size = size;
	}
	pending.pieces[pending.count] = (struct piece){ .pages = pages, .loss = loss };
	return &pending.pieces[pending.count++];
}

/* Kept pages stay out of the way, so that the program finds its addresses as free as it would. */
static uint64_t suggest_address(uint64_t length)
{
	static uint64_t used;
	uint64_t near = page_start((uintptr_t)pending.pieces);

	used = (used + length) % DISTANCE;
	return near > 2 * DISTANCE ? near - DISTANCE - used : 0;
}

/* Leaves the program's mapping there, but empty. A hole could be filled by another thread. */
static long move(struct range pages)
{
	uint64_t length = range_length(pages);

	return sys_call(mremap, pages.start, length, length, MREMAP_MAYMOVE | MREMAP_DONTUNMAP,
			suggest_address(length));
}

static long copy(struct range pages, bool is_readable)
{
	uint64_t length = range_length(pages);
	long aside = sys_call(mmap, suggest_address(length), length, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0L);

	if (aside < 0)
		return aside;
	if ((is_readable ? memory_copy_safely : memory_read_by_force)(
		    u64_to_ptr(aside), u64_to_ptr(pages.start), length))
		return aside;
	pages_free(u64_to_ptr(aside), length);
	return -EFAULT;
}

/* Linux can move private pages since 5.7 and shared ones since 5.13, but no hugetlb pages. */
static void set_aside(struct piece *piece, const struct mapping *mapping)
{
	long aside = -EINVAL;

	if (piece->loss != LOSS_OF_FILE_PAGES) {
		aside = move(piece->pages);
		piece->was_taken = aside >= 0 && !mapping->is_shared;
		if (aside < 0 && mapping->is_shared)
			aside = memory_map_again(piece->pages);
	}
	if (aside < 0)
		aside = copy(piece->pages, mapping->is_readable);
	piece->aside = aside < 0 ? 0 : (uint64_t)aside;
}

/* Deals with the start of @run, as far as that is in one mapping or hole. Returns where it ends. */
static uint64_t retain_start(struct maps *maps, struct range run, enum loss loss)
{
	struct mapping mapping = { .range = run, .is_readable = true };
	bool is_mapped = true;
	struct piece *piece;

	if (maps) {
		if (!maps_find(maps, run.start, &mapping))
			mapping.range.start = run.end;
		is_mapped = mapping.range.start <= run.start;
		run.end = min_u64(run.end, is_mapped ? mapping.range.end : mapping.range.start);
	}
	if (loss == LOSS_OF_PRIVATE_PAGES && mapping.is_shared)
		return run.end;
	pins_suspend(run);
	piece = add_piece(run, loss);
	if (piece && is_mapped)
		set_aside(piece, &mapping);
	return run.end;
}

void retain(struct range pages, enum loss loss)
{
	struct maps maps;
	bool has_maps = maps_open(&maps);

	for (struct range run; !range_is_empty(run = pins_first_run(pages));)
		pages.start = retain_start(has_maps ? &maps : NULL, run, loss);
	maps_close(&maps);
}

static void commit(const struct piece *piece, struct release release)
{
	uint64_t length = range_length(piece->pages);

	if (!piece->aside) {
		pins_lose(piece->pages, release);
		return;
	}
	/* Whatever a region had at this new mapping has gone unnoticed. */
	pins_lose((struct range){ piece->aside, piece->aside + length }, (struct release){ 0 });
	if (range_is_empty(pins_first_run(piece->pages))) {
		pages_free(u64_to_ptr(piece->aside), length);
		return;
	}
	/* This is refused for a file that is open for reading, but so is a region that writes. */
	if (sys_call(mprotect, piece->aside, length, PROT_READ | PROT_WRITE))
		sys_call(mprotect, piece->aside, length, PROT_READ);
	sys_call(madvise, piece->aside, length, MADV_DONTFORK);
	if (pins_move(piece->pages, piece->aside, EXTENT_KEPT, release) &&
	    piece->loss == LOSS_OF_FILE_PAGES)
		pages_free(u64_to_ptr(piece->pages.start), length);
}

void retain_commit(struct release release)
{
	for (size_t i = 0; i < pending.count; i++)
		commit(&pending.pieces[i], release);
	pending.count = 0;
}

void retain_undo(void)
{
	for (size_t i = 0; i < pending.count; i++) {
		const struct piece *piece = &pending.pieces[i];
		uint64_t length = range_length(piece->pages);

		if (piece->was_taken)
			sys_call(mremap, piece->aside, length, length,
				 MREMAP_MAYMOVE | MREMAP_FIXED, piece->pages.start);
		else
			pages_free(u64_to_ptr(piece->aside), length);
	}
	for (; pending.count; pending.count--)
		pins_resume(pending.pieces[pending.count - 1].pages);
}
