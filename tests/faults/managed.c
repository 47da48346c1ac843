/* What a subnet manager does to a port, as verbs see it. Each case has a fabric of its own. */
#include "smp.h"

/* Of PortInfo. */
enum {
	PREFIX_OFFSET = 8,
	LID_OFFSET = 16,
	SM_LID_OFFSET = 18,
	STATE_OFFSET = 32,
	PHYSICAL_STATE_OFFSET = 33,
	REREGISTER_OFFSET = 51,
};

#define open_hosts(...)                                                                           \
	(use_new_fabric(), introduce_pair(open_local(.host = "alpha", .timeout = 8, __VA_ARGS__), \
					  open_peer(.host = "beta", __VA_ARGS__)))

static void use_new_fabric(void)
{
	static int count;
	char name[32];

	snprintf(name, sizeof(name), "case%d", count++);
	setenv("VERBENA_FABRIC", name, 1);
}

static struct endpoint *introduce_pair(struct endpoint *a, struct endpoint *b)
{
	introduce(a, b);
	return a;
}

static void do_set_pkeys(struct endpoint *e, void *pkeys)
{
	write_pkeys(pkeys);
	expect_event(e, IBV_EVENT_PKEY_CHANGE);
}

#define set_pkeys(e, ...)                                                  \
	run_in(e, do_set_pkeys, (uint16_t[PKEYS_IN_BLOCK]){ __VA_ARGS__ }, \
	       sizeof(uint16_t[PKEYS_IN_BLOCK]))

struct field {
	size_t offset;
	uint16_t bits; /* To flip. */
};

static void do_flip(struct endpoint *e, void *argument)
{
	const struct field *field = argument;
	uint8_t info[UMAD_LEN_SMP_DATA] = { 0 };

	exchange_smp(UMAD_METHOD_GET, UMAD_SM_ATTR_PORT_INFO, info);
	info[STATE_OFFSET] &= 0xf0;
	info[PHYSICAL_STATE_OFFSET] = 0;
	store_be16(info + field->offset, load_be16(info + field->offset) ^ field->bits);
	exchange_smp(UMAD_METHOD_SET, UMAD_SM_ATTR_PORT_INFO, info);
}

static void flip(struct endpoint *e, size_t offset, uint16_t bits)
{
	run_in(e, do_flip, &(struct field){ offset, bits }, sizeof(struct field));
}

static void do_query_port(struct endpoint *e, void *port)
{
	assert_int_equal(ibv_query_port(e->context, PORT, port), 0);
}

static struct ibv_port_attr port_of(struct endpoint *e)
{
	struct ibv_port_attr port = { 0 };

	run_in(e, do_query_port, &port, sizeof(port));
	return port;
}

static unsigned long read_port_file(const struct endpoint *e, const char *name)
{
	char path[sizeof(e->context->device->ibdev_path) + 32], text[64] = "";
	FILE *file;

	snprintf(path, sizeof(path), "%s/ports/1/%s", e->context->device->ibdev_path, name);
	file = fopen(path, "re");
	assert_non_null(file);
	assert_non_null(fgets(text, sizeof(text), file));
	fclose(file);
	return strtoul(text, NULL, 16);
}

static void changes_show_in_verbs_and_sysfs(void **state)
{
	struct endpoint *a = open_hosts();
	union ibv_gid gid;
	__be16 pkey;

	assert_int_equal(read_port_file(a, "pkeys/2"), 0);
	flip(a, LID_OFFSET, 1);
	expect_event(a, IBV_EVENT_LID_CHANGE);
	assert_int_equal(port_of(a).lid, a->self.lid ^ 1);
	assert_int_equal(read_port_file(a, "lid"), a->self.lid ^ 1);

	set_pkeys(a, 0xffff, 0, 0x8002);
	assert_int_equal(ibv_query_pkey(a->context, PORT, 2, &pkey), 0);
	assert_int_equal(be16toh(pkey), 0x8002);
	assert_int_equal(ibv_get_pkey_index(a->context, PORT, pkey), 2);
	assert_int_equal(read_port_file(a, "pkeys/2"), 0x8002);

	flip(a, PREFIX_OFFSET, 0x40);
	expect_event(a, IBV_EVENT_GID_CHANGE);
	assert_int_equal(ibv_query_gid(a->context, PORT, 0, &gid), 0);
	assert_int_equal(load_be16(gid.raw), 0xfec0);
	assert_int_equal(read_port_file(a, "gids/0"), 0xfec0);

	flip(a, SM_LID_OFFSET, 0x10);
	expect_event(a, IBV_EVENT_SM_CHANGE);
	assert_int_equal(port_of(a).sm_lid, a->port.sm_lid ^ 0x10);
	assert_int_equal(read_port_file(a, "sm_lid"), a->port.sm_lid ^ 0x10);

	flip(a, REREGISTER_OFFSET, 0x8000);
	expect_event(a, IBV_EVENT_CLIENT_REREGISTER);
	assert_quiet(a);
	assert_quiet(a->other);
}

