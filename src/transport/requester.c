/* Turns work requests into packets. */
#include "base/bytes.h"
#include "transport/internal.h"

/* Adapters store the limit as a logarithm, so that 0 acts as 1. */
static bool has_too_many_reads(const struct transport *transport, const struct send_wqe *wqe)
{
	uint32_t limit = max_u32(transport->attr.max_rd_atomic, 1);

	/* The parts of one long READ must not overwhelm a peer that would have taken it whole. */
	if (transport->pacer.path)
		limit = min_u32(limit, MAX_RD_ATOMIC);
	return request_kind(wqe)->wants_reply && transport->requester.reads_out >= limit;
}

/* Whether a request that is next in line has to wait for earlier ones to complete. */
static bool must_wait(const struct transport *transport, const struct send_wqe *wqe)
{
	const struct requester *requester = &transport->requester;
	const struct request_kind *kind = request_kind(wqe);

	if (transport->sq.next == transport->sq.done)
		return false;
	/*
	 * A local operation may revoke a key that an earlier request needs in order to be resent.
	 */
	if (wqe->status || kind->is_local || wqe->responder != requester->responder)
		return true;
	if (requester->offset)
		return false;
	if (wqe->flags & IBV_SEND_FENCE && requester->reads_out)
		return true;
	if (has_too_many_reads(transport, wqe))
		return true;
	return psn_distance(requester->unacked_psn, requester->next_psn) +
		       psn_count(wqe->length, transport->mtu_shift) >
	       PSN_WINDOW;
}

static inline void start_packet(struct departure *out, const struct transport *transport,
				const struct send_wqe *wqe, enum operation operation)
{
	const struct requester *requester = &transport->requester;
	struct packet *packet = &out->packet;

	departure_for_peer(out, transport, operation, requester->next_psn);
	packet->srqn = wqe->srqn;
	packet->immediate = wqe->immediate;
	packet->rkey = wqe->remote.rkey;
	packet->va = wqe->remote.va + requester->offset;
	packet->dma_length = wqe->length - requester->offset;
}

/* Accounts for a packet that has left, with the next @length bytes of the request. */
static inline void advance(struct transport *transport, struct send_wqe *wqe, uint32_t length)
{
	struct requester *requester = &transport->requester;
	struct send_queue *sq = &transport->sq;
	bool is_fresh = requester->next_psn == requester->fresh_psn;

	if (sq->next == sq->started) {
		wqe->first_psn = requester->next_psn;
		sq->started++;
	}
	requester->next_psn = psn_add(requester->next_psn, psn_count(length, transport->mtu_shift));
	if (is_fresh || psn_distance(requester->fresh_psn, requester->next_psn) < PSN_WINDOW)
		requester->fresh_psn = requester->next_psn;
	requester->offset += length;
	if (requester->offset == wqe->length) {
		requester->offset = 0;
		sq->next++;
	}
	if (unlikely(transport->pacer.path)) {
		transport->pacer.has_pass = false;
		pacer_recount(transport);
	}
	if (!transport_is_reliable(transport)) {
		requester->unacked_psn = requester->next_psn;
		if (!requester->offset)
			completer_succeed(transport);
	}
}

/* These return false if the link has no room. */

static bool send_data(struct transport *transport, struct send_wqe *wqe, uint32_t *budget)
{
	const struct request_kind *kind = request_kind(wqe);
	uint32_t offset = transport->requester.offset;
	uint32_t length = min_u32(wqe->length - offset, max_payload(transport));
	bool is_last = offset + length == wqe->length;
	enum operation last = offset ? kind->last : kind->only;
	enum operation other = offset ? kind->middle : kind->first;
	struct departure out;

	start_packet(&out, transport, wqe, is_last ? last : other);
	out.packet.length = length;
	/*
	 * Any packet may be the last before a long wait for room, and silence then must mean loss.
	 * A pacer asks for fewer ACKs, since on its link they are not coalesced for free.
	 */
	if ((is_last || !transport->pacer.path) && transport_is_reliable(transport))
		out.packet.flags |= PACKET_WANTS_ACK;
	/* After the end of its turn, the window may be taken by others. */
	if (unlikely(transport->pacer.path) &&
	    (pacer_wants_ack(transport) || *budget <= length + PACKET_COST))
		out.packet.flags |= PACKET_WANTS_ACK;
	if (is_last && wqe->flags & IBV_SEND_SOLICITED)
		out.packet.flags |= PACKET_SOLICITED;
	if (!reserve(transport, &out))
		return false;
	if (unlikely(!request_gather(transport, wqe, offset, length, out.payload))) {
		wqe->status = IBV_WC_LOC_PROT_ERR;
		return true;
	}
	commit(transport, &out);
	advance(transport, wqe, length);
	spend(budget, length);
	return true;
}

