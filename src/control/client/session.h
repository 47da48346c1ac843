/* A process's stay in a fabric, which outlasts the agent that it began with. */
#pragma once

#include <pthread.h>

#include "base/lock.h"
#include "control/client/client.h"
#include "control/settings/devices.h"
#include "control/shared/xrc_table.h"

struct rings_request {
	uint32_t peer;
	bool wants_files;
};

struct session {
	struct settings settings;
	struct membership self;
	struct devices *devices;
	uint16_t hosts[MAX_RAILS]; /* Each of their ports' entry in the directory. */
	struct process_view *view;
	size_t view_size; /* With the status table, unless that is private. */
	struct status_table *stats;
	const struct directory *directory;
	struct doorbells *doorbells;
	struct xrc_table *_Atomic xrc_table; /* NULL until session_map_xrc_table(). */

	/* What the next agent needs of us. */
	struct guarded_fd fabric_file;
	struct guarded_fd marker; /* Locked, which tells it that there are processes to wait for. */
	struct guarded_fd udp_sockets; /* See agent/fabric/udp_port.h. */

	struct lock lock; /* Over the connection, and what follows it here. */
	struct client client;
	bool owes_rings_reply; /* The agent does, to `rings_request`. */
	struct rings_request rings_request;
	_Atomic uint32_t generation; /* Of the agent that knows the connection. */
	_Atomic uint64_t lost_ns; /* When that was found dead, or 0. */
	_Atomic uint64_t spawn_ns; /* When to start the next, or NEVER if we may not. */
	atomic_bool is_orphaned; /* No agent will have this process. */

	pthread_t thread;
	bool has_thread;
	_Atomic uint32_t thread_must_exit;
	_Atomic uint32_t thread_has_left;
};

/* Starts the agent if need be. Prints the cause of a failure. */
int session_join(struct session *session, const struct settings *settings);
void session_leave(struct session *session);
/* For a forked child: closes the descriptors that it has inherited. */
void session_disown(struct session *session);

/*
 * Like client_call(), but logs a refusal, and connects again if the host has closed our socket. If
 * the agent dies, asks the next. Returns -EIO if there will be none.
 */
int session_call(struct session *session, struct message *message, size_t reply_size,
		 size_t reply_fds);

int session_map_xrc_table(struct session *session);

/* Never waits, and so is for requests whose loss only wastes something until the process ends. */
void session_tell(struct session *session, enum request_type type, const void *body, size_t size);

/*
 * Makes a request whose only content is a new UDP socket for the host's address, and leaves the
 * reply, or the reason for a failure, in @message.
 */
int session_send_socket(struct session *session, enum request_type type, struct message *message,
			size_t reply_fds);

static inline struct doorbell *session_doorbell(const struct session *session, uint32_t process)
{
	return &session->doorbells->slots[process_slot(process)];
}

static inline const struct directory_host *session_port(const struct session *session,
							uint32_t rail)
{
	return &session->directory->hosts[session->hosts[rail]];
}

/* These are about the host's first port. */

static inline const struct directory_host *session_host(const struct session *session)
{
	return &session->directory->hosts[session->self.host];
}

static inline uint16_t session_lid(const struct session *session)
{
	return directory_lid(session->directory, (uint16_t)session->self.host);
}
