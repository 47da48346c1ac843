/*
 * Executes the requests of a connected QP. Each step returns NULL, or the verdict on a request that
 * it refuses; reject() alone turns verdicts into NAKs, completions and events.
 */
#include <endian.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "base/bytes.h"
#include "base/log.h"
#include "transport/internal.h"

static const struct verdict not_ready = { .syndrome = SYNDROME_TYPE_RNR };
static const struct verdict invalid_request = { SYNDROME_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR,
						true, IBV_EVENT_QP_REQ_ERR };
/* These two are the receive request's own fault, and its completion says all. */
static const struct verdict receive_too_short = { .syndrome = SYNDROME_INVALID_REQUEST,
						  .status = IBV_WC_LOC_LEN_ERR };
static const struct verdict receive_malformed = { .syndrome = SYNDROME_OPERATION_ERROR,
						  .status = IBV_WC_LOC_PROT_ERR };
static const struct verdict operation_failed = { SYNDROME_OPERATION_ERROR, IBV_WC_LOC_QP_OP_ERR,
						 true, IBV_EVENT_QP_FATAL };

/* One request packet on its way through the steps. */
struct request {
	const struct arrival *arrival;
	unsigned int traits;
	struct recv_queue *queue;
	struct key_user keys; /* In XRC, with the protection domain of the SRQ. */
};

#define refuse(verdict, rule, transport, ...) \
	(log_fault(rule, (transport)->keys.qpn, __VA_ARGS__), &(verdict))

static void drop(struct transport *transport)
{
	transport->responder.kind = 0;
	transport->ops->count(transport, INCIDENT_DROP);
}

static void answer_duplicate(struct transport *transport, const struct request *request)
{
	struct responder *responder = &transport->responder;

	if (request->traits & (IS_READ | IS_ATOMIC))
		replies_repeat(transport, request->arrival->packet.psn);
	else if (request->arrival->packet.flags & PACKET_WANTS_ACK && !responder->owes_ack)
		replies_owe_ack(transport, SYNDROME_ACK,
				psn_add(responder->expected_psn, PSN_MASK));
}

/* Returns true if the packet is the one to execute, and deals with it if not. */
static inline bool check_sequence(struct transport *transport, const struct request *request)
{
	struct responder *responder = &transport->responder;
	uint32_t psn = request->arrival->packet.psn & PSN_MASK;
	bool reliable = transport_is_reliable(transport);

	/* In UC a new message is always welcome, and ends one that has lost its tail. */
	if (unlikely(!reliable && request->traits & IS_FIRST)) {
		responder->expected_psn = psn;
		responder->kind = 0;
	}
	if (likely(psn == responder->expected_psn))
		return true;

	if (!reliable) {
		drop(transport);
		return false;
	}
	transport->ops->count(transport, INCIDENT_DROP);
	if (!responder->established && !responder->nak_outstanding)
		log_breach((struct breach){ RULE_PSN_MISMATCH, transport->keys.qpn,
					    responder->expected_psn },
			   "got PSN %u first, but rq_psn is %u", psn, responder->expected_psn);
	if (psn_distance(responder->expected_psn, psn) >= PSN_WINDOW) {
		transport->ops->count(transport, INCIDENT_DUPLICATE_REQUEST);
		answer_duplicate(transport, request);
	} else if (!responder->nak_outstanding) {
		transport->ops->count(transport, INCIDENT_SEQUENCE_GAP);
		responder->nak_outstanding = true;
		replies_owe_ack(transport, SYNDROME_SEQUENCE_ERROR, responder->expected_psn);
	}
	return false;
}

/* The verdict that gives the requester @status, or NULL for the status of a receive request. */
static const struct verdict *verdict_for(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_REM_INV_REQ_ERR:
		return &invalid_request;
	case IBV_WC_REM_ACCESS_ERR:
		return &access_violation;
	case IBV_WC_REM_OP_ERR:
		return &operation_failed;
	default:
		return NULL;
	}
}

