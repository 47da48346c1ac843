/*
 * A mutex for threads of one process, some of which take it in a tight loop. Those use lock_try(),
 * which gives way to every thread that spins in lock_acquire(); an ordinary mutex would let them
 * starve it. All zeroes is a free lock.
 */
#pragma once

#include <stdatomic.h>

#include "base/util.h"

/* A lock's state is 0, or the tag of the thread that holds it, perhaps with this bit. */
#define LOCK_HAS_SLEEPERS 1U

struct lock {
	_Atomic uint32_t state;
	_Atomic uint16_t spinners;
	_Atomic uint16_t waiters; /* Those, and the sleepers. */
};

extern _Thread_local uint32_t lock_thread_tag __attribute__((tls_model("initial-exec")));

uint32_t lock_new_tag(void);
void lock_wait(struct lock *lock);
void lock_wake(struct lock *lock);

/* Takes the lock once the threads that now wait for it have had a chance to. */
void lock_acquire_last(struct lock *lock);

static inline uint32_t lock_tag(void)
{
	return likely(lock_thread_tag) ? lock_thread_tag : lock_new_tag();
}

static inline bool lock_grab(struct lock *lock)
{
	uint32_t expected = 0;

	return atomic_compare_exchange_strong_explicit(&lock->state, &expected, lock_tag(),
						       memory_order_acquire, memory_order_relaxed);
}

/* True only in a signal handler that has interrupted the holder, or in the holder itself. */
static inline bool lock_is_mine(const struct lock *lock)
{
	return (atomic_load_explicit(&lock->state, memory_order_relaxed) & ~LOCK_HAS_SLEEPERS) ==
	       lock_tag();
}

static inline bool lock_is_held(const struct lock *lock)
{
	return atomic_load_explicit(&lock->state, memory_order_relaxed);
}

static inline bool lock_has_waiters(const struct lock *lock)
{
	return atomic_load_explicit(&lock->waiters, memory_order_relaxed);
}

static inline bool lock_try(struct lock *lock)
{
	return !atomic_load_explicit(&lock->spinners, memory_order_relaxed) &&
	       !lock_is_held(lock) && lock_grab(lock);
}

static inline void lock_acquire(struct lock *lock)
{
	if (unlikely(!lock_grab(lock)))
		lock_wait(lock);
}

static inline void lock_release(struct lock *lock)
{
	if (unlikely(atomic_exchange_explicit(&lock->state, 0, memory_order_release) &
		     LOCK_HAS_SLEEPERS))
		lock_wake(lock);
}

/*
 * The same with no locked instruction, for a lock that outlives the call. A waiter that comes too
 * late for the second look spins for far longer than the store takes to reach it.
 */
static inline void lock_release_quickly(struct lock *lock)
{
	if (unlikely(lock_has_waiters(lock))) {
		lock_release(lock);
		return;
	}
	atomic_store_explicit(&lock->state, 0, memory_order_release);
	atomic_signal_fence(memory_order_seq_cst);
	if (unlikely(lock_has_waiters(lock)))
		lock_wake(lock);
}
