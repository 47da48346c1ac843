/* The checker's rules about hangs. The one who waits is a child, which has a single thread. */
#include <sys/epoll.h>

#include "scenario.h"

static void arm(struct endpoint *e, void *unused)
{
	arm_cq(e->recv_cq, false);
}

static void poll_one(struct endpoint *e, void *unused)
{
	assert_int_equal(wait_cq(e->recv_cq).status, IBV_WC_SUCCESS);
}

static void wait_in_verb(struct endpoint *e, void *unused)
{
	take_cq_event(e->channel);
}

static void wait_in_poll(struct endpoint *e, void *unused)
{
	readable_within(e->channel->fd, -1);
}

static void wait_in_epoll(struct endpoint *e, void *unused)
{
	struct epoll_event event = { .events = EPOLLIN };
	int epoll = epoll_create1(EPOLL_CLOEXEC);

	assert_int_equal(epoll_ctl(epoll, EPOLL_CTL_ADD, e->channel->fd, &event), 0);
	epoll_wait(epoll, &event, 1, -1);
}

static struct endpoint *with_one_completion(void)
{
	struct endpoint *a = open_pair(.channel = true);

	post_recv(a->other);
	complete_send(a, IBV_WR_SEND);
	return a->other;
}

/* Its send CQ shares the channel, and is never armed. */
static void never_armed(bool wrong)
{
	struct endpoint *b = open_pair(.channel = true)->other;

	post_send(b, IBV_WR_RDMA_WRITE);
	if (!wrong)
		run_in(b, arm, NULL, 0);
	start_in(b, wait_in_verb, NULL, 0);
	let_it_hang(wrong);
	peer_kill(b->peer);
}

static void never_armed_under_poll(bool wrong)
{
	struct endpoint *b = with_one_completion();

	/* A program that is busy elsewhere may leave completions for as long as it likes. */
	if (wrong)
		start_in(b, wait_in_poll, NULL, 0);
	let_it_hang(wrong);
	peer_kill(b->peer);
}

static void armed_but_not_drained(bool wrong, endpoint_function *wait)
{
	struct endpoint *b = with_one_completion();

	run_in(b, arm, NULL, 0);
	if (!wrong)
		run_in(b, poll_one, NULL, 0);
	start_in(b, wait, NULL, 0);
	let_it_hang(wrong);
	peer_kill(b->peer);
}

static void not_drained(bool wrong)
{
	armed_but_not_drained(wrong, wait_in_verb);
}

static void not_drained_under_epoll(bool wrong)
{
	armed_but_not_drained(wrong, wait_in_epoll);
}

static void take_event_and_destroy(struct endpoint *e, void *wrong)
{
	struct ibv_cq *cq;
	void *context;

	arm_cq(e->send_cq, false);
	post_send(e, IBV_WR_RDMA_WRITE);
	assert_int_equal(ibv_get_cq_event(e->channel, &cq, &context), 0);
	ibv_ack_cq_events(cq, !*(bool *)wrong);
	destroy_qp(e);
	assert_int_equal(ibv_destroy_cq(cq), 0);
}

static void event_never_acknowledged(bool wrong)
{
	struct endpoint *b = open_pair(.channel = true)->other;

	start_in(b, take_event_and_destroy, &wrong, sizeof(wrong));
	let_it_hang(wrong);
	peer_kill(b->peer);
}

/* A receiver that is slow, but keeps up a trickle, stalls nothing. */
static void srq_runs_dry(bool wrong)
{
	struct endpoint *a = open_pair(.srq = true, .min_rnr_timer = 14);

	for (int i = 0; i < 14; i++)
		post_send(a, IBV_WR_SEND);
	for (int i = 0; i < 14 && !wrong; i++) {
		sleep_ms(100);
		post_recv(a->other);
		expect_send(a, 0, IBV_WC_SUCCESS);
	}
	if (wrong)
		let_it_hang(true);
}

/* A peer in a debugger is not a peer that will never answer. */
static void wrong_psn_with_no_timeout(bool wrong)
{
	struct endpoint *a = open_local(.timeout = 0), *b = open_peer();

	introduce(a, b);
	b->remote.psn += wrong ? 100 : 0;
	advance_qp(a, IBV_QPS_RTS);
	advance_qp(b, IBV_QPS_RTS);
	if (!wrong)
		peer_stop(b->peer);
	post_send(a, IBV_WR_RDMA_WRITE);
	let_it_hang(wrong);
	peer_kill(b->peer);
}

static void take_events_by_edge(struct endpoint *e, void *count)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	int epoll = epoll_create1(EPOLL_CLOEXEC);

	assert_int_equal(epoll_ctl(epoll, EPOLL_CTL_ADD, e->channel->fd, &event), 0);
	assert_int_equal(epoll_wait(epoll, &event, 1, -1), 1);
	for (int i = 0; i < *(int *)count; i++)
		take_cq_event(e->channel);
	arm_cq(e->recv_cq, false);
	epoll_wait(epoll, &event, 1, -1);
}

static void one_event_for_each_edge(bool wrong)
{
	struct endpoint *a = open_pair(.channel = true), *b = a->other;

	for (int i = 0; i < 2; i++) {
		run_in(b, arm, NULL, 0);
		post_recv(b);
		complete_send(a, IBV_WR_SEND);
		run_in(b, poll_one, NULL, 0);
	}
	start_in(b, take_events_by_edge, &(int){ 2 - wrong }, sizeof(int));
	let_it_hang(wrong);
	peer_kill(b->peer);
}

static void acknowledge_and_destroy(struct endpoint *e, void *count)
{
	ibv_ack_cq_events(take_cq_event(e->channel), *(unsigned int *)count - 1);
	destroy_qp(e);
	ibv_destroy_cq(e->recv_cq);
	e->recv_cq = NULL;
}

static void acknowledged_twice(bool wrong)
{
	struct endpoint *a = open_pair(.channel = true), *b = a->other;

	run_in(b, arm, NULL, 0);
	post_recv(b);
	complete_send(a, IBV_WR_SEND);
	start_in(b, acknowledge_and_destroy, &(unsigned int){ 1 + wrong }, sizeof(unsigned int));
	if (!wrong) {
		finish_in(b, &(unsigned int){ 0 }, sizeof(unsigned int));
		return;
	}
	let_it_hang(wrong);
	peer_kill(b->peer);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SCENARIO(never_armed, "error", "cq-not-armed",
			 "ibv_get_cq_event: *; waiting; CQ created"),
		SCENARIO(never_armed_under_poll, "warning", "cq-not-armed", "holds 1 completion"),
		SCENARIO(not_drained, "warning", "cq-not-drained", "; waiting; last armed"),
		SCENARIO(not_drained_under_epoll, "warning", "cq-not-drained", "; last armed"),
		SCENARIO(event_never_acknowledged, "error", "event-not-acked",
			 "ibv_destroy_cq: waiting for 1 of"),
		SCENARIO(acknowledged_twice, "error", "event-acked-twice",
			 "ibv_ack_cq_events: 2 event*only 1 were taken*; called; CQ created"),
		SCENARIO(one_event_for_each_edge, "warning", "event-stranded", "EPOLLET"),
		SCENARIO(srq_runs_dry, "warning", "rnr-stall", "its SRQ is empty*; posted"),
		SCENARIO(wrong_psn_with_no_timeout, "error", "psn-mismatch", "waits for ever"),
	};

	return RUN_CASES(cases, argc, argv);
}
