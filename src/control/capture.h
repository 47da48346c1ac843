/*
 * Capture, as its users share it. A signal can cut a write to a file short, but not a datagram. So
 * no process writes packets to the file: each sends records on the socket that REQUEST_CAPTURE
 * gives it, and the agent writes them. All have the same socket, which keeps cause before effect.
 */
#pragma once

#include "wire/frame.h"
#include "wire/pcapng.h"

/* Sent without the unused end of `frame`. */
struct capture_record {
	uint64_t time_ns;
	uint64_t origin; /* The capture_origin() of a packet that came by UDP, or else 0. */
	uint32_t interface; /* enum pcapng_interface */
	uint32_t size;
	uint8_t frame[FRAME_MAX_SIZE];
};

static inline size_t capture_record_size(const struct capture_record *record)
{
	return offsetof(struct capture_record, frame) + record->size;
}

/* These fill in a record: as frame_encode() does, and for a packet of the UDP link. */
void capture_record_frame(struct capture_record *record, const struct frame_route *route,
			  const struct packet *packet, const uint8_t *payload, uint32_t index);
void capture_record_udp(struct capture_record *record, const struct envelope *envelope,
			const uint8_t *packet, size_t size, uint64_t origin);

/* Names the process that has @qpn at the address @gid, in any fabric. It is a positive off_t. */
uint64_t capture_origin(const uint8_t gid[GID_SIZE], uint32_t qpn);

/*
 * Returns a descriptor that appends to @path, which has the pcapng header by then. With
 * @starts_anew it has nothing else. Prints the cause of a failure.
 */
int capture_file_open(const char *path, bool starts_anew);

/* Tells files apart, and is never 0. */
uint64_t capture_file_id(int fd);

/* Appends all of the bytes or none, also while other processes append. */
int capture_file_append(int fd, const void *bytes, size_t size);

/*
 * The agents of several fabrics may write to one file. Each claims the origins whose packets it
 * records as they leave, so that the others leave them out as they arrive. A claim is a lock on one
 * byte, and lasts until @fd is closed.
 */
void capture_file_claim(int fd, uint64_t origin);
bool capture_file_is_claimed(int fd, uint64_t origin);
