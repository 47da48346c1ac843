#include "device/progress/lane_balance.h"

#include "base/clock.h"
#include "device/progress/progress.h"

/* Threads that merely share a core take turns far less often than this between reviews. */
#define BUSY_TURNS 16

/* A lane that is not polled in this time is served by the background thread, */
#define CHECK_NS (NS_PER_MS / 2)
/* until even a thread that waits for a core among very many would have had one. */
#define ABSENCE_NS (250 * NS_PER_MS)

/* Sorting takes time in proportion to the QPs, and may take this part of the whole. */
#define SORT_SHARE 64
#define MAX_PAUSE_NS (256 * NS_PER_MS)

static void start_checks(struct engine *engine, uint64_t now_ns)
{
	for (int index = 0; index < MAX_LANES; index++) {
		engine->balance.seen_polls[index] = engine->lanes[index].polls;
		engine->balance.polled_ns[index] = now_ns;
		engine->lanes[index].turns = 0;
	}
	engine->balance.next_check_ns = now_ns + CHECK_NS;
}

void lane_balance_review(struct engine *engine, uint64_t now_ns)
{
	struct lane_balance *balance = &engine->balance;
	bool is_contended = balance->turns >= BUSY_TURNS;

	balance->turns = 0;
	if (balance->is_wanted || !is_contended || now_ns < balance->next_try_ns ||
	    !lanes_are_possible(engine))
		return;
	engine->links.rings.has_crossed_lanes = false;
	balance->is_wanted = engine_ops.assign_lanes(engine);
	start_checks(engine, now_ns);
	balance->pause_ns =
		balance->is_wanted ? 0 : min_u64(balance->pause_ns * 2 + 1, MAX_PAUSE_NS);
	balance->pause_ns = max_u64(balance->pause_ns, (clock_now_ns() - now_ns) * SORT_SHARE);
	balance->next_try_ns = now_ns + balance->pause_ns;
}

/* Does what the lane's thread would. It does nothing for the holder of the whole engine. */
static void stand_in(struct engine *engine, struct lane *lane, uint64_t now_ns)
{
	struct lane *_Atomic home = lane;

	if (!lane_try_alone(engine, &home))
		return;
	progress_run(engine);
	progress_tick(engine, now_ns);
	engine_leave(engine);
}

bool lane_balance_is_attended(struct engine *engine, uint64_t now_ns)
{
	struct lane_balance *balance = &engine->balance;
	bool has_spare_lane = lane_of_poller(balance, 0) < MAX_LANES, has_poller = false;

	if (now_ns < balance->next_check_ns)
		return true;
	for (int index = 0; index < MAX_LANES; index++) {
		struct lane *lane = &engine->lanes[index];

		if (!balance->pollers[index])
			continue;
		/* A thread that has lost its core in a lane would keep us out of it anyway. */
		if (lane->polls != balance->seen_polls[index] || lock_is_held(&lane->lock)) {
			balance->seen_polls[index] = lane->polls;
			balance->polled_ns[index] = now_ns;
			has_poller = true;
		} else {
			stand_in(engine, lane, now_ns);
		}
		/* Threads have come or gone, and so it is time to sort again. */
		if (now_ns - balance->polled_ns[index] > ABSENCE_NS ||
		    (has_spare_lane && lane->turns > BUSY_TURNS && now_ns >= balance->next_try_ns))
			return false;
	}
	if (has_poller)
		balance->next_check_ns = now_ns + CHECK_NS;
	return has_poller;
}

bool lane_balance_has_vacant_lane(const struct engine *engine)
{
	return lane_of_poller(&engine->balance, 0) < engine->links.rings.lane_count;
}
