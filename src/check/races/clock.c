#include "check/races/clock.h"

#include "base/clock.h"
#include "base/lock.h"

static struct {
	uint32_t process;
	_Atomic uint64_t all_ns;
	struct lock lock; /* Covers `clock`. */
	struct race_clock clock;
} own;

static void advance(struct race_clock *clock, uint32_t process, uint64_t time_ns)
{
	int oldest = 0;

	if (time_ns <= clock->all_ns)
		return;
	for (int i = 0; i < RACE_CLOCK_ENTRIES; i++) {
		if (clock->processes[i] == process) {
			clock->ns[i] = max_u64(clock->ns[i], time_ns);
			return;
		}
		if (clock->ns[i] < clock->ns[oldest])
			oldest = i;
	}
	clock->all_ns = max_u64(clock->all_ns, clock->ns[oldest]);
	clock->processes[oldest] = process;
	clock->ns[oldest] = time_ns;
}

void race_clock_join(struct race_clock *clock, const struct race_clock *other)
{
	clock->all_ns = max_u64(clock->all_ns, other->all_ns);
	for (int i = 0; i < RACE_CLOCK_ENTRIES; i++)
		advance(clock, other->processes[i], other->ns[i]);
}

bool race_clock_covers(const struct race_clock *clock, uint32_t process, uint64_t time_ns)
{
	for (int i = 0; i < RACE_CLOCK_ENTRIES; i++) {
		if (clock->processes[i] == process && time_ns <= clock->ns[i])
			return true;
	}
	return time_ns <= clock->all_ns;
}

void own_clock_start(uint32_t process)
{
	own.process = process;
	own.lock = (struct lock){ 0 };
	own_clock_join_all(clock_now_ns());
}

struct race_clock own_clock_read(uint64_t now_ns)
{
	struct race_clock clock;

	if (!lock_try(&own.lock))
		return (struct race_clock){ .all_ns = now_ns };
	clock = own.clock;
	lock_release(&own.lock);
	clock.all_ns = max_u64(clock.all_ns, own.all_ns);
	advance(&clock, own.process, now_ns);
	return clock;
}

void own_clock_join(const struct race_clock *other)
{
	if (lock_try(&own.lock)) {
		race_clock_join(&own.clock, other);
		lock_release(&own.lock);
	} else {
		own_clock_join_all(clock_now_ns());
	}
}

void own_clock_join_all(uint64_t time_ns)
{
	uint64_t seen = own.all_ns;

	while (seen < time_ns && !atomic_compare_exchange_weak(&own.all_ns, &seen, time_ns))
		continue;
}
