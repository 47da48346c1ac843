/* A process's stay in a fabric. One thread at a time may use it. */
#pragma once

#include "control/client.h"

struct session {
	struct settings settings;
	struct client client;
	struct membership self;
	struct process_view *view;
	size_t view_size; /* With the status table, unless that is private. */
	struct status_table *stats;
	const struct directory *directory;
	struct doorbells *doorbells;
};

/* Starts the agent if need be. Prints the cause of a failure. */
int session_join(struct session *session, const struct settings *settings);
void session_leave(struct session *session);

/*
 * Like client_call(), but logs a refusal, and connects again if the host has closed our socket.
 * Returns -EIO if the agent has gone.
 */
int session_call(struct session *session, struct message *message, size_t reply_size,
		 size_t reply_fds);

/*
 * Makes a request whose only content is a new UDP socket for the host's address, and leaves the
 * reply, or the reason for a failure, in @message.
 */
int session_offer_socket(struct session *session, enum request_type type, struct message *message,
			 size_t reply_fds);

static inline struct doorbell *session_doorbell(const struct session *session, uint32_t process)
{
	return &session->doorbells->slots[process_slot(process)];
}

static inline const struct directory_host *session_host(const struct session *session)
{
	return &session->directory->hosts[session->self.host];
}

static inline uint16_t session_lid(const struct session *session)
{
	return directory_lid(session->directory, (uint16_t)session->self.host);
}

static inline uint64_t session_guid(const struct session *session)
{
	return session_host(session)->guid;
}
