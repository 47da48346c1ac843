/*
 * The InfiniBand transport of one QP: its requester and its responder. It makes no system call and
 * reads no clock. Its owner supplies packets, the time and a lock. It sends through a link, and
 * gives completions and events to the ops, none of which may call back into the transport.
 */
#pragma once

#include "transport/keys.h"
#include "transport/link.h"
#include "transport/pacer.h"
#include "transport/queues.h"

#define MAX_MESSAGE_SIZE (1U << 30)
#define MAX_RD_ATOMIC 16

struct transport;

enum incident {
	INCIDENT_RETRANSMISSION,
	INCIDENT_RNR_NAK,
	INCIDENT_DROP,
	INCIDENT_MISSING_RECEIVE,
	INCIDENT_SEQUENCE_GAP,
	INCIDENT_DUPLICATE_REQUEST,
	INCIDENT_SEQUENCE_NAK,
	INCIDENT_ACK_TIMEOUT,
	INCIDENT_REFUSAL, /* Its NAK has yet to leave, and an async event will follow. */
	INCIDENT_FLUSH_KEY, /* The refusal that follows is of a READ with that key. */
	INCIDENT_QKEY_VIOLATION,
	INCIDENT_PKEY_VIOLATION,
};

struct transport_ops {
	/* Sees each send request as it is posted, and may set its status. */
	void (*prepare_request)(struct transport *transport, struct send_wqe *wqe);

	/* Polling this completion frees the send queue up to and with request @index. */
	void (*complete_send)(struct transport *transport, const struct ibv_wc *wc, uint32_t index);
	void (*complete_receive)(struct transport *transport, struct recv_queue *queue,
				 const struct ibv_wc *wc, bool solicited);
	void (*raise_event)(struct transport *transport, enum ibv_event_type event);
	void (*reach_srq_limit)(struct transport *transport, struct recv_queue *queue);
	/* The state has changed by itself, or the responder has executed its first request. */
	void (*changed)(struct transport *transport);
	void (*count)(struct transport *transport, enum incident incident);

	/* Executes a bind or a local invalidation, and sets its status. False if not now. */
	bool (*execute_locally)(struct transport *transport, struct send_wqe *wqe);
	bool (*invalidate_remotely)(struct transport *transport, uint32_t pd, uint32_t key);
	/* The SRQ that an XRC request names, or NULL. */
	struct recv_queue *(*find_srq)(struct transport *transport, uint32_t srqn);
	/*
	 * Both or neither may be NULL. The first is offered each RC WRITE, READ and atomic with
	 * nothing before it, on a connection that has had a packet acknowledged. It returns true if
	 * it has executed that without packets, and may then have set its status. The second is
	 * asked now and then in a stream, whether that is worth waiting for the requests before.
	 */
	bool (*take_shortcut)(struct transport *transport, struct send_wqe *wqe);
	bool (*prefers_shortcut)(struct transport *transport, const struct send_wqe *wqe);
	/* Makes the alternate path of an armed QP its primary one. */
	void (*migrate)(struct transport *transport);
};

struct requester {
	uint32_t unacked_psn;
	uint32_t next_psn;
	uint32_t fresh_psn; /* The first that has never been sent. */
	uint32_t offset; /* How much of request `next` has been sent. */
	uint32_t responder; /* XRC: where the outstanding requests went. */
	uint32_t sampled; /* One more than the last request that was put to prefers_shortcut(). */
	bool prefers_shortcut; /* The answer. */
	uint8_t reads_out; /* READs and atomics between `done` and `next`. */
	uint8_t retries;
	uint8_t rnr_retries;
	bool acknowledged; /* Ever, on this connection. */
	bool recovering; /* It has gone back, and nothing has been acknowledged since. */
	bool turn; /* Whether it goes before the responder. */
	uint32_t rnr_wait_ns; /* If not 0, it sends nothing until the timer ends. */
	uint64_t deadline_ns; /* 0 until transport_tick() starts the timer. */
};

/* The answer to a READ or an atomic request. It is kept, so that a duplicate can be answered. */
struct reply {
	uint32_t psn;
	uint32_t length;
	uint32_t start; /* The offset at which this run of responses begins. */
	uint32_t sent;
	uint32_t rkey;
	uint32_t pd;
	uint64_t value; /* The address to read, or what the atomic request found. */
	bool is_atomic;
};

struct responder {
	uint32_t expected_psn;
	uint32_t msn;
	bool established; /* It has executed a request. */
	bool nak_outstanding; /* Later packets are dropped in silence until the expected one comes.
			       */

	bool owes_ack;
	uint8_t syndrome;
	uint32_t ack_psn;
	const struct verdict *fatal; /* The QP fails with this once the NAK has left. */

	/* The message in progress. */
	unsigned int kind; /* IS_SEND, IS_WRITE or 0. */
	uint32_t received;
	struct ibv_sge target; /* Of a WRITE. */

	/* Bit i of a mask stands for replies[i], and the oldest is replies[reply_count % size]. */
	uint32_t reply_count;
	uint32_t due_replies;
	uint32_t unanswered_replies; /* Due for the first time. */

	/* The receive request in use, copied so that an SRQ's other QPs need not wait for it. */
	struct recv_queue *source; /* NULL if there is none. */
	uint64_t wr_id;
	uint32_t capacity;
	uint16_t origin;

	/* These come last, so that what each packet needs lies in few cache lines. */
	struct ibv_sge sges[MAX_SGE];
	struct reply replies[MAX_RD_ATOMIC];
};

