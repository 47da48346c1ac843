/* What the checker knows about each of the program's threads that has called the library. */
#pragma once

#include <sys/types.h>

#include "base/list.h"
#include "base/lock.h"

#include "check/report/stack.h"
#include "device/object.h"

/* What a thread is blocked on. All zeroes if nothing. */
struct wait {
	const struct object *channel; /* It may have been destroyed since. */
	const struct object *destroyed;
	const uint32_t *acknowledged;
	uint32_t delivered;

	/* Nothing says when this kind of wait ends, or that it has begun. */
	uint64_t cm_id;
	pid_t thread;
	struct stack_word anchor;

	uint16_t stack;
	uint32_t looks; /* How often the watchdog has seen it. */
};

struct caller {
	uint16_t stack; /* Of the call that it is in. */

	/* These two are under `callers_lock`, which may be taken under the engine's. */
	struct list node;
	struct wait wait;

	struct stack_cache cache;
};

extern struct list callers;
extern struct lock callers_lock;

/* NULL until caller_get() has succeeded on this thread. */
extern _Thread_local struct caller *this_caller __attribute__((tls_model("initial-exec")));

/* Returns NULL if memory is short. Never call it under the engine's lock. */
struct caller *caller_get(void);

/* Notes where the program is, and returns that. The same holds. */
uint16_t caller_locate(void);

static inline uint16_t caller_stack(void)
{
	return this_caller ? this_caller->stack : 0;
}

void caller_set_wait(struct wait wait);

void callers_start(void);
void callers_reset_in_child(void);
