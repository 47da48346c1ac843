/* Switches, routes, and the agents of each node. */
#include "subnet_sim.h"
#include "unit/unit.h"

#define SECOND_HOST (SIM_FIRST_LID + 1)

/* The places are those of libibmad's fields.c, and the component bits of OpenSM's ib_types.h. */
static void layouts_agree_with_other_implementations(void **state)
{
	uint8_t wire[SMP_DATA_SIZE];

	port_info_encode(&(struct port_info){ .lid = 0x1234,
					      .state = 4,
					      .physical_state = 5,
					      .lmc = 7,
					      .mtu_cap = 5,
					      .client_reregister = 1,
					      .subnet_timeout = 18,
					      .extended_speed_active = 2 },
			 wire);
	assert_memory_equal(wire,
			    ((uint8_t[SMP_DATA_SIZE]){ [16] = 0x12,
						       0x34,
						       [32] = 0x04,
						       0x50,
						       0x07,
						       [41] = 0x05,
						       [51] = 0x92,
						       [62] = 0x20 }),
			    sizeof(wire));
	assert_int_equal(COMPONENT(port_info, extended_speed_enabled), UINT64_C(1) << (57 - 3));
	assert_int_equal(COMPONENT(member_record, join_state), 1 << 16);
	assert_int_equal(COMPONENT(service_record, data64_1), UINT64_C(1) << 36);
}

static bool reaches(const struct sim *sim, uint32_t from, uint32_t to)
{
	return subnet_reaches(sim->subnet.hosts[from]->end->peer->node, sim->subnet.hosts[to]);
}

static void a_full_subnet_connects_every_pair(void **state)
{
	struct sim *sim = sim_create(SUBNET_MAX_HOSTS);

	assert_null(sim_add_host(sim));
	assert_int_equal(sim->subnet.switch_count, MAX_SWITCHES);
	for (uint32_t from = 0; from < SUBNET_MAX_HOSTS; from += HOSTS_PER_LEAF) {
		for (uint32_t to = 0; to < SUBNET_MAX_HOSTS; to++)
			assert_true(reaches(sim, from, to));
	}
	sim_destroy(sim);
}

static struct port_info get_port(struct probe *probe, uint16_t lid, uint8_t port)
{
	struct mad mad = probe_request(probe, METHOD_GET, SMP_PORT_INFO, port);

	assert_true(probe_send(probe, lid, &mad));
	return port_info_decode(probe->start.bytes + MAD_DATA_OFFSET);
}

/* As it is, and with no change of state. */
static struct port_info port_to_set(struct probe *probe, uint16_t lid, uint8_t port)
{
	struct port_info info = get_port(probe, lid, port);

	info.state = info.physical_state = 0;
	return info;
}

static uint16_t set_port(struct probe *probe, uint16_t lid, uint8_t port,
			 const struct port_info *info)
{
	struct mad mad = probe_request(probe, METHOD_SET, SMP_PORT_INFO, port);

	port_info_encode(info, mad.bytes + MAD_DATA_OFFSET);
	assert_true(probe_send(probe, lid, &mad));
	return probe->header.status;
}

static uint16_t set_states(struct probe *probe, uint8_t port, uint8_t state, uint8_t physical)
{
	struct port_info info = port_to_set(probe, SM_LID, port);

	info.state = state;
	info.physical_state = physical;
	return set_port(probe, SM_LID, port, &info);
}

static void the_manager_routes_around_a_lost_spine(void **state)
{
	struct sim *sim = sim_create(40);
	struct probe probe;

	probe_open(&probe, sim->subnet.hosts[0], CLASS_SMP, 0);
	assert_int_equal(set_states(&probe, 33, 0, PHYSICAL_DISABLED), 0);
	for (uint32_t host = 0; host < 40; host++)
		assert_true(reaches(sim, 0, host) && reaches(sim, 39, host));
	assert_int_equal(set_states(&probe, 34, 0, PHYSICAL_DISABLED), 0);
	assert_true(reaches(sim, 0, 31) && !reaches(sim, 0, 32) && !reaches(sim, 32, 0));
	sim_destroy(sim);
}

static bool follow(struct probe *probe, const char *path)
{
	struct mad mad = probe_request(probe, METHOD_GET, SMP_NODE_INFO, 0);

	smp_header_encode(&(struct smp_header){ 0, PERMISSIVE_LID, PERMISSIVE_LID },
			  mad.bytes + MAD_HEADER_SIZE);
	mad.bytes[SMP_HOP_COUNT_OFFSET] = (uint8_t)strlen(path);
	memcpy(mad.bytes + SMP_INITIAL_PATH_OFFSET + 1, path, strlen(path));
	return probe_send(probe, PERMISSIVE_LID, &mad);
}

