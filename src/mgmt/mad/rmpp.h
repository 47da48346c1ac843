/* The two ends of RMPP, which cuts a long message into MADs and acknowledges them (IBA 13.6). */
#pragma once

#include "wire/mgmt.h"

#define RMPP_VERSION 1
#define RMPP_MAX_SIZE (16U * 1024 * 1024)
/* How many segments a receiver lets a sender have under way. */
#define RMPP_WINDOW 64

enum rmpp_type {
	RMPP_DATA = 1,
	RMPP_ACK,
	RMPP_STOP,
	RMPP_ABORT,
};

enum rmpp_status {
	RMPP_NO_RESOURCES = 1,
	RMPP_TOO_SLOW = 118,
	RMPP_BAD_SEGMENT = 120,
	RMPP_BAD_TYPE = 121,
	RMPP_WINDOW_TOO_SMALL = 122,
	RMPP_SEGMENT_TOO_BIG = 123,
	RMPP_BAD_STATUS = 124,
	RMPP_BAD_VERSION = 125,
};

/* A message is its class's headers, once, and then all the data. */
struct rmpp_sender {
	const uint8_t *message;
	size_t size;
	size_t header_size;
	uint32_t count; /* Of segments, which are numbered from 1. */
	uint32_t last_sent;
	uint32_t last_acked;
	uint32_t last_allowed;
};

/* All zeroes awaits the first segment. The caller frees `message`. */
struct rmpp_receiver {
	uint8_t *message;
	size_t size;
	size_t capacity;
	uint32_t last_received;
	uint32_t last_allowed;
	bool is_complete;
};

void rmpp_sender_init(struct rmpp_sender *sender, const uint8_t *message, size_t size,
		      size_t header_size);
/* Returns false if the window is closed, or everything has been sent. */
bool rmpp_next_segment(struct rmpp_sender *sender, struct mad *segment);
/* Returns 0, or the enum rmpp_status to abort with. */
uint8_t rmpp_take_ack(struct rmpp_sender *sender, const struct rmpp_header *ack);

/* The same. Sets *@wants_ack if one is due. */
uint8_t rmpp_take_segment(struct rmpp_receiver *receiver, const struct mad *segment,
			  size_t header_size, bool *wants_ack);

/* Makes an ACK, a STOP or an ABORT that goes back to the sender of @received. */
struct mad rmpp_reply(const struct mad *received, size_t header_size, struct rmpp_header header);
