/*
 * Send requests: where each was posted, and whether its buffer stays as it was. All under the
 * engine's lock.
 *
 * A request is settled, which compares its buffer, at the last moment before the program could
 * learn that it has finished: when any completion is about to be polled, or the adapter is about to
 * write to the program's memory. So a program that takes a reply as proof is never accused.
 */
#pragma once

#include "device/inspect/inspect.h"
#include "transport/queues.h"

void buffers_send_posted(const struct qp_info *qp);
void buffers_packet_received(const struct qp_info *qp);
void buffers_send_succeeded(struct object *qp);
void buffers_send_failed(const struct qp_info *qp);
void buffers_before_write(uint64_t address, size_t length);
void buffers_settle(void);
/* Compares the buffer of a request that has been settled, and is still in its queue. */
void buffers_verify_again(const struct qp_info *qp, uint32_t index);
void buffers_forget(const struct qp_info *qp);

/* Where request @index was posted. */
uint16_t buffers_origin(const struct qp_info *qp, uint32_t index);

/* Says in @report what request @index is, and where it was posted. */
void buffers_describe(struct report *report, const struct qp_info *qp, uint32_t index);

static inline bool opcode_writes(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static inline bool opcode_is_send(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ||
	       opcode == IBV_WR_SEND_WITH_INV;
}

static inline bool opcode_sends_data(enum ibv_wr_opcode opcode)
{
	return opcode_writes(opcode) || opcode_is_send(opcode);
}

const char *wr_opcode_name(enum ibv_wr_opcode opcode);

void buffers_start(void);
