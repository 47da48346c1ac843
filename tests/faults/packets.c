/* drop, reorder, duplicate, corrupt, delay and rate. */
#include "faulty.h"

#define STORM "drop=2%,reorder=3%,duplicate=3%,corrupt=1%,delay=20us,rate=10Gbit"

#define ROUNDS 12
#define BATCH 8
#define SLOT (16 * KIB)
/* Each kind of request has BATCH slots of each buffer, and the atomics a word beyond those. */
#define SLOT_OF(kind, i) (((size_t)(kind)*BATCH + (i)) * SLOT)
#define COUNTER SLOT_OF(3, 0)

#define DATAGRAMS 600
#define DATAGRAM_SLOT 64
#define DATAGRAM_QUEUES .type = IBV_QPT_UD, .send_depth = DATAGRAMS, .recv_depth = 2 * DATAGRAMS

enum kind {
	SENDS,
	WRITES,
	READS,
};

static size_t length_of(uint64_t number)
{
	return hash_u64(number + harness_options.seed) % SLOT;
}

static void post_batch(struct endpoint *a, uint64_t first)
{
	struct endpoint *b = a->other;

	for (uint64_t i = 0, n = first; i < BATCH; i++, n++) {
		pattern_fill(a->buf + SLOT_OF(SENDS, i), length_of(n), n);
		pattern_fill(a->buf + SLOT_OF(WRITES, i), length_of(n), ~n);
		pattern_fill(b->buf + SLOT_OF(READS, i), length_of(n), n << 8);
		post_recv(b, .id = n, .offset = SLOT_OF(SENDS, i), .length = SLOT);
		post_send(a, IBV_WR_RDMA_WRITE, .unsignaled = true, .offset = SLOT_OF(WRITES, i),
			  .length = length_of(n), .remote_offset = SLOT_OF(WRITES, i));
		post_send(a, IBV_WR_SEND, .unsignaled = true, .offset = SLOT_OF(SENDS, i),
			  .length = length_of(n));
		post_send(a, IBV_WR_RDMA_READ, .unsignaled = true, .offset = SLOT_OF(READS, i),
			  .length = length_of(n), .remote_offset = SLOT_OF(READS, i));
		post_send(a, IBV_WR_ATOMIC_FETCH_AND_ADD, .id = n, .offset = COUNTER + 8 * i,
			  .length = 8, .remote_offset = COUNTER, .compare_add = 1);
	}
}

static void check_batch(struct endpoint *a, uint64_t first)
{
	struct endpoint *b = a->other;

	for (uint64_t i = 0, n = first; i < BATCH; i++, n++) {
		assert_int_equal(expect_recv(b, n, IBV_WC_SUCCESS).byte_len, length_of(n));
		assert_pattern(b->buf + SLOT_OF(SENDS, i), length_of(n), n);
		assert_pattern(b->buf + SLOT_OF(WRITES, i), length_of(n), ~n);
		expect_send(a, n, IBV_WC_SUCCESS);
		assert_pattern(a->buf + SLOT_OF(READS, i), length_of(n), n << 8);
		assert_int_equal(load_word(a->buf + COUNTER + 8 * i), n);
	}
}

/* The state has the faults of the requester, and of the responder. */
static void rc_is_exactly_once_and_in_order(void **state)
{
	const char *const *specs = *state;
	struct endpoint *a = open_faulty(specs[0], .timeout = 8, .mtu = IBV_MTU_1024), *b;

	setenv("VERBENA_FAULT", specs[1], 1);
	b = open_local(.timeout = 8, .mtu = IBV_MTU_1024, .psn = 0xffff00);
	unsetenv("VERBENA_FAULT");
	connect_pair(a, b);
	for (uint64_t round = 0; round < ROUNDS; round++) {
		post_batch(a, round * BATCH);
		check_batch(a, round * BATCH);
	}
	post_recv(b, .length = SLOT);
	assert_quiet(b);
	assert_int_equal(load_word(b->buf + COUNTER), ROUNDS * BATCH);
}

static void total_loss_uses_up_the_retries(void **state)
{
	struct endpoint *a = open_faulty_pair(*state, .timeout = 8, .retry_cnt = 1);

	pattern_fill(a->buf, 100, 1);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 100);
	expect_send(a, 0, IBV_WC_RETRY_EXC_ERR);
	assert_zeros(a->other->buf, 100);
}

static void send_datagrams(struct endpoint *e, void *unused)
{
	for (uint32_t i = 0; i < DATAGRAMS; i++)
		post_send(e, IBV_WR_SEND_WITH_IMM, .imm = i, .unsignaled = i < DATAGRAMS - 1);
	expect_send(e, 0, IBV_WC_SUCCESS);
}

static void leave_by_exit(struct endpoint *e, void *unused)
{
	exit(0);
}

static void end_by_exit(struct endpoint *e)
{
	start_in(e, leave_by_exit, NULL, 0);
	peer_join(e->peer);
}

