#include "device/progress/event_loop.h"

#include "device/progress/wakeup.h"

/* Packets that bring no event must not keep a wait from its timeout, or from a signal. */
#define MAX_LOOKS 4

/* A yield that takes longer has given a whole time slice to a thread that computes. */
#define LONG_YIELD_NS (500 * NS_PER_US)

static _Thread_local struct spin_history spins __attribute__((tls_model("initial-exec")));

static struct engine *enter(void)
{
	struct engine *engine = thread_has_armed ? engine_try_get() : NULL;

	/* A split engine has pollers, and would have to join up for us. */
	if (engine && (engine_is_parallel(engine) || engine_enter(engine))) {
		engine_put(engine);
		return NULL;
	}
	return engine;
}

static void leave(struct engine *engine)
{
	engine_leave(engine);
	engine_put(engine);
}

bool event_loop_turn(void)
{
	struct engine *engine = enter();

	if (!engine)
		return false;
	engine->wakeup.loop_naps = LOOP_NAPS;
	wakeup_poll(engine);
	leave(engine);
	return true;
}

/* It yields between passes, since the peer that it waits for may need this very core. */
static bool spin(struct engine *engine)
{
	uint64_t packets = view_counter(engine->session.view, COUNTER_PACKETS_RECEIVED);
	uint64_t start_ns = clock_now_ns(), spent_ns;
	bool has_received;

	do {
		wakeup_set_draining(engine, true);
		engine_leave(engine);
		sys_call(sched_yield, 0);
		engine_lock(engine);
		wakeup_poll(engine);
		has_received =
			view_counter(engine->session.view, COUNTER_PACKETS_RECEIVED) != packets;
		spent_ns = clock_now_ns() - start_ns;
	} while (!has_received && spent_ns < SPIN_NS);
	wakeup_set_draining(engine, false);
	spin_history_add(&spins, has_received && spent_ns < LONG_YIELD_NS);
	return has_received;
}

bool event_loop_spin(unsigned int looks)
{
	struct engine *engine = enter();
	bool has_received;

	if (!engine)
		return false;
	has_received =
		looks < MAX_LOOKS && !engine->wakeup.leader && spin_may_pay(&spins) && spin(engine);
	if (!has_received) {
		engine->wakeup.loop_naps = 0;
		wakeup_hand_over(engine);
	}
	leave(engine);
	return has_received;
}
