/* The model of completions: which come, in what order, and with what in each field. */
#include "end.h"
#include "memory.h"

#define expect_field(end, op, field, value)                                                 \
	do {                                                                                \
		if ((uint64_t)(field) != (uint64_t)(value))                                 \
			end_fail(end, op, #field " is %llu, not %llu",                      \
				 (unsigned long long)(field), (unsigned long long)(value)); \
	} while (0)

static const enum ibv_wc_opcode completion_opcodes[] = {
	[IBV_WR_SEND] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_INV] = IBV_WC_SEND,
	[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
	[IBV_WR_ATOMIC_WRITE] = IBV_WC_ATOMIC_WRITE,
	[IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
	[IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
};

static bool is_signaled(const struct end *end, const struct operation *op)
{
	return end->e->config.signal_all || op->flags & IBV_SEND_SIGNALED;
}

static void compare_pieces(const struct end *end, const struct operation *op,
			   const struct pieces *pieces)
{
	if (!pieces_match(end->e->buf, end->memory[end->side], pieces))
		end_fail(end, op, "it has completed, and its buffer is wrong");
}

/* A completion also stands for the unsignaled requests before it, until the QP has failed. */
static void take_send(struct end *end, const struct ibv_wc *wc)
{
	const struct operation *op = &end->batches[end->side].operations[end->completed];

	for (; (uint64_t)end->completed < wc->wr_id && end->completed < end->posted; op++) {
		if (is_signaled(end, op) || end->has_failed)
			break;
		compare_pieces(end, op, &op->local);
		end->completed++;
	}
	if (end->completed == end->posted)
		end_fail(end, NULL, "request %llu is not outstanding",
			 (unsigned long long)wc->wr_id);
	expect_field(end, op, wc->wr_id, end->completed);
	end->completed++;
	if (end->has_failed || (wc->status && end->rendezvous->peer_is_killed)) {
		expect_field(end, op, wc->status,
			     end->has_failed ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR);
		end->has_failed = true;
		return;
	}
	expect_field(end, op, wc->status, IBV_WC_SUCCESS);
	expect_field(end, op, is_signaled(end, op), true);
	expect_field(end, op, wc->opcode, completion_opcodes[op->opcode]);
	if (has_result(op->opcode))
		expect_field(end, op, wc->byte_len, op->length);
	compare_pieces(end, op, &op->local);
}

static void compare_arrival(struct end *end, const struct operation *op, const struct ibv_wc *wc)
{
	bool has_imm =
		op->opcode == IBV_WR_SEND_WITH_IMM || op->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	bool invalidates = op->opcode == IBV_WR_SEND_WITH_INV;
	size_t header = payload_offset(end->e);

	expect_field(end, op, wc->status, IBV_WC_SUCCESS);
	expect_field(end, op, wc->opcode,
		     is_send(op->opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
	expect_field(end, op, wc->byte_len, header + op->length);
	expect_field(end, op, !!(wc->wc_flags & IBV_WC_WITH_IMM), has_imm);
	expect_field(end, op, !!(wc->wc_flags & IBV_WC_WITH_INV), invalidates);
	if (has_imm)
		expect_field(end, op, wc->imm_data, op->imm);
	if (invalidates)
		expect_field(end, op, wc->invalidated_rkey, end->windows[end->side].rkey);
	if (header)
		expect_field(end, op, wc->src_qp, end->e->remote.qpn);
	/* The room for the GRH may hold anything. */
	copy_pieces(end->memory[end->side], end->e->buf, &op->receive, header);
	compare_pieces(end, op, &op->receive);
}

static void take_receive(struct end *end, const struct ibv_wc *wc)
{
	const struct operation *op = &end->batches[!end->side].operations[end->received];

	for (; end->received < end->receives_posted && !takes_receive(op->opcode); op++)
		end->received++;
	if (end->received == end->receives_posted)
		end_fail(end, NULL, "a receive has completed, and none is outstanding");
	expect_field(end, op, wc->wr_id - RECEIVE_ID, end->received);
	end->received++;
	if (wc->status == IBV_WC_WR_FLUSH_ERR && end->rendezvous->peer_is_killed)
		return;
	compare_arrival(end, op, wc);
	end->arrived = end->received;
}

static bool poll_cq(struct end *end, struct ibv_cq *cq)
{
	struct ibv_wc wcs[4];
	int count = ibv_poll_cq(cq, 1 + end->round % (int)ARRAY_SIZE(wcs), wcs);

	assert_in_range(count, 0, ARRAY_SIZE(wcs));
	for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
		expect_field(end, NULL, wc->qp_num, end->e->self.qpn);
		(wc->wr_id >= RECEIVE_ID ? take_receive : take_send)(end, wc);
	}
	return count;
}

bool end_take_completions(struct end *end)
{
	bool took_any = poll_cq(end, end->e->send_cq);

	return poll_cq(end, end->e->recv_cq) || took_any;
}
