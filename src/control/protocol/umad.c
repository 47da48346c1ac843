#include "control/protocol/umad.h"

#include <string.h>

#include "base/shm.h"

int umad_message_pack(struct message *message, uint16_t type, struct umad_message *body,
		      const void *bytes)
{
	void *shared;
	int fd;

	memcpy(&body->start, bytes, min_u32(body->size, MAD_SIZE));
	message_init(message, type, body, sizeof(*body));
	if (body->size <= MAD_SIZE)
		return 0;
	fd = shm_create("verbena-mad", body->size);
	if (fd < 0)
		return fd;
	shared = shm_map(fd, body->size, true);
	if (!shared) {
		sys_close(fd);
		return -ENOMEM;
	}
	memcpy(shared, bytes, body->size);
	pages_free(shared, body->size);
	message_add_fd(message, fd);
	return 0;
}

int umad_message_unpack(const struct message *message, const struct umad_message *body, void *bytes)
{
	const void *shared;

	if (message->fd_count != (body->size > MAD_SIZE))
		return -EBADMSG;
	if (!message->fd_count) {
		memcpy(bytes, &body->start, body->size);
		return 0;
	}
	shared = shm_map(message->fds[0], body->size, false);
	if (!shared)
		return -ENOMEM;
	memcpy(bytes, shared, body->size);
	pages_free(shared, body->size);
	return 0;
}