static void end_by_signal(struct endpoint *e)
{
	peer_kill(e->peer);
}

static void end_by_error(struct endpoint *e)
{
	set_state(e, IBV_QPS_ERR);
}

static void end_by_reset(struct endpoint *e)
{
	set_state(e, IBV_QPS_RESET);
}

struct ending {
	void (*end)(struct endpoint *e);
};

struct arrivals {
	uint32_t count;
	uint32_t numbers[2 * DATAGRAMS];
};

/* Sends numbered datagrams, ends their sender, and notes which came. */
static void collect(struct arrivals *arrivals, struct endpoint *a, void (*end)(struct endpoint *))
{
	struct endpoint *b = connect_pair(a, open_local(DATAGRAM_QUEUES))->other;
	struct ibv_wc wc;

	for (size_t i = 0; i < ARRAY_SIZE(arrivals->numbers); i++)
		post_recv(b, .length = DATAGRAM_SLOT);
	run_in(a, send_datagrams, NULL, 0);
	end(a);
	query_qp(b); /* This takes what the rings hold. */
	for (arrivals->count = 0; ibv_poll_cq(b->recv_cq, 1, &wc) == 1; arrivals->count++)
		arrivals->numbers[arrivals->count] = wc.imm_data;
}

static void tally(uint8_t copies[DATAGRAMS], const char *seed, uint32_t psn)
{
	static const char spec[] = "drop=10%,corrupt=10%,duplicate=10%";
	struct arrivals arrivals;

	collect(&arrivals, open_with_faults(spec, seed, CONFIG(DATAGRAM_QUEUES, .psn = psn)),
		destroy_qp);
	memset(copies, 0, DATAGRAMS);
	for (uint32_t i = 0; i < arrivals.count; i++)
		copies[arrivals.numbers[i] % DATAGRAMS]++;
}

static void seed_decides_whatever_the_qp_number_and_psn(void **state)
{
	uint8_t first[DATAGRAMS], again[DATAGRAMS], other[DATAGRAMS];
	unsigned int with[3] = { 0 };

	tally(first, "7", 5);
	tally(again, "7", 0xffff80);
	tally(other, "8", 5);
	assert_memory_equal(first, again, DATAGRAMS);
	assert_memory_not_equal(first, other, DATAGRAMS);
	for (int i = 0; i < DATAGRAMS; i++)
		with[first[i] % 3]++;
	assert_in_range(with[0], 84, 144); /* 19%, and 8%, give or take three deviations. */
	assert_in_range(with[2], 28, 68);
}

static void reordering_loses_nothing(void **state)
{
	struct arrivals arrivals;
	unsigned int late = 0;

	collect(&arrivals, open_faulty("reorder=20%", DATAGRAM_QUEUES), destroy_qp);
	assert_int_equal(arrivals.count, DATAGRAMS);
	for (uint32_t i = 1; i < DATAGRAMS; i++)
		late += arrivals.numbers[i] < arrivals.numbers[i - 1];
	assert_in_range(late, 50, 150);
}

/* There are more than a ring holds. */
static void delayed_packets_outlive_their_sender(void **state)
{
	struct arrivals arrivals;

	collect(&arrivals, open_faulty("delay=10s", DATAGRAM_QUEUES),
		((struct ending *)*state)->end);
	assert_int_equal(arrivals.count, DATAGRAMS);
	for (uint32_t i = 0; i < DATAGRAMS; i++)
		assert_int_equal(arrivals.numbers[i], i);
}

static void last_ack_is_not_lost(void **state)
{
	struct endpoint *b = open_faulty_pair("drop=100%", .timeout = 0), *a = b->other;

	post_recv(b, .length = 8);
	post_send(a, IBV_WR_SEND, .length = 8);
	expect_recv(b, 0, IBV_WC_SUCCESS);
	assert_quiet(a);
	((struct ending *)*state)->end(b);
	expect_send(a, 0, IBV_WC_SUCCESS);
}

static void read_in_progress_outlives_its_responder(void **state)
{
	struct endpoint *b = open_faulty_pair("rate=1Mbit", .timeout = 0), *a = b->other;

	pattern_fill(b->buf, 256 * KIB, 1);
	post_send(a, IBV_WR_RDMA_READ, .length = 256 * KIB);
	wait_until(load_word(a->buf));
	((struct ending *)*state)->end(b);
	expect_send(a, 0, IBV_WC_SUCCESS);
	assert_pattern(a->buf, 256 * KIB, 1);
}

static void lost_nak_still_gives_its_status(void **state)
{
	struct endpoint *a = open_faulty_pair("drop=100%", .timeout = 0)->other;

	post_send(a, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = MIB);
	expect_send(a, 0, IBV_WC_REM_ACCESS_ERR);
}

static void delay_is_no_cause_for_a_timeout(void **state)
{
	struct endpoint *a = open_faulty_pair("delay=40ms", .timeout = 1, .retry_cnt = 0);
	uint64_t start_ns = clock_now_ns();

	complete_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	complete_send(a->other, IBV_WR_RDMA_WRITE, .length = 8);
	complete_send(a->other, IBV_WR_RDMA_READ, .length = 8);
	assert_true(clock_now_ns() - start_ns >= 3 * (40 * NS_PER_MS));
}

