/* Ends send requests, in order, and the QP itself when it fails. */
#include "transport/internal.h"

#define SEGMENTED(name, suffix)                                   \
	.first = OP_##name##_FIRST, .middle = OP_##name##_MIDDLE, \
	.last = OP_##name##_LAST##suffix, .only = OP_##name##_ONLY##suffix

const struct request_kind request_kinds[] = {
	[IBV_WR_SEND] = { IBV_WC_SEND, SEGMENTED(SEND, ) },
	[IBV_WR_SEND_WITH_IMM] = { IBV_WC_SEND, SEGMENTED(SEND, _IMM) },
	[IBV_WR_SEND_WITH_INV] = { IBV_WC_SEND, SEGMENTED(SEND, _INVALIDATE) },
	[IBV_WR_RDMA_WRITE] = { IBV_WC_RDMA_WRITE, SEGMENTED(WRITE, ) },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { IBV_WC_RDMA_WRITE, SEGMENTED(WRITE, _IMM) },
	[IBV_WR_RDMA_READ] = { IBV_WC_RDMA_READ, .only = OP_READ_REQUEST, .wants_reply = true },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { IBV_WC_COMP_SWAP, .only = OP_COMPARE_SWAP,
					.wants_reply = true },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { IBV_WC_FETCH_ADD, .only = OP_FETCH_ADD,
					  .wants_reply = true },
	[IBV_WR_ATOMIC_WRITE] = { IBV_WC_ATOMIC_WRITE, .only = OP_ATOMIC_WRITE,
				  .wants_reply = true },
	[IBV_WR_LOCAL_INV] = { IBV_WC_LOCAL_INV, .is_local = true },
	[IBV_WR_BIND_MW] = { IBV_WC_BIND_MW, .is_local = true },
};

static void complete_oldest(struct transport *transport, enum ibv_wc_status status)
{
	uint32_t index = transport->sq.done++;
	const struct send_wqe *wqe = send_queue_at(&transport->sq, index);

	if (status || wqe->flags & IBV_SEND_SIGNALED) {
		const struct ibv_wc wc = {
			.wr_id = wqe->wr_id,
			.status = status,
			.opcode = request_kind(wqe)->completion,
			.byte_len = status ? 0 : wqe->length,
			.qp_num = transport->keys.qpn,
		};

		transport->ops->complete_send(transport, &wc, index);
	}
}

void completer_succeed(struct transport *transport)
{
	complete_oldest(transport, IBV_WC_SUCCESS);
	if (unlikely(transport_state(transport) == IBV_QPS_SQD) &&
	    transport->sq.done == transport->sq.started && transport->attr.en_sqd_async_notify)
		transport->ops->raise_event(transport, IBV_EVENT_SQ_DRAINED);
}

void completer_flush(struct transport *transport)
{
	struct requester *requester = &transport->requester;
	struct send_queue *sq = &transport->sq;

	while (sq->done != sq->posted)
		complete_oldest(transport, IBV_WC_WR_FLUSH_ERR);
	sq->next = sq->started = sq->posted;
	requester->unacked_psn = requester->next_psn = requester->fresh_psn;
	requester->offset = 0;
	requester->rnr_wait_ns = 0;
	if (transport->pacer.path)
		pacer_recount(transport);
}

void completer_fail(struct transport *transport, enum ibv_wc_status status)
{
	complete_oldest(transport, status);
	if (transport_is_reliable(transport)) {
		transport_fail(transport);
		return;
	}
	transport->attr.qp_state = IBV_QPS_SQE;
	transport->ops->changed(transport);
	completer_flush(transport);
}

void transport_fail(struct transport *transport)
{
	bool is_new = transport_state(transport) != IBV_QPS_ERR;

	transport->attr.qp_state = IBV_QPS_ERR;
	if (is_new)
		transport->ops->changed(transport);
	completer_flush(transport);
	responder_flush(transport);
	if (is_new && transport->rq_is_shared)
		transport->ops->raise_event(transport, IBV_EVENT_QP_LAST_WQE_REACHED);
}
