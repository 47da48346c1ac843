#include "control/client/ring_request.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/shm.h"
#include "control/client/rejoin.h"

/* An agent that has a core answers in well under a millisecond. */
#define PATIENCE_NS (100 * NS_PER_MS)

static void confirm(struct session *session, uint32_t peer)
{
	struct message message;

	message_init(&message, REQUEST_RINGS_TAKEN, &peer, sizeof(peer));
	client_tell(&session->client, &message);
}

static int send_request(struct session *session, uint32_t peer, bool wants_files)
{
	struct message message;
	int error;

	wants_files |= guarded_fd_get(&session->fabric_file) < 0;
	message_init(&message, wants_files ? REQUEST_RINGS_WITH_FILES : REQUEST_RINGS, &peer,
		     sizeof(peer));
	error = client_send_request(&session->client, &message);
	session->owes_rings_reply = !error;
	session->rings_request = (struct rings_request){ peer, wants_files };
	return error ? -EAGAIN : 0;
}

static int map_rings(const struct ring_setup *setup, int rings_fd, int view_fd,
		     struct mapped_rings *rings)
{
	*rings = (struct mapped_rings){
		.peer = setup->peer,
		.host = setup->host,
		.memory = shm_map_at(rings_fd, setup->rings.offset, RINGS_MAPPED_SIZE, true),
		.view = shm_map_at(view_fd, setup->view.offset, sizeof(*rings->view), false),
		.has_lanes = setup->rings.size >= LINK_FILE_SIZE,
	};
	if (rings->memory && rings->view)
		return 0;
	pages_free(rings->memory, RINGS_MAPPED_SIZE);
	pages_free(rings->view, sizeof(*rings->view));
	return log_fail(-ENOMEM, "no memory to map the rings to another process");
}

/* Returns -EINPROGRESS if it has had to ask again. */
static int take_reply(struct session *session, uint64_t deadline_ns, struct mapped_rings *rings)
{
	bool has_files = session->rings_request.wants_files;
	int fabric_file = guarded_fd_get(&session->fabric_file);
	struct ring_setup setup;
	struct message message;
	int error = client_take_reply(&session->client, &message, sizeof(setup), has_files ? 2 : 0,
				      deadline_ns);

	if (error == -ETIME)
		return -EAGAIN;
	session->owes_rings_reply = false;
	if (error && error != -ENOENT && message.body[0])
		log_reason("%s", message.body);
	if (error)
		return error == -ENOTCONN ? -EAGAIN : error;
	memcpy(&setup, message.body, sizeof(setup));
	if (!has_files && (!setup.is_in_fabric_file || fabric_file < 0))
		return send_request(session, setup.peer, true) ?: -EINPROGRESS;
	error = map_rings(&setup, has_files ? message.fds[0] : fabric_file,
			  has_files ? message.fds[1] : fabric_file, rings);
	message_close_fds(&message);
	return error;
}

/* Takes the answer to the request that is out or, if there is none, to a new one for @peer. */
static int fetch_rings(struct session *session, uint32_t peer, uint64_t deadline_ns,
		       struct mapped_rings *rings)
{
	int error = session->owes_rings_reply ? 0 : send_request(session, peer, false);

	return error ? error : take_reply(session, deadline_ns, rings);
}

static bool has_pending_rings(const struct session *session)
{
	return session->directory->pending_rings[process_slot(session->self.process)];
}

static int request_rings(struct session *session, uint32_t peer, rings_taker *take, void *context)
{
	uint64_t deadline_ns = session->owes_rings_reply ? 0 : clock_now_ns() + PATIENCE_NS;

	for (;;) {
		struct mapped_rings rings;
		int error;

		if (!session->owes_rings_reply && !peer && !has_pending_rings(session))
			return 0;
		error = fetch_rings(session, peer, deadline_ns, &rings);
		if (!error)
			error = take(context, &rings);
		if (!error)
			confirm(session, rings.peer);
		if (!error && rings.peer == peer)
			return 0;
		/* An old answer that nothing is pending may no longer hold. */
		if (error == -ENOENT && session->rings_request.peer == peer &&
		    (peer || deadline_ns))
			return peer ? error : 0;
		if (error && error != -ENOENT && error != -EINPROGRESS)
			return error;
		if (!deadline_ns)
			deadline_ns = clock_now_ns() + PATIENCE_NS;
	}
}

int session_request_rings(struct session *session, uint32_t peer, rings_taker *take, void *context)
{
	int error;

	if (!peer && !has_pending_rings(session))
		return 0;
	if (!lock_grab(&session->lock))
		return -EAGAIN;
	error = session_connect(session);
	if (!error)
		error = request_rings(session, peer, take, context);
	lock_release(&session->lock);
	return error;
}