static inline const struct verdict *check_form(struct transport *transport, struct request *request)
{
	const struct packet *packet = &request->arrival->packet;
	unsigned int continues = request->traits & IS_FIRST ? 0 : request->traits & KIND_TRAITS;

	if (unlikely(continues != transport->responder.kind))
		return refuse(invalid_request, RULE_COMPLETION_FAILED, transport,
			      "opcode 0x%x is out of sequence", packet->opcode);
	if (unlikely(!packet_fits_mtu(transport, packet, request->traits)))
		return refuse(invalid_request, RULE_MTU_MISMATCH, transport,
			      "%u bytes sent at path MTU %u do not fit path MTU %u", packet->length,
			      1U << (packet->mtu_shift & 31), 1U << transport->mtu_shift);
	if (unlikely(transport->service == SERVICE_XRC)) {
		request->queue = transport->ops->find_srq(transport, packet->srqn);
		if (!request->queue)
			return refuse(access_violation, RULE_XRC_SRQ_UNKNOWN, transport,
				      "its domain has no SRQ 0x%x", packet->srqn);
		request->keys.pd = request->queue->pd;
	}
	return NULL;
}

static inline const struct verdict *check_qp_access(const struct transport *transport,
						    uint32_t access)
{
	if (unlikely(!(transport->attr.qp_access_flags & access)))
		return refuse(invalid_request, RULE_QP_ACCESS, transport,
			      "qp_access_flags 0x%x lack %s", transport->attr.qp_access_flags,
			      access_name(access));
	return NULL;
}

static const struct verdict *execute_send(struct transport *transport,
					  const struct request *request)
{
	struct responder *responder = &transport->responder;
	const struct packet *packet = &request->arrival->packet;
	enum ibv_wc_status status;

	if (!responder_claim(transport, request->queue))
		return &not_ready;
	status = responder_scatter(transport, responder->received, request->arrival);
	if (unlikely(status))
		return status == IBV_WC_LOC_LEN_ERR ? &receive_too_short : &receive_malformed;
	if (request->traits & HAS_INVALIDATE &&
	    !transport->ops->invalidate_remotely(transport, request->keys.pd,
						 packet->invalidate_key))
		return &access_violation;
	return NULL;
}

static const struct verdict *execute_write(struct transport *transport,
					   const struct request *request)
{
	struct responder *responder = &transport->responder;
	const struct verdict *verdict = check_qp_access(transport, IBV_ACCESS_REMOTE_WRITE);
	const struct packet *packet = &request->arrival->packet;
	struct ibv_sge *target = &responder->target;
	struct ibv_sge range;
	uint32_t left;

	if (verdict)
		return verdict;
	if (request->traits & IS_FIRST)
		*target = (struct ibv_sge){ packet->va, packet->dma_length, packet->rkey };
	left = target->length - responder->received;
	if (unlikely(request->traits & IS_LAST ? packet->length != left : packet->length >= left))
		return refuse(invalid_request, RULE_COMPLETION_FAILED, transport,
			      "its packets do not add up to %u bytes", target->length);
	if (request->traits & HAS_IMMEDIATE && !responder_claim(transport, request->queue))
		return &not_ready;
	/* With no data, the key and the address mean nothing (IBA C9-88). */
	if (!packet->length)
		return NULL;
	/* No part of a message is written unless all of it may be. */
	if ((request->traits & (IS_FIRST | IS_LAST)) == IS_FIRST &&
	    !key_check(&request->keys, target->lkey, target->addr, target->length,
		       IBV_ACCESS_REMOTE_WRITE))
		return &access_violation;
	range = (struct ibv_sge){ target->addr + responder->received, packet->length,
				  target->lkey };
	return key_write(&request->keys, &range, IBV_ACCESS_REMOTE_WRITE,
			 request->arrival->payload) ?
		       NULL :
		       &access_violation;
}

