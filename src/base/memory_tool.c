#include "base/memory_tool.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <valgrind/memcheck.h>

#include "base/lock.h"

/* What AddressSanitizer's shadow has for a granule. Lower values count its accessible bytes. */
#define ASAN_ACCESSIBLE 0
#define ASAN_POISONED_ON_REQUEST 0xf7

/* The sanitizers' interface. A name is NULL unless the program has that run-time library. */
#define WEAK __attribute__((weak, visibility("default")))
WEAK void __asan_get_shadow_mapping(size_t *scale, size_t *offset);
WEAK void __asan_poison_memory_region(const volatile void *start, size_t length);
WEAK void __asan_unpoison_memory_region(const volatile void *start, size_t length);
WEAK void *__asan_region_is_poisoned(void *start, size_t length);
WEAK void __asan_report_error(void *pc, void *frame, void *stack, void *address, int is_write,
			      size_t length);
WEAK void __msan_unpoison(const volatile void *start, size_t length);

bool has_memory_tool;

static struct lock lock;
static struct interval_tree forbidden;

/* Valgrind's other tools, such as its profilers, do not answer this. */
static inline bool has_memcheck(void)
{
	uint8_t byte = 0, validity;

	return VALGRIND_GET_VBITS(&byte, &validity, 1) == 1;
}

__attribute__((constructor)) static void detect(void)
{
	/* A library that is built with the sanitizer is what that is there to watch. */
#ifndef __SANITIZE_ADDRESS__
	has_memory_tool = __asan_report_error || __msan_unpoison || has_memcheck();
#endif
}

/* The sanitizers need nothing here: see preload/libc/sanitizers.c. */
void memory_tool_begin_dma(void)
{
	VALGRIND_DISABLE_ERROR_REPORTING;
}

void memory_tool_end_dma(void)
{
	VALGRIND_ENABLE_ERROR_REPORTING;
}

static uint8_t asan_shadow(uint64_t address)
{
	size_t scale, offset;

	__asan_get_shadow_mapping(&scale, &offset);
	return *(const uint8_t *)u64_to_ptr((address >> scale) + offset);
}

static uint64_t asan_granule(void)
{
	size_t scale, offset;

	__asan_get_shadow_mapping(&scale, &offset);
	return (uint64_t)1 << scale;
}

/* The end of the granules from @bytes.start on that all have the same shadow. */
static uint64_t asan_end_of_run(struct range bytes)
{
	uint64_t granule = asan_granule(), end = bytes.start & ~(granule - 1);

	while (end < bytes.end && asan_shadow(end) == asan_shadow(bytes.start))
		end += granule;
	return end;
}

/* What was poisoned on request, by us or by the program's own allocator, is the adapter's to use.
 */
static void asan_check(struct range bytes, bool is_write)
{
	size_t length = range_length(bytes);
	void *frame = __builtin_frame_address(0), *bad;

	while (!range_is_empty(bytes) &&
	       (bad = __asan_region_is_poisoned(u64_to_ptr(bytes.start), range_length(bytes)))) {
		bytes.start = (uintptr_t)bad;
		/* The reason why a granule is only partly accessible is in the next one. */
		if (asan_shadow(bytes.start) < asan_granule())
			bytes.start = (bytes.start | (asan_granule() - 1)) + 1;
		if (asan_shadow(bytes.start) > ASAN_POISONED_ON_REQUEST) {
			__asan_report_error(__builtin_return_address(0), frame, frame, bad,
					    is_write, length);
			return;
		}
		bytes.start = asan_end_of_run(bytes);
	}
}

struct interval *memory_tool_find_forbidden(struct range bytes)
{
	struct interval *found;

	lock_acquire(&lock);
	found = interval_next(&forbidden, NULL, bytes);
	lock_release(&lock);
	return found;
}

/* To memcheck, a forbidden byte is like a freed one. */
void memory_tool_check(struct range bytes, bool is_write)
{
	if (__asan_report_error)
		asan_check(bytes, is_write);
	else if (!memory_tool_find_forbidden(bytes))
		(void)VALGRIND_CHECK_MEM_IS_ADDRESSABLE(bytes.start, range_length(bytes));
}

void memory_tool_define(const void *start, size_t length)
{
	if (__msan_unpoison)
		__msan_unpoison(start, length);
	(void)VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(start, length);
}

void memory_tool_copy(void *to, const void *from, size_t length)
{
	if (!length)
		return;
	memory_tool_check((struct range){ (uintptr_t)from, (uintptr_t)from + length }, false);
	memory_tool_begin_dma();
	memcpy(to, from, length);
	memory_tool_end_dma();
	memory_tool_define(to, length);
}

/* Leaves alone the granules that @bytes shares with its neighbours, and what has been freed. */
static void asan_change(struct range bytes, uint8_t shadow,
			void (*change)(const volatile void *start, size_t length))
{
	uint64_t mask = asan_granule() - 1;

	bytes = (struct range){ (bytes.start + mask) & ~mask, bytes.end & ~mask };
	for (uint64_t end; !range_is_empty(bytes); bytes.start = end) {
		end = asan_end_of_run(bytes);
		if (asan_shadow(bytes.start) == shadow)
			change(u64_to_ptr(bytes.start), end - bytes.start);
	}
}

static void make_accessible(struct range bytes)
{
	if (__asan_report_error)
		asan_change(bytes, ASAN_POISONED_ON_REQUEST, __asan_unpoison_memory_region);
	(void)VALGRIND_MAKE_MEM_DEFINED(bytes.start, range_length(bytes));
}

/* Another thread may be changing the tree, or may have been at a fork. */
static void make_all_accessible(void)
{
	const struct range all = { 0, UINT64_MAX };

	if (!lock_try(&lock))
		return;
	for (struct interval *buffer = NULL; (buffer = interval_next(&forbidden, buffer, all));)
		make_accessible(buffer->range);
	lock_release(&lock);
}

static void start_anew_in_child(void)
{
	make_all_accessible();
	forbidden = (struct interval_tree){ 0 };
	lock = (struct lock){ 0 };
}

void memory_tool_forbid(struct interval *buffer)
{
	lock_acquire(&lock);
	interval_insert(&forbidden, buffer);
	lock_release(&lock);
	if (__asan_report_error)
		asan_change(buffer->range, ASAN_ACCESSIBLE, __asan_poison_memory_region);
	(void)VALGRIND_MAKE_MEM_NOACCESS(buffer->range.start, range_length(buffer->range));
}

void memory_tool_permit(struct interval *buffer)
{
	make_accessible(buffer->range);
	lock_acquire(&lock);
	interval_remove(&forbidden, buffer);
	lock_release(&lock);
}

void memory_tool_limit_forbidding(void)
{
	pthread_atfork(NULL, NULL, start_anew_in_child);
	/* A buffer may lie in the frame of main(), which those that run at exit use again. */
	if (__asan_report_error)
		atexit(make_all_accessible);
}
