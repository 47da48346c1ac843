#include "check/report/stack.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unwind.h>

#include "base/append.h"
#include "base/lock.h"
#include "base/random.h"
#include "base/shm.h"
#include "base/sys.h"

#define MAX_STACKS 32768
#define BUCKETS 4096

/* It reads words of other functions' frames. */
#define READS_STACK __attribute__((no_sanitize("address", "thread")))

/* Entries and paths are only ever added, so whoever has an id can read without the lock. */
static struct depot {
	uint32_t count;
	uint32_t paths_size;
	uint16_t buckets[BUCKETS];
	char paths[UINT16_MAX];
	struct stack {
		uint64_t hash;
		uint16_t next;
		uint16_t depth;
		struct report_frame frames[REPORT_FRAMES];
	} stacks[MAX_STACKS];
} * depot;
static struct lock depot_lock;

struct unwinding {
	struct cached_stack *stack;
	const uintptr_t *floor;
	bool is_cacheable;
};

/* The frame that returns to @address has saved it somewhere between @floor and its @top. */
READS_STACK static const uintptr_t *find_place(const uintptr_t *floor, const uintptr_t *top,
					       uintptr_t address)
{
	/* The bound keeps the search from crossing from a signal's stack to the usual one. */
	for (int words = 0; top > floor && words < 128; words++) {
		if (*--top == address)
			return top;
	}
	return NULL;
}

static _Unwind_Reason_Code take_frame(struct _Unwind_Context *context, void *argument)
{
	struct unwinding *unwinding = argument;
	struct cached_stack *stack = unwinding->stack;
	const uintptr_t *top = u64_to_ptr(_Unwind_GetCFA(context));
	uintptr_t address = _Unwind_GetIP(context);

	if (!address)
		return _URC_END_OF_STACK;
	if (!stack->depth && top <= stack->base)
		return _URC_NO_REASON;
	stack->frames[stack->depth].address = address;
	stack->frames[stack->depth].place = find_place(unwinding->floor, top, address);
	unwinding->is_cacheable &= stack->frames[stack->depth].place != NULL;
	unwinding->floor = top;
	return ++stack->depth == STACK_RAW_FRAMES ? _URC_END_OF_STACK : _URC_NO_REASON;
}

struct module {
	uintptr_t address;
	uintptr_t bias;
	const char *name; /* NULL if the address is in no file. */
};

/* Takes no lock. dl_iterate_phdr() takes one that a forked child may find held for ever. */
static struct module find_module(uintptr_t address)
{
	struct dl_find_object object;

	if (_dl_find_object(u64_to_ptr(address), &object))
		return (struct module){ .address = address };
	return (struct module){ address, object.dlfo_link_map->l_addr,
				object.dlfo_link_map->l_name };
}

/* Finds or adds @path in a run of strings that starts with an empty one, which is the fallback. */
static uint16_t intern_path(char *paths, uint32_t *size, size_t room, const char *path)
{
	size_t length = strlen(path) + 1;
	uint32_t start = max_u32(*size, 1);

	for (size_t at = 0; at < start; at += strlen(paths + at) + 1) {
		if (!strcmp(paths + at, path))
			return (uint16_t)at;
	}
	if (start + length > room)
		return 0;
	memcpy(paths + start, path, length);
	*size = start + (uint32_t)length;
	return (uint16_t)start;
}

/* The reporter has another working directory. */
static const char *absolute_path(const char *name)
{
	static char program[PATH_MAX], path[PATH_MAX]; /* Under the depot's lock. */

	if (!*name && !*program)
		sys_call(readlinkat, AT_FDCWD, "/proc/self/exe", program, sizeof(program) - 1);
	if (!*name)
		return program;
	if (*name == '/' || !strchr(name, '/') || sys_call(getcwd, path, sizeof(path)) < 0)
		return name;
	append_text(path, sizeof(path), "/%s", name);
	return path;
}

