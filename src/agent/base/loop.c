#include "agent/base/loop.h"

#include <limits.h>
#include <sched.h>

#include "base/clock.h"
#include "base/sys.h"

#define SPIN_NS (30 * NS_PER_US)

int loop_init(struct loop *loop)
{
	*loop = (struct loop){ .epoll_fd = epoll_create1(EPOLL_CLOEXEC) };
	list_init(&loop->timers);
	return loop->epoll_fd < 0 ? -errno : 0;
}

void loop_destroy(struct loop *loop)
{
	sys_close(loop->epoll_fd);
}

void loop_stop(struct loop *loop)
{
	loop->stopped = true;
}

int loop_watch(struct loop *loop, struct watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	if (!epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) ||
	    (errno == EEXIST && !epoll_ctl(loop->epoll_fd, EPOLL_CTL_MOD, watch->fd, &event)))
		return 0;
	return -errno;
}

void loop_unwatch(struct loop *loop, struct watch *watch)
{
	epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
	for (int i = 0; i < loop->batch_size; i++) {
		if (loop->batch[i].data.ptr == watch)
			loop->batch[i].data.ptr = NULL;
	}
}

void timer_init(struct timer *timer, void (*fire)(struct timer *timer, uint64_t now_ns))
{
	list_init(&timer->node);
	timer->fire = fire;
}

void timer_start(struct loop *loop, struct timer *timer, uint64_t deadline_ns)
{
	timer->deadline_ns = deadline_ns;
	if (!timer_running(timer))
		list_append(&loop->timers, &timer->node);
}

void timer_stop(struct timer *timer)
{
	list_remove(&timer->node);
}

static struct timer *earliest_timer(const struct loop *loop)
{
	struct timer *earliest = NULL;

	list_for_each(timer, &loop->timers, struct timer, node) {
		if (!earliest || timer->deadline_ns < earliest->deadline_ns)
			earliest = timer;
	}
	return earliest;
}

/* Returns how long epoll_wait() may block. */
static int fire_timers(struct loop *loop)
{
	uint64_t now_ns = clock_now_ns();
	struct timer *timer;

	while ((timer = earliest_timer(loop)) && timer->deadline_ns <= now_ns) {
		timer_stop(timer);
		timer->fire(timer, now_ns);
	}
	return timer ? (int)min_u64((timer->deadline_ns - now_ns) / NS_PER_MS + 1, INT_MAX) : -1;
}

/*
 * Requests come in bursts. Waking for each would cost its sender more than the request does, so
 * this first yields to the senders for a moment.
 */
static int wait_for_batch(struct loop *loop, int timeout_ms)
{
	if (loop->batch_size > 0 && backoff_may_try(&loop->spins)) {
		uint64_t deadline_ns = clock_now_ns() + SPIN_NS;
		int count;

		do {
			sched_yield();
			count = epoll_wait(loop->epoll_fd, loop->batch, LOOP_BATCH, 0);
		} while (!count && clock_now_ns() < deadline_ns);
		backoff_note(&loop->spins, count > 0);
		if (count)
			return count;
	}
	return epoll_wait(loop->epoll_fd, loop->batch, LOOP_BATCH, timeout_ms);
}

void loop_run(struct loop *loop)
{
	for (;;) {
		int timeout_ms = fire_timers(loop);

		if (loop->stopped)
			return;
		loop->batch_size = wait_for_batch(loop, timeout_ms);
		for (int i = 0; i < loop->batch_size; i++) {
			struct watch *watch = loop->batch[i].data.ptr;

			if (watch)
				watch->ready(watch, loop->batch[i].events);
		}
	}
}
