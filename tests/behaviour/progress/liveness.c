/* Peers that are stopped, exit, are killed or replace themselves. */
#include "harness.h"

#include <linux/sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* 2 tries of 4 ms. */
#define IMPATIENT .timeout = 10, .retry_cnt = 1
#define TIMERS_RUN "across a network, a stopped peer looks like a dead one"

static void stopped_peer_is_waited_for(void **state)
{
	skip_over_udp(TIMERS_RUN);
	skip_under_loss(FEW_RETRIES);
	for (int warm = 0; warm < 2; warm++) {
		struct endpoint *a = open_pair(IMPATIENT, .size = 8 * MIB), *b = a->other;

		if (warm)
			warm_up(a);
		pattern_fill(a->buf, 4 * MIB, 1);
		post_recv(b, .length = 4 * MIB);
		peer_stop(b->peer);
		post_send(a, IBV_WR_SEND, .id = 1, .length = 4 * MIB);
		post_send(a, IBV_WR_RDMA_READ, .id = 2, .offset = 4 * MIB, .length = 4 * MIB);
		sleep_ms(warm ? 1500 : 200);
		assert_quiet(a);
		peer_continue(b->peer);
		expect_send(a, 1, IBV_WC_SUCCESS);
		expect_send(a, 2, IBV_WC_SUCCESS);
		assert_pattern(a->buf + 4 * MIB, 4 * MIB, 1);
	}
}

static void waiting_for_a_turn_in_mid_message_is_no_timeout(void **state)
{
	struct endpoint *a =
		open_pair(.timeout = 1, .retry_cnt = 0, .size = 4 * MIB, .cq_depth = 256);

	skip_over_udp(TIMERS_RUN);
	skip_under_loss(FEW_RETRIES);
	for (int i = 0; i < 128; i++)
		post_send(add_connection(a), IBV_WR_RDMA_WRITE, .length = 4 * MIB);
	peer_stop(a->other->peer);
	sleep_ms(QUIET_MS);
	peer_continue(a->other->peer);
	for (int i = 0; i < 128; i++)
		assert_int_equal(wait_cq(a->send_cq).status, IBV_WC_SUCCESS);
}

static void waiting_for_room_after_an_rnr_nak_is_no_timeout(void **state)
{
	struct endpoint *a = open_pair(IMPATIENT, .size = 16 * MIB), *b = a->other;
	struct endpoint *bulk = add_connection(a);

	skip_over_udp(TIMERS_RUN);
	skip_under_loss(FEW_RETRIES);
	modify_qp(b, (struct ibv_qp_attr){ .min_rnr_timer = 26 }, IBV_QP_MIN_RNR_TIMER); /* 82 ms */
	post_send(a, IBV_WR_SEND, .id = 1);
	sleep_ms(QUIET_MS);
	peer_stop(b->peer);
	post_send(bulk, IBV_WR_RDMA_WRITE, .id = 2, .length = 16 * MIB);
	sleep_ms(200);
	peer_continue(b->peer);
	expect_send(bulk, 2, IBV_WC_SUCCESS);
	post_recv(b);
	expect_send(a, 1, IBV_WC_SUCCESS);
}

static void rnr_wait_ends_although_the_timeout_is_infinite(void **state)
{
	struct endpoint *a = open_pair(.timeout = 0);

	skip_under_loss(NO_TIMEOUT);
	post_send(a, IBV_WR_SEND);
	sleep_ms(QUIET_MS);
	post_recv(a->other);
	expect_send(a, 0, IBV_WC_SUCCESS);
}

static void stopped_requester_does_not_time_out(void **state)
{
	struct endpoint *b = open_pair(IMPATIENT, .size = 32 * MIB), *a = b->other;

	skip_under_loss(FEW_RETRIES);
	pattern_fill(b->buf, 32 * MIB, 1);
	post_send(a, IBV_WR_RDMA_READ, .length = 32 * MIB);
	for (int i = 0; i < 5; i++) {
		peer_stop(a->peer);
		sleep_ms(QUIET_MS);
		peer_continue(a->peer);
		usleep(500);
	}
	expect_send(a, 0, IBV_WC_SUCCESS);
	assert_pattern(a->buf, 32 * MIB, 1);
}

static void stopped_receiver_does_not_stall_an_unreliable_sender(void **state)
{
	struct endpoint *a = warm_up(open_pair(.type = type_of(state))), *b = a->other;
	struct endpoint *bystander = open_pair();

	peer_stop(b->peer);
	for (int i = 0; i < 20000; i++)
		complete_send(a, IBV_WR_SEND, .length = 4 * KIB);
	assert_delivers(bystander, bystander->other);
	peer_continue(b->peer);

	/* An RC message on the same path gets through only after what was left of the others. */
	b->config.type = a->config.type = IBV_QPT_RC;
	warm_up(add_connection(a));
	b->config.type = a->config.type = type_of(state);
	assert_delivers(a, b);
}

