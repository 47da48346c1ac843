/* Queue pairs: a transport, and its place in the engine. */
#pragma once

#include "device/objects/pd.h"

/* How many types of async event a QP can have. */
#define QP_EVENT_COUNT 8

/* What a type of QP has. */
struct qp_kind {
	enum service service;
	uint32_t opcodes; /* 0 if it has no send queue. */
	bool has_receive_queue;
	bool exists;
};

extern const struct qp_kind qp_kinds[IBV_QPT_XRC_RECV + 1];

enum qp_role {
	QP_REAL,
	QP_HANDLE, /* These two stand for an XRC target; see xrc.h. */
	QP_PROXY,
};

/* The requests between ibv_wr_start() and ibv_wr_complete(), which lie beyond sq.posted. */
struct batch {
	struct lock lock; /* Also taken, before the engine's, by ibv_post_send(). */
	uint32_t first;
	uint32_t count;
	uint32_t room;
	int error;
};

/* What a handle or a proxy knows of its XRC target. */
struct xrc_mirror {
	struct list node;
	struct hashmap_node by_number; /* Of a proxy. */
	struct xrc_target *target;
	uint32_t domain;
	struct xrc_phase phase;
	uint32_t changes;
	uint8_t events[XRC_EVENT_COUNT];
};

struct qp {
	struct ibv_qp_ex ibv;
	struct engine *engine;
	const struct device *device;
	struct lane *_Atomic lane;
	struct numbered numbered;
	struct schedule schedule;
	struct qp_status *stats;
	struct injected_qp *injected; /* The injector's, or NULL. */
	uint32_t reported; /* Completions cover every send request before this one. */
	uint32_t newest_send; /* These two are as in struct completion. */
	uint32_t newest_receive;
	bool shows_answer_owed;
	bool signals_all;
	bool is_extended;
	bool blocks_own_multicast;
	bool has_been_reset; /* From another state. */
	bool has_quirks; /* Its requests go through limit_check_request(). */
	enum qp_role role;
	uint32_t opcodes; /* A bit for each enum ibv_wr_opcode that it takes. */
	struct ibv_qp_cap cap;
	struct recv_queue rq;
	struct batch batch;
	struct transport transport;

	struct ibv_qp_cap asked; /* What `cap` was made of, with room for `asked_opcodes`. */
	uint32_t asked_opcodes;
	struct object object;
	struct buffer buffers[2];
	struct event_source events[QP_EVENT_COUNT];

	struct ibv_xrcd *xrcd; /* Of a handle. */
	struct xrc_mirror xrc;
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

static inline struct flow *qp_flow(const struct qp *qp)
{
	return qp->transport.flow;
}

static inline struct rings *qp_rings(const struct qp *qp)
{
	return &qp->engine->links.rings;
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

/* qp_create.c. Creating writes the capacities back to @attr. */
int qp_create(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr, struct ibv_qp **qp);
int qp_open(struct ibv_context *context, const struct ibv_qp_open_attr *attr, struct ibv_qp **qp);
int qp_destroy(struct ibv_qp *qp);

/* qp.c. Sets up what every role has, in a zeroed @qp. */
void qp_init(struct qp *qp, struct engine *engine, const struct device *device,
	     enum ibv_qp_type type);
/* Called with the lock. Returns to RESET, without its requests or, as a rule, completions. */
void qp_reset(struct qp *qp);
/* The same, whatever the profile says about completions that have not been polled. */
void qp_clear_queues(struct qp *qp, bool keeps_completions);

/* Prepares the way to the peer in @attr. One that does not exist is no error. */
int qp_connect(struct qp *qp, const struct ibv_qp_attr *attr);
/* As drain() of struct link_ops. */
uint32_t qp_drain(struct qp *qp);
/* Takes the whole engine. */
void qp_move(struct qp *qp, struct lane *lane);

/* linger.c. Before a QP is reset or destroyed, and without the lock: lets its packets leave. */
void qp_linger(struct qp *qp);

/* qp_modify.c */
int qp_modify(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask);
int qp_query(struct ibv_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init_attr);

/* qp_transport.c. The rest are called with the lock. */
extern const struct transport_ops qp_transport_ops;
void qps_fail_after_overrun(struct engine *engine);

/* qp_export.c */
void qp_raise(struct qp *qp, enum ibv_event_type type);
/* Publishes the QP as it now is. */
void qp_show(struct qp *qp);
/* When this returns, no direct copy is passing through the QP, and none will until qp_show(). */
void qp_hide(struct qp *qp);
/* Publishes how far it has come, and whether it owes an answer, which holds its peer's timer. */
void qp_show_progress(struct qp *qp);
void qp_show_schedule(struct schedule *schedule);

/* Whether a live peer has yet to take, or to answer, the QP's last request. */
static inline bool qp_answer_may_come(const struct qp *qp)
{
	struct link *link = qp->engine->links.top;

	return link->ops->answer_may_come(link, qp_flow(qp));
}
