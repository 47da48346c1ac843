#include "mgmt/mad/rmpp.h"

#include <stdlib.h>
#include <string.h>

/* A payload length counts the class's own header in each segment, as well as the data. */
#define PAYLOAD_SIZE (MAD_SIZE - RMPP_PAYLOAD_OFFSET)
#define NO_RESPONSE_TIME 0x1f

void rmpp_sender_init(struct rmpp_sender *sender, const uint8_t *message, size_t size,
		      size_t header_size)
{
	size_t room = MAD_SIZE - header_size;

	*sender = (struct rmpp_sender){
		.message = message,
		.size = size,
		.header_size = header_size,
		.count = max_u32(1, (uint32_t)((size - header_size + room - 1) / room)),
		.last_allowed = 1,
	};
}

bool rmpp_next_segment(struct rmpp_sender *sender, struct mad *segment)
{
	size_t room = MAD_SIZE - sender->header_size;
	size_t offset = sender->header_size + sender->last_sent * room;
	uint32_t padding = (uint32_t)(sender->header_size + sender->count * room - sender->size);
	struct rmpp_header header = {
		.version = RMPP_VERSION,
		.type = RMPP_DATA,
		.response_time = NO_RESPONSE_TIME,
		.is_active = true,
		.segment = sender->last_sent + 1,
	};

	if (header.segment > min_u32(sender->count, sender->last_allowed))
		return false;
	sender->last_sent++;
	header.is_first = header.segment == 1;
	header.is_last = header.segment == sender->count;
	if (header.is_first || header.is_last)
		header.length_or_window =
			(header.is_first ? sender->count : 1) * PAYLOAD_SIZE - padding;
	*segment = (struct mad){ 0 };
	memcpy(segment->bytes, sender->message, sender->header_size);
	memcpy(segment->bytes + sender->header_size, sender->message + offset,
	       min_u64(room, sender->size - offset));
	rmpp_header_encode(&header, segment->bytes + MAD_HEADER_SIZE);
	return true;
}

uint8_t rmpp_take_ack(struct rmpp_sender *sender, const struct rmpp_header *ack)
{
	if (ack->status)
		return RMPP_BAD_STATUS;
	if (ack->length_or_window < ack->segment)
		return RMPP_WINDOW_TOO_SMALL;
	if (ack->segment > min_u32(sender->count, sender->last_allowed))
		return RMPP_SEGMENT_TOO_BIG;
	if (ack->segment >= sender->last_acked && ack->length_or_window >= sender->last_allowed) {
		sender->last_acked = ack->segment;
		sender->last_sent = max_u32(sender->last_sent, ack->segment);
		sender->last_allowed = ack->length_or_window;
	}
	return 0;
}

static bool append(struct rmpp_receiver *receiver, const uint8_t *bytes, size_t size)
{
	if (receiver->size + size > RMPP_MAX_SIZE)
		return false;
	if (receiver->size + size > receiver->capacity) {
		size_t capacity = max_u64(2 * receiver->capacity, MAD_SIZE);
		uint8_t *larger = realloc(receiver->message, capacity);

		if (!larger)
			return false;
		receiver->message = larger;
		receiver->capacity = capacity;
	}
	memcpy(receiver->message + receiver->size, bytes, size);
	receiver->size += size;
	return true;
}

/* Segments cannot overtake each other here, so one that comes early follows a lost one. */
uint8_t rmpp_take_segment(struct rmpp_receiver *receiver, const struct mad *segment,
			  size_t header_size, bool *wants_ack)
{
	const struct rmpp_header header = rmpp_header_decode(segment->bytes + MAD_HEADER_SIZE);
	size_t start = header.is_first ? 0 : header_size;
	uint64_t end = MAD_SIZE;

	if (header.status)
		return RMPP_BAD_STATUS;
	if (header.is_first != (header.segment == 1))
		return RMPP_BAD_SEGMENT;
	*wants_ack = receiver->is_complete || header.segment <= receiver->last_received;
	if (*wants_ack || header.segment != receiver->last_received + 1)
		return 0;
	/* As on Linux, a length that makes no sense stands for a full segment. */
	if (header.is_last && header.length_or_window <= PAYLOAD_SIZE)
		end = max_u64(RMPP_PAYLOAD_OFFSET + header.length_or_window, header_size);
	if (!append(receiver, segment->bytes + start, end - start))
		return RMPP_NO_RESOURCES;
	receiver->last_received++;
	receiver->is_complete = header.is_last;
	*wants_ack = header.is_last || receiver->last_received >= receiver->last_allowed;
	if (receiver->last_received >= receiver->last_allowed)
		receiver->last_allowed = receiver->last_received + RMPP_WINDOW;
	return 0;
}

struct mad rmpp_reply(const struct mad *received, size_t header_size, struct rmpp_header header)
{
	struct mad reply = { 0 };

	memcpy(reply.bytes, received->bytes, header_size);
	reply.bytes[MAD_METHOD_OFFSET] ^= METHOD_RESPONSE;
	header.version = RMPP_VERSION;
	header.response_time = NO_RESPONSE_TIME;
	header.is_active = true;
	rmpp_header_encode(&header, reply.bytes + MAD_HEADER_SIZE);
	return reply;
}