/* Far more than a ring holds, twice, and the last of them while the receiver catches up. */
static void stopped_receiver_gets_all_that_it_has_receives_for(void **state)
{
	enum {
		COUNT = 3000,
		WHILE_STOPPED = 2500,
		ROOM = KIB
	};
	struct endpoint *a, *b;

	needs_delivery_on(type_of(state));
	skip_over_udp("a socket's buffer holds what the system allows");
	a = open_pair(.type = type_of(state), .recv_depth = COUNT, .size = COUNT * ROOM);
	b = a->other;
	pattern_fill(a->buf, COUNT * ROOM, 7);
	for (int round = 0; round < 2; round++) {
		memset(b->buf, 0, COUNT * ROOM);
		for (size_t i = 0; i < COUNT; i++)
			post_recv(b, .id = i, .offset = i * ROOM, .length = ROOM);
		peer_stop(b->peer);
		for (size_t i = 0; i < COUNT; i++) {
			if (i == WHILE_STOPPED)
				peer_continue(b->peer);
			complete_send(a, IBV_WR_SEND, .offset = i * ROOM, .length = 1 + i % 900);
		}
		for (size_t i = 0; i < COUNT; i++) {
			assert_int_equal(expect_recv(b, i, IBV_WC_SUCCESS).byte_len,
					 payload_offset(b) + 1 + i % 900);
			assert_memory_equal(b->buf + i * ROOM + payload_offset(b),
					    a->buf + i * ROOM, 1 + i % 900);
		}
	}
}

static void datagrams_flow_again_after_a_stall(void **state)
{
	struct endpoint *a =
		warm_up(open_pair(.type = IBV_QPT_UD, .send_depth = 512, .recv_depth = 512));
	struct endpoint *b = a->other;

	for (int i = 0; i <= 400; i++)
		post_recv(b, .length = KIB);
	peer_stop(b->peer);
	for (int i = 0; i < 400; i++)
		post_send(a, IBV_WR_SEND);
	for (int i = 0; i < 400; i++)
		expect_send(a, 0, IBV_WC_SUCCESS);
	sleep_ms(300); /* The sender goes idle. */
	peer_continue(b->peer);
	query_qp(b); /* The receiver has made room. */
	complete_send(a, IBV_WR_SEND, .length = 8);
	wait_until(expect_recv(b, 0, IBV_WC_SUCCESS).byte_len == GRH_SIZE + 8);
}

static void datagrams_do_not_wait_behind_a_reliable_message(void **state)
{
	struct endpoint *a = open_pair(.size = 16 * MIB), *b = a->other, *datagrams;

	b->config.type = a->config.type = IBV_QPT_UD;
	datagrams = add_connection(a);
	b->config.type = a->config.type = IBV_QPT_RC;
	peer_stop(b->peer);
	post_send(a, IBV_WR_RDMA_WRITE, .id = 1, .length = 16 * MIB);
	sleep_ms(QUIET_MS);
	complete_send(datagrams, IBV_WR_SEND);
	peer_continue(b->peer);
	expect_send(a, 1, IBV_WC_SUCCESS);
}

/* Returns a connection on which RDMA has already taken its fastest path. */
static struct endpoint *open_established_pair(void)
{
	struct endpoint *a = warm_up(open_pair(IMPATIENT));

	complete_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	return a;
}

static void killed_peer_exhausts_the_retries(void **state)
{
	struct endpoint *a = open_established_pair(), *bystander = open_pair();

	peer_kill(a->other->peer);
	/* As on hardware, an idle QP learns nothing. */
	assert_quiet(a);
	assert_state(a, IBV_QPS_RTS);
	assert_retries_run_out(a, opcode_of(state));
	assert_delivers(bystander, bystander->other);
}

static void peer_killed_before_any_traffic_exhausts_the_retries(void **state)
{
	struct endpoint *a = open_pair(IMPATIENT);

	peer_kill(a->other->peer);
	assert_retries_run_out(a, IBV_WR_SEND);
}

static void unreaped_peer_is_dead_too(void **state)
{
	struct endpoint *a = open_established_pair();
	struct peer *peer = a->other->peer;
	siginfo_t info;

	kill(peer->pid, SIGKILL);
	assert_return_code(waitid(P_PID, peer->pid, &info, WEXITED | WNOWAIT), errno);
	assert_retries_run_out(a, IBV_WR_RDMA_WRITE);
	peer_kill(peer);
}

