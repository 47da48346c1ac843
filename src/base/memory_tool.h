/*
 * AddressSanitizer, MemorySanitizer or Valgrind's memcheck, when one watches the program. They see
 * none of the adapter's copies, as they would see no DMA, and are told what those mean instead.
 */
#pragma once

#include "base/interval_tree.h"

extern bool has_memory_tool;

static inline bool memory_tool_is_present(void)
{
	return has_memory_tool;
}

/* Between these two, the tool overlooks what this thread reads and writes. */
void memory_tool_begin_dma(void);
void memory_tool_end_dma(void);

/* Has the tool report the access if it touches freed memory, or goes beyond an allocation. */
void memory_tool_check(struct range bytes, bool is_write);

/* The bytes are initialised. */
void memory_tool_define(const void *start, size_t length);

/* A copy of the program's bytes, by all of the above. */
void memory_tool_copy(void *to, const void *from, size_t length);

/*
 * From the first call to the second, the tool reports the program's own loads and stores. Ranges
 * may overlap, and the end of one ends the watch on all its bytes. @buffer stays in place
 * meanwhile.
 */
void memory_tool_forbid(struct interval *buffer);
void memory_tool_permit(struct interval *buffer);
/* One of the forbidden ranges that overlap @bytes, or NULL. */
struct interval *memory_tool_find_forbidden(struct range bytes);
/* Called once beforehand: nothing stays forbidden in a forked child, or as the process exits. */
void memory_tool_limit_forbidding(void);
