#include "transport/queues.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"

void send_queue_init(struct send_queue *queue, uint32_t depth, uint32_t max_sge,
		     uint32_t max_inline)
{
	/* There is always room for one entry, and so for the operand of an atomic write. */
	size_t tail = max_u64(max_u32(max_sge, 1) * sizeof(struct ibv_sge), max_inline);

	*queue = (struct send_queue){
		.stride = (uint32_t)align_up(sizeof(struct send_wqe) + tail, sizeof(uint64_t)),
		.mask = round_up_pow2(depth) - 1,
		.depth = depth,
	};
}

void recv_queue_init(struct recv_queue *queue, uint32_t depth, uint32_t max_sge, uint32_t pd)
{
	*queue = (struct recv_queue){
		.stride = (uint32_t)(sizeof(struct recv_wqe) + max_sge * sizeof(struct ibv_sge)),
		.mask = round_up_pow2(depth) - 1,
		.depth = depth,
		.max_sge = max_sge,
		.pd = pd,
	};
}

int recv_queue_refuse(const struct recv_queue *queue, const struct ibv_recv_wr *wr)
{
	if ((uint32_t)wr->num_sge > queue->max_sge)
		return log_refusal(-EINVAL, RULE_WR_SGE_COUNT,
				   "a receive has num_sge %d, but its queue was made for %u",
				   wr->num_sge, queue->max_sge);
	return log_refusal(-ENOMEM, RULE_RQ_FULL,
			   "a receive queue of depth %u is full: %u requests wait for a message, "
			   "and the rest for their completions to be polled",
			   queue->depth, queue->posted - queue->taken);
}

void recv_queue_move(struct recv_queue *to, const struct recv_queue *from)
{
	to->limit = from->limit;
	to->freed = from->freed;
	to->taken = from->taken;
	to->posted = from->posted;
	for (uint32_t i = from->taken; i != from->posted; i++)
		memcpy(recv_queue_at(to, i), recv_queue_at(from, i), from->stride);
}
