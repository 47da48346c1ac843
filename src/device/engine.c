#include "device/engine.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "base/shm.h"
#include "device/fault/injector.h"
#include "device/memory/translation.h"
#include "device/progress/thread.h"
#include "device/queues/admission.h"
#include "device/queues/qp.h"
#include "device/queues/xrc.h"

static pthread_mutex_t lifetime_lock = PTHREAD_MUTEX_INITIALIZER;
static struct engine *current;
static _Atomic unsigned int users; /* Only the holder of that lock may make it 0, or not 0. */

/* The child has none of the engine's shared mappings and not its thread, so it must start anew. */
static void disown_in_child(void)
{
	pthread_mutex_init(&lifetime_lock, NULL);
	if (current) {
		current->is_inherited = true;
		session_disown(&current->session);
		link_stack_disown(&current->links);
		current = NULL;
		users = 0;
	}
}

static void watch_for_forks(void)
{
	pthread_atfork(NULL, NULL, disown_in_child);
}

int engine_refuse_child(void)
{
	return log_refusal(-EIO, RULE_FORKED_CHILD,
			   "a forked child cannot use its parent's RDMA objects; "
			   "it may create its own");
}

int engine_wait_for_lock(struct engine *engine)
{
	/* Not logged: a listener could need the very lock or allocator that was interrupted. */
	if (engine_is_mine(engine))
		return -EDEADLK;
	engine_lock(engine);
	return 0;
}

static void init(struct engine *engine)
{
	static const struct engine_ops ops = {
		.show_progress = qp_show_schedule,
		.obey_agent = port_events_read,
		.forget_peers = xrc_dismiss_proxies,
		.fail_after_overrun = qps_fail_after_overrun,
	};
	struct session *session = &engine->session;

	engine->ops = &ops;
	engine->transport_ops = &qp_transport_ops;
	engine->user.ops = &admission_ops;
	engine->doorbell = session_doorbell(session, session->self.process);
	lanes_init(engine);
	numbers_init(&engine->numbers);
	status_handles_init(&engine->handles);
	list_init(&engine->xrc_qps);
	list_init(&engine->groups);
	engine->pds.limit = MAX_PD;
	engine->keys = (struct key_table){
		.ids.limit = MAX_MR + MAX_MW,
		.salt = hash_u64(session->self.process),
	};
	memory_serve_keys(&engine->keys, session->settings.direct_copy != DIRECT_COPY_OFF);
	port_events_init(engine);
	port_init(&engine->port, session);
}

/* Whoever can reach the port may try keys. */
static int hide_keys(struct engine *engine)
{
	uint64_t random[2];
	long size = sys_call(getrandom, random, sizeof(random), 0);

	if (size != sizeof(random))
		return log_fail(-EIO, "the system gives no random numbers for RoCE's keys");
	engine->keys.salt = random[0];
	engine->keys.secret = engine->session.view->key_secret = random[1] | 1;
	return 0;
}

static int start(struct engine *engine)
{
	int error = link_stack_start(&engine->links, &engine->session, &engine->user,
				     &engine->lanes[0].link);

	if (!error && engine->links.udp)
		error = hide_keys(engine);
	if (!error)
		error = injector_start(engine);
	return error ? error : thread_start(engine);
}

static void destroy(struct engine *engine)
{
	xrc_forget_proxies(engine);
	link_stack_stop(&engine->links);
	injector_stop(engine);
	idtable_clear(&engine->pds);
	idtable_clear(&engine->keys.ids);
	numbers_destroy(&engine->numbers);
	status_handles_destroy(&engine->handles);
	session_leave(&engine->session);
	pages_free(engine, sizeof(*engine));
}

static int create(struct engine **created)
{
	struct settings settings;
	struct engine *engine;
	int error = settings_from_environment(&settings);

	if (error)
		return error;
	engine = pages_alloc(sizeof(*engine));
	if (!engine)
		return log_fail(-ENOMEM, "no memory for the adapter");
	error = session_join(&engine->session, &settings);
	if (error) {
		pages_free(engine, sizeof(*engine));
		return error;
	}
	init(engine);
	error = start(engine);
	if (error)
		destroy(engine);
	else
		*created = engine;
	return error;
}

