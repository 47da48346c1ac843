#include <string.h>

#include "base/clock.h"
#include "transport_sim.h"
#include "unit/unit.h"

#define TIMEOUT_NS (UINT64_C(4096) << 10)
#define LONG_NS (10 * NS_PER_S)

static int set_up(void **state)
{
	*state = sim_create(PSN_MASK - 1, SIM_MTU);
	return 0;
}

static int tear_down(void **state)
{
	sim_destroy(*state);
	return 0;
}

static uint64_t word_at(const struct sim_end *end, uint32_t offset)
{
	uint64_t word;

	memcpy(&word, end->memory + offset, sizeof(word));
	return word;
}

static void a_lost_ack_does_not_deliver_twice(void **state)
{
	struct sim *sim = *state;

	sim->drop_next = OP_ACKNOWLEDGE;
	sim_post_receive(&sim->b, 0, 100);
	sim_post_receive(&sim->b, 100, 100);
	sim_post_send(&sim->a, IBV_WR_SEND, 0, 100, 0);
	sim_run(sim, LONG_NS);
	assert_int_equal(sim->a.incidents[INCIDENT_RETRANSMISSION], 1);
	assert_int_equal(sim->a.send_count, 1);
	assert_int_equal(sim->a.sends[0].status, IBV_WC_SUCCESS);
	assert_int_equal(sim->b.receive_count, 1);
}

static void a_repeated_read_of_a_region_that_has_gone_is_no_error(void **state)
{
	struct sim *sim = *state;
	struct arrival again = { .slid = sim->b.transport.attr.ah_attr.dlid };

	sim_post_send(&sim->a, IBV_WR_RDMA_READ, 0, 100, 0);
	transport_transmit(&sim->a.transport, UINT32_MAX);
	again.packet = sim_wire_first(&sim->a.wire)->packet;
	sim_run(sim, LONG_NS);
	assert_int_equal(sim->a.sends[0].status, IBV_WC_SUCCESS);
	keys_remove(&sim->b.keys, &sim->b.region);
	transport_receive(&sim->b.transport, &again);
	assert_true(transport_owes_answer(&sim->b.transport));
	sim_run(sim, LONG_NS);
	assert_false(transport_owes_answer(&sim->b.transport));
	assert_int_equal(transport_state(&sim->b.transport), IBV_QPS_RTS);
}

static void a_gap_is_repaired_without_waiting_for_the_timer(void **state)
{
	struct sim *sim = *state;

	memset(sim->a.memory, 0x5a, 4000);
	sim->drop_next = OP_WRITE_MIDDLE;
	sim_post_send(&sim->a, IBV_WR_RDMA_WRITE, 0, 4000, 0);
	sim_run(sim, 0);
	assert_int_equal(sim->a.send_count, 1);
	assert_int_equal(sim->a.incidents[INCIDENT_RETRANSMISSION], 1);
	assert_memory_equal(sim->b.memory, sim->a.memory, SIM_MEMORY);
}

static void an_atomic_whose_reply_is_lost_runs_once(void **state)
{
	struct sim *sim = *state;

	sim->b.memory[0] = 40;
	sim->drop_next = OP_ATOMIC_ACKNOWLEDGE;
	sim_post_send(&sim->a, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8, 0)->remote.swap_or_add = 2;
	sim_run(sim, LONG_NS);
	assert_int_equal(sim->a.incidents[INCIDENT_RETRANSMISSION], 1);
	assert_int_equal(word_at(&sim->a, 0), 40);
	assert_int_equal(word_at(&sim->b, 0), 42);
}

