/* send=STATUS@N and recv=STATUS@N: the status, and all that follows from it on both sides. */
#include "faulty.h"

#define LENGTH (10 * KIB)

struct failure {
	const char *spec;
	enum ibv_wc_status status;
	int peer_event; /* Or, for a receive, the peer's status. -1 if the peer notices nothing. */
};

static void third_send_fails(void **state)
{
	const struct failure *failure = *state;
	struct endpoint *a = open_faulty_pair(failure->spec), *b = a->other;

	pattern_fill(a->buf, LENGTH, 1);
	for (uint64_t id = 1; id <= 4; id++) {
		post_recv(b, .id = id, .offset = id * LENGTH, .length = LENGTH);
		post_send(a, IBV_WR_SEND, .id = id, .length = LENGTH, .unsignaled = id > 2);
	}
	for (uint64_t id = 1; id <= 2; id++) {
		expect_send(a, id, IBV_WC_SUCCESS);
		expect_recv(b, id, IBV_WC_SUCCESS);
	}
	expect_send(a, 3, failure->status);
	expect_send(a, 4, IBV_WC_WR_FLUSH_ERR);
	assert_state(a, IBV_QPS_ERR);
	if (failure->peer_event < 0) {
		assert_quiet(b);
		assert_state(b, IBV_QPS_RTS);
	} else {
		expect_event(b, failure->peer_event);
		expect_recv(b, 3, IBV_WC_WR_FLUSH_ERR);
		assert_state(b, IBV_QPS_ERR);
	}
	assert_zeros(b->buf + 3 * LENGTH, 2 * LENGTH);
}

static void refused_request_has_no_effect(void **state)
{
	struct endpoint *a = open_faulty_pair("send=REM_ACCESS_ERR");

	pattern_fill(a->buf, 8, 1);
	post_send(a, opcode_of(state), .length = 8, .compare_add = 1);
	expect_send(a, 0, IBV_WC_REM_ACCESS_ERR);
	expect_event(a->other, IBV_EVENT_QP_ACCESS_ERR);
	assert_pattern(a->buf, 8, 1);
	assert_zeros(a->other->buf, 8);
}

static void unreliable_qp_goes_to_sqe_and_recovers(void **state)
{
	struct endpoint *a = open_faulty_pair("send=LOC_PROT_ERR@2", .type = type_of(state));

	assert_delivers(a, a->other);
	post_send(a, IBV_WR_SEND, .length = 8);
	expect_send(a, 0, IBV_WC_LOC_PROT_ERR);
	assert_state(a, IBV_QPS_SQE);
	set_state(a, IBV_QPS_RTS);
	assert_delivers(a, a->other);
}

static void count_spans_the_qps_of_a_process(void **state)
{
	struct endpoint *a = open_faulty_pair("send=GENERAL_ERR@2"), *second = add_connection(a);

	complete_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	post_send(second, IBV_WR_RDMA_WRITE, .length = 8);
	expect_send(second, 0, IBV_WC_GENERAL_ERR);
	complete_send(a, IBV_WR_RDMA_WRITE, .length = 8);
}

static void second_receive_fails(void **state)
{
	const struct failure *failure = *state;
	struct endpoint *b = open_faulty_pair(failure->spec), *a = b->other;

	for (uint64_t id = 1; id <= 3; id++) {
		post_recv(b, .id = id, .length = LENGTH);
		post_send(a, IBV_WR_SEND, .id = id, .length = LENGTH);
	}
	expect_recv(b, 1, IBV_WC_SUCCESS);
	expect_recv(b, 2, failure->status);
	expect_recv(b, 3, IBV_WC_WR_FLUSH_ERR);
	expect_send(a, 1, IBV_WC_SUCCESS);
	expect_send(a, 2, failure->peer_event);
	expect_send(a, 3, IBV_WC_WR_FLUSH_ERR);
	assert_state(a, IBV_QPS_ERR);
	assert_state(b, IBV_QPS_ERR);
}

static void datagram_fails_only_its_receiver(void **state)
{
	struct endpoint *b = open_faulty_pair("recv=LOC_LEN_ERR", .type = IBV_QPT_UD);

	post_recv(b, .length = 100);
	complete_send(b->other, IBV_WR_SEND, .length = 8);
	expect_recv(b, 0, IBV_WC_LOC_LEN_ERR);
	assert_state(b, IBV_QPS_ERR);
	assert_state(b->other, IBV_QPS_RTS);
}

#define SEND(status, event)                  \
	CASE_WITH(third_send_fails, #status, \
		  (&(struct failure){ "send=" #status "@3", IBV_WC_##status, event }))
#define RECEIVE(status, peers)                   \
	CASE_WITH(second_receive_fails, #status, \
		  (&(struct failure){ "recv=" #status "@2", IBV_WC_##status, peers }))

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SEND(LOC_PROT_ERR, -1),
		SEND(RETRY_EXC_ERR, -1),
		SEND(RNR_RETRY_EXC_ERR, -1),
		SEND(REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR),
		SEND(REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR),
		SEND(REM_OP_ERR, IBV_EVENT_QP_FATAL),
		CASE_FOR(refused_request_has_no_effect, RDMA_WRITE),
		CASE_FOR(refused_request_has_no_effect, RDMA_READ),
		CASE_FOR(refused_request_has_no_effect, ATOMIC_FETCH_AND_ADD),
		CASE_ON(unreliable_qp_goes_to_sqe_and_recovers, UD),
		CASE(count_spans_the_qps_of_a_process),
		RECEIVE(LOC_LEN_ERR, IBV_WC_REM_INV_REQ_ERR),
		RECEIVE(LOC_PROT_ERR, IBV_WC_REM_OP_ERR),
		CASE(datagram_fails_only_its_receiver),
	};

	return RUN_CASES(cases, argc, argv);
}