/* Returns the cancellation state, which is off meanwhile: starting and stopping both wait. */
static int lock_lifetime(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_once(&once, watch_for_forks);
	pthread_mutex_lock(&lifetime_lock);
	return cancel_state;
}

static void unlock_lifetime(int cancel_state)
{
	pthread_mutex_unlock(&lifetime_lock);
	pthread_setcancelstate(cancel_state, NULL);
}

int engine_get(struct engine **engine)
{
	int cancel_state = lock_lifetime();
	int error = current ? 0 : create(&current);

	if (current)
		users++;
	*engine = current;
	unlock_lifetime(cancel_state);
	return error;
}

/* Adds @change to the users if there are more than @floor. */
static bool count_users_above(unsigned int floor, int change)
{
	unsigned int count = users;

	while (count > floor &&
	       !atomic_compare_exchange_weak(&users, &count, count + (unsigned int)change))
		continue;
	return count > floor;
}

struct engine *engine_try_get(void)
{
	return count_users_above(0, 1) ? current : NULL;
}

void engine_hold(struct engine *engine)
{
	if (!engine->is_inherited)
		users++;
}

void engine_put(struct engine *engine)
{
	int cancel_state;

	if (engine->is_inherited || count_users_above(1, -1))
		return;
	cancel_state = lock_lifetime();
	if (!--users) {
		current = NULL;
		thread_stop(engine);
		destroy(engine);
	}
	unlock_lifetime(cancel_state);
}

void engine_visit(void (*visit)(struct engine *engine))
{
	int cancel_state = lock_lifetime();

	if (current)
		visit(current);
	unlock_lifetime(cancel_state);
}

static void wake_thread(struct engine *engine)
{
	if (!engine_enter(engine)) {
		engine->wakeup.to_wake |= 1U << SLEEPER_THREAD;
		engine_leave(engine);
	}
}

void engine_wake_thread(void)
{
	engine_visit(wake_thread);
}

void engine_drain(struct engine *engine)
{
	if (!engine_enter(engine)) {
		progress_run(engine);
		engine_leave(engine);
	}
}

static inline void flush_lane(struct engine *engine, struct lane *lane)
{
	if (unlikely(link_stack_flush(&engine->links, &lane->link)))
		wakeup_note_slow_call(engine);
	if (unlikely(progress_has_backlog(&lane->progress)))
		wakeup_request(engine);
}

__attribute__((noinline)) static void leave_with_chores(struct engine *engine)
{
	struct doorbell *doorbell = engine->doorbell;
	unsigned int sleepers;

	while (engine->has_overrun) {
		engine->has_overrun = false;
		engine->ops->fail_after_overrun(engine);
	}
	for_each_lane(lane, engine)
		flush_lane(engine, lane);
	if (engine->split.is_wanted)
		lane_balance_resume(engine);

	/* Woken under the lock, our own threads would only run into it. */
	sleepers = engine->wakeup.to_wake;
	engine->wakeup.to_wake = 0;
	lock_release(&engine->lock);
	for (; sleepers; sleepers &= sleepers - 1)
		doorbell_ring(doorbell, (enum sleeper)__builtin_ctz(sleepers));
}

void engine_leave(struct engine *engine)
{
	if (unlikely(held_lane)) {
		lane_leave(engine);
		return;
	}
	if (likely(engine->links.rings.lane_count == 1)) {
		flush_lane(engine, engine->lanes);
		if (likely(!engine->wakeup.to_wake && !engine->has_overrun)) {
			lock_release(&engine->lock);
			return;
		}
	}
	leave_with_chores(engine);
}

int engine_call_agent(struct engine *engine, struct message *message, size_t reply_size)
{
	int error;

	engine_leave(engine);
	error = session_call(&engine->session, message, reply_size, 0);
	engine_lock(engine);
	return error;
}
