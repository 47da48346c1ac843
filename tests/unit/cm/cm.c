#include <errno.h>
#include <regex.h>

#include "cm_linux.h"
#include "cm_sim.h"

#define HOUR_NS (3600 * NS_PER_S)

static struct sim sim;

/* The events that each side must see, as extended regular expressions. */
static const struct scenario {
	const char *name;
	const char *scripts[2];
	const char *faultless[2];
	const char *faulty[2]; /* Where a fault allows more. */
} scenarios[] = {
	{ "the server disconnects",
	  { "start:REQ REP:RTU DREQ:DREP", "REQ:REP RTU:DREQ" },
	  { "REP DREQ timewait", "REQ RTU DREP timewait" },
	  { NULL, NULL } },
	{ "the client disconnects",
	  { "start:REQ REP:RTU+DREQ", "REQ:REP DREQ:DREP" },
	  { "REP DREP timewait", "REQ RTU DREQ timewait" },
	  { NULL, "REQ (RTU )?DREQ timewait" } },
	{ "both disconnect",
	  { "start:REQ REP:RTU+DREQ", "REQ:REP RTU:DREQ DREQ:DREP" },
	  { "REP DREQ timewait", "REQ RTU DREQ timewait" },
	  { "REP DRE[QP] timewait", "REQ (RTU )?DRE[QP] timewait" } },
	{ "the server disconnects before the RTU",
	  { "start:REQ REP:RTU DREQ:DREP", "REQ:REP+DREQ" },
	  { "REP DREQ timewait", "REQ RTU DREP timewait" },
	  { NULL, NULL } },
	{ "both ask for time",
	  { "start:REQ REP:MRA+RTU", "REQ:MRA+REP" },
	  { "MRA REP", "REQ MRA RTU" },
	  { "(MRA )?REP", "REQ (MRA )?RTU" } },
	{ "the server rejects", { "start:REQ", "REQ:REJ" }, { "REJ", "REQ" }, { NULL, NULL } },
	{ "the client rejects",
	  { "start:REQ REP:REJ", "REQ:REP" },
	  { "REP", "REQ REJ" },
	  { NULL, NULL } },
	{ "the client withdraws",
	  { "start:REQ+REJ", "REQ:REP" },
	  { "", "REQ REJ" },
	  { NULL, "(REQ REJ)?" } },
	{ "nobody listens", { "start:REQ", "" }, { "REJ", "" }, { NULL, NULL } },
	{ "the client dies at once",
	  { "start:REQ+die", "REQ:REP" },
	  { "", "REQ REJ" },
	  { NULL, "(REQ REJ)?" } },
	{ "the client dies on the REP",
	  { "start:REQ REP:die", "REQ:REP" },
	  { "REP", "REQ REJ" },
	  { NULL, NULL } },
	{ "the server dies on the REQ",
	  { "start:REQ", "REQ:die" },
	  { "REJ", "REQ" },
	  { NULL, NULL } },
	{ "the server dies when connected",
	  { "start:REQ REP:RTU DREQ:DREP", "REQ:REP RTU:die" },
	  { "REP DREQ timewait", "REQ RTU" },
	  { NULL, NULL } },
	{ "the client dies on the DREQ",
	  { "start:REQ REP:RTU DREQ:die", "REQ:REP RTU:DREQ" },
	  { "REP DREQ", "REQ RTU DREP timewait" },
	  { NULL, NULL } },
	{ "two alternate paths in a row",
	  { "start:REQ REP:RTU+LAP APR:LAP", "REQ:REP LAP:MRA+APR LAP:APR" },
	  { "REP MRA APR APR", "REQ RTU LAP LAP" },
	  { "REP (MRA )?APR (MRA )?APR", NULL } },
	{ "alternate paths cross",
	  { "start:REQ REP:RTU+LAP LAP:APR", "REQ:REP RTU:LAP LAP:APR" },
	  { "REP LAP APR", "REQ RTU LAP APR" },
	  { "REP (LAP APR|APR LAP)", "REQ RTU (LAP APR|APR LAP)" } },
	{ "a service is resolved",
	  { "start:SIDR_REQ", "SIDR_REQ:SIDR_REP+die" },
	  { "SIDR_REP", "SIDR_REQ" },
	  { NULL, NULL } },
	{ "a service is unknown", { "start:SIDR_REQ", "" }, { "SIDR_REP", "" }, { NULL, NULL } },
};

