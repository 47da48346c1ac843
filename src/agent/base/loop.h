/* The agent's event loop: descriptors and a handful of timers. */
#pragma once

#include <sys/epoll.h>

#include "base/backoff.h"
#include "base/list.h"

#define LOOP_BATCH 64

struct watch {
	int fd;
	void (*ready)(struct watch *watch, uint32_t events);
};

struct timer {
	struct list node;
	uint64_t deadline_ns;
	void (*fire)(struct timer *timer, uint64_t now_ns);
};

struct loop {
	int epoll_fd;
	bool stopped;
	struct list timers;
	struct epoll_event batch[LOOP_BATCH];
	int batch_size;
	struct backoff spins;
};

int loop_init(struct loop *loop);
void loop_destroy(struct loop *loop);
void loop_run(struct loop *loop);
void loop_stop(struct loop *loop);

/* Starts to watch for @events, or changes which. */
int loop_watch(struct loop *loop, struct watch *watch, uint32_t events);
/* After this the watch may be freed, even from inside a callback. */
void loop_unwatch(struct loop *loop, struct watch *watch);

void timer_init(struct timer *timer, void (*fire)(struct timer *timer, uint64_t now_ns));
/* The timer fires once, up to a millisecond late. Starting it again moves its deadline. */
void timer_start(struct loop *loop, struct timer *timer, uint64_t deadline_ns);
void timer_stop(struct timer *timer);

static inline bool timer_running(const struct timer *timer)
{
	return list_linked(&timer->node);
}
