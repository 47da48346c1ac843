/* A QP's states, and the division of its work between requester and responder. */
#include <string.h>

#include "base/log.h"
#include "transport/internal.h"

static void reset(struct transport *transport)
{
	struct send_queue *sq = &transport->sq;
	struct recv_queue *rq = transport->rq;

	if (transport->responder.source)
		transport->responder.source->freed++;
	if (rq && !transport->rq_is_shared)
		rq->freed = rq->taken = rq->posted;
	sq->freed = sq->done = sq->next = sq->started = sq->posted;
	memset(&transport->attr, 0, sizeof(transport->attr));
	memset(&transport->requester, 0, sizeof(transport->requester));
	memset(&transport->responder, 0, sizeof(transport->responder));
	pacer_set_path(transport, NULL);
}

void transport_take_pkey(struct transport *transport)
{
	uint16_t pkey =
		transport->pkeys ? transport->pkeys[transport->attr.pkey_index] : DEFAULT_PKEY;

	transport->pkey = pkey_partition(pkey) ? pkey : 0;
}

void transport_modify(struct transport *transport, const struct ibv_qp_attr *attr, int mask)
{
	struct requester *requester = &transport->requester;
	enum ibv_qp_state from = transport_state(transport);
	enum ibv_mtu port_mtu = transport->port_mtu ? transport->port_mtu : IBV_MTU_4096;

	if (attr->qp_state == IBV_QPS_RESET) {
		reset(transport);
		return;
	}
	if (attr->qp_state == IBV_QPS_ERR) {
		transport_fail(transport);
		return;
	}
	transport->attr = *attr;
	transport_take_pkey(transport);
	transport->mtu_shift = 7 + (transport->service == SERVICE_UD ? port_mtu : attr->path_mtu);
	if (mask & IBV_QP_RQ_PSN)
		transport->responder.expected_psn = attr->rq_psn;
	if (mask & IBV_QP_SQ_PSN)
		requester->unacked_psn = requester->next_psn = requester->fresh_psn = attr->sq_psn;

	if (attr->qp_state == IBV_QPS_SQD && from != IBV_QPS_SQD) {
		bool notify = mask & IBV_QP_EN_SQD_ASYNC_NOTIFY && attr->en_sqd_async_notify;

		transport->attr.en_sqd_async_notify = notify;
		if (notify && transport->sq.done == transport->sq.started)
			transport->ops->raise_event(transport, IBV_EVENT_SQ_DRAINED);
	}
}

void transport_query(const struct transport *transport, struct ibv_qp_attr *attr)
{
	*attr = transport->attr;
	attr->cur_qp_state = attr->qp_state;
	attr->rq_psn = transport->responder.expected_psn;
	attr->sq_psn = transport->requester.fresh_psn;
	attr->sq_draining =
		attr->qp_state == IBV_QPS_SQD && transport->sq.done != transport->sq.started;
}

static void refuse_pkey(struct transport *transport, uint16_t pkey)
{
	log_fault(RULE_PKEY_MISMATCH, transport->keys.qpn,
		  "dropped a packet with P_Key 0x%04x: this QP's is 0x%04x, at index %u%s", pkey,
		  transport->pkey, transport->attr.pkey_index,
		  pkey && pkey == transport->pkey ? ", and limited members cannot talk" : "");
	transport->ops->count(transport, INCIDENT_PKEY_VIOLATION);
}

/* Returns false, and logs why, if the packet is not for this QP. */
static inline bool admits(struct transport *transport, const struct arrival *arrival,
			  unsigned int traits)
{
	uint32_t qpn = transport->keys.qpn;

	if (unlikely(transport_state(transport) == IBV_QPS_ERR))
		log_fault(RULE_PEER_GONE, qpn, "dropped a packet: the QP is in ERR");
	else if (unlikely(!transport_is_receiving(transport)))
		log_fault(RULE_PEER_NOT_READY, qpn, "dropped a packet: the QP is in %s, not in RTR",
			  transport_state(transport) == IBV_QPS_INIT ? "INIT" : "RESET");
	else if (unlikely(!traits))
		log_fault(RULE_QPN_MISMATCH, qpn,
			  "dropped a packet: opcode 0x%x is for another type of QP",
			  arrival->packet.opcode);
	else if (unlikely(!takes_pkey(transport, arrival->packet.pkey)))
		refuse_pkey(transport, arrival->packet.pkey);
	else if (unlikely(transport->service != SERVICE_UD &&
			  arrival->slid != transport->attr.ah_attr.dlid))
		log_fault(RULE_ADDRESS_MISMATCH, qpn,
			  "dropped a packet from LID %u: the QP is connected to LID %u",
			  arrival->slid, transport->attr.ah_attr.dlid);
	else
		return true;
	return false;
}

void transport_receive_any(struct transport *transport, const struct arrival *arrival)
{
	unsigned int traits = opcode_traits(arrival->packet.opcode, transport->service);

	if (unlikely(!admits(transport, arrival, traits))) {
		transport->ops->count(transport, INCIDENT_DROP);
	} else if (traits & IS_RESPONSE) {
		completer_receive(transport, arrival, traits);
	} else if (transport->service == SERVICE_UD) {
		datagram_receive(transport, arrival, traits);
	} else {
		responder_receive(transport, arrival, traits);
	}
}

enum transmit_result transport_transmit_any(struct transport *transport, uint32_t budget)
{
	enum transmit_result first, second;
	bool requester_first = transport->requester.turn;

	transport_acknowledge(transport);
	if (likely(!transport_owes_answer(transport)))
		return requester_transmit(transport, budget);

	/* On a crowded link, whichever goes first takes the room that there is. */
	transport->requester.turn = !requester_first;
	first = (requester_first ? requester_transmit : replies_transmit)(transport, budget);
	second = (requester_first ? replies_transmit : requester_transmit)(transport, budget);
	return first > second ? first : second;
}
