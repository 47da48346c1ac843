/*
 * How a process uses the MAD layer of its host. For each open umad or issm device it gives the
 * agent one end of a SOCK_SEQPACKET pair, and the program gets the other. The file lasts until that
 * closes, and what arrives for it comes there, as a struct message with a umad_message for a body.
 * All else is an ordinary request, so each call has its result when it returns.
 */
#pragma once

#include "control/protocol/message.h"
#include "mgmt/mad/client.h"
#include "mgmt/mad/rmpp.h"

#define UMAD_MAX_AGENTS 32

struct umad_open {
	uint16_t is_issm;
	uint16_t rail;
};

struct umad_registration {
	uint64_t file;
	uint32_t agent; /* To unregister. */
	struct mad_registration registration; /* To register. */
};

/* One that is longer than a MAD comes with a file from shm_create() that has all of it. */
struct umad_message {
	uint64_t file;
	uint32_t agent;
	uint32_t size;
	uint32_t timeout_ms;
	uint32_t retries;
	uint32_t has_timed_out;
	struct mad_address peer;
	struct mad start;
};

/* Makes @message, a request of @type. The caller closes its descriptor, if it gets one. */
int umad_message_pack(struct message *message, uint16_t type, struct umad_message *body,
		      const void *bytes);
/* Copies out all `size` bytes of the @body of @message. Returns -EBADMSG or -ENOMEM, or 0. */
int umad_message_unpack(const struct message *message, const struct umad_message *body,
			void *bytes);
