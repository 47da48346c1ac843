#include "link/udp/wakeup_thread.h"

#include <string.h>
#include <sys/epoll.h>

#include "base/guest_thread.h"
#include "base/log.h"
#include "base/shm.h"

struct wakeup_thread {
	const struct session *session;
	struct guarded_fd epoll;
	int socket;
	int other; /* See wakeup_thread_watch(), or -1. */
	_Atomic uint32_t events; /* What it waits for, or 0 if it is not armed. */
	_Atomic bool must_exit;
	_Atomic bool is_ringing; /* It is using the session, which must stay meanwhile. */
	pthread_t id;
};

/* The kernel knows the socket by its file too, and refuses the number if that is another's now. */
static int set_events(struct wakeup_thread *thread, int operation, uint32_t events)
{
	struct epoll_event event = { .events = events | EPOLLONESHOT };
	int epoll = guarded_fd_get(&thread->epoll);

	atomic_store(&thread->events, events);
	if (thread->other >= 0)
		sys_call(epoll_ctl, epoll, operation, thread->other,
			 &(struct epoll_event){ .events = EPOLLIN | EPOLLONESHOT });
	return (int)sys_call(epoll_ctl, epoll, operation, thread->socket, &event);
}

void wakeup_thread_watch(struct wakeup_thread *thread, int fd)
{
	thread->other = fd;
	sys_call(epoll_ctl, guarded_fd_get(&thread->epoll), EPOLL_CTL_ADD, fd,
		 &(struct epoll_event){ .events = EPOLLIN | EPOLLONESHOT });
}

bool wakeup_thread_arm(struct wakeup_thread *thread, bool wants_room)
{
	uint32_t events = EPOLLIN | (wants_room ? EPOLLOUT : 0);

	/*
	 * A sleeper sets the bell, fences, and comes here. The thread clears `events` and then
	 * reads the bell. So either it is armed again, or it rings.
	 */
	return !(atomic_load(&thread->session->view->bell) & BELL_IS_SET) ||
	       atomic_load(&thread->events) == events || !set_events(thread, EPOLL_CTL_MOD, events);
}

static void ring(struct wakeup_thread *thread)
{
	const struct session *session = thread->session;
	uint32_t bell;

	atomic_store(&thread->events, 0);
	bell = atomic_load(&session->view->bell);
	if (bell & BELL_IS_SET)
		doorbell_ring(session_doorbell(session, session->self.process), bell_sleeper(bell));
}

static void *run(void *argument)
{
	struct wakeup_thread *thread = argument;
	bool goes_on;

	do {
		struct epoll_event event;
		long count = sys_call(epoll_pwait, guarded_fd_get(&thread->epoll), &event, 1, -1,
				      NULL, 0L);

		/* Also after an error, so that a sleeper comes to see what has happened. */
		atomic_store(&thread->is_ringing, true);
		goes_on = !atomic_load(&thread->must_exit);
		if (goes_on)
			ring(thread);
		atomic_store(&thread->is_ringing, false);
		goes_on = goes_on && (count >= 0 || count == -EINTR);
	} while (goes_on);
	return NULL;
}

int wakeup_thread_start(const struct session *session, int socket, struct wakeup_thread **started)
{
	struct wakeup_thread *thread = pages_alloc(sizeof(*thread));
	int fd = thread ? sys_above_stdio((int)sys_call(epoll_create1, EPOLL_CLOEXEC)) : -ENOMEM;
	int error = fd;

	if (fd >= 0) {
		*thread =
			(struct wakeup_thread){ .session = session, .socket = socket, .other = -1 };
		guarded_fd_adopt(&thread->epoll, fd);
		error = set_events(thread, EPOLL_CTL_ADD, EPOLLIN);
	}
	if (!error)
		error = -guest_thread_create(&thread->id, run, thread);
	if (error) {
		sys_close(fd);
		pages_free(thread, sizeof(*thread));
		return log_fail(error, "cannot start the RoCE link's thread: %s", strerror(-error));
	}
	*started = thread;
	return 0;
}

void wakeup_thread_stop(struct wakeup_thread *thread, const struct guarded_fd *socket)
{
	atomic_store(&thread->must_exit, true);
	/* A socket soon has room, so this ends the wait. */
	if (guarded_fd_get(socket) >= 0 && !set_events(thread, EPOLL_CTL_MOD, EPOLLOUT)) {
		pthread_join(thread->id, NULL);
		guarded_fd_close(&thread->epoll);
		pages_free(thread, sizeof(*thread));
		return;
	}
	while (atomic_load(&thread->is_ringing))
		sys_call(sched_yield, 0);
	pthread_detach(thread->id);
	sys_close(guarded_fd_get(&thread->epoll));
}

void wakeup_thread_disown(struct wakeup_thread *thread)
{
	guarded_fd_close(&thread->epoll);
}
