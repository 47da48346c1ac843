/* A connection to a fabric's agent. One thread at a time may use it. */
#pragma once

#include "control/protocol/message.h"

/* How long a client waits for the agent to start or to answer. */
#define AGENT_PATIENCE_S 30
/* How many agents may die under a client that is joining. */
#define AGENT_ATTEMPTS 10

struct client {
	struct guarded_fd socket;
};

/*
 * Connects to the agent if one is running, or else returns -ENOENT in silence. Prints the cause of
 * any other failure.
 */
int client_connect(struct client *client, const struct settings *settings);

/* The same, but starts an agent if none is running, or one with tighter limits than ours. */
int client_connect_or_start(struct client *client, const struct settings *settings);

void client_close(struct client *client);

/*
 * Sends @message, and replaces it with the reply, which must have @reply_size bytes and @reply_fds
 * descriptors; the caller then owns those. If the agent refuses, returns its errno and leaves its
 * reason in the body as a string. Returns -ENOTCONN, and closes the connection, if that is lost.
 * Asks again for as long as the agent says -EINPROGRESS.
 */
int client_call(struct client *client, struct message *message, size_t reply_size,
		size_t reply_fds);

/* The halves of one such call. The second returns -ETIME if no reply has come by @deadline_ns. */
int client_send_request(struct client *client, struct message *message);
int client_take_reply(struct client *client, struct message *message, size_t reply_size,
		      size_t reply_fds, uint64_t deadline_ns);

/* Sends a request that gets no reply, unless the socket is full or lost. */
void client_tell(struct client *client, struct message *message);
