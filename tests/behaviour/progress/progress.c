/* A process is served whatever it is doing, and no traffic holds up other traffic. */
#include "harness.h"

#define SPIN_ROUNDS 600
#define FLAG (512 * KIB)

static void spin_on_flag(struct endpoint *e, void *unused)
{
	while (!load_word(e->buf + FLAG))
		cpu_relax();
}

static void use_every_opcode(struct endpoint *a)
{
	uint8_t *remote = a->other->buf;

	pattern_fill(a->buf, 100 * KIB, 1);
	complete_send(a, IBV_WR_SEND, .length = 100 * KIB);
	assert_pattern(remote, 100 * KIB, 1);
	pattern_fill(a->buf, 100 * KIB, 2);
	complete_send(a, IBV_WR_RDMA_WRITE, .length = 100 * KIB);
	complete_send(a, IBV_WR_RDMA_READ, .offset = 100 * KIB, .length = 100 * KIB);
	assert_pattern(a->buf + 100 * KIB, 100 * KIB, 2);
	complete_send(a, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .remote_offset = FLAG,
		      .compare_add = 1);
	assert_int_equal(load_word(remote + FLAG), 1);
}

static void blocked_target_is_served(void **state)
{
	struct endpoint *a = open_pair();

	post_recv(a->other, .length = MIB);
	sleep_ms(100);
	use_every_opcode(a);
}

static void computing_target_is_served(void **state)
{
	struct endpoint *a = open_pair();

	post_recv(a->other, .length = MIB);
	start_in(a->other, spin_on_flag, NULL, 0);
	use_every_opcode(a);
	finish_in(a->other, NULL, 0);
}

static void wait_for_two_receives(struct endpoint *e, void *unused)
{
	for (int i = 0; i < 2; i++)
		assert_int_equal(sleep_on_cq(e->recv_cq).status, IBV_WC_SUCCESS);
}

static void target_asleep_on_its_channel_is_served(void **state)
{
	struct endpoint *a = open_pair(.channel = true);

	post_recv(a->other, .length = MIB);
	post_recv(a->other);
	start_in(a->other, wait_for_two_receives, NULL, 0);
	sleep_ms(20);
	use_every_opcode(a);
	complete_send(a, IBV_WR_SEND);
	finish_in(a->other, NULL, 0);
}

/* Polls for a while, so that it looks awake, and then makes no call until the word has come. */
static void poll_then_watch(struct endpoint *e, uint64_t word, uint64_t *random)
{
	uint64_t until_ns = clock_now_ns() + (random_next(random) % 200000 >> word % 8);
	struct ibv_wc wc;

	do
		assert_int_equal(ibv_poll_cq(e->recv_cq, 1, &wc), 0);
	while (clock_now_ns() < until_ns);
	wait_until(load_word(e->buf) >= word);
}

struct turn {
	enum ibv_wr_opcode opcode;
	bool starts;
};

static void bounce(struct endpoint *e, void *argument)
{
	const struct turn *how = argument;
	uint64_t random = harness_options.seed + how->starts;

	for (uint64_t round = 1; round <= SPIN_ROUNDS; round++) {
		if (!how->starts)
			poll_then_watch(e, round, &random);
		if (how->opcode == IBV_WR_RDMA_WRITE)
			memcpy(e->buf + 8, &round, 8);
		post_send(e, how->opcode, .offset = 8, .length = 8, .compare_add = 1);
		if (how->starts)
			poll_then_watch(e, round, &random);
		expect_send(e, 0, IBV_WC_SUCCESS);
	}
}

static void target_that_polls_and_then_spins_is_served(void **state)
{
	skip_under_loss(NO_TIMEOUT);
	/* With no timeout, no retry can hide a lost wake-up. */
	struct endpoint *a = open_pair(.timeout = 0);
	struct turn turn = { .opcode = opcode_of(state) };

	start_in(a->other, bounce, &turn, sizeof(turn));
	bounce(a, &(struct turn){ .opcode = turn.opcode, .starts = true });
	finish_in(a->other, &turn, sizeof(turn));
}