static bool send_read_or_atomic(struct transport *transport, struct send_wqe *wqe)
{
	uint32_t offset = transport->requester.offset;
	struct departure out;

	start_packet(&out, transport, wqe, request_kind(wqe)->only);
	out.packet.dma_length = request_part_end(transport, wqe, offset) - offset;
	if (wqe->opcode != IBV_WR_RDMA_READ)
		out.packet.length =
			wqe->opcode == IBV_WR_ATOMIC_WRITE ? ATOMIC_SIZE : ATOMIC_OPERANDS_SIZE;
	if (!reserve(transport, &out))
		return false;
	if (out.packet.length == ATOMIC_OPERANDS_SIZE) {
		store_be64(out.payload, wqe->remote.swap_or_add);
		store_be64((uint8_t *)out.payload + ATOMIC_SIZE, wqe->remote.compare);
	} else if (!request_gather(transport, wqe, 0, out.packet.length, out.payload)) {
		wqe->status = IBV_WC_LOC_PROT_ERR;
		return true;
	}
	commit(transport, &out);
	transport->requester.reads_out++;
	advance(transport, wqe, out.packet.dma_length);
	return true;
}

static bool send_datagram(struct transport *transport, struct send_wqe *wqe)
{
	if (!datagram_send(transport, wqe))
		return false;
	if (!wqe->status)
		advance(transport, wqe, wqe->length);
	return true;
}

static bool may_have_shortcut(const struct transport *transport, const struct send_wqe *wqe)
{
	return (wqe->opcode == IBV_WR_RDMA_WRITE ||
		(request_kind(wqe)->wants_reply && wqe->opcode != IBV_WR_ATOMIC_WRITE)) &&
	       transport->sq.next == transport->sq.started && transport->service == SERVICE_RC &&
	       transport->requester.acknowledged && transport->ops->take_shortcut;
}

/* A stream that keeps its queue full would never come to be offered the shortcut. */
static bool awaits_shortcut(struct transport *transport, const struct send_wqe *wqe)
{
	uint32_t sampling = wqe->length < LONG_REQUEST ? STREAM_SAMPLING : LONG_STREAM_SAMPLING;
	struct requester *requester = &transport->requester;
	const struct send_queue *sq = &transport->sq;

	if (likely(sq->next % sampling) || sq->next == sq->done ||
	    !may_have_shortcut(transport, wqe))
		return false;
	if (requester->sampled != sq->next + 1) {
		requester->sampled = sq->next + 1;
		requester->prefers_shortcut = sq->posted - sq->done >= STREAM_DEPTH &&
					      transport->ops->prefers_shortcut(transport, wqe);
	}
	return requester->prefers_shortcut;
}

/* Deals with the oldest request, and returns true, if that needs no packet. */
static bool finish_at_once(struct transport *transport, struct send_wqe *wqe, uint32_t *budget)
{
	if (!wqe->status && !request_kind(wqe)->is_local) {
		if (!may_have_shortcut(transport, wqe) ||
		    !transport->ops->take_shortcut(transport, wqe))
			return false;
		spend(budget, wqe->length);
	}
	if (wqe->status) {
		completer_fail(transport, wqe->status);
	} else {
		transport->sq.next = ++transport->sq.started;
		completer_succeed(transport);
	}
	return true;
}

static bool send_packet(struct transport *transport, struct send_wqe *wqe, uint32_t *budget)
{
	transport->requester.responder = wqe->responder;
	if (transport->service != SERVICE_UD && !request_kind(wqe)->wants_reply)
		return send_data(transport, wqe, budget);
	spend(budget, 0);
	return transport->service == SERVICE_UD ? send_datagram(transport, wqe) :
						  send_read_or_atomic(transport, wqe);
}

static inline enum transmit_result send_requests(struct transport *transport, uint32_t budget)
{
	struct send_queue *sq = &transport->sq;

	if (unlikely(transport_state(transport) >= IBV_QPS_SQE))
		completer_flush(transport);

	while (sq->next != sq->posted && !transport->requester.rnr_wait_ns) {
		struct send_wqe *wqe = send_queue_at(sq, sq->next);

		if (must_wait(transport, wqe) || awaits_shortcut(transport, wqe) ||
		    (transport_state(transport) == IBV_QPS_SQD && sq->next == sq->started))
			break;
		if (!budget)
			return TRANSMIT_MORE;
		if (unlikely(request_kind(wqe)->is_local) && !wqe->status &&
		    !transport->ops->execute_locally(transport, wqe))
			return TRANSMIT_MORE;
		if (sq->next == sq->done && finish_at_once(transport, wqe, &budget))
			continue;
		if (unlikely(transport->pacer.path) &&
		    (has_too_many_reads(transport, wqe) || !pacer_admits(transport)))
			break;
		if (!send_packet(transport, wqe, &budget))
			return TRANSMIT_BLOCKED;
	}
	return TRANSMIT_DONE;
}

enum transmit_result requester_transmit(struct transport *transport, uint32_t budget)
{
	enum transmit_result result = send_requests(transport, budget);

	if (unlikely(transport->pacer.has_turn) && result != TRANSMIT_BLOCKED)
		transport->pacer.has_turn = false;
	return result;
}
