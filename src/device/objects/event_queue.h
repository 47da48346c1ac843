/*
 * Queues of events behind a descriptor: completion channels, and each context's async events. The
 * descriptor is readable exactly while an event is waiting, and signals every new one to an
 * edge-triggered epoll. Raising an event allocates nothing, so none is ever lost.
 */
#pragma once

#include <infiniband/verbs.h>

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
};

/* These two are called without the engine's lock. Threads that are waiting go on waiting. */
int event_queue_create(struct engine *engine, struct event_queue **queue);
void event_queue_destroy(struct event_queue *queue);

void event_source_init(struct event_source *source, struct ibv_async_event event);

/* These three are called with the lock. */
void event_raise(struct event_queue *queue, struct event_source *source);
void event_withdraw(struct event_queue *queue, struct event_source *source);
/* From now on, a wait for an event that is not there fails with -EIO. */
void event_queue_end(struct event_queue *queue);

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