static void bring_up(struct endpoint *e, uint16_t pkey_index)
{
	advance_qp(e, IBV_QPS_INIT);
	assert_int_equal(
		modify_qp(e, (struct ibv_qp_attr){ .pkey_index = pkey_index }, IBV_QP_PKEY_INDEX),
		0);
	advance_qp(e, IBV_QPS_RTS);
}

/* Returns whether a message arrives, between QPs with these keys at different indexes. */
static bool keys_can_talk(enum ibv_qp_type type, uint16_t sender, uint16_t receiver)
{
	struct endpoint *a = open_hosts(.type = type), *b = a->other;
	bool is_dropped;

	set_pkeys(a, 0xffff, sender);
	set_pkeys(b, 0xffff, 0, receiver);
	bring_up(a, 1);
	bring_up(b, 2);
	post_recv(b, .length = KIB);
	post_send(a, IBV_WR_SEND);
	/* Once the send has completed, a query makes the receiver take the packet. */
	if (wait_cq(a->send_cq).status != IBV_WC_SUCCESS)
		assert_int_equal(type, IBV_QPT_RC);
	assert_state(b, IBV_QPS_RTS);
	is_dropped = port_of(b).bad_pkey_cntr;
	if (is_dropped)
		assert_quiet(b);
	else
		expect_recv(b, 0, IBV_WC_SUCCESS);
	assert_int_equal(port_of(a).bad_pkey_cntr, 0);
	close_all_endpoints();
	return !is_dropped;
}

static void only_a_full_member_opens_a_partition(void **state)
{
	assert_true(keys_can_talk(type_of(state), 0x8001, 0x8001));
	assert_true(keys_can_talk(type_of(state), 0x8001, 0x0001));
	assert_true(keys_can_talk(type_of(state), 0x0001, 0x8001));
	assert_false(keys_can_talk(type_of(state), 0x0001, 0x0001));
	assert_false(keys_can_talk(type_of(state), 0x8001, 0x8002));
	assert_false(keys_can_talk(type_of(state), 0x8000, 0x8000));
}

static struct endpoint *open_warm_connection(void)
{
	struct endpoint *a = open_hosts();

	return warm_up(connect_pair(a, a->other));
}

/* Each of these WRITEs would be a direct copy. */
static void a_connection_follows_the_table(void **state)
{
	struct endpoint *a = open_warm_connection();

	set_pkeys(a->other, 0x7fff);
	complete_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	set_pkeys(a, 0x7fff);
	assert_retries_run_out(a, IBV_WR_RDMA_WRITE);
}

static void a_connection_ends_with_a_lid(void **state)
{
	struct endpoint *a = open_warm_connection(), *moved = *state ? a : a->other;

	flip(moved, LID_OFFSET, 1);
	expect_event(moved, IBV_EVENT_LID_CHANGE);
	assert_retries_run_out(a, IBV_WR_RDMA_WRITE);

	moved->self.lid ^= 1;
	a = add_connection(a);
	assert_delivers(a, a->other);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(changes_show_in_verbs_and_sysfs),
		CASE_ON_RC_UC_UD(only_a_full_member_opens_a_partition),
		CASE(a_connection_follows_the_table),
		CASE_WITH(a_connection_ends_with_a_lid, "own", "own"),
		CASE_WITH(a_connection_ends_with_a_lid, "peer's", NULL),
	};

	return RUN_CASES(cases, argc, argv);
}
