/*
 * The engine is all that a process's contexts share, on all its devices. One lock covers it and
 * every object in it; lane.h tells how posts and polls get by with less. Nothing blocks under that
 * lock but a brief wait for rings from the agent, and nothing calls malloc() or free(), whose hooks
 * in a registration cache may be waiting for a thread that wants it.
 */
#pragma once

#include <pthread.h>

#include "base/hashmap.h"
#include "base/lock.h"
#include "control/shared/status_table.h"
#include "device/engine/bell.h"
#include "device/engine/capacity.h"
#include "device/engine/lane.h"
#include "device/engine/port.h"
#include "device/engine/qpn_table.h"
#include "link/stack.h"

struct schedule;

/* All that the engine and progress/ call above themselves, but for the link's `user`. */
struct engine_ops {
	int (*create)(struct engine **engine);
	void (*destroy)(struct engine *engine);

	/* The rest are called with the lock. */
	void (*catch_up)(struct engine *engine); /* A pass and the timers. */
	/* Tells others how far a QP has come, after a turn or a batch of packets. */
	void (*show_progress)(struct schedule *schedule);
	/* These two follow the agent's notices: before peers' rings are looked at, and after. */
	void (*take_notices)(struct engine *engine);
	void (*forget_peers)(struct engine *engine);
	/* Signals the deferred events that have waited since the last call, or all. */
	void (*signal_deferred)(struct engine *engine, bool all);
	void (*fail_after_overrun)(struct engine *engine);
	/* Gives each thread that polls a lane. Returns whether there is more than one. */
	bool (*assign_lanes)(struct engine *engine);
};

extern const struct engine_ops engine_ops; /* In adapter.c. */

/* What gives CQs and SRQs their handles. */
struct status_handles {
	struct idtable cqs;
	struct idtable srqs;
	struct qp_status unlisted; /* Takes the counts of a QP that has no number of its own. */
};

struct engine {
	struct lock lock;
	atomic_bool is_parallel;
	bool is_inherited; /* This is a forked child, and the engine is its parent's. */
	atomic_bool has_overrun; /* A CQ has overrun, and its QPs have yet to be failed. */

	const struct transport_ops *transport_ops; /* For its QPs. */
	struct link_user user;
	struct injector *injector; /* NULL unless --fault concerns requests. */

	struct wakeup wakeup;
	struct doorbell *doorbell; /* This process's. */
	struct lane_balance balance;
	struct lock event_lock; /* For raising an event, which lanes may do at once. */
	uint32_t notices_taken;
	_Atomic uint32_t flow_count; /* Past ones too. */
	struct key_table keys;
	struct numbers numbers;
	struct session session;
	struct link_stack links;
	struct lane lanes[MAX_LANES];

	struct list subscriptions; /* See objects/subscription.h. */
	struct idtable pds;
	struct status_handles handles;
	struct list xrc_qps; /* Handles on XRC targets, and proxies. */
	struct hashmap xrc_proxies;
	struct list groups;
	uint32_t group_count;
	struct device devices[MAX_DEVICES];

	pthread_t thread;
};

/*
 * Returns the process's engine with a reference. The first joins the fabric and starts the
 * background thread; the last engine_put() undoes that. Neither is called under the lock.
 */
int engine_get(struct engine **engine);
/* Returns NULL if there is none. It takes no lock. */
struct engine *engine_try_get(void);
void engine_hold(struct engine *engine);
void engine_put(struct engine *engine);

/* Calls @visit, without the lock, if the process has an engine. */
void engine_visit(void (*visit)(struct engine *engine));

/* Has the background thread, if there is one, take another look. */
void engine_wake_thread(void);

/* session_call(), for a caller that holds the lock, which is free while the agent answers. */
int engine_call_agent(struct engine *engine, struct message *message, size_t reply_size);

int engine_refuse_child(void);

int engine_wait_for_lock(struct engine *engine);
void engine_leave_any(struct engine *engine);

/* NOLINTBEGIN(bugprone-macro-parentheses): @lane is a declarator. */

#define for_each_lane(lane, engine)               \
	for (struct lane *lane = (engine)->lanes; \
	     lane < (engine)->lanes + (engine)->links.rings.lane_count; lane++)

