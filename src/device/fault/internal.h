/* What the injector's files share. */
#pragma once

#include "base/deadlines.h"
#include "base/pool.h"
#include "device/queues/qp.h"
#include "wire/grh.h"

struct injector {
	struct wrapper wrapper;
	struct engine *engine;
	bool is_lazy;
	uint64_t seed;
	struct transport_ops ops;
	struct deadlines timers;
	struct pool completions; /* That lazy.c holds. */

	/* What leaves in place of a packet that the peer is to refuse, and that one's payload. */
	struct departure refusal;
	uint8_t discarded[GRH_SIZE + 4096];
};

enum lazy_choice {
	LAZY_SENDS,
	LAZY_RECEIVES,
	LAZY_PAUSES,
	LAZY_CHOICES,
};

/* What the injector knows of a QP, from when that leaves RESET. */
struct injected_qp {
	struct qp *qp;
	struct injector *injector;

	struct deadline timer;
	struct list completions[2]; /* Sends, and receives. */
	uint32_t noticed; /* Earlier send requests may be read. */
	uint32_t awaited; /* What that becomes when the pause ends. */
	uint64_t pause_ends_ns; /* 0 while there is none. */
	bool lacked_room; /* The link has refused its last request packet. */
	uint64_t random[LAZY_CHOICES];

	/* The request that the peer is to refuse, and with what. */
	enum ibv_wc_status refusal;
	uint32_t refused;
};

/* lazy.c */
void lazy_start(struct injector *injector);
void lazy_init(struct injected_qp *state);
/* Whether the request that is next in line has to wait. A timer then ends that. */
bool lazy_puts_off(struct injected_qp *state);
void lazy_complete_send(struct injected_qp *state, const struct ibv_wc *wc, uint32_t index);
void lazy_complete_receive(struct injected_qp *state, struct recv_queue *queue,
			   const struct ibv_wc *wc, bool solicited);
/* Shows the completions that are due, and ends a pause that is. */
void lazy_release(struct injected_qp *state, uint64_t now_ns);

/* fail_nth.c */
/* Counts a send request, and may mark it to fail. */
void fail_nth_judge_request(struct injected_qp *state, struct send_wqe *wqe);
/* Whether the packet that is next in line starts a request that the peer is to refuse. */
bool fail_nth_wants_refusal(const struct injected_qp *state);
/* The status that the program is to see for a send request. */
enum ibv_wc_status fail_nth_settle_send(const struct injected_qp *state, enum ibv_wc_status status,
					uint32_t index);
/* The status with which the next receive that takes a SEND is to fail, or 0. */
enum ibv_wc_status fail_nth_next_receive(void);
/* Counts such a receive. */
void fail_nth_settle_receive(struct qp *qp);
