/* Threads that poll separate CQs, which the library lets run in parallel. */
#include "harness.h"

#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "control/shared/fabric_file.h"

#define THREADS 3
#define ROUNDS (has_lanes() ? 24U : THREADS)
#define BURST 1500
#define WINDOW 16
#define DEPTH (2 * WINDOW)
#define SLOT (16 * KIB)

/* One end of a connection on which both ends send numbered messages. */
struct stream {
	struct endpoint *e;
	struct ibv_mw *window;
	uint32_t posted, completed, received;
};

struct crew {
	struct stream streams[THREADS];
	pthread_barrier_t barrier;
	atomic_int next_worker, finished;
};

static bool has_lanes(void)
{
	return !harness_options.udp && !harness_options.is_lossy && !harness_options.is_checked;
}

/* The rings of further lanes are mapped on use, and add to this. */
static size_t mapped_from_fabric(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t bytes = 0;
	char line[512];

	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps)) {
		char *rest;
		size_t start = strtoull(line, &rest, 16);

		if (strstr(line, FABRIC_FILE_NAME))
			bytes += strtoull(rest + 1, NULL, 16) - start;
	}
	fclose(maps);
	return bytes;
}

static size_t length_of(const struct endpoint *e, uint32_t number)
{
	size_t longest = e->config.type == IBV_QPT_UD ? KIB : SLOT;

	return number % 64 ? 8 + number % 100 : longest;
}

static void post_slot(struct endpoint *e, uint64_t slot)
{
	post_recv(e, .id = slot, .offset = (WINDOW + slot) * SLOT, .length = SLOT);
}

static void take_completion(struct stream *stream, const struct ibv_wc *wc)
{
	size_t header = payload_offset(stream->e);

	assert_int_equal(wc->status, IBV_WC_SUCCESS);
	if (wc->opcode != IBV_WC_RECV) {
		assert_int_equal(wc->wr_id, stream->completed++);
		return;
	}
	assert_int_equal(wc->imm_data, stream->received);
	assert_int_equal(wc->byte_len, header + length_of(stream->e, stream->received));
	assert_pattern(stream->e->buf + (WINDOW + wc->wr_id) * SLOT + header, wc->byte_len - header,
		       stream->received++);
	post_slot(stream->e, wc->wr_id);
}

/* Neither end gets more than a window ahead of the other, so nothing has a reason to drop. */
static void step(struct stream *stream, uint32_t goal)
{
	struct endpoint *e = stream->e;
	struct ibv_wc wc;

	while (stream->posted < goal && stream->posted - stream->completed < WINDOW &&
	       stream->posted < stream->received + WINDOW) {
		uint32_t number = stream->posted++;
		size_t offset = number % WINDOW * SLOT;

		/* Every lane reads the keys, so this takes the whole adapter for a moment. */
		if (number % 512 == 0 && e->config.type != IBV_QPT_UD)
			assert_int_equal(
				ibv_bind_mw(e->qp, stream->window, &(struct ibv_mw_bind){ 0 }), 0);
		pattern_fill(e->buf + offset, length_of(e, number), number);
		post_send(e, IBV_WR_SEND_WITH_IMM, .id = number, .imm = number, .offset = offset,
			  .length = length_of(e, number));
	}
	while (ibv_poll_cq(e->send_cq, 1, &wc) || ibv_poll_cq(e->recv_cq, 1, &wc))
		take_completion(stream, &wc);
}

/* After each round the threads trade connections, which have messages in flight. */
static void *work(void *argument)
{
	struct crew *crew = argument;
	int worker = crew->next_worker++;

	for (uint32_t round = 1; round <= ROUNDS; round++) {
		struct stream *stream = &crew->streams[(worker + round) % THREADS];
		uint32_t goal = round * BURST;

		wait_until((step(stream, goal), stream->posted == goal));
		if (round == ROUNDS)
			wait_until((step(stream, goal),
				    stream->completed == goal && stream->received == goal));
		pthread_barrier_wait(&crew->barrier);
	}
	crew->finished++;
	return NULL;
}

/* Each of these needs the whole adapter, and the last two make the threads take turns again. */
static void disturb(struct endpoint *spare, unsigned int count)
{
	if (count % 4 == 0) {
		register_extra(spare, 0, SLOT, FULL_ACCESS);
		deregister_extra(spare);
	} else if (count % 16 == 1) {
		close_endpoint(open_sibling(spare));
	} else if (count % 16 == 2) {
		arm_cq(spare->send_cq, false);
	}
	sleep_ms(1);
}

static bool lanes_have_formed;

