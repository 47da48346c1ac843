/* The receive request that a message is using: takes it, fills it and completes it. */
#include <endian.h>
#include <inttypes.h>

#include "base/log.h"
#include "transport/internal.h"
#include "wire/grh.h"
#include "wire/port.h"

/* As on ConnectX adapters. UCX goes by this to find the destination among the 40 bytes. */
static uint8_t datagram_roce_type(const struct arrival *arrival)
{
	enum {
		ROCE_V2_IPV6 = 1,
		ROCE_V2_IPV4 = 2
	};
	struct grh grh;

	return arrival->packet.length >= GRH_SIZE && grh_decode(&grh, arrival->payload) ?
		       ROCE_V2_IPV6 :
		       ROCE_V2_IPV4;
}

bool responder_claim(struct transport *transport, struct recv_queue *queue)
{
	struct responder *responder = &transport->responder;
	const struct recv_wqe *wqe;

	if (responder->source)
		return true;
	if (queue->taken == queue->posted)
		return false;
	wqe = recv_queue_at(queue, queue->taken++);
	responder->source = queue;
	responder->wr_id = wqe->wr_id;
	responder->capacity = wqe->capacity;
	responder->origin = wqe->origin;
	for (uint32_t i = 0; i < wqe->sge_count; i++)
		responder->sges[i] = wqe->sges[i];
	if (unlikely(queue->posted - queue->taken < queue->limit)) {
		queue->limit = 0;
		transport->ops->reach_srq_limit(transport, queue);
	}
	return true;
}

static void log_too_short(const struct transport *transport, uint64_t needed)
{
	uint32_t capacity = transport->responder.capacity;
	bool is_datagram = transport->service == SERVICE_UD;

	log_fault(is_datagram && needed - GRH_SIZE <= capacity ? RULE_UD_GRH_ROOM :
								 RULE_RECV_TOO_SHORT,
		  transport->keys.qpn,
		  "a message needs at least %" PRIu64 " bytes%s, but the receive request has %u",
		  needed, is_datagram ? " with the 40 of a GRH" : "", capacity);
}

enum ibv_wc_status responder_scatter(struct transport *transport, uint32_t offset,
				     const struct arrival *arrival)
{
	const struct responder *responder = &transport->responder;
	const struct key_user keys = key_user_in(transport->keys, responder->source->pd);
	uint32_t length = arrival->packet.length;

	if (unlikely(arrival->error))
		return arrival->error;
	if (unlikely(!range_within(offset, length, 0, responder->capacity))) {
		log_too_short(transport, (uint64_t)offset + length);
		return IBV_WC_LOC_LEN_ERR;
	}
	return sges_scatter(&keys, responder->sges, offset, length, arrival->payload) ?
		       IBV_WC_SUCCESS :
		       IBV_WC_LOC_PROT_ERR;
}

static inline void complete(struct transport *transport, struct ibv_wc *wc, bool solicited)
{
	struct recv_queue *source = transport->responder.source;

	wc->wr_id = transport->responder.wr_id;
	wc->qp_num = transport->keys.qpn;
	transport->responder.source = NULL;
	transport->ops->complete_receive(transport, source, wc, solicited);
}

void responder_deliver(struct transport *transport, const struct arrival *arrival,
		       unsigned int traits, uint32_t length)
{
	const struct packet *packet = &arrival->packet;
	struct ibv_wc wc = {
		.opcode = traits & IS_WRITE ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
		.byte_len = length,
		.src_qp = transport->attr.dest_qp_num,
		.slid = arrival->slid,
		.sl = packet->sl & 0xf,
	};

	if (transport->service == SERVICE_UD) {
		wc.src_qp = packet->src_qpn & QPN_MASK;
		wc.wc_flags = packet->flags & PACKET_HAS_GRH ? IBV_WC_GRH : 0;
		if (transport->lmc && !lid_is_multicast(packet->dlid))
			wc.dlid_path_bits = lid_path_bits(packet->dlid, *transport->lmc);
		if (unlikely(transport->is_ethernet))
			wc.sl = datagram_roce_type(arrival);
	}
	if (traits & HAS_IMMEDIATE) {
		wc.wc_flags |= IBV_WC_WITH_IMM;
		wc.imm_data = htobe32(packet->immediate);
	} else if (traits & HAS_INVALIDATE) {
		wc.wc_flags |= IBV_WC_WITH_INV;
		wc.invalidated_rkey = packet->invalidate_key;
	}
	complete(transport, &wc, packet->flags & PACKET_SOLICITED);
}

void responder_abort(struct transport *transport, enum ibv_wc_status status)
{
	struct ibv_wc wc = { .status = status, .opcode = IBV_WC_RECV };

	if (transport->responder.source)
		complete(transport, &wc, false);
}

void responder_flush(struct transport *transport)
{
	struct responder *responder = &transport->responder;

	responder->owes_ack = false;
	responder->due_replies = 0;
	responder->fatal = NULL;
	do
		responder_abort(transport, IBV_WC_WR_FLUSH_ERR);
	while (transport->rq && !transport->rq_is_shared &&
	       responder_claim(transport, transport->rq));
}
