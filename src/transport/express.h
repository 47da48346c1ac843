/*
 * The commonest case in a straight line: an RC message of one packet, on a connection with nothing
 * wrong. Each end first looks, which changes nothing, so whatever it does not take goes through the
 * requester or the responder as if this did not exist. The owner moves the packet and makes the
 * completion, which spares it the ops.
 */
#pragma once

#include <endian.h>

#include "transport/internal.h"

static inline bool express_is_open(const struct transport *transport)
{
	return transport->service == SERVICE_RC && !transport->pacer.path;
}

/* Returns the data of the only unsent request, @wqe, if that can leave now, or else NULL. */
static inline const void *express_source(const struct transport *transport,
					 const struct send_wqe *wqe)
{
	const struct requester *requester = &transport->requester;
	const struct send_queue *sq = &transport->sq;

	if (unlikely(!express_is_open(transport) || transport_state(transport) != IBV_QPS_RTS ||
		     sq->next != sq->started || sq->next + 1 != sq->posted ||
		     requester->rnr_wait_ns ||
		     psn_distance(requester->unacked_psn, requester->next_psn) > PSN_WINDOW / 2))
		return NULL;
	if (unlikely(wqe->opcode > IBV_WR_SEND_WITH_IMM || wqe->status ||
		     wqe->flags & IBV_SEND_FENCE || wqe->length > 1U << transport->mtu_shift))
		return NULL;
	/* A lone WRITE may take the shortcut. */
	if (unlikely(wqe->opcode == IBV_WR_RDMA_WRITE && sq->done == sq->next))
		return NULL;
	return wqe->flags & IBV_SEND_INLINE ?
		       wqe->sges :
		       sges_usual(&transport->keys, wqe->sges, 0, wqe->length, 0);
}

static inline void express_describe(struct packet *packet, const struct transport *transport,
				    const struct send_wqe *wqe)
{
	packet_for_peer(packet, transport, request_kind(wqe)->only, transport->requester.next_psn);
	packet->flags = PACKET_WANTS_ACK | (wqe->flags & IBV_SEND_SOLICITED ? PACKET_SOLICITED : 0);
	packet->length = packet->dma_length = wqe->length;
	packet->immediate = wqe->immediate;
	packet->rkey = wqe->remote.rkey;
	packet->va = wqe->remote.va;
}

static inline void express_sent(struct transport *transport, struct send_wqe *wqe)
{
	struct requester *requester = &transport->requester;

	wqe->first_psn = requester->next_psn;
	requester->fresh_psn = requester->next_psn = psn_add(wqe->first_psn, 1);
	transport->sq.next = transport->sq.started = transport->sq.posted;
}

/* Returns where the payload goes, if it is a SEND that can be received now, or else NULL. */
static inline void *express_target(const struct transport *transport, const struct arrival *arrival)
{
	const struct responder *responder = &transport->responder;
	const struct packet *packet = &arrival->packet;
	const struct recv_queue *queue = transport->rq;
	const struct recv_wqe *wqe;
	struct key_user keys;

	if (unlikely((packet->opcode != ((int)SERVICE_RC | OP_SEND_ONLY) &&
		      packet->opcode != ((int)SERVICE_RC | OP_SEND_ONLY_IMM)) ||
		     (packet->flags & ~PACKET_SOLICITED) != PACKET_WANTS_ACK ||
		     !express_is_open(transport) || !transport_is_receiving(transport)))
		return NULL;
	if (unlikely(packet->psn != responder->expected_psn ||
		     !takes_pkey(transport, packet->pkey) ||
		     arrival->slid != transport->attr.ah_attr.dlid ||
		     packet->mtu_shift != transport->mtu_shift ||
		     packet->length > 1U << transport->mtu_shift))
		return NULL;
	if (unlikely(!responder->established || responder->fatal || responder->kind ||
		     responder->source || queue->posted - queue->taken <= queue->limit))
		return NULL;
	wqe = recv_queue_at(queue, queue->taken);
	keys = key_user_in(transport->keys, queue->pd);
	return likely(wqe->sge_count) ?
		       sges_usual(&keys, wqe->sges, 0, packet->length, IBV_ACCESS_LOCAL_WRITE) :
		       NULL;
}

static inline void express_received(struct transport *transport, const struct arrival *arrival,
				    struct ibv_wc *wc)
{
	struct responder *responder = &transport->responder;
	const struct packet *packet = &arrival->packet;
	bool has_immediate = opcode_operation(packet->opcode) == OP_SEND_ONLY_IMM;

	*wc = (struct ibv_wc){
		.wr_id = recv_queue_at(transport->rq, transport->rq->taken++)->wr_id,
		.opcode = IBV_WC_RECV,
		.byte_len = packet->length,
		.imm_data = has_immediate ? htobe32(packet->immediate) : 0,
		.qp_num = transport->keys.qpn,
		.src_qp = transport->attr.dest_qp_num,
		.wc_flags = has_immediate ? IBV_WC_WITH_IMM : 0,
		.slid = arrival->slid,
		.sl = packet->sl & 0xf,
	};
	responder->expected_psn = psn_add(packet->psn, 1);
	responder->nak_outstanding = false;
	responder->msn++;
	replies_owe_ack(transport, SYNDROME_ACK, packet->psn);
}
