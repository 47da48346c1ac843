#include "check/report/watchdog.h"

#include "base/clock.h"
#include "base/guest_thread.h"
#include "base/log.h"
#include "check/report/findings.h"
#include "check/rules/buffers.h"
#include "check/rules/hangs.h"

struct engine *watched_engine;

static struct {
	struct lock lifetime;
	pthread_t thread;
	bool is_running;
	_Atomic bool must_exit;
	struct list contexts; /* Under the engine's lock too. */
} watchdog;

static void *run(void *argument)
{
	struct engine *engine = argument;
	uint64_t next_look_ns = clock_now_ns() + LOOK_NS;

	for (uint32_t news = findings_news; !watchdog.must_exit; news = findings_news) {
		findings_flush();
		futex_wait(&findings_news, news, next_look_ns);
		if (clock_now_ns() < next_look_ns)
			continue;
		engine_lock(engine);
		hangs_look(&watchdog.contexts);
		engine_leave(engine);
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
	findings_news++;
	futex_wake(&findings_news, 1);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_join(watchdog.thread, NULL);
	pthread_setcancelstate(cancel_state, NULL);
	watchdog.is_running = false;
}

void watchdog_add(struct context *context)
{
	struct engine *engine = context->engine;

	lock_acquire(&watchdog.lifetime);
	engine_lock(engine);
	if (!watched_engine) {
		list_init(&watchdog.contexts);
		buffers_start();
		engine->session.view->is_checked = true;
		watched_engine = engine;
	}
	list_append(&watchdog.contexts, &context->watched);
	engine_leave(engine);
	if (!watchdog.is_running)
		start(engine);
	lock_release(&watchdog.lifetime);
}

void watchdog_remove(struct context *context)
{
	struct engine *engine = context->engine;

	lock_acquire(&watchdog.lifetime);
	engine_lock(engine);
	list_remove(&context->watched);
	if (list_empty(&watchdog.contexts))
		watched_engine = NULL;
	engine_leave(engine);
	if (!watched_engine && watchdog.is_running)
		stop();
	lock_release(&watchdog.lifetime);
}

void watchdog_reset_in_child(void)
{
	memset(&watchdog, 0, sizeof(watchdog));
	watched_engine = NULL;
}