struct transport {
	/* The owner sets these. */
	const struct transport_ops *ops;
	struct link *const *link; /* The owner may put another link there between calls. */
	struct flow *flow;
	bool fits_mtu; /* No packet may stand for several, whatever the link allows. */
	struct key_user keys; /* With the QP's number and protection domain. */
	enum service service;
	const union ibv_gid *gid; /* The port's table. */
	const uint16_t *pkeys; /* Likewise. NULL stands for the default key alone. */
	const _Atomic uint8_t *lmc; /* Likewise. NULL stands for 0. */
	bool is_ethernet;
	enum ibv_mtu port_mtu; /* Limits a datagram. 0 stands for the largest. */
	struct send_queue sq;
	struct recv_queue *rq; /* NULL in XRC. */
	bool rq_is_shared;
	/*
	 * NULL, or how far the responders that take turns at being one XRC target have come. The
	 * low 24 bits are the next PSN, and the rest start as 0.
	 */
	_Atomic uint64_t *position;

	uint8_t mtu_shift;
	uint16_t pkey; /* 0 if its entry is not valid. */
	struct ibv_qp_attr attr; /* Change it with transport_modify(). */
	struct pacer pacer;
	struct requester requester;
	struct responder responder;
};

enum transmit_result {
	TRANSMIT_DONE, /* Nothing more can be sent until a request, a packet or a timer comes. */
	TRANSMIT_SENT, /* Likewise, after one request on the fast path and nothing else. */
	TRANSMIT_MORE, /* The turn is over. */
	TRANSMIT_BLOCKED, /* The link has no room, and will resume the flow. */
};

/*
 * Applies a transition that the caller has found legal. @attr is complete, and @mask says which of
 * its fields are new. RESET forgets every request without completing it.
 */
void transport_modify(struct transport *transport, const struct ibv_qp_attr *attr, int mask);
/* To be called when the P_Key table has changed. */
void transport_take_pkey(struct transport *transport);
void transport_query(const struct transport *transport, struct ibv_qp_attr *attr);

/* Moves to the error state and flushes both queues. In that state, flushes what is new. */
void transport_fail(struct transport *transport);

/* Takes over @wqe, which has been built just beyond the end of the send queue. */
static inline void transport_post(struct transport *transport, struct send_wqe *wqe)
{
	transport->sq.posted++;
	transport->ops->prepare_request(transport, wqe);
}

/* Takes any packet at all. It sends nothing, so it never needs room on a link. */
void transport_receive(struct transport *transport, const struct arrival *arrival);

/* Sends the acknowledgement that is owed, if no reply must go first and the link has room. */
void transport_acknowledge(struct transport *transport);

/* Takes one turn at sending replies and requests, about @budget bytes of each. */
enum transmit_result transport_transmit(struct transport *transport, uint32_t budget);

/* transport_receive() and transport_transmit() try fast_path.c first, and then these. */
void transport_receive_any(struct transport *transport, const struct arrival *arrival);
enum transmit_result transport_transmit_any(struct transport *transport, uint32_t budget);

/*
 * Starts and ends timers, and returns the next deadline, which may be NEVER. The acknowledgement
 * timer does not start while @answer_may_come: a link that loses nothing knows when a peer is
 * merely slow. Call transport_transmit() afterwards.
 */
uint64_t transport_tick(struct transport *transport, uint64_t now_ns, bool answer_may_come);

static inline enum ibv_qp_state transport_state(const struct transport *transport)
{
	return transport->attr.qp_state;
}

static inline bool transport_is_reliable(const struct transport *transport)
{
	return transport->service == SERVICE_RC || transport->service == SERVICE_XRC;
}

static inline bool transport_is_receiving(const struct transport *transport)
{
	return transport_state(transport) >= IBV_QPS_RTR &&
	       transport_state(transport) != IBV_QPS_ERR;
}

/* Whether it has consumed a request whose answer has not left. */
static inline bool transport_owes_answer(const struct transport *transport)
{
	return transport->responder.owes_ack || transport->responder.due_replies;
}

static inline bool transport_awaits_answer(const struct transport *transport)
{
	return transport->requester.unacked_psn != transport->requester.fresh_psn;
}

static inline bool transport_has_output(const struct transport *transport)
{
	return transport_owes_answer(transport) ||
	       (transport->sq.next != transport->sq.posted && !transport->requester.rnr_wait_ns);
}

static inline bool transport_needs_ticks(const struct transport *transport)
{
	const struct requester *requester = &transport->requester;

	return requester->rnr_wait_ns || (transport_awaits_answer(transport) &&
					  (transport->attr.timeout || transport->pacer.path));
}

static inline bool transport_times_out_by(const struct transport *transport, uint64_t now_ns)
{
	const struct requester *requester = &transport->requester;

	return !requester->rnr_wait_ns && requester->deadline_ns &&
	       requester->deadline_ns <= now_ns;
}

/* Whether an RNR NAK has just asked for a wait, which starts with the next tick. */
static inline bool transport_needs_tick_now(const struct transport *transport)
{
	return transport->requester.rnr_wait_ns && !transport->requester.deadline_ns;
}

/*
 * Starts @out with the headers that every packet on a connection has. Returning it by value would
 * copy narrow stores with wide loads, and such a stall costs as much as the rest of sending an ACK.
 */
static inline void departure_for_peer(struct departure *out, const struct transport *transport,
				      enum operation operation, uint32_t psn)
{
	out->address = &transport->attr.ah_attr;
	out->packet = (struct packet){
		.opcode = (uint8_t)transport->service | (uint8_t)operation,
		.pkey = transport->pkey,
		.dest_qpn = transport->attr.dest_qp_num,
		.psn = psn,
		.dlid = transport->attr.ah_attr.dlid,
		.sl = transport->attr.ah_attr.sl,
		.mtu_shift = transport->mtu_shift,
	};
}
