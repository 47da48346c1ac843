/* The QP state machine: every transition, with every attribute, on every type of QP. */
#include "harness.h"

#define ALTERNATE_PATH (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define LAST_ATTRIBUTE IBV_QP_DEST_QPN

/* The attributes that a transition takes besides IBV_QP_STATE, by the type of the QP. */
struct masks {
	int ud, uc, rc;
};

struct transition {
	enum ibv_qp_state from, to;
	struct masks required, optional;
};

#define PKEY IBV_QP_PKEY_INDEX
#define ACCESS IBV_QP_ACCESS_FLAGS
#define BASICS                                                                 \
	{                                                                      \
		PKEY | IBV_QP_PORT | IBV_QP_QKEY, PKEY | IBV_QP_PORT | ACCESS, \
			PKEY | IBV_QP_PORT | ACCESS                            \
	}
#define PATH (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define REQUESTER (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define WHILE_SENDING                                                      \
	{                                                                  \
		IBV_QP_CUR_STATE | IBV_QP_QKEY, IBV_QP_CUR_STATE | ACCESS, \
			IBV_QP_CUR_STATE | ACCESS | IBV_QP_MIN_RNR_TIMER   \
	}
#define NOTIFY IBV_QP_EN_SQD_ASYNC_NOTIFY

/*
 * What Linux enforces for every adapter, less the alternate path, which the device lacks. Any state
 * may also go to RESET, and any but RESET to ERR, with no attribute.
 */
static const struct transition transitions[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, .required = BASICS },
	{ IBV_QPS_INIT, IBV_QPS_INIT, .optional = BASICS },
	{ IBV_QPS_INIT, IBV_QPS_RTR, .required = { 0, PATH, PATH | RESPONDER },
	  .optional = { PKEY | IBV_QP_QKEY, PKEY | ACCESS, PKEY | ACCESS } },
	{ IBV_QPS_RTR, IBV_QPS_RTS,
	  .required = { IBV_QP_SQ_PSN, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN | REQUESTER },
	  .optional = WHILE_SENDING },
	{ IBV_QPS_RTS, IBV_QPS_RTS, .optional = WHILE_SENDING },
	{ IBV_QPS_RTS, IBV_QPS_SQD, .optional = { NOTIFY, NOTIFY, NOTIFY } },
	{ IBV_QPS_SQD, IBV_QPS_RTS, .optional = WHILE_SENDING },
	{ IBV_QPS_SQD, IBV_QPS_SQD,
	  .optional = { PKEY | IBV_QP_QKEY, PKEY | IBV_QP_AV | ACCESS,
			PKEY | IBV_QP_AV | ACCESS | IBV_QP_PORT | REQUESTER | RESPONDER } },
	{ IBV_QPS_SQE, IBV_QPS_RTS,
	  .optional = { IBV_QP_CUR_STATE | IBV_QP_QKEY, IBV_QP_CUR_STATE | ACCESS, 0 } },
};

static int mask_for(const struct masks *masks, enum ibv_qp_type type)
{
	return type == IBV_QPT_UD ? masks->ud : type == IBV_QPT_UC ? masks->uc : masks->rc;
}

static const struct transition *find_transition(enum ibv_qp_state from, enum ibv_qp_state to)
{
	static const struct transition bare;

	for (size_t i = 0; i < ARRAY_SIZE(transitions); i++) {
		if (transitions[i].from == from && transitions[i].to == to)
			return &transitions[i];
	}
	return to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET) ? &bare : NULL;
}

static void enter_state(struct endpoint *e, enum ibv_qp_state state)
{
	set_state(e, IBV_QPS_RESET);
	advance_qp(e, state < IBV_QPS_RTS ? state : IBV_QPS_RTS);
	if (state == IBV_QPS_SQE) {
		post_send(e, IBV_WR_SEND, .length = 8, .lkey = ~e->lkey);
		expect_send(e, 0, IBV_WC_LOC_PROT_ERR);
	} else if (state > IBV_QPS_RTS) {
		set_state(e, state);
	}
	assert_state(e, state);
}

static void try_transition(struct endpoint *e, enum ibv_qp_state from, enum ibv_qp_state to,
			   int mask, bool legal)
{
	struct ibv_qp_attr attr = qp_attributes(e, to);
	int result;

	enter_state(e, from);
	attr.cur_qp_state = from;
	result = modify_qp(e, attr, mask);
	if (result != (legal ? 0 : EINVAL))
		fail_msg("state %d to %d with the mask %#x gave %d", from, to, mask, result);
	assert_state(e, legal ? to : from);
}

