/*
 * A mutex for threads of one process, some of which take it in a tight loop. Those use lock_try(),
 * which gives way to every thread that waits in lock_acquire(); an ordinary mutex would let them
 * starve it. All zeroes is a free lock.
 */
#pragma once

#include <stdatomic.h>

#include "base/util.h"

enum {
	LOCK_FREE,
	LOCK_HELD,
	LOCK_HELD_WITH_SLEEPERS,
};

struct lock {
	_Atomic uint32_t state;
	_Atomic uint32_t waiters;
};

void lock_wait(struct lock *lock);
void lock_wake(struct lock *lock);

/* Takes the lock once the threads that now wait for it have had a chance to. */
void lock_acquire_last(struct lock *lock);

static inline bool lock_grab(struct lock *lock)
{
	uint32_t expected = LOCK_FREE;

	return atomic_compare_exchange_strong_explicit(&lock->state, &expected, LOCK_HELD,
						       memory_order_acquire, memory_order_relaxed);
}

static inline bool lock_try(struct lock *lock)
{
	return !atomic_load_explicit(&lock->waiters, memory_order_relaxed) &&
	       atomic_load_explicit(&lock->state, memory_order_relaxed) == LOCK_FREE &&
	       lock_grab(lock);
}

static inline void lock_acquire(struct lock *lock)
{
	if (unlikely(!lock_grab(lock)))
		lock_wait(lock);
}

static inline void lock_release(struct lock *lock)
{
	if (unlikely(atomic_exchange_explicit(&lock->state, LOCK_FREE, memory_order_release) ==
		     LOCK_HELD_WITH_SLEEPERS))
		lock_wake(lock);
}
