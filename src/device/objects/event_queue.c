#include "device/objects/event_queue.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "device/engine/engine.h"
#include "device/progress/wakeup.h"

/*
 * A signal interrupts the wait only while the thread sleeps. So when this many packets have brought
 * no event, a leader leaves them to the background thread.
 */
#define LEADER_PACKETS 16

_Thread_local bool thread_has_deferred __attribute__((tls_model("initial-exec")));

int event_queue_create(struct engine *engine, struct event_queue **created)
{
	struct event_queue *queue = malloc(sizeof(*queue));
	int error;

	if (!queue)
		return -ENOMEM;
	*queue = (struct event_queue){ .engine = engine, .users = 1 };
	error = notifier_open(&queue->notifier);
	if (error) {
		free(queue);
		return log_fail(error, "cannot create a descriptor for events: %s",
				strerror(-error));
	}
	list_init(&queue->sources);
	list_init(&queue->deferred);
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

	if (is_locked)
		list_remove(&queue->deferred);
	guarded_fd_close(&queue->notifier.fd);
	notifier_close_sender(&queue->notifier);
	if (is_locked)
		engine_leave(queue->engine);
	put_queue(queue);
}

void event_source_init(struct event_source *source, struct ibv_async_event event)
{
	*source = (struct event_source){ .event = event };
	list_init(&source->node);
}

static void wake_followers(struct event_queue *queue)
{
	if (queue->followers) {
		atomic_fetch_add(&queue->arrivals, 1);
		futex_wake(&queue->arrivals, INT_MAX);
	}
}

static void signal_descriptor(struct event_queue *queue)
{
	notifier_signal(&queue->notifier);
	queue->looks = 0;
	wake_followers(queue);
}

/* Only a thread that naps is sure to come and signal what the event loop does not report. */
static bool may_defer(const struct event_queue *queue)
{
	const struct engine *engine = queue->engine;

	return thread_is_turning && queue->taker == lock_tag() && !queue->followers &&
	       !queue->notifier.is_signalled && !queue->has_ended && !engine->balance.is_wanted &&
	       engine->wakeup.loop_naps && engine->wakeup.thread_state == THREAD_NAPPING;
}

static void signal_or_defer(struct event_queue *queue)
{
	if (!may_defer(queue) || !backoff_may_try(&queue->deferrals)) {
		signal_descriptor(queue);
	} else if (!list_linked(&queue->deferred)) {
		list_append(&queue->engine->wakeup.deferred, &queue->deferred);
		queue->is_overdue = false;
		thread_has_deferred = true;
	}
}

static void signal_late(struct event_queue *queue)
{
	if (!queue->notifier.is_signalled) {
		backoff_note(&queue->deferrals, false);
		signal_descriptor(queue);
	}
}

bool event_queues_report(struct engine *engine, event_reporter *report, void *wait)
{
	bool has_signalled = false;

	thread_has_deferred = false;
	list_for_each_safe(queue, &engine->wakeup.deferred, struct event_queue, deferred) {
		if (queue->taker != lock_tag())
			continue;
		if (report && report(queue->notifier.fd.fd, wait) &&
		    !queue->notifier.is_signalled) {
			backoff_note(&queue->deferrals, true);
			thread_has_deferred = true;
		} else {
			list_remove(&queue->deferred);
			signal_late(queue);
			has_signalled = true;
		}
	}
	return has_signalled;
}

/* The queues stay on the list: their loops may have looked at the descriptors a moment ago. */
void event_queues_signal_deferred(struct engine *engine, bool all)
{
	list_for_each(queue, &engine->wakeup.deferred, struct event_queue, deferred) {
		if (all || queue->is_overdue)
			signal_late(queue);
		queue->is_overdue = true;
	}
}

/* Makes the descriptor agree with the queue. */
static void settle_descriptor(struct event_queue *queue)
{
	if (list_empty(&queue->sources) && !queue->has_ended) {
		list_remove(&queue->deferred);
		notifier_clear(&queue->notifier);
	} else if (!queue->notifier.is_signalled) {
		signal_or_defer(queue);
	}
}

void event_raise(struct event_queue *queue, struct event_source *source)
{
	struct wakeup *wakeup = &queue->engine->wakeup;

	if (held_lane)
		lock_acquire(&queue->engine->event_lock);
	if (!source->pending++)
		list_append(&queue->sources, &source->node);
	/* The leader takes its event without a detour, and settles the descriptor as it goes. */
	if (wakeup->leader != queue) {
		signal_or_defer(queue);
		wakeup->has_signalled = true;
	} else if (wakeup->leader_sleeps) {
		wakeup->to_wake |= 1U << SLEEPER_CALLER;
	}
	if (held_lane)
		lock_release(&queue->engine->event_lock);
}

void event_withdraw(struct event_queue *queue, struct event_source *source)
{
	source->pending = 0;
	list_remove(&source->node);
	settle_descriptor(queue);
}

void event_queue_end(struct event_queue *queue)
{
	queue->has_ended = true;
	settle_descriptor(queue);
	wake_followers(queue);
	if (queue->engine->wakeup.leader == queue)
		queue->engine->wakeup.to_wake |= 1U << SLEEPER_CALLER;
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
	queue->looks = 0;
	*event = source->event;
	return true;
}

/* A thread that waits for an event. */
struct waiter {
	struct event_queue *queue;
	bool leads;
	bool has_slept;
	bool has_event;
	int cancel_type;
};

