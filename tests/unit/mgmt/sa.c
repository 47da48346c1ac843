/* The built-in subnet administrator, and the joins that a host makes for rdma_cm. */
#include "mgmt/joiner.h"
#include "subnet_sim.h"
#include "unit/unit.h"
#include "wire/mad_path.h"

#define HAS(member) COMPONENT(member_record, member)
#define TO_JOIN (HAS(mgid) | HAS(port_gid) | HAS(join_state))
#define TO_CREATE (TO_JOIN | HAS(qkey) | HAS(pkey) | HAS(sl) | HAS(flow_label) | HAS(traffic_class))

static struct sim *sim;
static struct probe probe;
static uint8_t query[MAD_SIZE - SA_DATA_OFFSET];
static const uint8_t *const answer = probe.start.bytes + SA_DATA_OFFSET;

static int set_up(void **state)
{
	sim = sim_create(40);
	probe_open(&probe, sim->subnet.hosts[0], CLASS_SA, 0);
	return 0;
}

static int tear_down(void **state)
{
	sim_destroy(sim);
	return 0;
}

/* Sends `query`, and returns the status. */
static uint16_t ask(uint8_t method, uint16_t attribute, uint64_t components)
{
	struct mad mad = probe_request(&probe, method, attribute, 0);

	sa_header_encode(&(struct sa_header){ .components = components },
			 mad.bytes + RMPP_PAYLOAD_OFFSET);
	memcpy(mad.bytes + SA_DATA_OFFSET, query, sizeof(query));
	assert_true(probe_send(&probe, SM_LID, &mad));
	return probe.header.status;
}

static size_t count(uint16_t attribute, uint64_t components)
{
	size_t stride;

	assert_int_equal(ask(METHOD_GET_TABLE, attribute, components), 0);
	stride = (size_t)8 *
		 sa_header_decode(probe.start.bytes + RMPP_PAYLOAD_OFFSET).attribute_offset;
	return stride ? (probe.last.size - SA_DATA_OFFSET) / stride : 0;
}

static void records_match_by_any_component(void **state)
{
	/* A NodeRecord's key takes two bits. */
	const uint64_t by_type = COMPONENT(node_info, type) << 2;

	node_info_encode(&(struct node_info){ .type = NODE_SWITCH }, query + 4);
	assert_int_equal(count(SA_NODE_RECORD, 0), 44);
	assert_int_equal(count(SA_NODE_RECORD, by_type), 4);
	assert_int_equal(count(SA_LINK_RECORD, 0), 2 * (40 + 4));
	assert_int_equal(ask(METHOD_GET, SA_NODE_RECORD, by_type), STATUS_SA_TOO_MANY_RECORDS);
	assert_int_equal(ask(METHOD_GET, SA_NODE_RECORD, 1), STATUS_SA_NO_RECORDS);
	assert_int_equal(ask(METHOD_SET, SA_NODE_RECORD, 0), STATUS_UNSUPPORTED);
}

/* From the first host to the last. Its MTU is 0 if there is none. */
static struct path_record find_path(struct path_record wish, uint64_t components)
{
	struct path_record path = { 0 };

	wish.slid = SIM_FIRST_LID;
	wish.dlid = SIM_FIRST_LID + 39;
	path_record_encode(&wish, query);
	if (!ask(METHOD_GET, SA_PATH_RECORD, PATH_HAS_SLID | PATH_HAS_DLID | components))
		path_record_decode(&path, answer);
	return path;
}

static void a_path_is_as_narrow_as_its_worst_link(void **state)
{
	const uint64_t rate = PATH_HAS_RATE | PATH_HAS_RATE_SELECTOR;
	struct path_record path;

	subnet_describe_host(sim->subnet.hosts[39],
			     &(struct host_adapter){ "", .pkey_count = 1, .mtu = IBV_MTU_2048,
						     .width = 2, .speed = 16, .rate = 560 });
	path = find_path((struct path_record){ 0 }, 0);
	assert_int_equal(path.mtu, IBV_MTU_2048);
	assert_int_equal(path.rate, IBV_RATE_56_GBPS);
	assert_int_equal(find_path((struct path_record){ .mtu = IBV_MTU_512 }, PATH_HAS_MTU).mtu,
			 IBV_MTU_512);
	assert_int_equal(find_path((struct path_record){ .mtu = IBV_MTU_4096 }, PATH_HAS_MTU).mtu,
			 0);
	path = (struct path_record){ .rate_selector = PATH_SELECTOR_LESS,
				     .rate = IBV_RATE_14_GBPS };
	assert_int_equal(find_path(path, rate).rate, IBV_RATE_10_GBPS);
	path = (struct path_record){ .rate_selector = PATH_SELECTOR_GREATER,
				     .rate = IBV_RATE_60_GBPS };
	assert_int_equal(find_path(path, rate).mtu, 0);
	assert_int_equal(find_path((struct path_record){ .pkey = 0x8001 }, PATH_HAS_PKEY).mtu, 0);
}

static void a_table_that_is_too_large_is_refused(void **state)
{
	while (sim->subnet.host_count < 512)
		sim_add_host(sim);
	sim_pass(sim, 0);
	assert_int_equal(ask(METHOD_GET_TABLE, SA_PATH_RECORD, 0), STATUS_SA_NO_RESOURCES);
}

static const struct member_record group = { .mgid.s6_addr = { 0xff, 0x12, [15] = 1 },
					    .qkey = 5,
					    .pkey = DEFAULT_PKEY };

static uint16_t change(uint8_t method, uint32_t host, uint8_t join_state, uint32_t qkey,
		       uint64_t components)
{
	struct member_record record = group;

	record.port_gid = node_gid(sim->subnet.hosts[host]);
	record.join_state = join_state;
	record.qkey = qkey;
	member_record_encode(&record, query);
	return ask(method, SA_MEMBER_RECORD, components);
}