static void check_transition(struct endpoint *e, enum ibv_qp_state from, enum ibv_qp_state to)
{
	const struct transition *t = find_transition(from, to);
	int required, optional;

	if (!t) {
		try_transition(e, from, to, IBV_QP_STATE, false);
		try_transition(e, from, to, required_mask(e->config.type, to), false);
		return;
	}
	required = IBV_QP_STATE | mask_for(&t->required, e->config.type);
	optional = mask_for(&t->optional, e->config.type);
	try_transition(e, from, to, required, true);
	try_transition(e, from, to, required | optional, true);
	if (from == to && optional)
		try_transition(e, from, to, optional, true);
	for (int bit = IBV_QP_CUR_STATE; bit <= LAST_ATTRIBUTE; bit <<= 1) {
		if (!(bit & ALTERNATE_PATH))
			try_transition(e, from, to, required ^ bit, bit & optional);
	}
}

static void transitions_take_exactly_their_attributes(void **state)
{
	struct endpoint *e = open_local(.type = type_of(state));

	introduce(e, open_sibling(e));
	for (enum ibv_qp_state from = IBV_QPS_RESET; from <= IBV_QPS_ERR; from++) {
		if (from == IBV_QPS_SQE && e->config.type == IBV_QPT_RC)
			continue;
		for (enum ibv_qp_state to = IBV_QPS_RESET; to <= IBV_QPS_ERR; to++)
			check_transition(e, from, to);
	}
}

#define assert_value_refused(e, state, field, value)                                            \
	do {                                                                                    \
		struct ibv_qp_attr attr = qp_attributes(e, state);                              \
                                                                                                \
		attr.field = value;                                                             \
		assert_int_equal(modify_qp(e, attr, required_mask(IBV_QPT_RC, state)), EINVAL); \
		assert_state(e, (state)-1);                                                     \
	} while (0)

static void values_out_of_range_are_refused(void **state)
{
	struct endpoint *a = open_local(), *b = open_peer();
	struct ibv_device_attr device = query_device(a->context);

	introduce(a, b);
	assert_int_equal(modify_qp(a, qp_attributes(a, IBV_QPS_RESET), IBV_QP_DEST_QPN << 1),
			 EOPNOTSUPP);
	assert_value_refused(a, IBV_QPS_INIT, qp_state, IBV_QPS_UNKNOWN);
	assert_value_refused(a, IBV_QPS_INIT, port_num, 0);
	assert_value_refused(a, IBV_QPS_INIT, port_num, device.phys_port_cnt + 1);
	assert_value_refused(a, IBV_QPS_INIT, pkey_index, a->port.pkey_tbl_len);
	advance_qp(a, IBV_QPS_INIT);
	assert_value_refused(a, IBV_QPS_RTR, path_mtu, 0);
	assert_value_refused(a, IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);
	assert_value_refused(a, IBV_QPS_RTR, ah_attr.port_num, device.phys_port_cnt + 1);
	assert_value_refused(a, IBV_QPS_RTR, max_dest_rd_atomic, device.max_qp_rd_atom + 1);
	advance_qp(a, IBV_QPS_RTR);
	assert_value_refused(a, IBV_QPS_RTS, max_rd_atomic, device.max_qp_init_rd_atom + 1);
	assert_delivers(connect_pair(a, b), b);
}

static void query_returns_what_was_set(void **state)
{
	struct endpoint *a =
		open_pair(.mtu = IBV_MTU_512, .timeout = 17, .retry_cnt = 5, .rnr_retry = 3,
			  .min_rnr_timer = 12, .max_rd_atomic = 4, .max_dest_rd_atomic = 8,
			  .qp_access = IBV_ACCESS_REMOTE_READ, .signal_all = true);
	struct ibv_qp_attr attr = query_qp(a);
	struct ibv_qp_init_attr init;

	assert_int_equal(attr.path_mtu, IBV_MTU_512);
	assert_int_equal(attr.timeout, 17);
	assert_int_equal(attr.retry_cnt, 5);
	assert_int_equal(attr.rnr_retry, 3);
	assert_int_equal(attr.min_rnr_timer, 12);
	assert_int_equal(attr.max_rd_atomic, 4);
	assert_int_equal(attr.max_dest_rd_atomic, 8);
	assert_int_equal(attr.qp_access_flags, IBV_ACCESS_REMOTE_READ);
	assert_int_equal(attr.port_num, PORT);
	assert_int_equal(attr.dest_qp_num, a->remote.qpn);
	assert_int_equal(attr.sq_psn, a->self.psn);
	assert_int_equal(attr.rq_psn, a->remote.psn);
	assert_int_equal(attr.ah_attr.dlid, a->remote.lid);
	assert_memory_equal(&attr.cap, &a->cap, sizeof(a->cap));

	assert_int_equal(ibv_query_qp(a->qp, &attr, IBV_QP_CAP, &init), 0);
	assert_int_equal(init.qp_type, IBV_QPT_RC);
	assert_ptr_equal(init.send_cq, a->send_cq);
	assert_ptr_equal(init.recv_cq, a->recv_cq);
	assert_null(init.srq);
	assert_true(init.sq_sig_all);
	assert_memory_equal(&init.cap, &a->cap, sizeof(a->cap));
}