static void run_crew(struct peer *other, void *argument)
{
	struct endpoint *spare = open_local(.channel = true);
	struct crew crew = { 0 };
	pthread_t threads[THREADS];
	size_t with_one_lane;

	for (int i = 0; i < THREADS; i++) {
		/* With no retries, one packet out of order would end the connection. */
		struct endpoint *e = open_local(.type = type_of(&argument), .retry_cnt = 0,
						.recv_depth = DEPTH, .srq = i == 0);

		peer_send(other, &e->self, sizeof(e->self));
		peer_receive(other, &e->remote, sizeof(e->remote));
		advance_qp(e, IBV_QPS_RTS);
		for (uint64_t slot = 0; slot < DEPTH; slot++)
			post_slot(e, slot);
		crew.streams[i].e = e;
		crew.streams[i].window = ibv_alloc_mw(e->pd, IBV_MW_TYPE_1);
		assert_non_null(crew.streams[i].window);
	}
	peer_meet(other);
	with_one_lane = mapped_from_fabric();
	pthread_barrier_init(&crew.barrier, NULL, THREADS);
	for (int i = 0; i < THREADS; i++)
		threads[i] = thread_start(work, &crew);
	for (unsigned int count = 0; crew.finished < THREADS; count++)
		disturb(spare, count);
	for (int i = 0; i < THREADS; i++)
		thread_join(threads[i]);
	for (int i = 0; i < THREADS; i++)
		assert_int_equal(ibv_dealloc_mw(crew.streams[i].window), 0);
	lanes_have_formed = mapped_from_fabric() > with_one_lane;
	peer_meet(other);
}

static void run_two_crews(peer_main *others, void *type)
{
	struct peer *other;

	skip_under_loss(FEW_RETRIES);
	other = peer_start(others, type);
	run_crew(other, type);
	peer_join(other);
	close_all_endpoints();
}

static void order_survives_threads_trading_connections(void **state)
{
	/* Lanes form when the library sees threads contend, which other load can put off. */
	wait_until((run_two_crews(run_crew, *state), lanes_have_formed || !has_lanes()));
}

static size_t mapped_bytes(void)
{
	FILE *file = fopen("/proc/self/statm", "re");
	char text[64];

	assert_non_null(file);
	assert_non_null(fgets(text, sizeof(text), file));
	fclose(file);
	return strtoull(text, NULL, 10) * (size_t)getpagesize();
}

static void run_cramped_crew(struct peer *test, void *argument)
{
	/* Room for its threads' stacks and heaps, and not for the rings of further lanes. */
	const struct rlimit limit = { mapped_bytes() + 280 * MIB, RLIM_INFINITY };

	mallopt(M_ARENA_MAX, 1);
	assert_int_equal(setrlimit(RLIMIT_AS, &limit), 0);
	run_crew(test, argument);
}

static void peer_with_little_address_space_gets_everything(void **state)
{
	run_two_crews(run_cramped_crew, *state);
}

#define DATAGRAMS 16
#define TURN_NS (20 * NS_PER_MS)

/* Two threads, each busy with a connection of its own, take turns with one further QP. */
struct relay {
	struct endpoint *own[2], *shared;
	atomic_uint next_runner, sent;
};

static void *run_relay(void *argument)
{
	struct relay *relay = argument;
	unsigned int runner = relay->next_runner++;
	struct ibv_wc wc;

	for (unsigned int turn; (turn = relay->sent) < DATAGRAMS;) {
		uint64_t until_ns = clock_now_ns() + TURN_NS;
		bool has_turn = turn % 2 == runner;

		while (has_turn ? clock_now_ns() < until_ns : relay->sent == turn) {
			complete_send(relay->own[runner], IBV_WR_RDMA_WRITE, .length = 8);
			if (has_turn)
				assert_int_equal(ibv_poll_cq(relay->shared->send_cq, 1, &wc), 0);
		}
		if (has_turn) {
			complete_send(relay->shared, IBV_WR_SEND_WITH_IMM, .imm = turn);
			relay->sent++;
		}
	}
	return NULL;
}

/* Returns true if they have gone by more than one ring. */
static bool relay_datagrams(void)
{
	struct relay relay = { 0 };
	struct endpoint *receiver;
	size_t with_one_lane;
	pthread_t thread;
	bool has_changed_rings;

	for (size_t i = 0; i < ARRAY_SIZE(relay.own); i++)
		relay.own[i] = connect_pair(open_local(), open_local());
	relay.shared = warm_up(open_pair(.type = IBV_QPT_UD, .recv_depth = DATAGRAMS));
	receiver = relay.shared->other;
	for (int i = 0; i < DATAGRAMS; i++)
		post_recv(receiver, .length = KIB);
	with_one_lane = mapped_from_fabric();
	peer_stop(receiver->peer);
	thread = thread_start(run_relay, &relay);
	run_relay(&relay);
	thread_join(thread);
	has_changed_rings = mapped_from_fabric() > with_one_lane;
	peer_continue(receiver->peer);
	for (int i = 0; i < DATAGRAMS; i++)
		assert_int_equal(expect_recv(receiver, 0, IBV_WC_SUCCESS).imm_data, i);
	close_all_endpoints();
	return has_changed_rings;
}