static void check_when_the_last_byte_lands(struct endpoint *e, void *argument)
{
	size_t length = *(size_t *)argument;
	uint64_t deadline = patience_deadline();

	while (!__atomic_load_n(&e->buf[length - 1], __ATOMIC_ACQUIRE))
		assert_true(clock_now_ns() < deadline);
	/* Backwards, to reach the late bytes before a copy that is still running does. */
	for (size_t i = length; i--;)
		assert_true(e->buf[i]);
	assert_pattern(e->buf, length, length);
	memset(e->buf, 0, length);
}

static void last_byte_of_a_write_lands_last(void **state)
{
	struct endpoint *a = warm_up(open_pair(.type = type_of(state)));

	for (size_t length = 2; length < MIB; length += length / 8 + 1) {
		pattern_fill(a->buf, length, length);
		start_in(a->other, check_when_the_last_byte_lands, &length, sizeof(length));
		usleep(200);
		complete_send(a, IBV_WR_RDMA_WRITE, .length = length);
		finish_in(a->other, &length, sizeof(length));
	}
}

static void sender_needs_no_call_after_posting(void **state)
{
	const size_t length = 32 * MIB;
	struct endpoint *b = warm_up(open_pair(.size = length, .timeout = 0)), *a = b->other;

	skip_under_loss(NO_TIMEOUT);
	pattern_fill(a->buf, length, 1);
	post_recv(b, .length = length);
	post_send(a, IBV_WR_SEND, .length = length);
	expect_recv(b, 0, IBV_WC_SUCCESS);
	assert_pattern(b->buf, length, 1);
}

static void freed_space_wakes_a_blocked_sender(void **state)
{
	const size_t length = 32 * MIB;
	struct endpoint *a = warm_up(open_pair(.size = length, .timeout = 0)), *b = a->other;

	skip_under_loss(NO_TIMEOUT);
	pattern_fill(a->buf, length, 1);
	post_recv(b, .length = length);
	peer_stop(b->peer);
	post_send(a, IBV_WR_SEND, .length = length);
	sleep_ms(100);
	peer_continue(b->peer);
	expect_recv(b, 0, IBV_WC_SUCCESS);
	assert_pattern(b->buf, length, 1);
}

static void large_reads_both_ways_finish(void **state)
{
	const size_t length = 16 * MIB;
	struct endpoint *a = open_pair(.size = 2 * length, .timeout = 0), *b = a->other;
	struct endpoint *both[] = { a, b };

	skip_under_loss(NO_TIMEOUT);
	pattern_fill(a->buf, length, 0);
	pattern_fill(b->buf, length, 1);
	for (int i = 0; i < 32; i++)
		post_send(both[i % 2], IBV_WR_RDMA_READ, .offset = length, .length = length);
	for (int i = 0; i < 32; i++)
		expect_send(both[i % 2], 0, IBV_WC_SUCCESS);
	assert_pattern(a->buf + length, length, 1);
	assert_pattern(b->buf + length, length, 0);
}

static void qp_that_is_not_ready_holds_up_no_other(void **state)
{
	struct endpoint *a = open_pair(.size = 16 * MIB);
	struct endpoint *stuck = add_connection(a);

	for (int i = 0; i < 10; i++)
		post_send(stuck, IBV_WR_SEND, .offset = MIB, .length = 15 * MIB);
	for (int i = 0; i < 100; i++)
		assert_delivers(a, a->other);
}

static void long_message_holds_up_no_other_qp(void **state)
{
	const size_t length = 128 * MIB;
	struct endpoint *a = warm_up(open_pair(.size = length)), *b = a->other;
	struct endpoint *brief = add_connection(a);

	post_recv(b, .length = length);
	post_recv(brief->other);
	peer_stop(b->peer);
	post_send(a, IBV_WR_SEND, .length = length);
	post_send(brief, IBV_WR_SEND);
	peer_continue(b->peer);
	expect_send(brief, 0, IBV_WC_SUCCESS);
	expect_send(a, 0, IBV_WC_SUCCESS);
}

static void echo(struct endpoint *e, void *unused)
{
	for (int i = 0; i < 5 * SPIN_ROUNDS; i++) {
		expect_recv(e, 0, IBV_WC_SUCCESS);
		post_recv(e);
		complete_send(e, IBV_WR_SEND);
	}
}

