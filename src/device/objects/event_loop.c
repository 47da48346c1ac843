#include "device/objects/event_loop.h"

#include "base/cleanup.h"
#include "device/observer.h"
#include "device/progress/wakeup.h"
#include "link/ring/bell_socket.h"

/* A yield that takes longer has given a whole time slice to a thread that computes. */
#define LONG_YIELD_NS (500 * NS_PER_US)

static _Thread_local struct backoff spins __attribute__((tls_model("initial-exec")));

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
	wakeup_set_turning(engine, true);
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

	wakeup_silence_bell(engine);
	do {
		wakeup_set_draining(engine, true);
		engine_leave(engine);
		sys_call(sched_yield, 0);
		engine_lock(engine);
		wakeup_spin_once(engine);
		has_received =
			view_counter(engine->session.view, COUNTER_PACKETS_RECEIVED) != packets;
		spent_ns = clock_now_ns() - start_ns;
	} while (!has_received && spent_ns < SPIN_NS);
	wakeup_set_draining(engine, false);
	wakeup_hand_over(engine);
	backoff_note(&spins, has_received && spent_ns < LONG_YIELD_NS);
	return has_received;
}

bool event_loop_spin(void)
{
	struct engine *engine = enter();
	bool has_received;

	if (!engine)
		return false;
	has_received = !engine->wakeup.leader && backoff_may_try(&spins) && spin(engine);
	leave(engine);
	return has_received;
}

static void stop_turning(struct engine *engine)
{
	wakeup_set_turning(engine, false);
	wakeup_hand_over(engine);
	event_queues_report(engine, NULL, NULL);
}

/* The engine may have gone meanwhile, or have split. @argument is the bell's entry of the sleep. */
static void end_sleep(void *argument)
{
	struct engine *engine = engine_try_get();
	const struct pollfd *bell = argument;

	if (!engine)
		return;
	if (engine_enter(engine)) {
		engine_put(engine);
		return;
	}
	if (engine->wakeup.loop_sleeper == lock_tag()) {
		engine->wakeup.loop_sleeper = 0;
		if (bell->revents)
			bell_socket_drain(&engine->links.rings.bell_socket);
		wakeup_set_turning(engine, true);
		progress_run(engine);
		/* The bell may still ask for the socket, which nobody watches from now on. */
		wakeup_hand_over(engine);
	}
	leave(engine);
}

int event_loop_sleep(poll_function *sleep, struct pollfd *fds, nfds_t count, void *wait)
{
	/* The checker reads from a thread's system call what it waits for. */
	struct engine *engine = observer ? NULL : enter();
	struct _pthread_cleanup_buffer cleanup;
	int result;

	if (!engine)
		return -EBUSY;
	fds[count] = (struct pollfd){
		.fd = bell_socket_listen(&engine->links.rings.bell_socket, engine->session.view),
		.events = POLLIN,
	};
	if (fds[count].fd < 0 || engine->wakeup.loop_sleeper || engine->wakeup.leader) {
		leave(engine);
		return -EBUSY;
	}
	engine->wakeup.loop_sleeper = lock_tag();
	stop_turning(engine);
	leave(engine);

	_pthread_cleanup_push(&cleanup, end_sleep, &fds[count]);
	result = sleep(fds, count + 1, wait);
	_pthread_cleanup_pop(&cleanup, true);
	return result;
}

void event_loop_hand_over(void)
{
	struct engine *engine = enter();

	if (engine) {
		stop_turning(engine);
		leave(engine);
	}
}

bool event_loop_report(event_reporter *report, void *wait)
{
	struct engine *engine = thread_has_deferred ? enter() : NULL;
	bool has_signalled;

	if (!engine)
		return false;
	has_signalled = event_queues_report(engine, report, wait);
	leave(engine);
	return has_signalled;
}
