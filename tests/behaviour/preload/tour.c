/* A short tour of the verbs, to be run under sanitizers, valgrind and gdb. */
#include "harness.h"

static void every_type_delivers(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state), .srq = type_of(state) != IBV_QPT_UC);

	assert_delivers(a, a->other);
	assert_delivers(a->other, a);
}

static void heap_serves_every_opcode(void **state)
{
	const size_t size = 100 * KIB + 1;
	struct endpoint *a = warm_up(open_pair(.channel = true)), *b = a->other;
	uint8_t *memory = calloc(size, 1);

	a->extra_mr = ibv_reg_mr(a->pd, memory, size, FULL_ACCESS);
	assert_non_null(a->extra_mr);
	b->remote.addr = (uintptr_t)memory;
	b->remote.rkey = a->extra_mr->rkey;
	pattern_fill(b->buf, size, 1);
	post_recv(a);
	complete_send(b, IBV_WR_RDMA_WRITE, .length = size);
	complete_send(b, IBV_WR_ATOMIC_FETCH_AND_ADD, .offset = MIB - 8, .length = 8);
	complete_send(b, IBV_WR_RDMA_READ, .offset = size, .length = size);
	post_send(b, IBV_WR_SEND);
	assert_int_equal(sleep_on_cq(a->recv_cq).status, IBV_WC_SUCCESS);
	assert_pattern(memory, size, 1);

	complete_send(a, IBV_WR_RDMA_READ, .length = size, .remote_offset = size);
	assert_pattern(a->buf, size, 1);
	deregister_extra(a);
	free(memory);
}

static void failure_is_reported(void **state)
{
	struct endpoint *a = open_pair();

	post_send(a->other, IBV_WR_RDMA_WRITE, .length = 8, .rkey = ~a->self.rkey);
	expect_send(a->other, 0, IBV_WC_REM_ACCESS_ERR);
	expect_event(a, IBV_EVENT_QP_ACCESS_ERR);
}

/* gdb keeps the process here for much longer than the peer's retries would last. */
__attribute__((noinline)) static void breakpoint(void)
{
	__asm__ volatile("");
}

static void send_after_a_pause(struct endpoint *e, void *unused)
{
	sleep_ms(100);
	complete_send(e, IBV_WR_SEND);
}

static void breakpoint_fails_no_peer(void **state)
{
	struct endpoint *a = open_pair(.timeout = 8, .retry_cnt = 0);

	post_recv(a);
	start_in(a->other, send_after_a_pause, NULL, 0);
	breakpoint();
	expect_recv(a, 0, IBV_WC_SUCCESS);
	finish_in(a->other, NULL, 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE_ON_RC_UC_UD(every_type_delivers),
		CASE(heap_serves_every_opcode),
		CASE(failure_is_reported),
		CASE(breakpoint_fails_no_peer),
	};

	return RUN_CASES(cases, argc, argv);
}