static const struct verdict *check_resources(const struct transport *transport, uint32_t access)
{
	if (unlikely(!replies_have_room(transport)))
		return refuse(invalid_request, RULE_RD_ATOMIC_EXCEEDED, transport,
			      "more READs and atomics are in flight than max_dest_rd_atomic, %u",
			      transport->attr.max_dest_rd_atomic);
	return check_qp_access(transport, access);
}

static const struct verdict *execute_read(struct transport *transport,
					  const struct request *request)
{
	const struct verdict *verdict = check_resources(transport, IBV_ACCESS_REMOTE_READ);
	const struct packet *packet = &request->arrival->packet;

	if (verdict)
		return verdict;
	if (unlikely(packet->dma_length > MAX_MESSAGE_SIZE || packet->length))
		return refuse(invalid_request, RULE_COMPLETION_FAILED, transport,
			      "a READ of %u bytes is malformed", packet->dma_length);
	if (packet->dma_length && !key_check(&request->keys, packet->rkey, packet->va,
					     packet->dma_length, IBV_ACCESS_REMOTE_READ)) {
		if (packet->rkey == FLUSH_KEY && !packet->va)
			transport->ops->count(transport, INCIDENT_FLUSH_KEY);
		return &access_violation;
	}
	replies_add(transport, &(struct reply){ .psn = transport->responder.expected_psn,
						.length = packet->dma_length,
						.rkey = packet->rkey,
						.pd = request->keys.pd,
						.value = packet->va });
	return NULL;
}

static const struct verdict *execute_atomic(struct transport *transport,
					    const struct request *request)
{
	const struct packet *packet = &request->arrival->packet;
	enum operation operation = opcode_operation(packet->opcode);
	bool is_write = operation == OP_ATOMIC_WRITE;
	uint32_t access = is_write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC;
	const struct verdict *verdict = check_resources(transport, access);
	const struct memory_key *entry;
	uint64_t original;

	if (verdict)
		return verdict;
	if (packet->va % ATOMIC_SIZE ||
	    packet->length != (is_write ? ATOMIC_SIZE : ATOMIC_OPERANDS_SIZE))
		return refuse(invalid_request, RULE_ATOMIC_MISALIGNED, transport,
			      "an atomic at 0x%" PRIx64 " is not 8 aligned bytes", packet->va);
	entry = key_check(&request->keys, packet->rkey, packet->va, ATOMIC_SIZE, access);
	if (!entry)
		return &access_violation;
	if (key_address(entry, packet->va) % ATOMIC_SIZE)
		return refuse(invalid_request, RULE_ATOMIC_MISALIGNED, transport,
			      "rkey 0x%x is misaligned", packet->rkey);
	if (!key_apply(&request->keys, entry, packet->va, access,
		       &(struct atomic){ operation, request->arrival->payload, &original }))
		return &access_violation;

	/* An atomic write is answered like a READ of nothing. */
	replies_add(transport, &(struct reply){ .psn = transport->responder.expected_psn,
						.value = original,
						.is_atomic = !is_write });
	return NULL;
}

static inline const struct verdict *execute(struct transport *transport,
					    const struct request *request)
{
	if (request->traits & IS_FIRST)
		transport->responder.received = 0;
	if (request->traits & IS_SEND)
		return execute_send(transport, request);
	if (request->traits & IS_WRITE)
		return execute_write(transport, request);
	if (request->traits & IS_READ)
		return execute_read(transport, request);
	return execute_atomic(transport, request);
}

static void reject(struct transport *transport, const struct verdict *verdict)
{
	struct responder *responder = &transport->responder;

	if (verdict == &not_ready)
		transport->ops->count(transport, INCIDENT_MISSING_RECEIVE);
	if (verdict == &not_ready && transport_is_reliable(transport)) {
		if (!responder->nak_outstanding)
			log_fault(RULE_RNR_STALL, transport->keys.qpn, "its %s is empty",
				  transport->rq && !transport->rq_is_shared ? "receive queue" :
									      "SRQ");
		responder->nak_outstanding = true;
		replies_owe_ack(transport, SYNDROME_TYPE_RNR | transport->attr.min_rnr_timer,
				responder->expected_psn);
	} else if (transport_is_reliable(transport)) {
		responder->fatal = verdict;
		replies_owe_ack(transport, verdict->syndrome, responder->expected_psn);
		if (verdict == &invalid_request || verdict == &access_violation)
			transport->ops->count(transport, INCIDENT_REFUSAL);
	} else if (verdict == &receive_too_short || verdict == &receive_malformed) {
		responder_abort(transport, verdict->status);
		transport_fail(transport);
	} else {
		if (verdict == &not_ready)
			log_fault(RULE_MESSAGE_DROPPED, transport->keys.qpn,
				  "dropped a message: no receive is posted");
		drop(transport);
	}
}

