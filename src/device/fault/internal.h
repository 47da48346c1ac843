/* What the injector's files share. */
#pragma once

#include "base/deadlines.h"
#include "device/fault/inject.h"
#include "device/queues/qp.h"
#include "wire/grh.h"

#define MAX_HELD_PAYLOAD (GRH_SIZE + 4096)
#define ATTEMPT_SLOTS 512

/* A packet on its way, or a completion that has yet to show. */
struct held {
	struct list node;
	uint64_t due_ns;
	union {
		struct {
			struct packet packet;
			struct ibv_ah_attr destination;
			uint32_t responder; /* As in struct requester. */
			uint8_t copies;
			bool gives_way; /* To the QP's next packet, if that comes before it is due.
					 */
		};
		struct {
			struct ibv_wc wc;
			uint32_t index; /* Of a send request. */
			bool is_solicited;
		};
	};
	uint8_t payload[MAX_HELD_PAYLOAD];
};

struct injector {
	struct engine *engine;
	struct packet_faults faults;
	bool is_lazy;
	bool is_exiting; /* Nothing is held or harmed any more. */
	struct transport_ops ops;
	const struct transport_ops *usual;

	struct list subjects;
	uint64_t subject_count; /* Past ones too. */
	struct deadlines timers;
	uint64_t line_free_ns; /* When all that has been sent will have left, at the set rate. */

	struct list spare; /* Of struct held. */
	struct list slabs;
	uint32_t held_count;
	struct held
		*draft; /* Between begin_packet() and end_packet(), unless that passes through. */
};

enum flow_kind {
	FLOW_REQUESTS,
	FLOW_RESPONSES,
	FLOW_ACKS,
	FLOW_KINDS,
};

/* Names packets by how far their PSN is from the first, and by how often that has been sent. */
struct flow {
	uint32_t fresh; /* The least such distance that is new. */
	uint16_t attempts[ATTEMPT_SLOTS];
};

/* What the injector knows of a QP, from when that leaves RESET. */
struct subject {
	struct qp *qp;
	struct injector *injector;
	struct list node;
	uint64_t name; /* The same in every run. */
	struct deadline timer;

	struct list packets; /* In the order in which they leave. */
	uint32_t packet_count;
	uint32_t answer_count;
	bool link_is_full;
	bool ack_is_lost;
	struct packet last_ack;
	struct flow flows[FLOW_KINDS];

	/* Lazy. */
	struct list completions[2]; /* Sends, and receives. */
	uint32_t noticed; /* Earlier send requests may be read. */
	uint32_t awaited; /* What that becomes when the nap ends. */
	uint64_t nap_ends_ns; /* 0 while it is awake. */
	uint64_t whims[3]; /* Random states, for those two lists and for the naps. */

	/* The request that the peer is to refuse. */
	enum ibv_wc_status doom;
	uint32_t doomed;
};

/* inject.c */
/* Returns NULL for a QP in RESET, or if memory is short. */
struct subject *subject_of(struct qp *qp);
/* Sets the timer, after anything that it waits for has changed. */
void subject_schedule(struct subject *subject);
/* Returns NULL if memory is short. */
struct held *held_take(struct injector *injector);
void held_give_back(struct injector *injector, struct held *held);
bool injector_is_crowded(const struct injector *injector);

/* inject_wire.c */
bool wire_has_room(const struct subject *subject);
/* Sees each ACK that the transport wants to send, whether or not there is room. */
void wire_note_ack(struct subject *subject, const struct packet *ack);
/* Takes over a packet, and decides its fate. */
void wire_send(struct subject *subject, struct held *held);
/* Passes on the packets that are due, until the link is full. */
void wire_release(struct subject *subject, uint64_t now_ns);
/*
 * For a QP that will answer no more: makes all of them due, and its last ACK too if that was lost.
 */
void wire_hurry(struct subject *subject);
void wire_discard(struct subject *subject);

/* inject_lazy.c */
/* Whether the request that is next in line has to wait. */
bool lazy_puts_off(struct subject *subject);
void lazy_complete_send(struct subject *subject, const struct ibv_wc *wc, uint32_t index);
void lazy_complete_receive(struct subject *subject, struct recv_queue *queue,
			   const struct ibv_wc *wc, bool solicited);
/* Shows the completions that are due. */
void lazy_release(struct subject *subject, uint64_t now_ns);

/* inject_exact.c */
/* Turns the first packet of a doomed request into one that its responder refuses. */
void exact_spoil_packet(const struct subject *subject, struct packet *packet);
/* The status that the program is to see for a send request. */
enum ibv_wc_status exact_settle_send(struct subject *subject, enum ibv_wc_status status,
				     uint32_t index);
/* One of struct transport_ops. */
enum ibv_wc_status exact_judge_receive(struct transport *transport);