static void datagrams_keep_their_order_as_their_qp_changes_threads(void **state)
{
	skip_if(!has_lanes(), "threads take turns over UDP, under --check and under --fault");
	wait_until(relay_datagrams());
}

#define PROOF_WRITES 1000
#define TRAP_NS (200 * NS_PER_MS)

static struct {
	uint8_t *page;
	atomic_uint writes;
	atomic_bool is_proven;
} trap;

/* Runs inside ibv_post_send(), which is copying inline data from the page. */
static void linger_in_verb(int signal)
{
	uint64_t deadline_ns = clock_now_ns() + TRAP_NS;
	unsigned int start = trap.writes;

	while (!trap.is_proven && clock_now_ns() < deadline_ns) {
		trap.is_proven = trap.writes - start >= PROOF_WRITES;
		sched_yield();
	}
	mprotect(trap.page, (size_t)getpagesize(), PROT_READ | PROT_WRITE);
}

static void *write_until_proven(void *argument)
{
	while (!trap.is_proven) {
		complete_send((struct endpoint *)argument, IBV_WR_RDMA_WRITE, .length = 8);
		trap.writes++;
	}
	return NULL;
}

static void spring_trap(struct endpoint *e)
{
	uint64_t until_ns = clock_now_ns() + 20 * NS_PER_MS;

	while (clock_now_ns() < until_ns)
		complete_send(e, IBV_WR_RDMA_WRITE, .length = 8);
	assert_int_equal(mprotect(trap.page, (size_t)getpagesize(), PROT_NONE), 0);
	complete_send(e, IBV_WR_RDMA_WRITE, .flags = IBV_SEND_INLINE, .num_sge = 1,
		      .sg_list = &(struct ibv_sge){ (uintptr_t)trap.page, 8, 0 });
}

static void thread_stuck_in_a_verb_holds_up_no_other(void **state)
{
	struct endpoint *stuck = connect_pair(open_local(.max_inline = 8), open_local());
	struct endpoint *busy = connect_pair(open_local(), open_local());
	struct sigaction usual;
	pthread_t thread;

	skip_if(!has_lanes(), "threads take turns over UDP, under --check and under --fault");
	trap.is_proven = false;
	thread = thread_start(write_until_proven, busy);
	trap.page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = linger_in_verb }, &usual);
	/* Until the library has seen both threads poll, they do take turns. */
	wait_until((spring_trap(stuck), trap.is_proven));
	sigaction(SIGSEGV, &usual, NULL);
	thread_join(thread);
}

static void windows_and_xrc_leave_other_threads_parallel(void **state)
{
	struct endpoint *owner = open_local();
	struct ibv_xrcd_init_attr domain = { .comp_mask = IBV_XRCD_INIT_ATTR_FD |
							  IBV_XRCD_INIT_ATTR_OFLAGS,
					     .fd = -1,
					     .oflags = O_CREAT };
	struct ibv_qp_init_attr_ex target = { .qp_type = IBV_QPT_XRC_RECV,
					      .comp_mask = IBV_QP_INIT_ATTR_XRCD };
	struct ibv_mw *window;

	skip_if(!has_lanes(), "threads take turns over UDP, under --check and under --fault");
	owner->xrcd = target.xrcd = ibv_open_xrcd(owner->context, &domain);
	assert_non_null(owner->xrcd);
	replace_qp(owner, ibv_create_qp_ex(owner->context, &target));
	window = ibv_alloc_mw(owner->pd, IBV_MW_TYPE_2);
	assert_non_null(window);
	thread_stuck_in_a_verb_holds_up_no_other(state);
	assert_int_equal(ibv_dealloc_mw(window), 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE_ON_RC_UC_UD(order_survives_threads_trading_connections),
		CASE_ON(peer_with_little_address_space_gets_everything, RC),
		CASE(datagrams_keep_their_order_as_their_qp_changes_threads),
		CASE(thread_stuck_in_a_verb_holds_up_no_other),
		CASE(windows_and_xrc_leave_other_threads_parallel),
	};

	return RUN_CASES(cases, argc, argv);
}