static uint16_t intern_module(const char *name)
{
	if (!name)
		return 0;
	return intern_path(depot->paths, &depot->paths_size, sizeof(depot->paths),
			   absolute_path(name));
}

static uint16_t find_stack(uint64_t hash)
{
	uint16_t id = depot ? depot->buckets[hash % BUCKETS] : 0;

	while (id && depot->stacks[id].hash != hash)
		id = depot->stacks[id].next;
	return id;
}

static uint16_t add_stack(uint64_t hash, const struct module *modules, uint32_t depth)
{
	struct stack *stack;

	if (!depot)
		depot = pages_alloc(sizeof(*depot));
	if (!depot || depot->count == MAX_STACKS - 1)
		return 0;
	stack = &depot->stacks[++depot->count];
	*stack = (struct stack){ hash, depot->buckets[hash % BUCKETS], (uint16_t)depth, { { 0 } } };
	for (uint32_t i = 0; i < depth; i++)
		stack->frames[i] = (struct report_frame){ intern_module(modules[i].name),
							  modules[i].address - modules[i].bias };
	return depot->buckets[hash % BUCKETS] = (uint16_t)depot->count;
}

static uint16_t intern(const struct cached_stack *raw)
{
	struct module modules[REPORT_FRAMES];
	uint32_t depth = 0;
	uint64_t hash = 0;
	uintptr_t own_bias;
	uint16_t id;

	for (uint32_t i = 0; i < raw->depth; i++)
		hash = hash_u64(hash + raw->frames[i].address);
	lock_acquire(&depot_lock);
	id = find_stack(hash);
	lock_release(&depot_lock);
	if (id)
		return id;

	own_bias = find_module((uintptr_t)intern).bias;
	for (uint32_t i = 0; i < raw->depth && depth < REPORT_FRAMES; i++) {
		modules[depth] = find_module(raw->frames[i].address);
		depth += modules[depth].bias != own_bias;
	}
	lock_acquire(&depot_lock);
	id = find_stack(hash);
	if (!id)
		id = add_stack(hash, modules, depth);
	lock_release(&depot_lock);
	return id;
}

static struct stack_word find_anchor(const struct cached_stack *stack)
{
	uintptr_t bias = find_module((uintptr_t)find_anchor).bias;
	int crossings = 0;

	for (uint32_t i = 0; i < stack->depth; i++) {
		uintptr_t next = find_module(stack->frames[i].address).bias;

		if (next != bias && ++crossings == 2)
			return stack->frames[i];
		bias = next;
	}
	return (struct stack_word){ 0 };
}

__attribute__((noinline)) static uint16_t unwind(struct stack_cache *cache, const uintptr_t *base)
{
	struct cached_stack *stack = &cache->entries[cache->next++ % STACK_CACHE_SIZE];
	struct unwinding unwinding = { stack, base, true };

	*stack = (struct cached_stack){ .base = base };
	_Unwind_Backtrace(take_frame, &unwinding);
	stack->id = intern(stack);
	cache->anchor = stack->anchor = find_anchor(stack);
	if (!unwinding.is_cacheable)
		stack->base = NULL;
	return stack->id;
}

/* Each word that matches shows that the frame above it is there, so no read can stray. */
READS_STACK static bool is_current(const struct cached_stack *stack)
{
	for (uint32_t i = 0; i < stack->depth; i++) {
		if (*stack->frames[i].place != stack->frames[i].address)
			return false;
	}
	return true;
}

__attribute__((noinline)) uint16_t stack_capture(struct stack_cache *cache)
{
	const uintptr_t *base = __builtin_frame_address(0);
	volatile uint16_t id; /* No tail call may take this frame away. */

	for (unsigned int age = 1; age <= STACK_CACHE_SIZE; age++) {
		const struct cached_stack *stack =
			&cache->entries[(cache->next - age) % STACK_CACHE_SIZE];

		if (stack->base == base && is_current(stack)) {
			cache->anchor = stack->anchor;
			return stack->id;
		}
	}
	id = unwind(cache, base);
	return id;
}

