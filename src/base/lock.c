#include "base/lock.h"

#include "base/clock.h"
#include "base/sys.h"

/* A few microseconds: longer than most holders need, and far less than a sleep costs. */
#define SPINS 200

/* No processor promises how soon the store of lock_release_quickly() is seen. */
#define MAX_SLEEP_NS (100 * NS_PER_MS)

_Thread_local uint32_t lock_thread_tag __attribute__((tls_model("initial-exec")));

uint32_t lock_new_tag(void)
{
	/* Not the thread's id, which a forked child would inherit and could give out again. */
	static _Atomic uint32_t last_tag;

	while (!lock_thread_tag)
		lock_thread_tag = atomic_fetch_add(&last_tag, 2);
	return lock_thread_tag;
}

/* Gets the lock with @mark, unless its holder keeps it for long. */
static bool spin_for(struct lock *lock, uint32_t mark)
{
	bool is_won = false;

	atomic_fetch_add_explicit(&lock->spinners, 1, memory_order_relaxed);
	for (int i = 0; i < SPINS && !is_won; i++) {
		cpu_relax();
		is_won = !lock_is_held(lock) &&
			 atomic_compare_exchange_strong(&lock->state, &(uint32_t){ 0 },
							lock_tag() | mark);
	}
	atomic_fetch_sub_explicit(&lock->spinners, 1, memory_order_relaxed);
	return is_won;
}

/*
 * lock_try() passes a sleeper: until that has a core again, giving way would idle the lock. Once
 * woken it cannot know whether others still sleep, and so marks the lock as if they did.
 */
void lock_wait(struct lock *lock)
{
	atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
	for (uint32_t mark = 0; !spin_for(lock, mark); mark = LOCK_HAS_SLEEPERS) {
		uint32_t state = atomic_load(&lock->state);

		if (state &&
		    atomic_compare_exchange_strong(&lock->state, &state, state | LOCK_HAS_SLEEPERS))
			futex_wait(&lock->state, state | LOCK_HAS_SLEEPERS,
				   clock_now_ns() + MAX_SLEEP_NS);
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
	for (int i = 0; i < SPINS && lock_has_waiters(lock); i++)
		sys_call(sched_yield, 0);
	lock_acquire(lock);
}
