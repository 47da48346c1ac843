/*
 * Send requests: where each was posted, and whether its buffer stays as it was. All under the
 * engine's lock.
 *
 * A request is settled, which compares its buffer, at the last moment before the program could
 * learn that it has finished: when any completion is about to be polled, or the adapter is about to
 * write to the program's memory. So a program that takes a reply as proof is never accused.
 */
#pragma once

#include "device/queues/qp.h"

void buffers_send_posted(struct qp *qp);
void buffers_packet_received(struct qp *qp);
void buffers_send_completed(struct qp *qp, bool has_failed);
void buffers_before_write(uint64_t address, size_t length);
void buffers_settle(void);
void buffers_forget(struct qp *qp);

/* Where request @index was posted. */
uint16_t buffers_origin(const struct qp *qp, uint32_t index);

/* Says in @report what request @index is, and where it was posted. */
void buffers_describe(struct report *report, const struct qp *qp, uint32_t index);

void buffers_start(void);