/* The lanes that this thread holds: one, or all. */
#define for_each_held_lane(lane, engine)                                                          \
	for (struct lane *lane = held_lane ? held_lane : (engine)->lanes,                         \
			 *lane##_end = lane + (held_lane ? 1 : (engine)->links.rings.lane_count); \
	     lane < lane##_end; lane++)

/* NOLINTEND(bugprone-macro-parentheses) */

static inline struct engine *engine_of_user(struct link_user *user)
{
	return container_of(user, struct engine, user);
}

/* @rail is one of the session's. */
static inline struct port *engine_port(struct engine *engine, uint32_t rail)
{
	return &engine->devices[rail_device(rail)].ports[rail_port_num(rail) - 1];
}

static inline bool engine_is_parallel(const struct engine *engine)
{
	return unlikely(atomic_load_explicit(&engine->is_parallel, memory_order_acquire));
}

/* True only in a signal handler that has interrupted a verb, or in the holder itself. */
static inline bool engine_is_mine(const struct engine *engine)
{
	return lock_is_mine(&engine->lock) || lanes_are_mine(engine);
}

/* Follows any way of taking engine->lock. */
static inline void engine_take_lanes(struct engine *engine)
{
	if (engine_is_parallel(engine))
		lanes_close(engine);
}

/* For threads and places that no signal handler can reach. */
static inline void engine_lock(struct engine *engine)
{
	lock_acquire(&engine->lock);
	engine_take_lanes(engine);
}

/*
 * Takes the lock. Returns -EIO in a forked child, and -EDEADLK in a signal handler that has
 * interrupted another verb.
 */
static inline int engine_enter(struct engine *engine)
{
	if (unlikely(engine->is_inherited))
		return engine_refuse_child();
	if (engine_is_parallel(engine) || unlikely(!lock_grab(&engine->lock)))
		return engine_wait_for_lock(engine);
	engine_take_lanes(engine);
	return 0;
}

/* Called with the lock. Releases it if the engine has split meanwhile, and a lane will do. */
static inline bool engine_stay_whole(struct engine *engine)
{
	if (!engine_is_parallel(engine))
		return true;
	lock_release(&engine->lock);
	return false;
}

/* Like engine_enter(), but may take only the lane that *@home, an object's field, points to. */
static inline int engine_enter_lane(struct engine *engine, struct lane *_Atomic *home)
{
	if (unlikely(engine->is_inherited))
		return engine_refuse_child();
	if (!engine_is_parallel(engine) && likely(lock_grab(&engine->lock)) &&
	    engine_stay_whole(engine))
		return 0;
	return lane_enter(engine, home);
}

/* The same for a poller, which gives way to other threads, and seldom waits for one. */
static inline bool engine_try_lane(struct engine *engine, struct lane *_Atomic *home)
{
	if (!engine_is_parallel(engine) && likely(lock_try(&engine->lock)) &&
	    engine_stay_whole(engine))
		return true;
	return lane_try(engine, home);
}

/* Wakes whoever has been given work meanwhile, and releases the engine or the lane. */
static inline void engine_leave(struct engine *engine)
{
	const struct link_stack *links = &engine->links;

	if (likely(!held_lane && links->rings.lane_count == 1 && link_stack_is_flushed(links) &&
		   !progress_has_backlog(&engine->lanes[0].progress) && !engine->wakeup.to_wake &&
		   !atomic_load_explicit(&engine->has_overrun, memory_order_relaxed)))
		lock_release_quickly(&engine->lock);
	else
		engine_leave_any(engine);
}

/* If this thread holds only a lane, has it make a pass with the whole engine, and returns true. */
static inline bool engine_defer(void)
{
	return unlikely(held_lane) && lane_defer(&held_lane->link);
}

/* Where this thread counts. */
static inline struct view_lane *engine_counters(const struct engine *engine)
{
	return (held_lane ? held_lane : engine->lanes)->link.counters;
}

static inline void engine_count(struct engine *engine, enum counter counter, uint64_t amount)
{
	view_count(engine_counters(engine), counter, amount);
}
