/* The part of endpoint.h that moves QPs between states. */
#include "harness.h"

struct ibv_qp_attr qp_attributes(const struct endpoint *e, enum ibv_qp_state state)
{
	const struct config *c = &e->config;

	return (struct ibv_qp_attr){
		.qp_state = state,
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = c->qp_access,
		.ah_attr = path_to_remote(e),
		.path_mtu = c->mtu ? c->mtu : e->port.active_mtu,
		.dest_qp_num = e->remote.qpn,
		.rq_psn = e->remote.psn,
		.sq_psn = e->self.psn,
		.max_rd_atomic = c->max_rd_atomic,
		.max_dest_rd_atomic = c->max_dest_rd_atomic,
		.min_rnr_timer = c->min_rnr_timer,
		.timeout = c->timeout,
		.retry_cnt = c->retry_cnt,
		.rnr_retry = c->rnr_retry,
	};
}

int required_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
	bool datagram = type == IBV_QPT_UD;
	bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;
	bool requests = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
	int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	int requester =
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

	switch (state) {
	case IBV_QPS_INIT:
		return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	case IBV_QPS_RTR:
		return IBV_QP_STATE | (datagram ? 0 : path) | (responds ? responder : 0);
	case IBV_QPS_RTS:
		return IBV_QP_STATE | IBV_QP_SQ_PSN | (requests ? requester : 0) |
		       (type == IBV_QPT_XRC_RECV ? IBV_QP_TIMEOUT : 0);
	default:
		return IBV_QP_STATE;
	}
}

struct modification {
	struct ibv_qp_attr attr;
	int mask, result;
};

static void do_modify(struct endpoint *e, void *argument)
{
	struct modification *m = argument;

	m->result = ibv_modify_qp(e->qp, &m->attr, m->mask);
}

int modify_qp(struct endpoint *e, struct ibv_qp_attr attr, int mask)
{
	struct modification m = { .attr = attr, .mask = mask };

	run_in(e, do_modify, &m, sizeof(m));
	return m.result;
}

void set_state(struct endpoint *e, enum ibv_qp_state state)
{
	assert_int_equal(modify_qp(e, (struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE), 0);
}

static void do_query(struct endpoint *e, void *attr)
{
	struct ibv_qp_init_attr init;

	assert_int_equal(ibv_query_qp(e->qp, attr, 2 * IBV_QP_DEST_QPN - 1, &init), 0);
}

struct ibv_qp_attr query_qp(struct endpoint *e)
{
	struct ibv_qp_attr attr = { 0 };

	run_in(e, do_query, &attr, sizeof(attr));
	return attr;
}

static void do_advance(struct endpoint *e, void *argument)
{
	enum ibv_qp_state goal = *(enum ibv_qp_state *)argument;
	struct ibv_ah_attr path = path_to_remote(e);

	for (enum ibv_qp_state next = e->qp->state + 1; next <= goal; next++) {
		int mask = required_mask(e->config.type, next);

		assert_int_equal(modify_qp(e, qp_attributes(e, next), mask), 0);
	}
	if (e->config.type == IBV_QPT_UD && goal == IBV_QPS_RTS && !e->ah) {
		e->ah = ibv_create_ah(e->pd, &path);
		assert_non_null(e->ah);
	}
}

void advance_qp(struct endpoint *e, enum ibv_qp_state goal)
{
	run_in(e, do_advance, &goal, sizeof(goal));
}

void introduce(struct endpoint *a, struct endpoint *b)
{
	a->remote = b->self;
	b->remote = a->self;
	a->other = b;
	b->other = a;
}

struct endpoint *connect_pair(struct endpoint *a, struct endpoint *b)
{
	introduce(a, b);
	advance_qp(a, IBV_QPS_RTS);
	advance_qp(b, IBV_QPS_RTS);
	return a;
}

struct endpoint *add_connection(struct endpoint *a)
{
	return connect_pair(open_sibling(a), open_sibling(a->other));
}
