/*
 * The engine is a process's adapter: all that its contexts share. One lock covers it and every
 * object in it. Nothing blocks under that lock but a call to the agent, and nothing calls malloc()
 * or free(), whose hooks in a registration cache may be waiting for a thread that wants it.
 */
#pragma once

#include <pthread.h>

#include "base/lock.h"
#include "device/attention.h"
#include "device/capacity.h"
#include "device/numbers.h"
#include "device/port.h"
#include "device/progress.h"
#include "device/roce.h"
#include "device/route.h"
#include "link/link.h"

struct engine {
	struct lock lock;
	bool is_inherited; /* This is a forked child, and the engine is its parent's. */
	bool is_tapped; /* See tap.h. */
	bool has_overrun; /* A CQ has overrun, and its QPs have yet to be failed. */

	struct roce *roce; /* NULL without --roce. */
	struct port port;

	struct progress progress;
	struct attention attention;
	struct key_table keys;
	struct numbers numbers;
	struct outgoing outgoing;
	struct links links;
	struct session session;

	struct idtable pds;
	struct list xrc_qps; /* Targets, guests and aliases. */
	struct list groups;
	uint32_t group_count;
	uint32_t object_counts[OBJECT_KIND_COUNT];

	pthread_t thread;
	unsigned int users; /* Under a lock of its own. */
};

/*
 * Returns the process's engine with a reference. The first joins the fabric and starts the
 * background thread; the last engine_put() undoes that. Neither is called under the lock.
 */
int engine_get(struct engine **engine);
void engine_hold(struct engine *engine);
void engine_put(struct engine *engine);

/* Has the background thread, if there is one, take another look. */
void engine_wake_thread(void);

/* Executes every packet that a peer has already put in a ring. Takes the lock itself. */
void engine_drain(struct engine *engine);

int engine_refuse_child(void);

int engine_wait_for_lock(struct engine *engine);

/*
 * Takes the lock. Returns -EIO in a forked child, and -EDEADLK in a signal handler that has
 * interrupted another verb.
 */
static inline int engine_enter(struct engine *engine)
{
	if (unlikely(engine->is_inherited))
		return engine_refuse_child();
	return likely(lock_grab(&engine->lock)) ? 0 : engine_wait_for_lock(engine);
}

/* Wakes whoever has been given work meanwhile, and releases the lock. */
void engine_leave(struct engine *engine);

static inline void engine_count(struct engine *engine, enum counter counter, uint64_t amount)
{
	view_count(engine->session.view, counter, amount);
}
