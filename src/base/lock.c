#include "base/lock.h"

#include "base/clock.h"
#include "base/sys.h"

/* A few microseconds: longer than most holders need, and far less than a sleep costs. */
#define SPINS 200

static bool spin_for(struct lock *lock)
{
	for (int i = 0; i < SPINS; i++) {
		if (atomic_load_explicit(&lock->state, memory_order_relaxed) == LOCK_FREE &&
		    lock_grab(lock))
			return true;
		cpu_relax();
	}
	return false;
}

void lock_wait(struct lock *lock)
{
	atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
	if (!spin_for(lock)) {
		while (atomic_exchange_explicit(&lock->state, LOCK_HELD_WITH_SLEEPERS,
						memory_order_acquire) != LOCK_FREE)
			futex_wait(&lock->state, LOCK_HELD_WITH_SLEEPERS, NEVER);
	}
	atomic_fetch_sub_explicit(&lock->waiters, 1, memory_order_relaxed);
}

void lock_wake(struct lock *lock)
{
	futex_wake(&lock->state, 1);
}

void lock_acquire_last(struct lock *lock)
{
	/* A waiter that has just been woken may need this very core. */
	for (int i = 0; i < SPINS && atomic_load_explicit(&lock->waiters, memory_order_relaxed);
	     i++)
		sys_call(sched_yield, 0);
	lock_acquire(lock);
}