static bool matches(const char *text, const char *pattern)
{
	char anchored[128];
	regex_t regex;
	bool result;

	snprintf(anchored, sizeof(anchored), "^%s$", pattern);
	assert_int_equal(regcomp(&regex, anchored, REG_EXTENDED | REG_NOSUB), 0);
	result = !regexec(&regex, text, 0, NULL, 0);
	regfree(&regex);
	return result;
}

/* Plays @scenario on a prepared simulation, and returns how many messages it took. */
static unsigned int play(const struct scenario *scenario, bool is_faulty, const char *remark)
{
	unsigned int sent;

	sim_follow_script(&sim, ACTIVE, "start");
	sim_run_until(&sim, NEVER);
	for (int who = ACTIVE; who <= PASSIVE; who++) {
		const char *expected = is_faulty && scenario->faulty[who] ?
					       scenario->faulty[who] :
					       scenario->faultless[who];

		if (!matches(sim.sides[who].events, expected))
			fail_msg("%s, %s: side %d saw '%s', not '%s'", scenario->name, remark, who,
				 sim.sides[who].events, expected);
	}
	sent = sim.sent;
	sim_finish(&sim);
	return sent;
}

static void prepare(const struct scenario *scenario)
{
	sim_init(&sim, scenario->scripts[ACTIVE], scenario->scripts[PASSIVE]);
}

static void every_message_is_lost_duplicated_and_crossed_in_turn(void **state)
{
	for (const struct scenario *s = scenarios; s < scenarios + ARRAY_SIZE(scenarios); s++) {
		unsigned int count;

		prepare(s);
		count = play(s, false, "no fault");
		for (unsigned int i = 0; i < count * (FAULT_COUNT - 1); i++) {
			char remark[64];

			prepare(s);
			sim.faults[i % count] = (enum fault)(1 + i / count);
			snprintf(remark, sizeof(remark), "fault %u on message %u", 1 + i / count,
				 i % count);
			play(s, true, remark);
		}
	}
}

static void several_faults_at_once_change_no_outcome(void **state)
{
	uint64_t random = unit_seed();

	for (int round = 0; round < 20000; round++) {
		const struct scenario *scenario = &scenarios[round % ARRAY_SIZE(scenarios)];

		prepare(scenario);
		for (int i = 0; i < 4; i++)
			sim.faults[random_next(&random) % 10] = random_next(&random) % FAULT_COUNT;
		play(scenario, true, "random faults");
	}
}

static void start(const char *active, const char *passive)
{
	sim_init(&sim, active, passive);
	sim_follow_script(&sim, ACTIVE, "start");
}

static void establish(void)
{
	start("start:REQ REP:RTU", "REQ:REP");
	sim_run_until(&sim, NEVER);
	sim.sides[ACTIVE].events[0] = '\0';
	strcpy(sim.sides[PASSIVE].events, "-");
}

static struct cm_message last_sent(void)
{
	struct cm_message message;

	assert_true(cm_message_decode(&message, &sim.last_sent));
	return message;
}

static void an_unanswered_req_is_retried_and_then_fails(void **state)
{
	const uint64_t period_ns = cm_time_ns(20) + cm_time_ns(14);

	start("start:REQ", "REQ:MRA");
	sim_cut(&sim);
	sim_run_until(&sim, NEVER);
	assert_string_equal(sim.sides[ACTIVE].events, "timeout");
	assert_int_equal(sim.sent_by_type[CM_REQ], 1 + SIM_MAX_RETRIES);
	assert_int_equal(sim.now_ns, (1 + SIM_MAX_RETRIES) * period_ns);
	assert_int_equal(last_sent().status, CM_REJ_TIMEOUT);
	sim_finish(&sim);
}

static void unanswered_dreqs_and_laps_time_out(void **state)
{
	establish();
	sim.is_cut = true;
	assert_int_equal(sim_send(&sim, ACTIVE, CM_LAP), 0);
	sim_run_until(&sim, NEVER);
	assert_int_equal(sim.sides[ACTIVE].conn->state, CM_ESTABLISHED);
	assert_int_equal(sim_send(&sim, ACTIVE, CM_DREQ), 0);
	sim_run_until(&sim, NEVER);
	assert_string_equal(sim.sides[ACTIVE].events, "timeout timeout timewait");
	sim_finish(&sim);
}

