/* Queue pairs: a transport, and its place in the engine. */
#pragma once

#include "device/objects/pd.h"

/* How many types of async event a QP can have. */
#define QP_EVENT_COUNT 6

enum qp_role {
	QP_REAL,
	QP_ALIAS, /* A handle from ibv_open_qp(). Its transport is idle. */
	QP_GUEST, /* It has no handle; see xrc.h. */
};

/* The requests between ibv_wr_start() and ibv_wr_complete(), which lie beyond sq.posted. */
struct batch {
	struct lock lock; /* Also taken, before the engine's, by ibv_post_send(). */
	uint32_t first;
	uint32_t count;
	uint32_t room;
	int error;
};

struct qp {
	struct ibv_qp_ex ibv;
	struct engine *engine;
	struct lane *_Atomic lane;
	struct numbered numbered;
	struct qp_schedule schedule;
	struct trail trail;
	uint32_t admitted_peer; /* The process that route_admit() has last let in, or 0. */
	struct qp_status *stats;
	struct remote *remote; /* If not NULL, it is connected by UDP. */
	struct subject *subject; /* The injector's, or NULL. */
	uint32_t reported; /* Completions cover every send request before this one. */
	uint16_t own_lid; /* The port's, when the QP was given its peer. */
	bool shows_debt;
	bool holds_request; /* The injector holds such a packet of this QP's. */
	bool holds_answer;
	bool signals_all;
	bool is_extended;
	bool is_unusual; /* For XRC, a profile or --fault, each request takes a further step. */
	bool blocks_own_multicast;
	enum qp_role role;
	uint32_t opcodes; /* A bit for each enum ibv_wr_opcode that it takes. */
	struct ibv_qp_cap cap;
	struct recv_queue rq;
	struct batch batch;
	struct transport transport;

	struct object object;
	struct buffer buffers[2];
	struct event_source events[QP_EVENT_COUNT];

	/* XRC targets only. */
	struct list xrc_node;
	struct ibv_xrcd *xrcd;
	uint32_t xrc_domain;
};

static inline struct qp *to_qp(struct ibv_qp *ibv)
{
	return container_of(ibv, struct qp, ibv.qp_base);
}

/* For the holder of that lane. */
static inline struct lane *qp_lane(const struct qp *qp)
{
	return atomic_load_explicit(&qp->lane, memory_order_relaxed);
}

static inline struct qp *qp_of_transport(struct transport *transport)
{
	return container_of(transport, struct qp, transport);
}

/* Called with the lock. Takes any @number. */
static inline struct qp *qp_find(const struct engine *engine, uint32_t number)
{
	struct numbered *found = numbers_find(&engine->numbers, &engine->session, number);

	return found && !found->is_srq ? container_of(found, struct qp, numbered) : NULL;
}

/* Called with the lock. Takes any @index in the view, and returns NULL if no QP has it. */
static inline struct qp *qp_at(const struct engine *engine, uint32_t index)
{
	struct numbered *found = idtable_get(&engine->numbers.table, index);

	return found && !found->is_srq ? container_of(found, struct qp, numbered) : NULL;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): @item is a declarator. */
#define for_each_qp(item, engine)                                                        \
	for (uint32_t item##_index = 0; item##_index < (engine)->numbers.table.capacity; \
	     item##_index++)                                                             \
		for (struct qp *item = qp_at(engine, item##_index); item; item = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

/* qp.c. Creating writes the capacities back to @attr. */
int qp_create(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr, struct ibv_qp **qp);
int qp_open(struct ibv_context *context, const struct ibv_qp_open_attr *attr, struct ibv_qp **qp);
int qp_destroy(struct ibv_qp *qp);
/* Sets up what every role has, in a zeroed @qp. */
void qp_init(struct qp *qp, struct engine *engine, enum ibv_qp_type type);
/* Called with the lock. Forgets every request and completion, and returns to RESET. */
void qp_reset(struct qp *qp);

/* qp_state.c */
int qp_modify(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask);
int qp_query(struct ibv_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init_attr);

/* qp_hooks.c, all called with the lock. */
extern const struct transport_ops qp_transport_ops;
void qp_raise(struct qp *qp, enum ibv_event_type type);
void qps_fail_after_overrun(struct engine *engine);
/* Publishes the QP as it now is. */
void qp_show(struct qp *qp);
/* When this returns, no direct copy is passing through the QP, and none will until qp_show(). */
void qp_hide(struct qp *qp);
void qp_change_debt(struct qp *qp);

/* Tells the peer whether an answer is still to come, so that it does not start its timer. */
static inline void qp_show_debt(struct qp *qp)
{
	qp->stats->done = (uint16_t)qp->transport.sq.done;
	if (unlikely(qp->shows_debt != (transport_owes_answer(&qp->transport) | qp->holds_answer)))
		qp_change_debt(qp);
}
