#include "device/events.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "device/engine.h"

int event_queue_create(struct engine *engine, struct event_queue **created)
{
	int fd = (int)sys_call(eventfd2, 0, O_CLOEXEC);
	struct event_queue *queue;

	if (fd < 0)
		return log_fail(fd, "cannot create a descriptor for events: %s", strerror(-fd));
	queue = malloc(sizeof(*queue));
	if (!queue) {
		sys_close(fd);
		return -ENOMEM;
	}
	*queue = (struct event_queue){ .engine = engine, .users = 1 };
	list_init(&queue->sources);
	guarded_fd_adopt(&queue->fd, fd);
	engine_hold(engine);
	*created = queue;
	return 0;
}

static void put_queue(struct event_queue *queue)
{
	if (atomic_fetch_sub(&queue->users, 1) == 1) {
		engine_put(queue->engine);
		free(queue);
	}
}

void event_queue_destroy(struct event_queue *queue)
{
	bool is_locked = !queue->engine->is_inherited && !engine_enter(queue->engine);

	guarded_fd_close(&queue->fd);
	if (is_locked)
		engine_leave(queue->engine);
	put_queue(queue);
}

void event_source_init(struct event_source *source, struct ibv_async_event event)
{
	*source = (struct event_source){ .event = event };
	list_init(&source->node);
}

static void signal_descriptor(struct event_queue *queue)
{
	const uint64_t one = 1;

	sys_write(guarded_fd_get(&queue->fd), &one, sizeof(one));
	queue->is_signalled = true;
	if (queue->followers) {
		atomic_fetch_add(&queue->arrivals, 1);
		futex_wake(&queue->arrivals, INT_MAX);
	}
}

/* Makes the descriptor agree with the queue. */
static void settle_descriptor(struct event_queue *queue)
{
	if (!list_empty(&queue->sources)) {
		if (!queue->is_signalled)
			signal_descriptor(queue);
	} else if (queue->is_signalled) {
		int fd = guarded_fd_get(&queue->fd);
		uint64_t count;

		/* The program may have read it itself, and we must not block. */
		if (sys_wait_fd(fd, POLLIN, 0) > 0)
			sys_read(fd, &count, sizeof(count));
		queue->is_signalled = false;
	}
}

void event_raise(struct event_queue *queue, struct event_source *source)
{
	struct attention *attention = &queue->engine->attention;

	if (!source->pending++)
		list_append(&queue->sources, &source->node);
	/* The leader takes its event without a detour, and settles the descriptor as it goes. */
	if (attention->leader != queue)
		signal_descriptor(queue);
	else if (attention->leader_sleeps)
		attention->to_wake |= 1U << SLEEPER_CALLER;
}

void event_withdraw(struct event_queue *queue, struct event_source *source)
{
	source->pending = 0;
	list_remove(&source->node);
	settle_descriptor(queue);
}

static bool pop(struct event_queue *queue, struct ibv_async_event *event)
{
	struct event_source *source = list_first(&queue->sources, struct event_source, node);

	if (!source)
		return false;
	list_remove(&source->node);
	if (--source->pending)
		list_append(&queue->sources, &source->node);
	source->delivered++;
	*event = source->event;
	return true;
}

/* A thread that waits for an event. */
struct waiter {
	struct event_queue *queue;
	bool leads;
};

/* Called with the lock, which it releases. */
static void stop_waiting(struct waiter *waiter)
{
	struct event_queue *queue = waiter->queue;
	struct engine *engine = queue->engine;

	if (waiter->leads) {
		engine->attention.leader = NULL;
		engine->attention.leader_sleeps = false;
		attention_set_draining(engine, false);
		attention_hand_over(engine);
	} else {
		queue->followers--;
	}
	settle_descriptor(queue);
	engine_leave(engine);
	put_queue(queue);
}

static void clean_up_cancelled(void *argument)
{
	struct waiter *waiter = argument;

	lock_acquire(&waiter->queue->engine->lock);
	stop_waiting(waiter);
}