static void a_directed_route_needs_no_tables(void **state)
{
	struct sim *sim = sim_create(40);
	struct probe probe;

	probe_open(&probe, sim->subnet.hosts[2], CLASS_DIRECTED_SMP, 0);
	for (uint32_t i = 0; i < sim->subnet.switch_count; i++)
		sim->subnet.switches[i]->forwarding->info.linear_top = 0;
	assert_true(follow(&probe, "\1\42\2\5"));
	assert_int_equal(probe.header.status, STATUS_RETURNING);
	assert_int_equal(node_info_decode(probe.start.bytes + MAD_DATA_OFFSET).guid, 0x1000 + 36);
	assert_memory_equal(probe.start.bytes + SMP_RETURN_PATH_OFFSET + 1, "\3\1\42\1", 4);
	/* A port with no cable, one that there is not, and a host in place of a switch. */
	assert_false(follow(&probe, "\1\43") || follow(&probe, "\1\77") ||
		     follow(&probe, "\1\1\1"));
	sim_destroy(sim);
}

static void a_loop_in_the_tables_loses_the_packet(void **state)
{
	struct sim *sim = sim_create(40);

	sim->subnet.switches[0]->forwarding->linear[SIM_FIRST_LID + 39] = 33;
	sim->subnet.switches[1]->forwarding->linear[SIM_FIRST_LID + 39] = 1;
	assert_false(reaches(sim, 0, 39));
	sim_destroy(sim);
}

static void a_port_goes_through_its_states_in_order(void **state)
{
	struct sim *sim = sim_create(2);
	struct probe probe;

	probe_open(&probe, sim->subnet.hosts[0], CLASS_SMP, 0);
	subnet_set_manager(sim->subnet.hosts[0], true);
	assert_int_equal(set_states(&probe, 2, IBV_PORT_DOWN, 0), 0);
	assert_int_equal(get_port(&probe, SECOND_HOST, 1).state, IBV_PORT_INIT);
	assert_int_equal(set_states(&probe, 2, IBV_PORT_ACTIVE, 0), STATUS_BAD_VALUE);
	assert_int_equal(set_states(&probe, 2, IBV_PORT_ARMED, 0), 0);
	assert_false(reaches(sim, 0, 1));
	assert_int_equal(set_states(&probe, 2, IBV_PORT_ACTIVE, 0), 0);
	assert_true(reaches(sim, 0, 1));
	assert_int_equal(set_states(&probe, 2, IBV_PORT_INIT, 0), STATUS_BAD_VALUE);

	sim->unplugged = sim->subnet.hosts[1];
	assert_int_equal(set_states(&probe, 2, 0, PHYSICAL_POLLING), 0);
	assert_int_equal(get_port(&probe, SM_LID, 2).state, IBV_PORT_DOWN);
	sim_destroy(sim);
}

static void a_trap_is_repeated_until_it_is_repressed(void **state)
{
	struct sim *sim = sim_create(2);
	struct port_info info;
	struct probe probe;
	struct mad repress;

	probe_open(&probe, sim->subnet.hosts[0], CLASS_SMP, 1 << METHOD_TRAP);
	subnet_set_manager(sim->subnet.hosts[0], true);
	info = port_to_set(&probe, SM_LID, 0);
	info.sm_lid = SIM_FIRST_LID;
	set_port(&probe, SM_LID, 0, &info);
	probe.count = 0;
	sim_add_host(sim);
	sim_pass(sim, 3 * NS_PER_S);
	assert_int_equal(probe.count, 3);
	assert_int_equal(notice_decode(probe.start.bytes + MAD_DATA_OFFSET).trap, 128);
	assert_int_equal(sim->subnet.hosts[2]->end->info.state, IBV_PORT_INIT);

	repress = probe.start;
	repress.bytes[MAD_METHOD_OFFSET] = METHOD_TRAP_REPRESS;
	client_send(&probe.client, &(struct mad_message){ .peer.lid = SM_LID,
							  .bytes = repress.bytes,
							  .size = MAD_SIZE });
	sim_pass(sim, 60 * NS_PER_S);
	assert_int_equal(probe.count, 3);

	subnet_set_manager(sim->subnet.hosts[0], false);
	sim_pass(sim, 0);
	assert_int_equal(sim->subnet.hosts[2]->end->info.state, IBV_PORT_ACTIVE);
	assert_int_equal(sim->reregistrations, 3);
	sim_destroy(sim);
}

