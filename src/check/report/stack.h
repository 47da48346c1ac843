/* Call stacks. Each distinct one is kept for good, under a small id. 0 stands for none. */
#pragma once

#include "control/shared/report.h"

#define STACK_CACHE_SIZE 32
/* There is room for the library's own frames, which are then left out. */
#define STACK_RAW_FRAMES (REPORT_FRAMES + 8)

struct stack_word {
	const uintptr_t *place;
	uintptr_t address;
};

/*
 * A thread's latest stacks. Unwinding costs more than a small message does, so a stack is known
 * again by its return addresses, which must all still lie where the unwinder found them.
 */
struct stack_cache {
	struct cached_stack {
		const uintptr_t *base;
		uint16_t id;
		uint16_t depth;
		struct stack_word anchor;
		struct stack_word frames[STACK_RAW_FRAMES];
	} entries[STACK_CACHE_SIZE];
	unsigned int next;
	/* Of the last capture: where the library that called us will return to its own caller. */
	struct stack_word anchor;
};

/* The calling thread's stack. The unwinder may take locks, so never call it under the engine's. */
uint16_t stack_capture(struct stack_cache *cache);

/* These two take no lock, and do nothing if there is no stack or no room. */
void stack_describe(struct report *report, const char *label, uint16_t id);
void stack_copy(struct report *to, const struct report *from, uint32_t index);

/* Shows a stack in this process's @table, and finds one in another's. Under the engine's lock. */
void stack_export(struct stack_table *table, uint16_t id);
uint16_t stack_import(const struct stack_table *table, uint16_t id);

/* The same for the same stack in any process. */
uint64_t stack_fingerprint(uint16_t id);

void stack_reset_in_child(void);