static void retries_take_the_whole_timeout_each(void **state)
{
	struct sim *sim = *state;

	sim->drop_percent = 100;
	sim_post_send(&sim->a, IBV_WR_SEND, 0, 8, 0);
	sim_post_send(&sim->a, IBV_WR_SEND, 0, 8, 0);
	sim_run(sim, 8 * TIMEOUT_NS - 1);
	assert_int_equal(sim->a.send_count, 0);
	sim_run(sim, 1);
	assert_int_equal(sim->a.send_count, 2);
	assert_int_equal(sim->a.sends[0].status, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(sim->a.sends[1].status, IBV_WC_WR_FLUSH_ERR);
}

static void a_slow_peer_starts_no_timer(void **state)
{
	struct sim *sim = *state;

	sim->peer_is_slow = true;
	sim_post_send(&sim->a, IBV_WR_RDMA_READ, 0, 8, 0);
	sim_run(sim, LONG_NS);
	sim_run(sim, LONG_NS);
	sim->peer_is_slow = false;
	sim_run(sim, 0);
	assert_int_equal(sim->a.incidents[INCIDENT_RETRANSMISSION], 0);
	assert_int_equal(sim->a.send_count, 1);
	assert_int_equal(sim->a.sends[0].status, IBV_WC_SUCCESS);
}

static void each_rnr_timer_code_waits_as_the_specification_says(void **state)
{
	static const uint32_t wait_us[32] = {
		655360, 10,    20,    30,    40,    60,	    80,	    120,    160,    240,    320,
		480,	640,   960,   1280,  1920,  2560,   3840,   5120,   7680,   10240,  15360,
		20480,	30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
	};

	for (uint8_t code = 0; code < 32; code++) {
		struct sim *sim = sim_create(0, SIM_MTU);

		sim->a.transport.attr.rnr_retry = 2;
		sim->b.transport.attr.min_rnr_timer = code;
		sim_post_send(&sim->a, IBV_WR_SEND, 0, 8, 0);
		sim_run(sim, 2 * NS_PER_US * wait_us[code] - 1);
		assert_int_equal(sim->a.send_count, 0);
		sim_run(sim, 1);
		assert_int_equal(sim->a.send_count, 1);
		assert_int_equal(sim->a.sends[0].status, IBV_WC_RNR_RETRY_EXC_ERR);
		sim_destroy(sim);
	}
}

static void a_paced_sender_stops_at_its_window(void **state)
{
	struct sim *sim = *state;

	sim_pace(sim);
	sim->peer_is_slow = true;
	sim_post_send(&sim->a, IBV_WR_RDMA_WRITE, 0, SIM_MEMORY, 0);
	sim_run(sim, 0);
	assert_int_equal(sim->a.wire.in_flight, 16);
	sim->peer_is_slow = false;
	sim_run(sim, 0);
	assert_int_equal(sim->a.send_count, 1);
	assert_int_equal(sim->a.incidents[INCIDENT_RETRANSMISSION], 0);
	assert_int_equal(sim->a.path.in_flight, 0);
}

static void a_probe_repairs_a_lost_tail_and_is_no_retry(void **state)
{
	struct sim *sim = *state;

	sim_pace(sim);
	sim->a.transport.attr.retry_cnt = 0;
	sim->drop_next = OP_WRITE_LAST;
	sim_post_send(&sim->a, IBV_WR_RDMA_WRITE, 0, 1000, 0);
	sim_run(sim, 5 * NS_PER_MS);
	assert_int_equal(sim->a.send_count, 1);
	assert_int_equal(sim->a.sends[0].status, IBV_WC_SUCCESS);
}

static void a_dead_peer_frees_the_window_and_gets_the_whole_timeout(void **state)
{
	struct sim *sim = *state;

	sim_pace(sim);
	sim->drop_percent = 100;
	sim_post_send(&sim->a, IBV_WR_RDMA_WRITE, 0, SIM_MEMORY, 0);
	sim_run(sim, 8 * (UINT64_C(4096) << 16) - 1);
	assert_int_equal(sim->a.send_count, 0);
	assert_int_equal(sim->a.path.in_flight, 1);
	sim_run(sim, 1);
	assert_int_equal(sim->a.sends[0].status, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(sim->a.path.in_flight, 0);
}

static void reads_in_parts_survive_a_bad_wire(void **state)
{
	uint64_t random = unit_seed();

	for (int round = 0; round < 300; round++) {
		struct sim *sim = sim_create(PSN_MASK - round, SIM_MTU);
		uint32_t first = random_next(&random) % SIM_MEMORY;

		sim_pace(sim);
		sim->random = random_next(&random);
		sim_spoil(sim, round % 10, round % 7, round % 3);
		for (uint32_t i = 0; i < SIM_MEMORY; i++)
			sim->b.memory[i] = (uint8_t)(i % 251);
		sim_post_send(&sim->a, IBV_WR_RDMA_READ, 0, first, 0);
		sim_post_send(&sim->a, IBV_WR_RDMA_READ, first, SIM_MEMORY - first, first);
		sim_run(sim, 100 * LONG_NS);
		assert_int_equal(sim->a.send_count, 2);
		assert_int_equal(sim->a.sends[1].status, IBV_WC_SUCCESS);
		assert_memory_equal(sim->a.memory, sim->b.memory, SIM_MEMORY);
		sim_destroy(sim);
	}
}

static void secret_keys_are_all_different_and_find_their_regions(void **state)
{
	static struct memory_key regions[4096];
	struct key_table table = { .ids.limit = ARRAY_SIZE(regions), .secret = unit_seed() | 1 };
	uint32_t seen = 0;

	for (size_t i = 0; i < ARRAY_SIZE(regions); i++) {
		assert_int_equal(keys_add(&table, &regions[i]), 0);
		seen |= regions[i].key;
	}
	for (size_t i = 0; i < ARRAY_SIZE(regions); i++)
		assert_ptr_equal(keys_find(&table, regions[i].key), &regions[i]);
	assert_int_equal(seen, UINT32_MAX);
	assert_null(keys_find(&table, 0));
	idtable_clear(&table.ids);
}

#define SLOT 1280
#define COUNTER (SIM_MEMORY - 8)

/* Request i has slot i in each part of memory: its source, the peer's data, its own result. */
static uint32_t slot(unsigned int part, unsigned int index)
{
	return (part * SIM_DEPTH + index) * SLOT;
}

struct plan {
	enum ibv_wr_opcode opcode;
	uint32_t length;
};

static void post_plan(struct sim *sim, struct sim_end *end, struct sim_end *peer, struct plan *plan)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };

	for (uint32_t i = 0; i < slot(1, 0); i++)
		end->memory[i] = (uint8_t)random_next(&sim->random);
	for (unsigned int i = 0; i < SIM_DEPTH - 1; i++) {
		enum ibv_wr_opcode opcode =
			opcodes[random_next(&sim->random) % ARRAY_SIZE(opcodes)];
		uint32_t length = random_next(&sim->random) % (SLOT + 1);

		if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
			length = 8;
			sim_post_send(end, opcode, slot(2, i), 8, COUNTER)->remote.swap_or_add = 1;
		} else if (opcode == IBV_WR_RDMA_READ) {
			sim_post_send(end, opcode, slot(2, i), length, slot(0, i));
		} else {
			sim_post_send(end, opcode, slot(0, i), length, slot(1, i))->immediate = i;
		}
		if (opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
			sim_post_receive(peer, slot(1, i), SLOT);
		plan[i] = (struct plan){ opcode, length };
	}
}