static void a_group_lasts_while_it_has_a_full_member(void **state)
{
	const uint16_t *masks = sim->subnet.switches[0]->forwarding->multicast[1];

	assert_int_equal(change(METHOD_SET, 0, JOIN_FULL, 5, TO_JOIN),
			 STATUS_SA_TOO_FEW_COMPONENTS);
	assert_int_equal(change(METHOD_SET, 0, JOIN_SEND_ONLY, 5, TO_CREATE), STATUS_SA_INVALID);
	assert_int_equal(change(METHOD_SET, 0, JOIN_FULL, 5, TO_CREATE), 0);
	assert_int_equal(change(METHOD_SET, 39, JOIN_FULL, 6, TO_CREATE), STATUS_SA_INVALID);
	assert_int_equal(change(METHOD_SET, 39, JOIN_NON_MEMBER, 0, TO_JOIN), 0);
	assert_int_equal(member_record_decode(answer).mlid, FIRST_MULTICAST_LID + 1);
	assert_int_equal(member_record_decode(answer).qkey, 5);
	/* Port 1, and port 33 to the first spine. */
	assert_memory_equal(masks, ((uint16_t[]){ 2, 0, 2 }), 6);

	assert_int_equal(change(METHOD_DELETE, 39, JOIN_FULL, 0, TO_JOIN), STATUS_SA_INVALID);
	assert_int_equal(change(METHOD_DELETE, 0, JOIN_FULL, 0, TO_JOIN), 0);
	assert_int_equal(count(SA_MEMBER_RECORD, HAS(mgid)), 0);
	assert_memory_equal(masks, ((uint16_t[3]){ 0 }), 6);
}

static void a_service_ends_with_its_lease(void **state)
{
	const uint64_t components = 0x17; /* The id, the GID, the P_Key and the lease. */

	service_record_encode(&(struct service_record){ .id = 1, .lease_s = 100, .key = { 9 } },
			      query);
	assert_int_equal(ask(METHOD_SET, SA_SERVICE_RECORD, components), 0);
	sim_pass(sim, 99 * NS_PER_S);
	assert_int_equal(count(SA_SERVICE_RECORD, 1), 1);
	assert_int_equal(service_record_decode(answer).lease_s, 1);
	assert_int_equal(service_record_decode(answer).key[0], 0);
	sim_pass(sim, NS_PER_S);
	assert_int_equal(count(SA_SERVICE_RECORD, 1), 0);
}

/* The components are those that OpenSM's osmtest uses. */
static void a_service_needs_no_pkey_and_is_found_by_its_key(void **state)
{
	const uint64_t identity = COMPONENT(service_record, id) | COMPONENT(service_record, gid);
	const uint64_t key = COMPONENT(service_record, key);

	service_record_encode(&(struct service_record){ .id = 1, .key = { 9 } }, query);
	assert_int_equal(ask(METHOD_SET, SA_SERVICE_RECORD, key), STATUS_SA_TOO_FEW_COMPONENTS);
	assert_int_equal(ask(METHOD_SET, SA_SERVICE_RECORD, identity | key), 0);
	assert_int_equal(service_record_decode(answer).pkey, DEFAULT_PKEY);
	assert_int_equal(count(SA_SERVICE_RECORD, key), 1);

	service_record_encode(&(struct service_record){ .id = 1 }, query);
	assert_int_equal(count(SA_SERVICE_RECORD, key), 0);
	assert_int_equal(ask(METHOD_DELETE, SA_SERVICE_RECORD, 0), 0);
	assert_int_equal(ask(METHOD_DELETE, SA_SERVICE_RECORD, 0), STATUS_SA_NO_RECORDS);
}

struct user {
	struct join join;
	int result; /* The MLID, or the error. */
};

static void keep_result(struct join *join, int error, const struct member_record *record)
{
	container_of(join, struct user, join)->result = error ? error : record->mlid;
}

static void start(struct user *user, uint32_t host)
{
	*user = (struct user){ .join.report = keep_result };
	assert_int_equal(join_start(&user->join, sim->subnet.hosts[host], &group), 0);
	sim_pass(sim, 0);
}

static void a_host_is_a_member_until_its_last_user_leaves(void **state)
{
	struct user users[2];

	member_record_encode(&group, query);
	start(&users[0], 1);
	start(&users[1], 1);
	assert_int_equal(users[1].result, FIRST_MULTICAST_LID + 1);
	for (size_t i = 0; i < 2; i++) {
		join_end(&users[i].join);
		sim_pass(sim, 0);
		assert_int_equal(count(SA_MEMBER_RECORD, HAS(mgid)), 1 - i);
	}
}

static void a_join_that_nobody_answers_times_out(void **state)
{
	struct user user;

	sim->subnet.hosts[1]->end->info.sm_lid = 99;
	start(&user, 1);
	sim_pass(sim, 20 * NS_PER_S);
	assert_int_equal(user.result, 0);
	sim_pass(sim, NS_PER_S);
	assert_int_equal(user.result, -ETIMEDOUT);
	join_end(&user.join);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(records_match_by_any_component),
		TEST(a_path_is_as_narrow_as_its_worst_link),
		TEST(a_table_that_is_too_large_is_refused),
		TEST(a_group_lasts_while_it_has_a_full_member),
		TEST(a_service_ends_with_its_lease),
		TEST(a_service_needs_no_pkey_and_is_found_by_its_key),
		TEST(a_host_is_a_member_until_its_last_user_leaves),
		TEST(a_join_that_nobody_answers_times_out),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