static void an_m_key_lapses_with_its_lease(void **state)
{
	struct sim *sim = sim_create(2);
	struct port_info info;
	struct probe probe;
	struct mad get;

	probe_open(&probe, sim->subnet.hosts[0], CLASS_SMP, 0);
	info = port_to_set(&probe, SECOND_HOST, 1);
	info.m_key = 7;
	info.m_key_protection = 2;
	info.m_key_lease_s = 60;
	assert_int_equal(set_port(&probe, SECOND_HOST, 1, &info), 0);
	for (int i = 0; i < 2; i++) {
		get = probe_request(&probe, METHOD_GET, SMP_PORT_INFO, 1);
		assert_false(probe_send(&probe, SECOND_HOST, &get));
		sim_pass(sim, 30 * NS_PER_S);
	}
	info = get_port(&probe, SECOND_HOST, 1);
	assert_int_equal(info.m_key, 7);
	assert_int_equal(info.m_key_violations, 2);
	sim_destroy(sim);
}

static struct pma_counters counters(struct probe *probe, uint8_t method, uint16_t lid, uint8_t port)
{
	struct mad mad = probe_request(probe, method, PMA_COUNTERS, 0);

	pma_counters_encode(&(struct pma_counters){ .port = port, .select = 1 << 12 },
			    mad.bytes + MAD_DATA_OFFSET);
	assert_true(probe_send(probe, lid, &mad));
	return pma_counters_decode(probe->start.bytes + MAD_DATA_OFFSET);
}

static void counters_stop_at_their_limits_and_clear_one_by_one(void **state)
{
	struct sim *sim = sim_create(2);
	struct pma_counters seen;
	struct probe probe;

	probe_open(&probe, sim->subnet.hosts[0], CLASS_PERFORMANCE, 0);
	sim->counters.values[LINK_WORDS_SENT] = UINT64_C(1) << 40;
	sim->counters.values[LINK_WORDS_RECEIVED] = 5;
	assert_int_equal(counters(&probe, METHOD_GET, SECOND_HOST, 1).transmit_words, UINT32_MAX);
	seen = counters(&probe, METHOD_SET, SECOND_HOST, 1);
	assert_int_equal(seen.transmit_words, 0);
	assert_int_equal(seen.receive_words, 5);
	seen = counters(&probe, METHOD_GET, SM_LID, 2);
	assert_int_equal(seen.transmit_words, 5);
	assert_int_equal(seen.receive_words, UINT32_MAX);
	counters(&probe, METHOD_GET, SM_LID, SWITCH_PORTS + 1);
	assert_int_equal(probe.header.status, STATUS_BAD_VALUE);
	sim_destroy(sim);
}

static void a_mad_from_outside_the_partition_is_dropped(void **state)
{
	struct sim *sim = sim_create(2);
	struct probe probe, smp;
	struct mad mad;

	probe_open(&probe, sim->subnet.hosts[0], CLASS_PERFORMANCE, 0);
	probe_open(&smp, sim->subnet.hosts[0], CLASS_SMP, 0);
	sim->subnet.hosts[0]->pkeys[0] = sim->subnet.hosts[1]->pkeys[0] = 0x7fff;
	mad = probe_request(&probe, METHOD_GET, PMA_COUNTERS, 0);
	assert_false(probe_send(&probe, SECOND_HOST, &mad));
	assert_int_equal(get_port(&smp, SECOND_HOST, 1).p_key_violations, 1);
	assert_int_equal(sim->drops, 1);
	counters(&probe, METHOD_GET, SM_LID, 1);
	sim_destroy(sim);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(layouts_agree_with_other_implementations),
		cmocka_unit_test(a_full_subnet_connects_every_pair),
		cmocka_unit_test(the_manager_routes_around_a_lost_spine),
		cmocka_unit_test(a_directed_route_needs_no_tables),
		cmocka_unit_test(a_loop_in_the_tables_loses_the_packet),
		cmocka_unit_test(a_port_goes_through_its_states_in_order),
		cmocka_unit_test(a_trap_is_repeated_until_it_is_repressed),
		cmocka_unit_test(an_m_key_lapses_with_its_lease),
		cmocka_unit_test(counters_stop_at_their_limits_and_clear_one_by_one),
		cmocka_unit_test(a_mad_from_outside_the_partition_is_dropped),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