static void error_state_flushes_old_and_new_requests(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state));

	for (int id = 0; id < 3; id++)
		post_recv(a, .id = id, .length = 100);
	set_state(a, IBV_QPS_ERR);
	post_recv(a, .id = 3);
	post_send(a, IBV_WR_SEND, .id = 4);
	post_send(a, IBV_WR_SEND, .id = 5, .unsignaled = true);
	for (int id = 0; id < 4; id++)
		expect_recv(a, id, IBV_WC_WR_FLUSH_ERR);
	expect_send(a, 4, IBV_WC_WR_FLUSH_ERR);
	expect_send(a, 5, IBV_WC_WR_FLUSH_ERR);
	assert_quiet(a);
	assert_state(a->other, IBV_QPS_RTS);
}

static void error_state_flushes_sends_in_flight(void **state)
{
	struct endpoint *a = open_pair();

	for (int id = 0; id < 5; id++)
		post_send(a, IBV_WR_SEND, .id = id, .unsignaled = id % 2);
	set_state(a, IBV_QPS_ERR);
	for (int id = 0; id < 5; id++)
		expect_send(a, id, IBV_WC_WR_FLUSH_ERR);
}

static void reset_forgets_requests_and_allows_a_new_connection(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state)), *b = a->other;

	for (int round = 0; round < 3; round++) {
		assert_delivers(a, b);
		assert_delivers(b, a);
		for (uint32_t i = 0; i < a->cap.max_recv_wr; i++)
			post_recv(a, .id = 99);
		if (round)
			set_state(a, IBV_QPS_ERR);
		set_state(a, IBV_QPS_RESET);
		set_state(b, IBV_QPS_RESET);
		assert_quiet(a);
		a->self.psn = b->self.psn = 1000 * round;
		connect_pair(a, b);
	}
	assert_delivers(b, a);
}

static void reset_qp_may_connect_to_another_process(void **state)
{
	struct endpoint *a = warm_up(open_pair()), *b = a->other, *c = open_peer();

	pattern_fill(a->buf, 8, 1);
	set_state(a, IBV_QPS_RESET);
	warm_up(connect_pair(a, c));
	complete_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	assert_pattern(c->buf, 8, 1);
	assert_zeros(b->buf, 8);
}

static void first_packet_in_rtr_establishes_communication(void **state)
{
	struct endpoint *a = open_peer(.type = type_of(state));
	struct endpoint *b = open_local(.type = type_of(state));
	struct ibv_async_event event;

	introduce(a, b);
	advance_qp(a, IBV_QPS_RTS);
	advance_qp(b, IBV_QPS_RTR);
	assert_quiet(b);
	assert_delivers(a, b);
	event = wait_event(b);
	assert_int_equal(event.event_type, IBV_EVENT_COMM_EST);
	assert_ptr_equal(event.element.qp, b->qp);
	assert_delivers(a, b);
	assert_quiet(b);
	assert_state(b, IBV_QPS_RTR);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE_ON_RC_UC_UD(transitions_take_exactly_their_attributes),
		CASE(values_out_of_range_are_refused),
		CASE(query_returns_what_was_set),
		CASE_ON_RC_UC_UD(error_state_flushes_old_and_new_requests),
		CASE(error_state_flushes_sends_in_flight),
		CASE_ON_RC_UC_UD(reset_forgets_requests_and_allows_a_new_connection),
		CASE(reset_qp_may_connect_to_another_process),
		CASE_ON_RC_UC(first_packet_in_rtr_establishes_communication),
	};

	return RUN_CASES(cases, argc, argv);
}
