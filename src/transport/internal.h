/* What the transport's files share. */
#pragma once

#include <string.h>

#include "transport/transport.h"

/* Counted against a turn's budget for each packet, so that small ones end a turn too. */
#define PACKET_COST 512

#define READ_PART_PACKETS 32U
#define READ_PART_BYTES (64U * 1024)

/* In a queue this deep, one request in so many is put to prefers_shortcut(). */
#define STREAM_DEPTH 8
#define STREAM_SAMPLING 64
#define LONG_STREAM_SAMPLING 8
#define LONG_REQUEST (32U * 1024)

/* How one kind of work request becomes packets and a completion. */
struct request_kind {
	enum ibv_wc_opcode completion;
	enum operation first, middle, last, only;
	bool is_local; /* It makes no packet. */
	bool wants_reply; /* It uses one of the responder's READ and atomic resources. */
};

/* Indexed by enum ibv_wr_opcode. */
extern const struct request_kind request_kinds[];

static inline const struct request_kind *request_kind(const struct send_wqe *wqe)
{
	return &request_kinds[wqe->opcode];
}

/* What a failed check of the responder leads to. */
struct verdict {
	uint8_t syndrome; /* For a reliable QP's requester. */
	enum ibv_wc_status status; /* For the receive request in use, if there is one. */
	bool raises_event;
	enum ibv_event_type event;
};

extern const struct verdict access_violation;

static inline uint32_t max_payload(const struct transport *transport)
{
	return max_u32(transport->fits_mtu ? 0 : (*transport->link)->max_payload,
		       1U << transport->mtu_shift);
}

static inline bool reserve(struct transport *transport, struct departure *out)
{
	return (*transport->link)->ops->reserve(*transport->link, transport->flow, out);
}

static inline void commit(struct transport *transport, const struct departure *out)
{
	(*transport->link)->ops->commit(*transport->link, transport->flow, out);
}

/* pkeys_match() in one comparison, which is enough since no QP sends the invalid key 0x8000. */
static inline bool takes_pkey(const struct transport *transport, uint16_t pkey)
{
	return (pkey | (transport->pkey & PKEY_FULL_MEMBER)) ==
	       (transport->pkey | PKEY_FULL_MEMBER);
}

/* Whether the packets that this one stands for all have a legal length at our path MTU. */
static inline bool packet_fits_mtu(const struct transport *transport, const struct packet *packet,
				   unsigned int traits)
{
	uint32_t mtu = 1U << transport->mtu_shift;

	if (unlikely(packet->mtu_shift != transport->mtu_shift))
		return traits & IS_LAST && packet->length <= mtu &&
		       packet->length <= 1U << (packet->mtu_shift & 31);
	return traits & IS_LAST || (packet->length && !(packet->length & (mtu - 1)));
}

static inline void replies_owe_ack(struct transport *transport, uint8_t syndrome, uint32_t psn)
{
	transport->responder.owes_ack = true;
	transport->responder.syndrome = syndrome;
	transport->responder.ack_psn = psn;
}

static inline void spend(uint32_t *budget, uint32_t length)
{
	*budget -= min_u32(*budget, length + PACKET_COST);
}

/*
 * Where the request packet that covers @offset of a READ or an atomic ends. Responses come as fast
 * as the responder can send, so on a paced link a long READ is asked for in parts. They have fixed
 * bounds, since a repeated request must lie within the one that it repeats.
 */
static inline uint32_t request_part_end(const struct transport *transport,
					const struct send_wqe *wqe, uint32_t offset)
{
	uint32_t part = min_u32(READ_PART_PACKETS << transport->mtu_shift, READ_PART_BYTES);

	if (likely(!transport->pacer.path))
		return wqe->length;
	return min_u32((offset & ~(part - 1)) + part, wqe->length);
}

/* Copies part of a request's data. */
static inline bool request_gather(const struct transport *transport, const struct send_wqe *wqe,
				  uint32_t offset, uint32_t length, void *to)
{
	if (!(wqe->flags & IBV_SEND_INLINE))
		return sges_gather(&transport->keys, wqe->sges, offset, length, to);
	memcpy(to, (const uint8_t *)wqe->sges + offset, length);
	return true;
}

/* pacer.c, for a transport that has a path. */
enum probe {
	PROBE_NONE,
	PROBE_NEWEST, /* Repeating the last packet draws an ACK, or a NAK that shows the gap. */
	PROBE_OLDEST,
};

/* Whether the next request packet may leave. If not, it waits for congestion_next() or a probe. */
bool pacer_admits(struct transport *transport);
/* Whether that packet should ask for an acknowledgement, though its message goes on. */
bool pacer_wants_ack(const struct transport *transport);
/* Follows a change in what is in flight. */
void pacer_recount(struct transport *transport);
void pacer_note_answer(struct transport *transport, uint32_t acknowledged);
void pacer_note_loss(struct transport *transport);
/* What the caller must make the next packet, now that it is @now_ns. */
enum probe pacer_probe(struct transport *transport, uint64_t now_ns);

/* requester.c */
enum transmit_result requester_transmit(struct transport *transport, uint32_t budget);

/* completer.c */
void completer_receive(struct transport *transport, const struct arrival *arrival,
		       unsigned int traits);

/* send_completion.c. Completes the oldest request. */
void completer_succeed(struct transport *transport);
/* Completes the oldest request with an error, and flushes the rest. */
void completer_fail(struct transport *transport, enum ibv_wc_status status);
void completer_flush(struct transport *transport);

/* responder.c */
void responder_receive(struct transport *transport, const struct arrival *arrival,
		       unsigned int traits);

/* recv_completion.c */
/* Takes the next request of @queue, unless one is in use. Returns false if there is none. */
bool responder_claim(struct transport *transport, struct recv_queue *queue);
/* Places a packet's data in the request in use. Returns a completion status. */
enum ibv_wc_status responder_scatter(struct transport *transport, uint32_t offset,
				     const struct arrival *arrival);
/* Completes the request in use, with a message that ends in @arrival. */
void responder_deliver(struct transport *transport, const struct arrival *arrival,
		       unsigned int traits, uint32_t length);
/* Completes the request in use, if any, with @status. */
void responder_abort(struct transport *transport, enum ibv_wc_status status);
void responder_flush(struct transport *transport);

/* replies.c */
bool replies_have_room(const struct transport *transport);
void replies_add(struct transport *transport, const struct reply *reply);
void replies_repeat(struct transport *transport, uint32_t psn);
enum transmit_result replies_transmit(struct transport *transport, uint32_t budget);

/* datagram.c */
/* Returns false if the link has no room. Sets wqe->status if the request fails. */
bool datagram_send(struct transport *transport, struct send_wqe *wqe);
void datagram_receive(struct transport *transport, const struct arrival *arrival,
		      unsigned int traits);
