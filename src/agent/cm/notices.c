/* The notices that wait to be written to a process. */
#include <sys/socket.h>

#include "agent/cm/internal.h"

/* The loop then sees the end of the commands, and ends the session where that is safe. */
void session_abandon(struct cm_session *session)
{
	shutdown(session->commands.fd, SHUT_RDWR);
}

struct cm_notice session_number_notice(struct cm_session *session, const struct cm_notice *notice)
{
	struct cm_notice numbered = *notice;

	numbered.serial = ++agent_counts(session->service->agent)->last_notice;
	return numbered;
}

void session_queue(struct cm_session *session, const struct cm_notice *notice)
{
	if (!fifo_push(&session->outbox, notice, sizeof(*notice)))
		session_abandon(session);
	if (session->notices.fd >= 0 && !session->awaits_room &&
	    !list_linked(&session->unflushed_node))
		list_append(&session->service->unflushed, &session->unflushed_node);
}

void session_post(struct cm_session *session, const struct cm_notice *notice)
{
	const struct cm_notice numbered = session_number_notice(session, notice);

	session_queue(session, &numbered);
}

void session_flush(struct cm_session *session)
{
	struct loop *loop = &session->service->agent->loop;
	struct fifo *outbox = &session->outbox;
	ssize_t sent = send(session->notices.fd, fifo_front(outbox), fifo_size(outbox),
			    MSG_DONTWAIT | MSG_NOSIGNAL);
	bool awaited_room = session->awaits_room;

	list_remove(&session->unflushed_node);
	if (sent >= 0)
		fifo_drop(outbox, (size_t)sent);
	else if (errno != EAGAIN && session->notices.fd >= 0)
		fifo_clear(outbox);
	session->awaits_room = fifo_size(outbox) && session->notices.fd >= 0;
	if (awaited_room && !session->awaits_room)
		loop_unwatch(loop, &session->notices);
	if (!awaited_room && session->awaits_room && loop_watch(loop, &session->notices, EPOLLOUT))
		session_abandon(session);
}