static void touch_much_memory(struct endpoint *e, void *unused)
{
	const size_t size = 64 * MIB;
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	madvise(memory, size, MADV_NOHUGEPAGE);
	memset(memory, 1, size);
}

/* A process with much memory is long in dying, and its peers see that before its socket closes. */
static void connecting_to_a_dying_peer_succeeds(void **state)
{
	struct endpoint *a = open_local(), *b = open_peer(), *late = open_sibling(a);
	siginfo_t info = { 0 };

	run_in(b, touch_much_memory, NULL, 0);
	introduce(a, b);
	late->remote = b->self;
	peer_stop(b->peer);
	advance_qp(a, IBV_QPS_RTS);
	post_send(a, IBV_WR_SEND);
	kill(b->peer->pid, SIGKILL);
	while (!waitid(P_PID, b->peer->pid, &info, WEXITED | WNOWAIT | WNOHANG) && !info.si_pid) {
		advance_qp(late, IBV_QPS_RTS);
		set_state(late, IBV_QPS_RESET);
	}
	peer_kill(b->peer);
}

static void peer_killed_under_a_full_ring_wakes_a_sleeper(void **state)
{
	struct endpoint *a = warm_up(open_pair(IMPATIENT, .size = 32 * MIB, .channel = true));

	peer_stop(a->other->peer);
	arm_cq(a->send_cq, false);
	post_send(a, IBV_WR_SEND, .id = 1, .length = 32 * MIB);
	post_send(a, IBV_WR_SEND, .id = 2);
	assert_quiet(a);
	peer_kill(a->other->peer);
	assert_true(readable_within(a->channel->fd, PATIENCE_MS));
	expect_send(a, 1, IBV_WC_RETRY_EXC_ERR);
	expect_send(a, 2, IBV_WC_WR_FLUSH_ERR);
}

static void send_for_ever(struct endpoint *e, void *unused)
{
	for (;;) {
		complete_send(e, IBV_WR_RDMA_WRITE, .length = MIB);
		complete_send(e, IBV_WR_RDMA_READ, .length = MIB);
		complete_send(e, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8);
	}
}

static void peer_killed_at_any_moment_wedges_nobody(void **state)
{
	struct endpoint *bystander = open_pair();
	uint64_t random = harness_options.seed;

	for (int round = 0; round < 20; round++) {
		struct endpoint *a = connect_pair(open_local(IMPATIENT), open_peer()),
				*b = a->other;

		start_in(b, send_for_ever, NULL, 0);
		usleep(random_next(&random) % 10000);
		peer_kill(b->peer);
		post_send(a, IBV_WR_RDMA_READ, .length = MIB);
		expect_send(a, 0, IBV_WC_RETRY_EXC_ERR);
		close_endpoint(a);
		assert_delivers(bystander, bystander->other);
	}
}

static void receive_and_exit(struct endpoint *e, void *unused)
{
	expect_recv(e, 0, IBV_WC_SUCCESS);
	_exit(0);
}

static void receiver_that_exits_at_once_has_acknowledged(void **state)
{
	for (int round = 0; round < 20; round++) {
		struct endpoint *a = open_pair(IMPATIENT), *b = a->other;

		post_recv(b, .length = KIB);
		start_in(b, receive_and_exit, NULL, 0);
		post_send(a, IBV_WR_SEND, .length = KIB);
		peer_join(b->peer);
		expect_send(a, 0, IBV_WC_SUCCESS);
	}
}

static void send_and_exit(struct endpoint *e, void *unused)
{
	post_send(e, IBV_WR_SEND, .length = 1000);
	if (e->config.type != IBV_QPT_RC)
		expect_send(e, 0, IBV_WC_SUCCESS);
	_exit(0);
}

static void posted_message_survives_its_sender(void **state)
{
	skip_under_loss("a sender that has gone repairs no loss");
	for (int warm = 0; warm < 2; warm++) {
		struct endpoint *a = open_peer(.type = type_of(state));
		struct endpoint *b = open_peer(.type = type_of(state));

		connect_pair(a, b);
		if (warm)
			warm_up(a);
		pattern_fill(a->buf, 1000, 1);
		post_recv(b, .length = MIB);
		peer_stop(b->peer);
		start_in(a, send_and_exit, NULL, 0);
		peer_join(a->peer);
		sleep_ms(QUIET_MS);
		peer_continue(b->peer);
		expect_recv(b, 0, IBV_WC_SUCCESS);
		assert_pattern(b->buf + payload_offset(b), 1000, 1);
	}
}

