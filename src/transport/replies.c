/*
 * What the responder owes: READ and atomic replies in the order of their requests, and then at most
 * one acknowledgement, which covers all that came before it.
 */
#include "transport/internal.h"

const struct verdict access_violation = { SYNDROME_ACCESS_ERROR, IBV_WC_LOC_ACCESS_ERR, true,
					  IBV_EVENT_QP_ACCESS_ERR };

bool replies_have_room(const struct transport *transport)
{
	return __builtin_popcount(transport->responder.unanswered_replies) <
	       transport->attr.max_dest_rd_atomic;
}

void replies_add(struct transport *transport, const struct reply *reply)
{
	struct responder *responder = &transport->responder;
	uint32_t slot = responder->reply_count++ % MAX_RD_ATOMIC;

	responder->replies[slot] = *reply;
	responder->due_replies |= 1U << slot;
	responder->unanswered_replies |= 1U << slot;
	responder->owes_ack = false; /* A reply acknowledges everything before it. */
}

void replies_repeat(struct transport *transport, uint32_t psn)
{
	struct responder *responder = &transport->responder;

	for (uint32_t age = 1; age <= min_u32(responder->reply_count, MAX_RD_ATOMIC); age++) {
		uint32_t slot = (responder->reply_count - age) % MAX_RD_ATOMIC;
		struct reply *reply = &responder->replies[slot];
		uint32_t skipped = psn_distance(reply->psn, psn);

		if (skipped < psn_count(reply->length, transport->mtu_shift)) {
			uint32_t offset = skipped << transport->mtu_shift;

			if (!(responder->due_replies & 1U << slot) || offset < reply->sent)
				reply->start = reply->sent = offset;
			responder->due_replies |= 1U << slot;
			return;
		}
	}
}

void transport_acknowledge(struct transport *transport)
{
	struct responder *responder = &transport->responder;
	const struct verdict *fatal = responder->fatal;
	struct departure out;

	if (!responder->owes_ack || responder->due_replies)
		return;
	departure_for_peer(&out, transport, OP_ACKNOWLEDGE, responder->ack_psn);
	out.packet.aeth = aeth_make(responder->syndrome, responder->msn);
	if (!reserve(transport, &out))
		return;
	commit(transport, &out);
	responder->owes_ack = false;

	if (unlikely(fatal)) {
		if (fatal->raises_event)
			transport->ops->raise_event(transport, fatal->event);
		responder_abort(transport, fatal->status);
		transport_fail(transport);
	}
}

static enum operation response_operation(const struct reply *reply, bool is_last)
{
	if (reply->is_atomic)
		return OP_ATOMIC_ACKNOWLEDGE;
	if (reply->sent == reply->start)
		return is_last ? OP_READ_RESPONSE_ONLY : OP_READ_RESPONSE_FIRST;
	return is_last ? OP_READ_RESPONSE_LAST : OP_READ_RESPONSE_MIDDLE;
}

/* Sends the next packet of a reply. Returns false if the link has no room. */
static bool send_response(struct transport *transport, uint32_t slot, uint32_t *budget)
{
	struct responder *responder = &transport->responder;
	struct reply *reply = &responder->replies[slot];
	const struct ibv_sge range = { reply->value + reply->sent,
				       min_u32(reply->length - reply->sent, max_payload(transport)),
				       reply->rkey };
	bool is_last = reply->sent + range.length == reply->length;
	struct key_user keys;
	struct departure out;

	departure_for_peer(&out, transport, response_operation(reply, is_last),
			   psn_add(reply->psn, reply->sent >> transport->mtu_shift));
	out.packet.aeth = aeth_make(SYNDROME_ACK, responder->msn);
	out.packet.length = range.length;
	out.packet.original = reply->is_atomic ? reply->value : 0;
	if (!reserve(transport, &out))
		return false;
	keys = key_user_in(transport->keys, reply->pd);
	/* The region may have gone since the request was checked. */
	if (range.length && !key_read(&keys, &range, IBV_ACCESS_REMOTE_READ, out.payload)) {
		/*
		 * Its owner may well have let it go after the first answer, so a repeat just ends.
		 */
		if (!(responder->unanswered_replies & 1U << slot)) {
			responder->due_replies &= ~(1U << slot);
			return true;
		}
		responder->due_replies = 0;
		responder->fatal = &access_violation;
		replies_owe_ack(transport, access_violation.syndrome, out.packet.psn);
		transport->ops->count(transport, INCIDENT_REFUSAL);
		return true;
	}
	commit(transport, &out);
	reply->sent += range.length;
	if (is_last) {
		responder->due_replies &= ~(1U << slot);
		responder->unanswered_replies &= ~(1U << slot);
	}
	spend(budget, range.length);
	return true;
}

static uint32_t oldest_due_slot(const struct responder *responder)
{
	uint32_t oldest = responder->reply_count % MAX_RD_ATOMIC;
	uint64_t twice = (uint64_t)responder->due_replies << MAX_RD_ATOMIC | responder->due_replies;

	return (oldest + (uint32_t)__builtin_ctzll(twice >> oldest)) % MAX_RD_ATOMIC;
}

enum transmit_result replies_transmit(struct transport *transport, uint32_t budget)
{
	struct responder *responder = &transport->responder;

	while (responder->due_replies) {
		if (!budget)
			return TRANSMIT_MORE;
		if (!send_response(transport, oldest_due_slot(responder), &budget))
			return TRANSMIT_BLOCKED;
	}
	transport_acknowledge(transport);
	return responder->owes_ack ? TRANSMIT_BLOCKED : TRANSMIT_DONE;
}