/* Sleeps without the lock. Programs cancel threads that are blocked here, as in a read(). */
static int sleep_cancellably(struct waiter *waiter, _Atomic uint32_t *word, uint32_t seen)
{
	struct engine *engine = waiter->queue->engine;
	volatile int result;
	int type;

	engine_leave(engine);
	pthread_cleanup_push(clean_up_cancelled, waiter);
	/* NOLINTNEXTLINE(cert-pos47-c): it covers one system call, as in glibc's own wrappers. */
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
	result = futex_wait(word, seen, NEVER);
	pthread_setcanceltype(type, NULL);
	pthread_cleanup_pop(0);
	lock_acquire(&engine->lock);
	return result == -EINTR ? -EINTR : 0;
}

static bool leader_has_event(const struct engine *engine)
{
	return !list_empty(&engine->attention.leader->sources);
}

static int lead(struct waiter *waiter)
{
	struct engine *engine = waiter->queue->engine;
	struct attention *attention = &engine->attention;
	_Atomic uint32_t *rings = &attention_doorbell(engine)->rings[SLEEPER_CALLER];
	uint32_t seen;
	int error;

	attention_silence_bell(engine);
	progress_run(engine);
	if (!leader_has_event(engine))
		attention_spin(engine, &attention->leader_spins, leader_has_event);
	if (leader_has_event(engine))
		return 0;

	seen = atomic_load(rings);
	if (!attention_set_bell(engine, SLEEPER_CALLER) || leader_has_event(engine)) {
		engine_leave(engine);
		lock_acquire_last(&engine->lock);
		return 0;
	}
	attention->leader_sleeps = true;
	error = sleep_cancellably(waiter, rings, seen);
	attention->leader_sleeps = false;
	return error;
}

/* Called with the lock, which it releases. */
static int wait_for_event(struct event_queue *queue, bool may_lead, struct ibv_async_event *event)
{
	struct attention *attention = &queue->engine->attention;
	struct waiter waiter = { .queue = queue, .leads = may_lead && !attention->leader };
	int error = 0;

	atomic_fetch_add(&queue->users, 1);
	if (waiter.leads)
		attention->leader = queue;
	else
		queue->followers++;
	while (!error && !pop(queue, event))
		error = waiter.leads ?
				lead(&waiter) :
				sleep_cancellably(&waiter, &queue->arrivals, queue->arrivals);
	stop_waiting(&waiter);
	return error;
}

int event_take(struct event_queue *queue, bool may_lead, struct ibv_async_event *event)
{
	struct engine *engine = queue->engine;
	int error;

	pthread_testcancel();
	error = engine_enter(engine);
	if (error)
		return error;
	if (list_empty(&queue->sources)) {
		long flags = sys_call(fcntl, queue->fd.fd, F_GETFL, 0);

		if (flags < 0 || !(flags & O_NONBLOCK))
			return wait_for_event(queue, may_lead, event);
		progress_run(engine);
	}
	error = pop(queue, event) ? 0 : -EAGAIN;
	settle_descriptor(queue);
	engine_leave(engine);
	return error;
}

void acknowledgements_add(struct acknowledgements acknowledgements, uint32_t count)
{
	pthread_mutex_lock(acknowledgements.mutex);
	*acknowledgements.count += count;
	pthread_cond_broadcast(acknowledgements.cond);
	pthread_mutex_unlock(acknowledgements.mutex);
}

void acknowledgements_await(struct acknowledgements acknowledgements, uint32_t delivered)
{
	pthread_mutex_lock(acknowledgements.mutex);
	if ((int32_t)(delivered - *acknowledgements.count) > 0)
		log_reason("a destroy call is waiting for %u events to be acknowledged",
			   delivered - *acknowledgements.count);
	while ((int32_t)(delivered - *acknowledgements.count) > 0)
		pthread_cond_wait(acknowledgements.cond, acknowledgements.mutex);
	pthread_mutex_unlock(acknowledgements.mutex);
}