static void stopped_peer_is_no_cause_either(void **state)
{
	struct endpoint *b = open_faulty_pair("delay=30ms", .timeout = 1, .retry_cnt = 0);
	struct endpoint *a = b->other;

	a->buf[0] = 1;
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	wait_until(load_word(b->buf));
	peer_stop(b->peer);
	sleep_ms(2 * QUIET_MS);
	peer_continue(b->peer);
	expect_send(a, 0, IBV_WC_SUCCESS);
}

static void await_two_sends(struct endpoint *e, void *unused)
{
	for (int i = 0; i < 2; i++)
		assert_int_equal(wait_cq(e->send_cq).status, IBV_WC_SUCCESS);
}

static void rate_is_shared_by_all_qps(void **state)
{
	struct endpoint *a = open_faulty_pair("rate=80Mbit"), *second = add_connection(a);
	uint64_t start_ns = clock_now_ns();

	pattern_fill(a->buf, MIB, 1);
	post_send(a, IBV_WR_RDMA_WRITE, .length = MIB);
	post_send(second, IBV_WR_RDMA_WRITE, .length = MIB);
	run_in(a, await_two_sends, NULL, 0);
	assert_true(clock_now_ns() - start_ns >= 2 * MIB * 8 * NS_PER_S / 80000000);
	assert_pattern(a->other->buf, MIB, 1);
}

static size_t private_bytes(pid_t pid)
{
	unsigned long resident = 0, shared = 0;
	char path[64], line[256], *at;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/statm", pid);
	file = fopen(path, "r");
	assert_non_null(file);
	assert_non_null(fgets(line, sizeof(line), file));
	fclose(file);
	resident = strtoul(strchr(line, ' '), &at, 10);
	shared = strtoul(at, NULL, 10);
	return (resident - shared) * (size_t)getpagesize();
}

static void held_packets_take_bounded_memory(void **state)
{
	struct endpoint *a = open_faulty_pair("delay=10s");
	size_t before = private_bytes(a->peer->pid);

	for (int i = 0; i < 60; i++)
		post_send(a, IBV_WR_RDMA_WRITE, .length = MIB);
	wait_until(private_bytes(a->peer->pid) > before + 15 * MIB);
	assert_quiet(a);
	assert_true(private_bytes(a->peer->pid) < before + 30 * MIB);
}

#define SIDES(label, ...) \
	CASE_WITH(rc_is_exactly_once_and_in_order, label, ((const char *[]){ __VA_ARGS__ }))
#define ENDING(function, end) CASE_WITH(function, #end, &(struct ending){ end })

int main(int argc, char **argv)
{
	const struct CMUnitTest on_both_links[] = {
		SIDES("both", STORM, STORM),
		SIDES("requester", STORM, "none"),
		SIDES("responder", "none", STORM),
		SIDES("doubled", "duplicate=100%", "duplicate=100%"),
		SIDES("lazy", "lazy," STORM, "lazy," STORM),
		CASE_WITH(total_loss_uses_up_the_retries, "drop", "drop=100%"),
		CASE_WITH(total_loss_uses_up_the_retries, "corrupt", "corrupt=100%"),
		ENDING(last_ack_is_not_lost, destroy_qp),
		ENDING(last_ack_is_not_lost, end_by_exit),
		ENDING(last_ack_is_not_lost, end_by_error),
		ENDING(last_ack_is_not_lost, end_by_reset),
		CASE(lost_nak_still_gives_its_status),
		CASE(rate_is_shared_by_all_qps),
	};
	const struct CMUnitTest on_rings[] = {
		CASE(seed_decides_whatever_the_qp_number_and_psn),
		ENDING(last_ack_is_not_lost, end_by_signal),
		CASE(reordering_loses_nothing),
		ENDING(delayed_packets_outlive_their_sender, destroy_qp),
		ENDING(delayed_packets_outlive_their_sender, end_by_exit),
		ENDING(delayed_packets_outlive_their_sender, end_by_reset),
		ENDING(read_in_progress_outlives_its_responder, end_by_exit),
		CASE(delay_is_no_cause_for_a_timeout),
		CASE(stopped_peer_is_no_cause_either),
		CASE(held_packets_take_bounded_memory),
	};
	struct CMUnitTest cases[ARRAY_SIZE(on_both_links) + ARRAY_SIZE(on_rings)];
	bool is_udp = argc > 1 && !strcmp(argv[1], "--udp");

	memcpy(cases, on_both_links, sizeof(on_both_links));
	memcpy(cases + ARRAY_SIZE(on_both_links), on_rings, sizeof(on_rings));
	return harness_run(cases, is_udp ? ARRAY_SIZE(on_both_links) : ARRAY_SIZE(cases), argc,
			   argv);
}