static void stop_leading(struct waiter *waiter)
{
	struct engine *engine = waiter->queue->engine;

	waiter->leads = false;
	waiter->queue->followers++;
	engine->wakeup.leader = NULL;
	engine->wakeup.leader_sleeps = false;
	wakeup_set_draining(engine, false);
	/* A thread whose events come without a sleep is an event loop, and will soon be back. */
	wakeup_set_turning(engine, !waiter->has_slept && waiter->has_event);
	wakeup_hand_over(engine);
}

/* Called with the lock, which it releases. */
static void stop_waiting(struct waiter *waiter)
{
	struct event_queue *queue = waiter->queue;

	if (waiter->leads)
		stop_leading(waiter);
	queue->followers--;
	settle_descriptor(queue);
	engine_leave(queue->engine);
	put_queue(queue);
}

static void clean_up_abandoned(void *argument)
{
	struct waiter *waiter = argument;

	pthread_setcanceltype(waiter->cancel_type, NULL);
	engine_lock(waiter->queue->engine);
	stop_waiting(waiter);
}

/* Sleeps without the lock. As from a read(), a thread may be cancelled or jump out of a handler. */
static int sleep_cancellably(struct waiter *waiter, _Atomic uint32_t *word, uint32_t seen)
{
	struct engine *engine = waiter->queue->engine;
	struct _pthread_cleanup_buffer cleanup;
	int result;

	engine_leave(engine);
	_pthread_cleanup_push(&cleanup, clean_up_abandoned, waiter);
	/* NOLINTNEXTLINE(cert-pos47-c): it covers one system call, as in glibc's own wrappers. */
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &waiter->cancel_type);
	result = futex_wait(word, seen, NEVER);
	pthread_setcanceltype(waiter->cancel_type, NULL);
	_pthread_cleanup_pop(&cleanup, 0);
	engine_lock(engine);
	return result == -EINTR ? -EINTR : 0;
}

static uint64_t packets_received(const struct engine *engine)
{
	return atomic_load_explicit(
		&engine->session.view->lanes[0].counters[COUNTER_PACKETS_RECEIVED],
		memory_order_relaxed);
}

static bool leader_is_done(const struct engine *engine)
{
	const struct wakeup *wakeup = &engine->wakeup;

	return !list_empty(&wakeup->leader->sources) || wakeup->leader->has_ended ||
	       packets_received(engine) >= wakeup->leader_quits_at;
}

static int lead(struct waiter *waiter)
{
	struct engine *engine = waiter->queue->engine;
	struct wakeup *wakeup = &engine->wakeup;
	_Atomic uint32_t *rings = &engine->doorbell->rings[SLEEPER_CALLER];
	uint32_t seen;
	int error;

	wakeup_silence_bell(engine);
	progress_run(engine);
	if (!leader_is_done(engine))
		wakeup_spin(engine, &wakeup->leader_spins, leader_is_done);
	if (leader_is_done(engine))
		return 0;

	seen = doorbell_arm(engine->doorbell, SLEEPER_CALLER);
	if (!wakeup_set_bell(engine, SLEEPER_CALLER) || leader_is_done(engine)) {
		engine_leave(engine);
		lock_acquire_last(&engine->lock);
		return 0;
	}
	wakeup->leader_sleeps = waiter->has_slept = true;
	wakeup_set_turning(engine, false);
	error = sleep_cancellably(waiter, rings, seen);
	wakeup->leader_sleeps = false;
	return error;
}

/* Called with the lock, which it releases. */
static int wait_for_event(struct event_queue *queue, bool may_lead, struct ibv_async_event *event)
{
	struct wakeup *wakeup = &queue->engine->wakeup;
	struct waiter waiter = { .queue = queue, .leads = may_lead && !wakeup->leader };
	int error = 0;

	atomic_fetch_add(&queue->users, 1);
	if (waiter.leads) {
		queue->engine->balance.is_wanted = false;
		wakeup->leader = queue;
		wakeup->leader_quits_at = packets_received(queue->engine) + LEADER_PACKETS;
	} else {
		queue->followers++;
	}
	while (!error && !pop(queue, event)) {
		if (queue->has_ended)
			error = -EIO;
		else if (!waiter.leads)
			error = sleep_cancellably(&waiter, &queue->arrivals, queue->arrivals);
		else if (leader_is_done(queue->engine))
			stop_leading(&waiter);
		else
			error = lead(&waiter);
	}
	waiter.has_event = !error;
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
	if (may_lead && queue->taker != lock_tag()) {
		queue->taker = lock_tag();
		list_remove(&queue->deferred);
	}
	if (list_empty(&queue->sources)) {
		long flags = sys_call(fcntl, queue->notifier.fd.fd, F_GETFL, 0);

		if (flags < 0 || !(flags & O_NONBLOCK))
			return wait_for_event(queue, may_lead, event);
		progress_run(engine);
	}
	error = pop(queue, event) ? 0 : queue->has_ended ? -EIO : -EAGAIN;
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
	else if (delivered != *acknowledgements.count)
		log_reason("a destroy call waits for ever: %u event(s) too many were acknowledged",
			   *acknowledgements.count - delivered);
	while (delivered != *acknowledgements.count)
		pthread_cond_wait(acknowledgements.cond, acknowledgements.mutex);
	pthread_mutex_unlock(acknowledgements.mutex);
}