static void check_plan(const struct sim_end *end, const struct sim_end *peer,
		       const struct plan *plan)
{
	unsigned int receives = 0, atomics = 0;

	assert_int_equal(end->send_count, SIM_DEPTH - 1);
	for (unsigned int i = 0; i < SIM_DEPTH - 1; i++) {
		assert_int_equal(end->sends[i].status, IBV_WC_SUCCESS);
		assert_int_equal(end->sends[i].wr_id, i);
		if (plan[i].opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
			assert_int_equal(word_at(end, slot(2, i)), atomics++);
		else if (plan[i].opcode == IBV_WR_RDMA_READ)
			assert_memory_equal(end->memory + slot(2, i), peer->memory + slot(0, i),
					    plan[i].length);
		else
			assert_memory_equal(peer->memory + slot(1, i), end->memory + slot(0, i),
					    plan[i].length);
		if (plan[i].opcode == IBV_WR_SEND || plan[i].opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
			assert_int_equal(peer->receives[receives].status, IBV_WC_SUCCESS);
			assert_int_equal(peer->receives[receives++].byte_len, plan[i].length);
		}
	}
	assert_int_equal(peer->receive_count, receives);
	assert_int_equal(word_at(peer, COUNTER), atomics);
}

static void everything_happens_once_and_in_order_on_a_bad_wire(void **state)
{
	uint64_t random = unit_seed();

	for (int round = 0; round < 2000; round++) {
		struct sim *sim = sim_create(PSN_MASK - round % 100, SIM_MTU << round % 2);
		struct plan from_a[SIM_DEPTH], from_b[SIM_DEPTH];

		sim->random = random_next(&random);
		sim_spoil(sim, round % 5, round / 5 % 10, round / 50 % 5);
		if (round % 4 == 2)
			sim_pace(sim);
		post_plan(sim, &sim->a, &sim->b, from_a);
		post_plan(sim, &sim->b, &sim->a, from_b);
		sim_run(sim, LONG_NS);
		check_plan(&sim->a, &sim->b, from_a);
		check_plan(&sim->b, &sim->a, from_b);
		sim_destroy(sim);
	}
}

static void random_packets_touch_nothing_without_the_key(void **state)
{
	static const uint8_t untouched[SIM_MEMORY];
	uint8_t payload[SIM_MAX_PAYLOAD];
	uint64_t random = unit_seed();
	unsigned int refusals = 0;

	memset(payload, 0xff, sizeof(payload));
	for (int round = 0; round < 3000; round++) {
		struct sim *sim = sim_create(0, SIM_MTU);

		for (int i = 0; i < 20; i++) {
			struct arrival arrival = { .payload = payload, .slid = 1 };

			arrival.packet = (struct packet){
				.opcode = random_next(&random) % OP_COUNT,
				.flags = (uint8_t)random_next(&random),
				.pkey = DEFAULT_PKEY,
				.psn = random_next(&random) % 3,
				.length = (random_next(&random) % 3) << random_next(&random) % 10,
				.mtu_shift = 7 + random_next(&random) % 3,
				.rkey = sim->b.region.key ^ 1U << random_next(&random) % 32,
				.dma_length = (random_next(&random) % 3)
					      << random_next(&random) % 32,
				.va = random_next(&random) % SIM_MEMORY,
			};
			transport_receive(&sim->b.transport, &arrival);
			transport_transmit(&sim->b.transport, SIM_MTU);
		}
		refusals += transport_state(&sim->b.transport) == IBV_QPS_ERR;
		assert_memory_equal(sim->b.memory, untouched, SIM_MEMORY);
		sim_destroy(sim);
	}
	assert_in_range(refusals, 1000, 3000);
}

int main(void)
{
#define WITH_SIM(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
	const struct CMUnitTest tests[] = {
		WITH_SIM(a_lost_ack_does_not_deliver_twice),
		WITH_SIM(a_repeated_read_of_a_region_that_has_gone_is_no_error),
		WITH_SIM(a_gap_is_repaired_without_waiting_for_the_timer),
		WITH_SIM(an_atomic_whose_reply_is_lost_runs_once),
		WITH_SIM(retries_take_the_whole_timeout_each),
		WITH_SIM(a_slow_peer_starts_no_timer),
		WITH_SIM(a_paced_sender_stops_at_its_window),
		WITH_SIM(a_probe_repairs_a_lost_tail_and_is_no_retry),
		WITH_SIM(a_dead_peer_frees_the_window_and_gets_the_whole_timeout),
		cmocka_unit_test(reads_in_parts_survive_a_bad_wire),
		cmocka_unit_test(secret_keys_are_all_different_and_find_their_regions),
		cmocka_unit_test(each_rnr_timer_code_waits_as_the_specification_says),
		cmocka_unit_test(everything_happens_once_and_in_order_on_a_bad_wire),
		cmocka_unit_test(random_packets_touch_nothing_without_the_key),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