static struct report_frame frame_in(struct report *report, const char *path, uint64_t address)
{
	return (struct report_frame){ intern_path(report->modules, &report->modules_size,
						  sizeof(report->modules), path),
				      address };
}

void stack_describe(struct report *report, const char *label, uint16_t id)
{
	struct report_stack *out;

	if (!id || report->stack_count == REPORT_STACKS)
		return;
	out = &report->stacks[report->stack_count++];
	snprintf(out->label, sizeof(out->label), "%s", label);
	out->pid = report->pid;
	out->depth = depot->stacks[id].depth;
	for (uint32_t i = 0; i < out->depth; i++) {
		struct report_frame frame = depot->stacks[id].frames[i];

		out->frames[i] = frame_in(report, depot->paths + frame.module, frame.address);
	}
}

void stack_export(struct stack_table *table, uint16_t id)
{
	struct shown_stack *shown = &table->stacks[id % TABLE_STACKS];

	if (!id || shown->id == id)
		return;
	shown->id = 0;
	/* This and the last store pair with the two loads of the id in stack_import(). */
	atomic_thread_fence(memory_order_release);
	shown->depth = depot->stacks[id].depth;
	for (uint32_t i = 0; i < shown->depth; i++) {
		shown->frames[i] = depot->stacks[id].frames[i];
		shown->frames[i].module =
			intern_path(table->modules, &table->modules_size, sizeof(table->modules),
				    depot->paths + shown->frames[i].module);
	}
	shown->id = id;
}

/* Under the depot's lock. */
static uint16_t import_frames(const struct stack_table *table, const struct report_frame *frames,
			      uint32_t depth)
{
	static char paths[sizeof(table->modules) + 1];
	struct module modules[REPORT_FRAMES];
	uint64_t hash = 0;

	memcpy(paths, table->modules, sizeof(table->modules));
	for (uint32_t i = 0; i < depth; i++) {
		const char *path = paths + min_u32(frames[i].module, sizeof(table->modules));

		modules[i] = (struct module){ frames[i].address, 0, *path ? path : NULL };
		hash = hash_u64(hash + hash_string(path) + frames[i].address);
	}
	return find_stack(hash) ?: add_stack(hash, modules, depth);
}

uint16_t stack_import(const struct stack_table *table, uint16_t id)
{
	const struct shown_stack *shown = &table->stacks[id % TABLE_STACKS];
	struct report_frame frames[REPORT_FRAMES];
	uint32_t depth;

	if (!id || shown->id != id || lock_is_mine(&depot_lock))
		return 0;
	depth = min_u32(shown->depth, REPORT_FRAMES);
	memcpy(frames, shown->frames, sizeof(frames));
	atomic_thread_fence(memory_order_acquire);
	if (shown->id != id)
		return 0;
	lock_acquire(&depot_lock);
	id = import_frames(table, frames, depth);
	lock_release(&depot_lock);
	return id;
}

uint64_t stack_fingerprint(uint16_t id)
{
	uint64_t hash = 0;

	for (uint32_t i = 0; id && i < depot->stacks[id].depth; i++) {
		struct report_frame frame = depot->stacks[id].frames[i];

		hash = hash_u64(hash + hash_string(depot->paths + frame.module) + frame.address);
	}
	return hash;
}

void stack_copy(struct report *to, const struct report *from, uint32_t index)
{
	struct report_stack *out;

	if (to->stack_count == REPORT_STACKS)
		return;
	out = &to->stacks[to->stack_count++];
	*out = from->stacks[index];
	for (uint32_t i = 0; i < out->depth; i++)
		out->frames[i] =
			frame_in(to, report_module(from, out->frames[i]), out->frames[i].address);
}

void stack_reset_in_child(void)
{
	depot_lock = (struct lock){ 0 };
}
