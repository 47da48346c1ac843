#include "check/watchdog.h"

#include <string.h>

#include "base/guest_thread.h"
#include "base/log.h"
#include "check/caller.h"
#include "check/races/races.h"
#include "check/report/findings.h"
#include "check/rules/buffers.h"
#include "check/rules/drops.h"
#include "check/rules/faults.h"
#include "check/rules/hangs.h"
#include "check/watched.h"

static struct {
	struct lock lifetime;
	pthread_t thread;
	bool is_running;
	_Atomic bool must_exit;
	pid_t process;
} watchdog;

static void *run(void *argument)
{
	struct engine *engine = argument;
	uint64_t next_look_ns = clock_now_ns() + LOOK_NS;

	for (uint32_t seen = findings_sequence; !watchdog.must_exit; seen = findings_sequence) {
		findings_flush();
		futex_wait(&findings_sequence, seen, next_look_ns);
		if (clock_now_ns() < next_look_ns)
			continue;
		inspect_lock(engine);
		hangs_look();
		drops_look();
		inspect_unlock(engine);
		next_look_ns = clock_now_ns() + LOOK_NS;
	}
	return NULL;
}

static void start(struct engine *engine)
{
	watchdog.must_exit = false;
	watchdog.is_running = !guest_thread_create(&watchdog.thread, run, engine);
	if (!watchdog.is_running)
		log_error("cannot start the checker's thread, so no hang will be explained");
}

static void stop(void)
{
	int cancel_state;

	watchdog.must_exit = true;
	findings_sequence++;
	futex_wake(&findings_sequence, 1);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_join(watchdog.thread, NULL);
	pthread_setcancelstate(cancel_state, NULL);
	watchdog.is_running = false;
}

void watchdog_add(struct context *context)
{
	struct engine *engine = inspect_context(context).engine;

	lock_acquire(&watchdog.lifetime);
	inspect_lock(engine);
	if (!watched_engine) {
		watchdog.process = getpid();
		buffers_start();
		if (races_are_checked)
			races_start(engine);
		inspect_own_view(engine)->is_checked = true;
		watched_engine = engine;
	}
	list_append(&watched_contexts, inspect_context(context).watched);
	inspect_unlock(engine);
	if (!watchdog.is_running)
		start(engine);
	lock_release(&watchdog.lifetime);
}

void watchdog_remove(struct context *context)
{
	struct engine *engine = inspect_context(context).engine;

	lock_acquire(&watchdog.lifetime);
	inspect_lock(engine);
	list_remove(inspect_context(context).watched);
	if (list_empty(&watched_contexts)) {
		drops_conclude();
		watched_engine = NULL;
	}
	inspect_unlock(engine);
	if (!watched_engine)
		races_stop();
	if (!watched_engine && watchdog.is_running)
		stop();
	lock_release(&watchdog.lifetime);
}

static void conclude(void)
{
	drops_conclude();
	races_conclude();
	for_each_watched_context(context) {
		for_each_object(object, context, OBJECT_QP) {
			const struct qp_info qp = inspect_qp(object);

			faults_abandon(&qp, qp.sq.done);
		}
	}
}

void watchdog_conclude(void)
{
	/* This may be the child of a vfork(), or a signal handler that has interrupted us. */
	if (watchdog.process != getpid() || lock_is_mine(&callers_lock) ||
	    !lock_try(&watchdog.lifetime))
		return;
	if (watched_engine && inspect_try_lock(watched_engine)) {
		conclude();
		inspect_unlock(watched_engine);
	}
	lock_release(&watchdog.lifetime);
}

void watchdog_reset_in_child(void)
{
	list_init(&watched_contexts);
	memset(&watchdog, 0, sizeof(watchdog));
	watched_engine = NULL;
}