/* The grandchild keeps every descriptor and mapping until the test closes the pipe. */
static void fork_a_survivor(struct endpoint *e, void *argument)
{
	const int *lifeline = argument;
	pid_t pid = fork();

	assert_return_code(pid, errno);
	if (!pid) {
		close(lifeline[1]);
		readable_within(lifeline[0], PATIENCE_MS);
		_exit(0);
	}
}

static void forked_child_does_not_hide_its_parents_death(void **state)
{
	struct endpoint *a;
	int lifeline[2];

	assert_return_code(pipe(lifeline), errno);
	a = open_established_pair();
	run_in(a->other, fork_a_survivor, lifeline, sizeof(lifeline));
	peer_kill(a->other->peer);
	assert_retries_run_out(a, opcode_of(state));
	close(lifeline[0]);
	close(lifeline[1]);
}

static void exec_sleep(struct endpoint *e, void *unused)
{
	execlp("sleep", "sleep", "600", NULL);
	fail();
}

static void peer_that_execs_is_gone(void **state)
{
	struct endpoint *a = open_established_pair(), *b = a->other;

	start_in(b, exec_sleep, NULL, 0);
	assert_true(readable_within(b->peer->fd, PATIENCE_MS)); /* The exec closes it. */
	assert_retries_run_out(a, opcode_of(state));
}

static void process_with_a_dead_peers_id_is_left_alone(void **state)
{
	struct endpoint *a = open_established_pair(), *b = a->other;
	pid_t pid = b->peer->pid;
	struct clone_args args = { .exit_signal = SIGCHLD,
				   .set_tid = (uintptr_t)&pid,
				   .set_tid_size = 1 };
	void *address = u64_to_ptr(b->self.addr);
	long impostor;

	/* It inherits the peer's buffer, at the peer's address. */
	assert_return_code(mprotect(address, KIB, PROT_READ | PROT_WRITE), errno);
	peer_kill(b->peer);
	impostor = syscall(SYS_clone3, &args, sizeof(args));
	if (!impostor) {
		sleep_ms(PATIENCE_MS);
		_exit(0);
	}
	skip_if(impostor < 0, "choosing the id takes a privilege");
	b->peer->pid = pid;
	b->busy = true;
	assert_retries_run_out(a, IBV_WR_RDMA_WRITE);
}

static void newcomer_does_not_get_a_dead_peers_traffic(void **state)
{
	struct endpoint *a = open_established_pair(), *newcomer;

	peer_kill(a->other->peer);
	sleep_ms(QUIET_MS);
	newcomer = open_peer();
	connect_pair(open_sibling(a), newcomer);
	assert_retries_run_out(a, IBV_WR_RDMA_WRITE);
	assert_zeros(newcomer->buf, 8);
	assert_delivers(newcomer->other, newcomer);
}

#define FOR_EACH_KIND(function) \
	CASE_FOR(function, SEND), CASE_FOR(function, RDMA_WRITE), CASE_FOR(function, RDMA_READ)

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(stopped_peer_is_waited_for),
		CASE(stopped_requester_does_not_time_out),
		CASE(waiting_for_a_turn_in_mid_message_is_no_timeout),
		CASE(waiting_for_room_after_an_rnr_nak_is_no_timeout),
		CASE(rnr_wait_ends_although_the_timeout_is_infinite),
		CASE(datagrams_flow_again_after_a_stall),
		CASE(datagrams_do_not_wait_behind_a_reliable_message),
		CASE_ON(stopped_receiver_does_not_stall_an_unreliable_sender, UC),
		CASE_ON(stopped_receiver_does_not_stall_an_unreliable_sender, UD),
		CASE_ON(stopped_receiver_gets_all_that_it_has_receives_for, UC),
		CASE_ON(stopped_receiver_gets_all_that_it_has_receives_for, UD),
		FOR_EACH_KIND(killed_peer_exhausts_the_retries),
		CASE(peer_killed_before_any_traffic_exhausts_the_retries),
		CASE(unreaped_peer_is_dead_too),
		CASE(connecting_to_a_dying_peer_succeeds),
		CASE(peer_killed_under_a_full_ring_wakes_a_sleeper),
		CASE(peer_killed_at_any_moment_wedges_nobody),
		CASE(receiver_that_exits_at_once_has_acknowledged),
		CASE_ON_RC_UC_UD(posted_message_survives_its_sender),
		FOR_EACH_KIND(forked_child_does_not_hide_its_parents_death),
		FOR_EACH_KIND(peer_that_execs_is_gone),
		CASE(process_with_a_dead_peers_id_is_left_alone),
		CASE(newcomer_does_not_get_a_dead_peers_traffic),
	};

	return RUN_CASES(cases, argc, argv);
}
