/* Specs of --fault, and the fates of packets. */
#include "control/settings/injection.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <string.h>

#include "unit/unit.h"
#include "wire/bth.h"
#include "wire/roce.h"

static struct injection parse(const char *spec)
{
	struct injection injection = { 0 };

	assert_null(injection_parse(&injection, spec));
	return injection;
}

static void amounts_are_read_as_people_write_them(void **state)
{
	assert_int_equal(parse("drop=100%").packets.drop, CERTAINTY);
	assert_int_equal(parse(" Reorder = 12.5 % ,\r\n").packets.reorder, CERTAINTY / 8);
	assert_int_equal(parse("corrupt=.78125%").packets.corrupt, CERTAINTY / 128);
	assert_int_equal(parse("duplicate=5%,duplicate=0").packets.duplicate, 0);
	assert_int_equal(parse("delay=50us").packets.delay_ns, 50000);
	assert_int_equal(parse("delay=50 \u00b5s").packets.delay_ns, 50000);
	assert_int_equal(parse("delay=1.5ms").packets.delay_ns, 1500000);
	assert_int_equal(parse("rate=2.5Gbit").packets.rate, 2500000000);
	assert_int_equal(parse("rate=100mbit/s").packets.rate, 100000000);
	assert_int_equal(parse("rate=25 Gb/s").packets.rate, 25000000000);
	assert_false(parse("lazy,none").is_lazy);
}

static void exact_failures_name_their_target_outcome_and_times(void **state)
{
	const struct exact_failure wanted[] = {
		{ TARGET_ibv_create_qp, ENOMEM, 1, 1 },
		{ TARGET_ibv_query_gid_type, EOPNOTSUPP, 3, UINT64_MAX },
		{ TARGET_SEND, IBV_WC_RETRY_EXC_ERR, 2, 5 },
		{ TARGET_RECV, IBV_WC_LOC_PROT_ERR, 7, 7 },
	};
	struct injection got = parse("ibv_create_qp_ex=enomem,ibv_query_gid_type=ENOTSUP@3+,"
				     "send=12 @ 2-5,recv=IBV_WC_LOC_PROT_ERR@7");

	assert_int_equal(got.exact_count, ARRAY_SIZE(wanted));
	assert_memory_equal(got.exact, wanted, sizeof(wanted));
}

static void doubtful_specs_are_refused_and_change_nothing(void **state)
{
	static const char *const specs[] = {
		"",
		",",
		"drop",
		"drop=0.01",
		"drop=0,5%",
		"drop=-1%",
		"drop=1e-3%",
		"drop=1.2.3%",
		"drop=1%;delay=1us",
		"drop=1% lazy",
		"delay=11s",
		"delay=ms",
		"rate=0Gbit",
		"rate=1GBps",
		"rate=1G",
		"lazy=0",
		"send",
		"send=0",
		"send=WR_FLUSH_ERR",
		"send_ex=GENERAL_ERR",
		"ibv_reg_mr=0",
		"ibv_reg_mr=EIO@",
		"ibv_reg_mr=EIO@5-4",
		"ibv_reg_mr=EIO@1+2",
		"ibv_reg_mr=EIO@99999999999999999999",
	};
	struct injection injection = parse("lazy");
	char many[1024] = "";

	for (size_t i = 0; i < ARRAY_SIZE(specs); i++)
		assert_non_null(injection_parse(&injection, specs[i]));
	for (size_t i = 0; i <= MAX_EXACT_FAILURES; i++)
		memcpy(many + 7 * i, "send=1,", 8);
	assert_non_null(strstr(injection_parse(&injection, many), "at most 32"));
	assert_true(injection.is_lazy);
	assert_int_equal(injection.exact_count, 0);
}

static void each_attempt_has_its_own_chance(void **state)
{
	struct packet_faults faults = { .seed = unit_seed(), .drop = CERTAINTY / 10 };
	unsigned int once = 0, twice = 0;

	for (uint32_t number = 0; number < 100000; number++) {
		if (fate_of(&faults, 1, number, 0).is_dropped) {
			once++;
			twice += fate_of(&faults, 1, number, 1).is_dropped;
		}
	}
	assert_in_range(once, 9400, 10600);
	assert_in_range(twice, 800, 1200);
}

/* Over IPv4 the receiver has to guess a field, which leaves the ICRC only 16 bits to check. */
static void corruption_is_caught_at_every_size(void **state)
{
	static uint8_t packet[BTH_MAX_PACKET_SIZE];
	struct envelope envelope = { .ip.sgid = { [10] = 0xff, 0xff, 127, 0, 0, 1 },
				     .ip.dgid = { [10] = 0xff, 0xff, 127, 0, 0, 2 } };

	for (size_t size = BTH_SIZE + ICRC_SIZE; size <= sizeof(packet); size += 4) {
		roce_seal(&envelope, packet, size);
		assert_true(roce_verify(&envelope, packet, size));
		bth_corrupt(packet + size);
		assert_false(roce_verify(&envelope, packet, size));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(amounts_are_read_as_people_write_them),
		cmocka_unit_test(exact_failures_name_their_target_outcome_and_times),
		cmocka_unit_test(doubtful_specs_are_refused_and_change_nothing),
		cmocka_unit_test(each_attempt_has_its_own_chance),
		cmocka_unit_test(corruption_is_caught_at_every_size),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
