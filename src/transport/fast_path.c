/*
 * The commonest case in a straight line, for a third fewer instructions: an RC SEND or WRITE of one
 * packet and its ACK, on a connection with nothing wrong. It is the same on every link, and under
 * the checker. Each side first looks, which changes nothing, so whatever it does not take goes
 * through the requester or the responder as if this did not exist.
 */
#include <endian.h>

#include "transport/internal.h"

static inline bool is_plain(const struct transport *transport)
{
	return transport->service == SERVICE_RC && !transport->pacer.path;
}

static inline bool may_send(const struct transport *transport, const struct send_wqe *wqe)
{
	const struct requester *requester = &transport->requester;
	const struct send_queue *sq = &transport->sq;

	/* A WRITE that is first in line, or is sampled, may go by direct copy. */
	return is_plain(transport) && transport_state(transport) == IBV_QPS_RTS &&
	       !transport_owes_answer(transport) && sq->next == sq->started &&
	       sq->next + 1 == sq->posted && !requester->rnr_wait_ns &&
	       psn_distance(requester->unacked_psn, requester->next_psn) < PSN_WINDOW / 2 &&
	       wqe->opcode <= IBV_WR_SEND_WITH_IMM && !wqe->status &&
	       !(wqe->flags & IBV_SEND_FENCE) && wqe->length <= 1U << transport->mtu_shift &&
	       (wqe->opcode != IBV_WR_RDMA_WRITE ||
		(sq->done != sq->next && sq->next % STREAM_SAMPLING));
}

__attribute__((flatten)) enum transmit_result transport_transmit(struct transport *transport,
								 uint32_t budget)
{
	struct requester *requester = &transport->requester;
	struct send_queue *sq = &transport->sq;
	struct send_wqe *wqe = send_queue_at(sq, sq->next);
	struct departure out;

	if (unlikely(!may_send(transport, wqe)))
		return transport_transmit_any(transport, budget);
	departure_for_peer(&out, transport, request_kind(wqe)->only, requester->next_psn);
	out.packet.flags =
		PACKET_WANTS_ACK | (wqe->flags & IBV_SEND_SOLICITED ? PACKET_SOLICITED : 0);
	out.packet.length = out.packet.dma_length = wqe->length;
	out.packet.immediate = wqe->immediate;
	out.packet.rkey = wqe->remote.rkey;
	out.packet.va = wqe->remote.va;
	if (unlikely(!reserve(transport, &out)))
		return TRANSMIT_BLOCKED;
	if (unlikely(!request_gather(transport, wqe, 0, wqe->length, out.payload))) {
		wqe->status = IBV_WC_LOC_PROT_ERR;
		return transport_transmit_any(transport, budget);
	}
	commit(transport, &out);
	wqe->first_psn = requester->next_psn;
	requester->fresh_psn = requester->next_psn = psn_add(wqe->first_psn, 1);
	sq->next = sq->started = sq->posted;
	return TRANSMIT_SENT;
}

/* Whether the QP takes packets like this one, as far as their addresses go. */
static inline bool is_expected(const struct transport *transport, const struct arrival *arrival)
{
	return is_plain(transport) && !arrival->error &&
	       (transport_state(transport) == IBV_QPS_RTS ||
		transport_state(transport) == IBV_QPS_RTR) &&
	       takes_pkey(transport, arrival->packet.pkey) &&
	       arrival->slid == transport->attr.ah_attr.dlid;
}

static inline bool is_next_request(const struct transport *transport, const struct packet *packet)
{
	const struct responder *responder = &transport->responder;

	return packet->flags & PACKET_WANTS_ACK && packet->psn == responder->expected_psn &&
	       packet->mtu_shift == transport->mtu_shift &&
	       packet->length <= 1U << transport->mtu_shift && responder->established &&
	       !responder->fatal && !responder->kind;
}

static inline void accept_request(struct transport *transport, const struct packet *packet)
{
	struct responder *responder = &transport->responder;

	responder->expected_psn = psn_add(packet->psn, 1);
	responder->nak_outstanding = false;
	responder->msn++;
	replies_owe_ack(transport, SYNDROME_ACK, packet->psn);
}

/* After a failure the responder tries again, and deals with that. */
static inline bool place(const struct transport *transport, const struct arrival *arrival)
{
	const struct recv_queue *queue = transport->rq;
	const struct recv_wqe *wqe = recv_queue_at(queue, queue->taken);
	const struct key_user keys = key_user_in(transport->keys, queue->pd);

	return arrival->packet.length <= wqe->capacity &&
	       sges_scatter(&keys, wqe->sges, 0, arrival->packet.length, arrival->payload);
}

static inline void complete(struct transport *transport, const struct arrival *arrival)
{
	const struct packet *packet = &arrival->packet;
	struct recv_queue *queue = transport->rq;
	bool has_immediate = opcode_operation(packet->opcode) == OP_SEND_ONLY_IMM;
	const struct ibv_wc wc = {
		.wr_id = recv_queue_at(queue, queue->taken++)->wr_id,
		.opcode = IBV_WC_RECV,
		.byte_len = packet->length,
		.imm_data = has_immediate ? htobe32(packet->immediate) : 0,
		.qp_num = transport->keys.qpn,
		.src_qp = transport->attr.dest_qp_num,
		.wc_flags = has_immediate ? IBV_WC_WITH_IMM : 0,
		.slid = arrival->slid,
		.sl = packet->sl & 0xf,
	};

	accept_request(transport, packet);
	transport->ops->complete_receive(transport, queue, &wc, packet->flags & PACKET_SOLICITED);
}

static inline bool take_send(struct transport *transport, const struct arrival *arrival)
{
	const struct recv_queue *queue = transport->rq;

	if (unlikely(!is_next_request(transport, &arrival->packet) || transport->responder.source ||
		     queue->posted - queue->taken <= queue->limit || !place(transport, arrival)))
		return false;
	complete(transport, arrival);
	return true;
}

static inline bool take_write(struct transport *transport, const struct arrival *arrival)
{
	const struct packet *packet = &arrival->packet;
	const struct ibv_sge target = { packet->va, packet->length, packet->rkey };
	void *to = sges_usual(&transport->keys, &target, 0, target.length, IBV_ACCESS_REMOTE_WRITE);

	if (unlikely(!to || !is_next_request(transport, packet) ||
		     packet->dma_length != packet->length || transport->keys.table->before_write ||
		     !(transport->attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE) ||
		     !try_copy(to, arrival->payload, packet->length, key_copy_in_order)))
		return false;
	accept_request(transport, packet);
	return true;
}

static inline bool take(struct transport *transport, const struct arrival *arrival)
{
	switch (arrival->packet.opcode) {
	case (int)SERVICE_RC | OP_SEND_ONLY:
	case (int)SERVICE_RC | OP_SEND_ONLY_IMM:
		return take_send(transport, arrival);
	case (int)SERVICE_RC | OP_WRITE_ONLY:
		return take_write(transport, arrival);
	case (int)SERVICE_RC | OP_ACKNOWLEDGE:
		completer_receive(transport, arrival, operation_traits[OP_ACKNOWLEDGE]);
		return true;
	default:
		return false;
	}
}

__attribute__((flatten)) void transport_receive(struct transport *transport,
						const struct arrival *arrival)
{
	if (unlikely(!is_expected(transport, arrival) || !take(transport, arrival)))
		transport_receive_any(transport, arrival);
}
