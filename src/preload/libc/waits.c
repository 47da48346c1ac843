/* The calls in which an event loop waits: see device/objects/event_loop.h. */
#include "base/clock.h"
#include "base/guest_thread.h"
#include "check/races/ipc.h"
#include "device/objects/event_loop.h"
#include "preload/libc/epoll.h"
#include "preload/libc/libc.h"
#include "preload/libc/loader.h"

/* After this many packets that bring no event, the background thread takes over. */
#define MAX_SPINS 3
#define MAX_SLEEPS 3

/* A sleep needs a copy of poll()'s array, on a stack that may be small. */
#define MAX_SLEEP_FDS 64

/* A call of poll() or epoll_wait(). */
struct wait {
	/* The plain call if @signals is NULL, or else the one that takes a mask. */
	int (*call)(const struct wait *wait, int timeout_ms, const sigset_t *signals);
	event_reporter *report;
	int ready;
	int kernel_ready; /* The part of that which the call itself has found. */

	uint64_t deadline_ns;
	struct pollfd *fds; /* Of epoll_wait(), the epoll itself. */
	nfds_t fd_count;

	struct epoll_event *events;
	int room;
	const sigset_t *signals; /* The mask to wait with, or NULL for the thread's own. */
};

/* Another library, such as librspreload, serves a call but not its twin that takes a mask. */
static bool twins_differ;

__attribute__((constructor)) static void compare_twins(void)
{
	const struct libc *next = real_libc();

	twins_differ = object_at((void *)next->poll) != object_at((void *)next->ppoll) ||
		       object_at((void *)next->epoll_wait) != object_at((void *)next->epoll_pwait);
}

/* Returns whether the wait is over. What is signalled now may show through a nested epoll. */
static bool look(struct wait *wait, const sigset_t *signals)
{
	wait->ready = wait->kernel_ready = wait->call(wait, 0, signals);
	if (wait->ready >= 0 && event_loop_report(wait->report, wait) && !wait->ready)
		wait->ready = wait->call(wait, 0, signals);
	return wait->ready;
}

static uint64_t ns_until(uint64_t deadline_ns)
{
	uint64_t now_ns = clock_now_ns();

	return max_u64(deadline_ns, now_ns) - now_ns;
}

static int sleep_in_ppoll(struct pollfd *fds, nfds_t count, void *argument)
{
	const struct wait *wait = argument;
	const struct timespec left = timespec_from_ns(ns_until(wait->deadline_ns));
	int result = real_libc()->ppoll(fds, count, wait->deadline_ns == NEVER ? NULL : &left,
					wait->signals);

	return result < 0 ? -errno : result;
}

/* Returns as event_loop_sleep() does. */
static int sleep_with_bell(struct wait *wait)
{
	struct pollfd fds[MAX_SLEEP_FDS + 1];

	if (wait->fd_count > MAX_SLEEP_FDS)
		return -EBUSY;
	for (nfds_t i = 0; i < wait->fd_count; i++)
		fds[i] = wait->fds[i];
	return event_loop_sleep(sleep_in_ppoll, fds, wait->fd_count, wait);
}

static int milliseconds_until(uint64_t deadline_ns)
{
	if (deadline_ns == NEVER)
		return -1;
	return (int)((ns_until(deadline_ns) + NS_PER_MS - 1) / NS_PER_MS);
}

/* For a wait that has looked in vain. Signals are blocked, but for its sleeps. */
static int block(struct wait *wait)
{
	int saved_errno = errno;

	for (int spins = 0; spins < MAX_SPINS && event_loop_spin(); spins++) {
		if (look(wait, NULL))
			return wait->ready;
	}
	for (int sleeps = 0; sleeps < MAX_SLEEPS; sleeps++) {
		int result = sleep_with_bell(wait);

		errno = saved_errno;
		if (result == -EINTR)
			return (int)libc_result(result);
		if (result < 0)
			break;
		if (look(wait, NULL) || !result)
			return wait->ready;
	}
	event_loop_hand_over();
	return wait->call(wait, milliseconds_until(wait->deadline_ns), wait->signals);
}

/* A handler that ran between two of our calls would not end the wait, and might jump out of us. */
static int block_with_signals_held(struct wait *wait, int timeout_ms)
{
	sigset_t held, own;
	int result;

	signals_from_outside(&held);
	pthread_sigmask(SIG_BLOCK, &held, &own);
	wait->signals = wait->signals ?: &own;
	wait->deadline_ns = timeout_ms < 0 ? NEVER : clock_now_ns() + timeout_ms * NS_PER_MS;
	result = block(wait);
	pthread_sigmask(SIG_SETMASK, &own, NULL);
	return result;
}

