#include "device/lookout.h"

#include <string.h>
#include <sys/epoll.h>

#include "base/guest_thread.h"
#include "base/log.h"

static int set_events(struct lookout *lookout, int operation, uint32_t events)
{
	struct epoll_event event = { .events = events | EPOLLONESHOT };

	atomic_store(&lookout->events, events);
	return (int)sys_call(epoll_ctl, lookout->epoll.fd, operation, lookout->socket, &event);
}

void lookout_post(struct lookout *lookout, bool wants_room)
{
	uint32_t events = EPOLLIN | (wants_room ? EPOLLOUT : 0);

	/*
	 * A sleeper sets the bell, fences, and comes here. The lookout clears `events` and then
	 * reads the bell. So either it is posted again, or it rings.
	 */
	if (atomic_load(&lookout->session->view->bell) != BELL_SILENT &&
	    atomic_load(&lookout->events) != events)
		set_events(lookout, EPOLL_CTL_MOD, events);
}

static void *run(void *argument)
{
	struct lookout *lookout = argument;
	const struct session *session = lookout->session;

	for (;;) {
		struct epoll_event event;
		long count = sys_call(epoll_pwait, guarded_fd_get(&lookout->epoll), &event, 1, -1,
				      NULL, 0L);
		uint32_t bell;

		if (atomic_load(&lookout->must_exit) || (count < 0 && count != -EINTR))
			return NULL;
		atomic_store(&lookout->events, 0);
		bell = atomic_load(&session->view->bell);
		if (bell != BELL_SILENT)
			doorbell_ring(session_doorbell(session, session->self.process),
				      bell_sleeper(bell));
	}
}

int lookout_start(struct lookout *lookout, const struct session *session, int socket)
{
	int fd = sys_above_stdio((int)sys_call(epoll_create1, EPOLL_CLOEXEC));
	int error = fd;

	*lookout = (struct lookout){ .session = session, .socket = socket };
	if (fd >= 0) {
		guarded_fd_adopt(&lookout->epoll, fd);
		error = set_events(lookout, EPOLL_CTL_ADD, EPOLLIN);
	}
	if (!error)
		error = -guest_thread_create(&lookout->thread, run, lookout);
	if (error) {
		sys_close(fd);
		return log_fail(error, "cannot start the RoCE link's thread: %s", strerror(-error));
	}
	return 0;
}

bool lookout_stop(struct lookout *lookout)
{
	atomic_store(&lookout->must_exit, true);
	/* A socket soon has room, so this ends the wait. */
	if (set_events(lookout, EPOLL_CTL_MOD, EPOLLOUT)) {
		pthread_detach(lookout->thread);
		return false;
	}
	pthread_join(lookout->thread, NULL);
	return true;
}
