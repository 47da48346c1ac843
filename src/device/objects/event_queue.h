/*
 * Queues of events behind a descriptor: completion channels, and each context's async events. The
 * descriptor is readable exactly while an event is waiting, and signals every new one to an
 * edge-triggered epoll. Raising an event allocates nothing, so none is ever lost.
 *
 * Signalling a descriptor and clearing it cost more than all the rest of a message. So when the
 * thread that takes a channel's events raises one in its own event loop, the signal is deferred,
 * and its next wait reports the event instead: see event_loop.h. Whoever looks in another way sees
 * the event about two naps late, as if its interrupt had been.
 */
#pragma once

#include <infiniband/verbs.h>

#include "base/backoff.h"
#include "base/list.h"
#include "base/notifier.h"

struct engine;

/* One kind of event of one object, embedded in that object. */
struct event_source {
	struct list node;
	uint32_t pending;
	uint32_t delivered; /* The object cannot go before as many have been acknowledged. */
	struct ibv_async_event event;
};

struct event_queue {
	struct engine *engine;
	struct list sources;
	struct notifier notifier;
	uint32_t looks; /* The observer's, since an event came or went. */
	bool has_ended;
	_Atomic uint32_t arrivals; /* A futex for the threads that wait without leading. */
	uint32_t followers;
	_Atomic uint32_t users; /* Its owner, and each thread that is waiting. */

	uint32_t taker; /* The lock tag of the thread that took the last completion event. */
	struct list deferred;
	bool is_overdue; /* It was deferred when the background thread last looked. */
	struct backoff deferrals;
};

/* Whether the calling thread may have deferred a signal since event_queues_report(). */
extern _Thread_local bool thread_has_deferred __attribute__((tls_model("initial-exec")));

/* These two are called without the engine's lock. Threads that are waiting go on waiting. */
int event_queue_create(struct engine *engine, struct event_queue **queue);
void event_queue_destroy(struct event_queue *queue);

void event_source_init(struct event_source *source, struct ibv_async_event event);

/* Adds to the results of a wait that @fd is readable. False if it cannot, or need not. */
typedef bool event_reporter(int fd, void *wait);

/* These five are called with the lock. */
void event_raise(struct event_queue *queue, struct event_source *source);
void event_withdraw(struct event_queue *queue, struct event_source *source);
/* From now on, a wait for an event that is not there fails with -EIO. */
void event_queue_end(struct event_queue *queue);
/* Offers this thread's deferred events to @report, and returns true if it signalled any instead. */
bool event_queues_report(struct engine *engine, event_reporter *report, void *wait);
void event_queues_signal_deferred(struct engine *engine, bool all);

/*
 * Takes the next event. Behaves like a read() of the descriptor: it blocks unless that has
 * O_NONBLOCK, fails with -EINTR or -EAGAIN, and is a cancellation point. With @may_lead, the
 * thread runs the engine while it waits, which saves a wake-up. Takes the lock itself.
 */
int event_take(struct event_queue *queue, bool may_lead, struct ibv_async_event *event);

/* An object's count of acknowledged events, in the fields that libibverbs gives it. */
struct acknowledgements {
	pthread_mutex_t *mutex;
	pthread_cond_t *cond;
	uint32_t *count;
};

#define ACKNOWLEDGEMENTS(object, field) \
	((struct acknowledgements){ &(object)->mutex, &(object)->cond, &(object)->field })

void acknowledgements_add(struct acknowledgements acknowledgements, uint32_t count);
/* Blocks, as the destroy calls of libibverbs do, until the count equals @delivered. */
void acknowledgements_await(struct acknowledgements acknowledgements, uint32_t delivered);