/* Looks with no timeout first, so that only a wait which would block gives up the engine. */
static int run(struct wait *wait, int timeout_ms)
{
	if (!event_loop_turn())
		return wait->call(wait, timeout_ms, wait->signals);
	if (look(wait, wait->signals) || !timeout_ms)
		return wait->ready;
	if (!twins_differ)
		return block_with_signals_held(wait, timeout_ms);
	event_loop_hand_over();
	return wait->call(wait, timeout_ms, wait->signals);
}

static int call_poll(const struct wait *wait, int timeout_ms, const sigset_t *signals)
{
	const struct timespec timeout = timespec_from_ns(timeout_ms * NS_PER_MS);

	if (!signals)
		return real_libc()->poll(wait->fds, wait->fd_count, timeout_ms);
	return real_libc()->ppoll(wait->fds, wait->fd_count, timeout_ms < 0 ? NULL : &timeout,
				  signals);
}

static bool report_to_poll(int fd, void *argument)
{
	struct wait *wait = argument;
	bool is_reported = false;

	for (struct pollfd *entry = wait->fds; entry < wait->fds + wait->fd_count; entry++) {
		short readable = (short)(entry->events & (POLLIN | POLLRDNORM));

		if (entry->fd == fd && readable && !entry->revents) {
			entry->revents = readable;
			wait->ready++;
			is_reported = true;
		}
	}
	return is_reported;
}

HOOK int poll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
	struct wait wait = { call_poll, report_to_poll, .fds = fds, .fd_count = count };

	return IPC_WAIT(1, run(&wait, timeout_ms));
}

HOOK int __poll_chk(struct pollfd *fds, nfds_t count, int timeout_ms, size_t room)
{
	if (count > room / sizeof(*fds))
		return real_libc()->__poll_chk(fds, count, timeout_ms, room);
	return poll(fds, count, timeout_ms);
}

static int call_epoll(const struct wait *wait, int timeout_ms, const sigset_t *signals)
{
	if (!signals)
		return real_libc()->epoll_wait(wait->fds->fd, wait->events, wait->room, timeout_ms);
	return real_libc()->epoll_pwait(wait->fds->fd, wait->events, wait->room, timeout_ms,
					signals);
}

static bool report_to_epoll(int fd, void *argument)
{
	struct wait *wait = argument;
	struct epoll_event event;

	if (wait->ready == wait->room || !epoll_describe(wait->fds->fd, fd, &event))
		return false;
	for (int i = 0; i < wait->kernel_ready; i++) {
		if (wait->events[i].data.u64 == event.data.u64)
			return false;
	}
	wait->events[wait->ready++] = event;
	return true;
}

HOOK int epoll_pwait(int epoll, struct epoll_event *events, int count, int timeout_ms,
		     const sigset_t *signals)
{
	struct pollfd itself = { .fd = epoll, .events = POLLIN };
	struct wait wait = {
		.call = call_epoll,
		.report = report_to_epoll,
		.fds = &itself,
		.fd_count = 1,
		.events = events,
		.room = count,
		.signals = signals,
	};

	return IPC_WAIT(1, run(&wait, timeout_ms));
}

HOOK int epoll_wait(int epoll, struct epoll_event *events, int count, int timeout_ms)
{
	return epoll_pwait(epoll, events, count, timeout_ms, NULL);
}

/* The other waits run no event loop, and leave all reporting to the kernel. */
#define PLAIN_WAIT_HOOK(name, parameters, arguments)             \
	HOOK int name parameters                                 \
	{                                                        \
		event_loop_report(NULL, NULL);                   \
		return IPC_WAIT(1, real_libc()->name arguments); \
	}

/* clang-format off */
PLAIN_WAIT_HOOK(ppoll,
	(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *signals),
	(fds, count, timeout, signals))
PLAIN_WAIT_HOOK(select,
	(int count, fd_set *in, fd_set *out, fd_set *urgent, struct timeval *timeout),
	(count, in, out, urgent, timeout))
PLAIN_WAIT_HOOK(pselect,
	(int count, fd_set *in, fd_set *out, fd_set *urgent, const struct timespec *timeout,
	 const sigset_t *signals),
	(count, in, out, urgent, timeout, signals))
PLAIN_WAIT_HOOK(epoll_pwait2,
	(int epoll, struct epoll_event *events, int count, const struct timespec *timeout,
	 const sigset_t *signals),
	(epoll, events, count, timeout, signals))
PLAIN_WAIT_HOOK(__ppoll_chk,
	(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *signals,
	 size_t room),
	(fds, count, timeout, signals, room))
/* clang-format on */
