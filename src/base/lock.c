#include "base/lock.h"

#include "base/clock.h"
#include "base/sys.h"

/* A few microseconds: longer than most holders need, and far less than a sleep costs. */
#define SPINS 200

_Thread_local uint32_t lock_thread_tag __attribute__((tls_model("initial-exec")));

uint32_t lock_new_tag(void)
{
	/* Not the thread's id, which a forked child would inherit and could give out again. */
	static _Atomic uint32_t last_tag;

	while (!lock_thread_tag)
		lock_thread_tag = atomic_fetch_add(&last_tag, 2);
	return lock_thread_tag;
}

static bool spin_for(struct lock *lock)
{
	for (int i = 0; i < SPINS; i++) {
		if (!lock_is_held(lock) && lock_grab(lock))
			return true;
		cpu_relax();
	}
	return false;
}

static void sleep_for(struct lock *lock)
{
	for (uint32_t state = 0;; state = atomic_load(&lock->state)) {
		uint32_t marked = (state ? state : lock_tag()) | LOCK_HAS_SLEEPERS;
		bool was_free = !state;

		if (!atomic_compare_exchange_strong(&lock->state, &state, marked))
			continue;
		if (was_free)
			return;
		futex_wait(&lock->state, marked, NEVER);
	}
}

void lock_wait(struct lock *lock)
{
	atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
	if (!spin_for(lock))
		sleep_for(lock);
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
