#include "device/engine/engine.h"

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
	int error = current ? 0 : engine_ops.create(&current);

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
		engine_ops.destroy(engine);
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
