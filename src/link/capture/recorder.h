/*
 * Hands the process's records under --pcap to the agent. No failure here reaches the program: it
 * ends the capture with a warning. One thread at a time may record.
 */
#pragma once

#include "control/client/session.h"
#include "link/udp_frame.h"
#include "wire/frame.h"

/* Returns false, having said why, if there is to be no capture. */
bool recorder_start(struct session *session);
void recorder_stop(void);
/* For a forked child. */
void recorder_disown(void);

/* A datagram's own GRH, which is in its payload, takes the place of the one in @route. */
void recorder_add_packet(struct frame_route route, struct packet packet, const uint8_t *payload);
/* @origin is as in struct capture_record. */
void recorder_add_frame(const struct udp_frame *frame, uint64_t origin);