static void reply_never_overtakes_the_acknowledgement(void **state)
{
	struct endpoint *a = connect_pair(open_local(.one_cq = true), open_peer());

	skip_under_loss("the ACK may be the packet that is lost");
	skip_over_udp("in a ping-pong, the ACK leaves behind the reply, in one system call");
	post_recv(a->other);
	start_in(a->other, echo, NULL, 0);
	for (int i = 0; i < 5 * SPIN_ROUNDS; i++) {
		post_recv(a, .id = 2);
		post_send(a, IBV_WR_SEND, .id = 1);
		expect_send(a, 1, IBV_WC_SUCCESS);
		expect_recv(a, 2, IBV_WC_SUCCESS);
	}
	finish_in(a->other, NULL, 0);
}

static void many_senders_reach_one_receiver(void **state)
{
	struct endpoint *hub = open_local(.srq = true, .recv_depth = 24, .size = 24 * MIB);
	struct endpoint *senders[24];

	for (size_t i = 0; i < ARRAY_SIZE(senders); i++) {
		senders[i] = connect_pair(open_peer(), open_sibling(hub));
		pattern_fill(senders[i]->buf, MIB, senders[i]->remote.qpn);
		post_send(senders[i], IBV_WR_SEND, .length = MIB);
	}
	for (size_t i = 0; i < ARRAY_SIZE(senders); i++)
		post_recv(hub, .id = i, .offset = i * MIB, .length = MIB);
	for (size_t i = 0; i < ARRAY_SIZE(senders); i++) {
		struct ibv_wc wc = wait_cq(hub->recv_cq);

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_pattern(hub->buf + wc.wr_id * MIB, MIB, wc.qp_num);
	}
}

/* Takes messages as a server would, until the library has left the engine to this thread. */
static struct endpoint *turn_event_loop(void)
{
	struct endpoint *a = warm_up(open_pair(.channel = true)), *b = a->other;

	for (int i = 0; i < 100; i++) {
		post_recv(a, .length = 8);
		arm_cq(a->recv_cq, false);
		post_send(b, IBV_WR_SEND, .length = 8);
		assert_true(readable_within(a->channel->fd, PATIENCE_MS));
		take_cq_event(a->channel);
		expect_recv(a, 0, IBV_WC_SUCCESS);
		expect_send(b, 0, IBV_WC_SUCCESS);
	}
	return a;
}

static void event_loop_that_blocks_elsewhere_is_still_served(void **state)
{
	struct endpoint *a = turn_event_loop();

	post_recv(a, .length = 8);
	assert_false(readable_within(a->channel->fd, 0));
	arm_cq(a->recv_cq, false);
	/* This thread waits for the peer in read(). */
	complete_send(a->other, IBV_WR_SEND, .length = 8);
	assert_true(readable_within(a->channel->fd, 0));
	take_cq_event(a->channel);
}

static void event_loop_times_out_amid_traffic(void **state)
{
	struct endpoint *a = turn_event_loop();
	struct request write = { .opcode = IBV_WR_RDMA_WRITE, .length = 8 };

	arm_cq(a->recv_cq, false);
	start_in(a->other, repeat_until_refused, &write, sizeof(write));
	for (int i = 0; i < 10; i++)
		assert_false(readable_within(a->channel->fd, 2));
	peer_kill(a->other->peer);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(event_loop_that_blocks_elsewhere_is_still_served),
		CASE(event_loop_times_out_amid_traffic),
		CASE(blocked_target_is_served),
		CASE(computing_target_is_served),
		CASE(target_asleep_on_its_channel_is_served),
		CASE_FOR(target_that_polls_and_then_spins_is_served, RDMA_WRITE),
		CASE_FOR(target_that_polls_and_then_spins_is_served, ATOMIC_FETCH_AND_ADD),
		CASE_ON_RC_UC(last_byte_of_a_write_lands_last),
		CASE(sender_needs_no_call_after_posting),
		CASE(freed_space_wakes_a_blocked_sender),
		CASE(large_reads_both_ways_finish),
		CASE(qp_that_is_not_ready_holds_up_no_other),
		CASE(long_message_holds_up_no_other_qp),
		CASE(reply_never_overtakes_the_acknowledgement),
		CASE(many_senders_reach_one_receiver),
	};

	return RUN_CASES(cases, argc, argv);
}
