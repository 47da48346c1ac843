/*
 * libibverbs marks the pages MADV_DONTFORK as it registers them. Unmapping them in the child has
 * the same effect, and costs a program that never forks nothing.
 */
#include "device/memory/fork.h"

#include "base/shm.h"
#include "device/memory/pin.h"

static atomic_bool is_enabled;
static bool has_withheld;

static void withhold(const struct extent *extent, void *unused)
{
	pages_free(u64_to_ptr(extent->pages.range.start), range_length(extent->pages.range));
}

/* This runs after the handler of pin.c, which was registered first. */
static void withhold_in_child(void)
{
	has_withheld = true;
	pins_visit_inherited(withhold, NULL);
}

void fork_safety_enable(void)
{
	if (!pins_exist() && !atomic_exchange(&is_enabled, true)) {
		pins_watch_for_forks();
		pthread_atfork(NULL, NULL, withhold_in_child);
	}
}

bool fork_safety_is_enabled(void)
{
	return is_enabled;
}

struct search {
	uint64_t address;
	const struct extent *found;
};

static void match(const struct extent *extent, void *argument)
{
	struct search *search = argument;

	if (search->address - extent->pages.range.start < range_length(extent->pages.range))
		search->found = extent;
}

void fork_safety_note_fault(uint64_t address)
{
	struct search search = { .address = address };

	if (has_withheld)
		pins_visit_inherited(match, &search);
	if (search.found)
		OBSERVE(memory_access, &(struct memory_event){ .kind = MEMORY_WITHHELD,
							       .address = address,
							       .stack = search.found->registered });
}
