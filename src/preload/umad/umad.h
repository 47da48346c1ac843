/* The devices that the stock libibumad opens, as <rdma/ib_user_mad.h> describes them. */
#pragma once

#include "control/protocol/umad.h"
#include "control/settings/identity.h"

struct umad_file {
	struct guarded_fd fd; /* The program closes it. */
	uint64_t id;
	struct engine *engine;
	pid_t pid; /* Of the process whose engine that is. */
	uint8_t rail;
	bool is_issm;
	bool has_pkey_index; /* In its headers. */
	bool has_registered;
	bool is_orphaned; /* The agent has gone. */
};

/* umad.c */

/* Returns a descriptor or a negative errno. @index counts the ports of all devices. */
int umad_file_open(uint32_t index, bool is_issm, int flags);

/* io.c. These are called under the files' lock, and return a count or a negative errno. */

/* Like session_call(). The caller keeps the request's descriptors. */
int umad_file_call(struct umad_file *file, struct message *message, size_t reply_size);

/* Does not wait. Returns -ECONNRESET if the agent has gone. */
long umad_file_read(struct umad_file *file, void *buffer, size_t size);
long umad_file_write(struct umad_file *file, const void *buffer, size_t size);
long umad_file_ioctl(struct umad_file *file, unsigned long request, void *argument);