static inline void accept_packet(struct transport *transport, const struct arrival *arrival,
				 unsigned int traits)
{
	struct responder *responder = &transport->responder;
	const struct packet *packet = &arrival->packet;
	uint32_t length = traits & IS_READ ? packet->dma_length : packet->length;

	responder->expected_psn =
		psn_add(responder->expected_psn, psn_count(length, transport->mtu_shift));
	responder->nak_outstanding = false;
	responder->received += packet->length;
	responder->kind = traits & IS_LAST ? 0 : traits & KIND_TRAITS;
	responder->msn += !!(traits & IS_LAST);

	/* An acknowledgement that has not left yet moves along, and stops being a NAK. */
	if (traits & (IS_SEND | IS_WRITE) && transport_is_reliable(transport) &&
	    (packet->flags & PACKET_WANTS_ACK || responder->owes_ack))
		replies_owe_ack(transport, SYNDROME_ACK,
				psn_add(responder->expected_psn, PSN_MASK));
	if (traits & IS_LAST && traits & (IS_SEND | HAS_IMMEDIATE))
		responder_deliver(transport, arrival, traits, responder->received);

	if (unlikely(!responder->established)) {
		responder->established = true;
		transport->ops->changed(transport);
		if (transport_state(transport) == IBV_QPS_RTR)
			transport->ops->raise_event(transport, IBV_EVENT_COMM_EST);
	}
}

static void receive(struct transport *transport, const struct arrival *arrival, unsigned int traits)
{
	struct request request = { arrival, traits, transport->rq, transport->keys };
	const struct verdict *verdict;

	if (unlikely(transport->responder.fatal) || !check_sequence(transport, &request))
		return;
	verdict = unlikely(arrival->error) ? verdict_for(arrival->error) : NULL;
	if (likely(!verdict))
		verdict = check_form(transport, &request);
	if (likely(!verdict))
		verdict = execute(transport, &request);
	if (likely(!verdict))
		accept_packet(transport, arrival, traits);
	else
		reject(transport, verdict);
}

#define POSITION_MSN_SHIFT 24
#define POSITION_ESTABLISHED (UINT64_C(1) << 48)

static uint64_t position_of(const struct responder *responder)
{
	return responder->expected_psn |
	       (uint64_t)(responder->msn & PSN_MASK) << POSITION_MSN_SHIFT |
	       (responder->established ? POSITION_ESTABLISHED : 0);
}

/* No answer leaves before this returns, so the next responder finds the new position. */
static void receive_in_turn(struct transport *transport, const struct arrival *arrival,
			    unsigned int traits)
{
	struct responder *responder = &transport->responder;
	uint64_t before = atomic_load(transport->position);

	if (before != position_of(responder)) {
		responder->expected_psn = before & PSN_MASK;
		responder->msn = before >> POSITION_MSN_SHIFT & PSN_MASK;
		responder->established = before & POSITION_ESTABLISHED;
		responder->nak_outstanding = false;
	}
	receive(transport, arrival, traits);
	atomic_compare_exchange_strong(transport->position, &before, position_of(responder));
}

void responder_receive(struct transport *transport, const struct arrival *arrival,
		       unsigned int traits)
{
	if (unlikely(transport->position))
		receive_in_turn(transport, arrival, traits);
	else
		receive(transport, arrival, traits);
}