static void a_silent_remote_peer_is_told_that_we_gave_up(void **state)
{
	start("start:REQ", "x:y");
	sim_run_until(&sim, NEVER);
	assert_string_equal(sim.sides[ACTIVE].events, "timeout");
	assert_string_equal(sim.sides[PASSIVE].events, "REQ REJ");
	sim_finish(&sim);
}

static void a_slow_local_peer_never_causes_a_timeout(void **state)
{
	static const enum cm_type turns[] = { CM_REP, CM_RTU, CM_LAP, CM_APR, CM_DREQ, CM_DREP };
	static const int who[] = { PASSIVE, ACTIVE, ACTIVE, PASSIVE, PASSIVE, ACTIVE };

	start("start:REQ", "x:y");
	sim.peers_are_local = true;
	for (size_t i = 0; i < ARRAY_SIZE(turns); i++) {
		sim_run_for(&sim, HOUR_NS);
		assert_int_equal(sim_send(&sim, who[i], turns[i]), 0);
	}
	sim_run_until(&sim, NEVER);
	assert_string_equal(sim.sides[ACTIVE].events, "REP APR DREQ timewait");
	assert_string_equal(sim.sides[PASSIVE].events, "REQ RTU LAP DREP timewait");
	sim_finish(&sim);
}

static void the_manager_answers_for_a_slow_owner_if_asked(void **state)
{
	sim_init(&sim, "REP:RTU", "x:y");
	sim.answers_for_owners = true;
	sim_send(&sim, ACTIVE, CM_REQ);
	sim_run_for(&sim, 200 * NS_PER_S);
	sim_send(&sim, PASSIVE, CM_REP);
	sim_run_until(&sim, NEVER);
	sim_send(&sim, ACTIVE, CM_DREQ);
	sim_run_until(&sim, NEVER);
	assert_string_equal(sim.sides[ACTIVE].events, "MRA REP DREP timewait");
	assert_string_equal(sim.sides[PASSIVE].events, "REQ RTU DREQ");
	sim_finish(&sim);
}

static void data_stands_in_for_a_lost_rtu(void **state)
{
	start("start:REQ REP:RTU", "REQ:REP");
	sim.faults[2] = FAULT_LOSE;
	sim_run_for(&sim, NS_PER_MS);
	cm_data_arrived(&sim.cm, sim.sides[PASSIVE].conn, sim.now_ns);
	cm_data_arrived(&sim.cm, sim.sides[PASSIVE].conn, sim.now_ns);
	sim_run_until(&sim, NEVER);
	assert_string_equal(sim.sides[PASSIVE].events, "REQ data");
	assert_int_equal(sim.sent_by_type[CM_REP], 1);
	sim_finish(&sim);
}

static void a_req_for_a_connected_qp_ends_the_stale_connection(void **state)
{
	struct cm_conn *forgotten;

	establish();
	forgotten = sim.sides[ACTIVE].conn;
	forgotten->state = CM_CLOSED;
	sim_release(&sim, ACTIVE);
	sim_send(&sim, ACTIVE, CM_REQ);
	sim_run_for(&sim, SIM_LATENCY_NS + 1);
	assert_int_equal(last_sent().status, CM_REJ_STALE_CONNECTION);
	sim_run_until(&sim, NEVER);
	assert_string_equal(sim.sides[ACTIVE].events, "REJ");
	assert_string_equal(sim.sides[PASSIVE].events, "- DREP timewait");
	sim_finish(&sim);
}

static void a_qp_may_be_used_again_once_its_dreq_is_out(void **state)
{
	struct cm_conn *old;

	establish();
	old = sim.sides[PASSIVE].conn;
	sim_release(&sim, ACTIVE);
	sim_run_for(&sim, NS_PER_MS);
	assert_int_equal(old->state, CM_DREQ_RCVD);
	sim.sides[PASSIVE].events[0] = '\0';
	sim.sides[PASSIVE].conn = NULL;
	sim_send(&sim, ACTIVE, CM_REQ);
	sim_run_for(&sim, NS_PER_MS);
	assert_string_equal(sim.sides[PASSIVE].events, "REQ");
	cm_conn_release(&sim.cm, old, sim.now_ns);
	sim_finish(&sim);
}

