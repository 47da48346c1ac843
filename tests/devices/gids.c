/* A GID table as on an mlx5 Ethernet port. It runs with --profile connectx6-roce. */
#include <arpa/inet.h>

#include "../faults/command.h"
#include "rail.h"

#define AT(index) ((struct rail){ 0, 1, index })

enum {
	LOCAL_V1,
	LOCAL_V2,
	IPV4_V1,
	IPV4_V2
};

static void assert_entry(struct endpoint *e, uint32_t index, enum ibv_gid_type type,
			 const char *address)
{
	struct ibv_gid_entry entry;
	struct in6_addr expected;

	assert_int_equal(inet_pton(AF_INET6, address, &expected), 1);
	assert_int_equal(ibv_query_gid_ex(e->context, 1, index, &entry, 0), 0);
	assert_int_equal(entry.gid_type, type);
	/* A link-local address goes on with the port's GUID. */
	assert_memory_equal(&entry.gid, &expected, IN6_IS_ADDR_LINKLOCAL(&expected) ? 8 : 16);
}

static void assert_empty(struct endpoint *e, int index)
{
	struct ibv_gid_entry entry;
	union ibv_gid gid;

	assert_int_equal(ibv_query_gid_ex(e->context, 1, (uint32_t)index, &entry, 0), ENODATA);
	assert_int_equal(ibv_query_gid(e->context, 1, index, &gid), 0);
	assert_zeros(&gid, sizeof(gid));
}

static void the_table_has_both_versions_of_each_address(void **state)
{
	struct endpoint *e = open_local();
	struct ibv_gid_entry entries[8];

	assert_int_equal(e->port.gid_tbl_len, 255);
	assert_int_equal(ibv_query_gid_table(e->context, entries, ARRAY_SIZE(entries), 0), 4);
	assert_entry(e, LOCAL_V1, IBV_GID_TYPE_ROCE_V1, "fe80::");
	assert_entry(e, LOCAL_V2, IBV_GID_TYPE_ROCE_V2, "fe80::");
	assert_entry(e, IPV4_V1, IBV_GID_TYPE_ROCE_V1, "::ffff:127.0.0.1");
	assert_entry(e, IPV4_V2, IBV_GID_TYPE_ROCE_V2, "::ffff:127.0.0.1");
	assert_empty(e, 4);
	assert_empty(e, 254);
}

static void assert_reach(const char *host, uint8_t ours, uint8_t theirs, bool reaches)
{
	struct endpoint *b = open_peer(.host = host);
	struct endpoint *a = reaches ? open_local() : open_local(IMPATIENT);

	connect_rails(a, AT(ours), b, AT(theirs));
	if (reaches)
		assert_delivers(a, b);
	else
		assert_retries_run_out(a, IBV_WR_RDMA_WRITE);
	close_all_endpoints();
}

static void within_a_subnet_any_index_reaches_the_same_one(void **state)
{
	for (uint8_t index = 0; index < 4; index++)
		assert_reach("near=127.0.0.9", index, index, true);
	assert_reach("near=127.0.0.9", IPV4_V1, IPV4_V2, false);
	assert_reach("near=127.0.0.9", LOCAL_V2, LOCAL_V1, false);
}

static void only_the_last_crosses_a_router(void **state)
{
	for (uint8_t index = 0; index < 4; index++)
		assert_reach("far=127.0.9.1", index, index, index == IPV4_V2);
}

static void change(struct endpoint *e, const char *words)
{
	fault("address %s", words);
	expect_event(e, IBV_EVENT_GID_CHANGE);
}

static void an_address_takes_the_first_free_entries(void **state)
{
	struct endpoint *e = open_local();

	change(e, "remove ethernet");
	assert_empty(e, IPV4_V1);
	assert_empty(e, IPV4_V2);
	change(e, "add ethernet 192.0.2.1");
	change(e, "add ethernet");
	assert_entry(e, IPV4_V2, IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.1");
	assert_entry(e, 4, IBV_GID_TYPE_ROCE_V1, "::ffff:127.0.0.1");
	assert_entry(e, 5, IBV_GID_TYPE_ROCE_V2, "::ffff:127.0.0.1");
	fault("clear");
	expect_event(e, IBV_EVENT_GID_CHANGE);
	assert_entry(e, IPV4_V2, IBV_GID_TYPE_ROCE_V2, "::ffff:127.0.0.1");
	assert_empty(e, 5);
}

static void a_remembered_index_is_stale_once_the_address_has_moved(void **state)
{
	struct endpoint *b = open_peer(.host = "near=127.0.0.9");
	struct endpoint *a = connect_rails(open_local(IMPATIENT), AT(IPV4_V2), b, AT(IPV4_V2));

	warm_up(a);
	change(a, "move ethernet");
	assert_retries_run_out(a, IBV_WR_RDMA_WRITE);
	set_state(a, IBV_QPS_RESET);
	assert_int_equal(try_advance_on(a, AT(IPV4_V2)), ENODATA);
	set_state(a, IBV_QPS_RESET);
	set_state(b, IBV_QPS_RESET);
	assert_int_equal(try_advance_on(a, AT(5)), 0);
	assert_int_equal(try_advance_on(b, AT(IPV4_V2)), 0);
	assert_delivers(b, a);
	fault("clear");
}

/* What UCX does for a fence. */
static void the_flush_key_reads_one_word_at_address_0(void **state)
{
	struct endpoint *a = open_pair();

	a->remote.addr = 0;
	complete_send(a, IBV_WR_RDMA_READ, .length = 8, .rkey = 0xff);
	post_send(a, IBV_WR_RDMA_READ, .length = 8, .rkey = 0xff, .remote_offset = 8);
	expect_send(a, 0, IBV_WC_REM_ACCESS_ERR);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(the_table_has_both_versions_of_each_address),
		CASE(within_a_subnet_any_index_reaches_the_same_one),
		CASE(only_the_last_crosses_a_router),
		CASE(an_address_takes_the_first_free_entries),
		CASE(a_remembered_index_is_stale_once_the_address_has_moved),
		CASE(the_flush_key_reads_one_word_at_address_0),
	};

	return RUN_CASES(cases, argc, argv);
}
