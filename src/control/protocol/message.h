/* One message of the agent's protocol, and its passage through a socket. Neither call blocks. */
#pragma once

#include <sys/un.h>

#include "control/protocol/protocol.h"

struct message {
	struct message_header header;
	_Alignas(8) char body[MESSAGE_MAX_BODY];
	size_t size; /* Of the body. */
	int fds[MESSAGE_MAX_FDS];
	size_t fd_count;
};

/* Leaves the message with no descriptor, and with @size bytes of @body. */
void message_init(struct message *message, uint16_t type, const void *body, size_t size);
void message_set_body(struct message *message, const void *body, size_t size);
void message_add_fd(struct message *message, int fd);
void message_close_fds(struct message *message);

/* What -ETOOMANYREFS from message_send() means. */
#define TOO_MANY_IN_FLIGHT \
	"this user has more descriptors in flight on Unix sockets than `ulimit -n` allows"

/* The sender keeps its descriptors. */
int message_send(int socket, const struct message *message);

/*
 * On success the caller owns the descriptors. Fails with -ECONNRESET at the end of the stream,
 * -EBADMSG for a malformed message and -EMFILE if there was no room for its descriptors.
 */
int message_receive(int socket, struct message *message);
/* The same, but leaves the message in the socket, and gives copies of its descriptors. */
int message_peek(int socket, struct message *message);

/* The agent's address in the open directory @directory_fd, whose @path may be of any length. */
void agent_address(struct sockaddr_un *address, const char *path, int directory_fd);
