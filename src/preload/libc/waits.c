/* The calls in which an event loop waits: see device/progress/event_loop.h. */
#include "check/races/ipc.h"
#include "device/progress/event_loop.h"
#include "preload/libc/libc.h"

/* Looks with no timeout first, so that only a wait which would block gives up the engine. */
#define WAIT(timeout_ms, call)                                                                     \
	__extension__({                                                                            \
		int wanted_ms = (timeout_ms), ready = 0;                                           \
                                                                                                   \
		if (event_loop_turn() && wanted_ms) {                                              \
			(timeout_ms) = 0;                                                          \
			for (unsigned int looks = 1; !(ready = (call)) && event_loop_spin(looks);) \
				looks++;                                                           \
			(timeout_ms) = wanted_ms;                                                  \
		}                                                                                  \
		IPC_WAIT(1, ready ? ready : (call));                                               \
	})

HOOK int poll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
	return WAIT(timeout_ms, real_libc()->poll(fds, count, timeout_ms));
}

HOOK int __poll_chk(struct pollfd *fds, nfds_t count, int timeout_ms, size_t room)
{
	return WAIT(timeout_ms, real_libc()->__poll_chk(fds, count, timeout_ms, room));
}

HOOK int epoll_wait(int epoll, struct epoll_event *events, int count, int timeout_ms)
{
	return WAIT(timeout_ms, real_libc()->epoll_wait(epoll, events, count, timeout_ms));
}

HOOK int epoll_pwait(int epoll, struct epoll_event *events, int count, int timeout_ms,
		     const sigset_t *signals)
{
	return WAIT(timeout_ms,
		    real_libc()->epoll_pwait(epoll, events, count, timeout_ms, signals));
}
