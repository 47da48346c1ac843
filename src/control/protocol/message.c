#include "control/protocol/message.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

union fd_buffer {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(MESSAGE_MAX_FDS * sizeof(int))];
};

void message_init(struct message *message, uint16_t type, const void *body, size_t size)
{
	message->header = (struct message_header){ .version = PROTOCOL_VERSION, .type = type };
	message->fd_count = 0;
	message_set_body(message, body, size);
}

void message_set_body(struct message *message, const void *body, size_t size)
{
	assert(size <= MESSAGE_MAX_BODY);
	if (size)
		memcpy(message->body, body, size);
	message->size = size;
}

void message_add_fd(struct message *message, int fd)
{
	assert(message->fd_count < MESSAGE_MAX_FDS);
	message->fds[message->fd_count++] = fd;
}

void message_close_fds(struct message *message)
{
	while (message->fd_count)
		sys_close(message->fds[--message->fd_count]);
}

int message_send(int socket, const struct message *message)
{
	struct iovec parts[] = {
		{ (void *)&message->header, sizeof(message->header) },
		{ (void *)message->body, message->size },
	};
	struct msghdr envelope = { .msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts) };
	size_t fd_bytes = message->fd_count * sizeof(int);
	union fd_buffer fds = { .bytes = { 0 } };
	long sent;

	if (fd_bytes) {
		fds.header.cmsg_len = CMSG_LEN(fd_bytes);
		fds.header.cmsg_level = SOL_SOCKET;
		fds.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&fds.header), message->fds, fd_bytes);
		envelope.msg_control = &fds;
		envelope.msg_controllen = CMSG_SPACE(fd_bytes);
	}
	sent = sys_call(sendmsg, socket, &envelope, MSG_DONTWAIT | MSG_NOSIGNAL);
	return sent < 0 ? (int)sent : 0;
}

static int receive(int socket, struct message *message, int flags)
{
	struct iovec parts[] = {
		{ &message->header, sizeof(message->header) },
		{ message->body, sizeof(message->body) },
	};
	union fd_buffer fds = { .bytes = { 0 } };
	struct msghdr envelope = {
		.msg_iov = parts,
		.msg_iovlen = ARRAY_SIZE(parts),
		.msg_control = &fds,
		.msg_controllen = CMSG_LEN(sizeof(message->fds)),
	};
	long size = sys_call(recvmsg, socket, &envelope, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	int error = 0;

	message->fd_count = 0;
	if (size < 0)
		return (int)size;
	if (fds.header.cmsg_level == SOL_SOCKET && fds.header.cmsg_type == SCM_RIGHTS) {
		message->fd_count = (fds.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(message->fds, CMSG_DATA(&fds.header), message->fd_count * sizeof(int));
	}

	if (size == 0)
		error = -ECONNRESET;
	else if ((size_t)size < sizeof(message->header) || envelope.msg_flags & MSG_TRUNC)
		error = -EBADMSG;
	else if (envelope.msg_flags & MSG_CTRUNC)
		error = -EMFILE;
	if (error)
		message_close_fds(message);
	else
		message->size = (size_t)size - sizeof(message->header);
	return error;
}

int message_receive(int socket, struct message *message)
{
	return receive(socket, message, 0);
}

int message_peek(int socket, struct message *message)
{
	return receive(socket, message, MSG_PEEK);
}

void agent_address(struct sockaddr_un *address, const char *path, int directory_fd)
{
	const size_t room = sizeof(address->sun_path);

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if ((size_t)snprintf(address->sun_path, room, "%s/" AGENT_SOCKET, path) >= room)
		snprintf(address->sun_path, room, "/proc/self/fd/%d/" AGENT_SOCKET, directory_fd);
}
