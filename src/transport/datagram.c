/* Unreliable datagrams: one packet each, with its own address. */
#include <string.h>

#include "base/log.h"
#include "transport/internal.h"
#include "wire/roce.h"

/* A request whose Q_Key has this bit sends the QP's own instead. */
#define QKEY_CONTROLLED 0x80000000U

static void write_grh(const struct transport *transport, const struct send_wqe *wqe, uint8_t *out)
{
	const struct ibv_global_route *route = &wqe->datagram.address.grh;
	struct grh grh = {
		.traffic_class = route->traffic_class,
		.flow_label = route->flow_label,
		.hop_limit = route->hop_limit,
		.payload_length =
			grh_datagram_length(wqe->length, wqe->opcode == IBV_WR_SEND_WITH_IMM),
	};

	memcpy(grh.sgid, transport->gid[route->sgid_index].raw, GID_SIZE);
	memcpy(grh.dgid, route->dgid.raw, GID_SIZE);
	if (transport->is_ethernet)
		roce_encode_grh(out, &(struct envelope){ .ip = grh }, grh.payload_length);
	else
		grh_encode(out, &grh);
}

bool datagram_send(struct transport *transport, struct send_wqe *wqe)
{
	const struct ibv_ah_attr *address = &wqe->datagram.address;
	uint32_t grh_size = address->is_global ? GRH_SIZE : 0;
	struct departure out = { .address = address };

	out.packet = (struct packet){
		.opcode = SERVICE_UD | request_kind(wqe)->only,
		.flags = (grh_size ? PACKET_HAS_GRH : 0) |
			 (wqe->flags & IBV_SEND_SOLICITED ? PACKET_SOLICITED : 0),
		.pkey = transport->pkey,
		.dest_qpn = wqe->datagram.qpn & QPN_MASK,
		.psn = transport->requester.next_psn,
		.length = grh_size + wqe->length,
		.dlid = address->dlid,
		.sl = address->sl,
		.mtu_shift = transport->mtu_shift,
		.src_qpn = transport->keys.qpn,
		.immediate = wqe->immediate,
		.qkey = wqe->datagram.qkey & QKEY_CONTROLLED ? transport->attr.qkey :
							       wqe->datagram.qkey,
	};
	if (!reserve(transport, &out))
		return false;
	if (grh_size)
		write_grh(transport, wqe, out.payload);
	if (request_gather(transport, wqe, 0, wqe->length, (uint8_t *)out.payload + grh_size))
		commit(transport, &out);
	else
		wqe->status = IBV_WC_LOC_PROT_ERR;
	return true;
}

void datagram_receive(struct transport *transport, const struct arrival *arrival,
		      unsigned int traits)
{
	const struct packet *packet = &arrival->packet;
	/* The first 40 bytes of the buffer are the GRH's, whether or not there is one. */
	uint32_t offset = packet->flags & PACKET_HAS_GRH ? 0 : GRH_SIZE;
	enum ibv_wc_status status;

	if (unlikely(packet->qkey != transport->attr.qkey)) {
		log_fault(RULE_QKEY_MISMATCH, transport->keys.qpn,
			  "dropped a datagram from qp 0x%x with Q_Key 0x%x: this QP's is 0x%x",
			  packet->src_qpn, packet->qkey, transport->attr.qkey);
		transport->ops->count(transport, INCIDENT_QKEY_VIOLATION);
		return;
	}
	if (unlikely(offset + packet->length - GRH_SIZE > 1U << transport->mtu_shift)) {
		transport->ops->count(transport, INCIDENT_DROP);
		return;
	}
	if (unlikely(!responder_claim(transport, transport->rq))) {
		log_fault(RULE_MESSAGE_DROPPED, transport->keys.qpn,
			  "dropped a datagram: no receive is posted");
		transport->ops->count(transport, INCIDENT_MISSING_RECEIVE);
		transport->ops->count(transport, INCIDENT_DROP);
		return;
	}
	status = responder_scatter(transport, offset, arrival);
	if (unlikely(status)) {
		responder_abort(transport, status);
		transport_fail(transport);
		return;
	}
	responder_deliver(transport, arrival, traits, offset + packet->length);
}