static void messages_out_of_turn_or_from_strangers_change_nothing(void **state)
{
	const struct cm_address stranger = { .lid = 99 };

	establish();
	assert_int_equal(sim_send(&sim, ACTIVE, CM_REP), -EINVAL);
	assert_int_equal(sim_send(&sim, ACTIVE, CM_DREP), -EINVAL);
	sim.is_cut = true;
	sim_send(&sim, ACTIVE, CM_DREQ);
	cm_receive(&sim.cm, &sim.sides[PASSIVE].port, &stranger, &sim.last_sent, sim.now_ns);
	sim.last_sent.bytes[MAD_HEADER_SIZE + 10] ^= 1; /* The QP number. */
	sim_deliver(&sim, PASSIVE, &sim.last_sent);
	assert_int_equal(sim.cm.drops, 2);
	assert_int_equal(sim.sides[PASSIVE].conn->state, CM_ESTABLISHED);
	sim_finish(&sim);
}

static void expect_linux_mad(enum cm_type type)
{
	assert_memory_equal(&sim.last_sent, linux_mad(type).bytes, MAD_SIZE);
}

static void our_answers_to_linux_are_those_of_linux(void **state)
{
	struct mad mad = linux_mad(CM_REP);
	struct cm_message rep;

	sim_init(&sim, "", "DREQ:DREP");
	sim.is_cut = true;
	assert_true(cm_message_decode(&rep, &mad));
	sim.cm.last_id = rep.local_id - 1;
	sim.sides[PASSIVE].port.ca_guid = rep.ca_guid;
	rep.tid = rep.local_id = rep.remote_id = rep.ca_guid = 0;

	mad = linux_mad(CM_REQ);
	sim_deliver(&sim, PASSIVE, &mad);
	assert_int_equal(cm_send(&sim.cm, sim.sides[PASSIVE].conn, &rep, 0), 0);
	expect_linux_mad(CM_REP);
	mad = linux_mad(CM_RTU);
	sim_deliver(&sim, PASSIVE, &mad);
	mad = linux_mad(CM_DREQ);
	sim_deliver(&sim, PASSIVE, &mad);
	expect_linux_mad(CM_DREP);
	assert_string_equal(sim.sides[PASSIVE].events, "REQ RTU DREQ");
	sim_finish(&sim);
}

static void mangled_messages_leave_nothing_behind(void **state)
{
	uint64_t random = unit_seed();

	for (int round = 0; round < 5000; round++) {
		start("start:REQ", "x:y");
		for (int step = 0; step < 12; step++) {
			struct mad mad = sim.last_sent;
			int who = (int)(random_next(&random) % 2);

			mad.bytes[17] = 0x10 + random_next(&random) % CM_TYPE_COUNT;
			mad.bytes[random_next(&random) % 120] ^= random_next(&random) & 0xff;
			sim_run_for(&sim, random_next(&random) % (3 * SIM_LATENCY_NS));
			sim_deliver(&sim, who, &mad);
			if (sim.sides[who].conn)
				sim_send(&sim, who, step % 2 ? CM_REP : CM_RTU);
		}
		sim_cut(&sim);
		sim_finish(&sim);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_message_is_lost_duplicated_and_crossed_in_turn),
		cmocka_unit_test(several_faults_at_once_change_no_outcome),
		cmocka_unit_test(an_unanswered_req_is_retried_and_then_fails),
		cmocka_unit_test(unanswered_dreqs_and_laps_time_out),
		cmocka_unit_test(a_silent_remote_peer_is_told_that_we_gave_up),
		cmocka_unit_test(a_slow_local_peer_never_causes_a_timeout),
		cmocka_unit_test(the_manager_answers_for_a_slow_owner_if_asked),
		cmocka_unit_test(data_stands_in_for_a_lost_rtu),
		cmocka_unit_test(a_req_for_a_connected_qp_ends_the_stale_connection),
		cmocka_unit_test(a_qp_may_be_used_again_once_its_dreq_is_out),
		cmocka_unit_test(messages_out_of_turn_or_from_strangers_change_nothing),
		cmocka_unit_test(our_answers_to_linux_are_those_of_linux),
		cmocka_unit_test(mangled_messages_leave_nothing_behind),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
