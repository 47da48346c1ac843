/* Addresses, ports and routes. */
#include <ifaddrs.h>

#include "rdma.h"

#define SOME_PORT 7000

static void set_flag(struct rdma_cm_id *id, int name, int value)
{
	assert_int_equal(rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof(value)), 0);
}

/* Returns 0, or the errno of a second bind beside @first. */
static int bind_beside(const char *first, const char *second, enum rdma_port_space space)
{
	struct rdma_cm_id *a = new_id(RDMA_PS_TCP), *b = new_id(space);
	int error;

	assert_int_equal(rdma_bind_addr(a, ip(first, SOME_PORT)), 0);
	error = rdma_bind_addr(b, ip(second, SOME_PORT)) ? errno : 0;
	end_id(a);
	end_id(b);
	return error;
}

static void ports_conflict_as_on_linux(void **state)
{
	assert_int_equal(bind_beside("127.0.0.1", "127.0.0.1", RDMA_PS_TCP), EADDRINUSE);
	assert_int_equal(bind_beside("0.0.0.0", "0.0.0.0", RDMA_PS_TCP), EADDRNOTAVAIL);
	assert_int_equal(bind_beside("127.0.0.1", "0.0.0.0", RDMA_PS_TCP), EADDRNOTAVAIL);
	assert_int_equal(bind_beside("::", "127.0.0.1", RDMA_PS_TCP), EADDRNOTAVAIL);
	assert_int_equal(bind_beside("127.0.0.1", "127.0.0.2", RDMA_PS_TCP), 0);
	assert_int_equal(bind_beside("0.0.0.0", "0.0.0.0", RDMA_PS_UDP), 0);
	assert_int_equal(bind_beside("0.0.0.0", "0.0.0.0", RDMA_PS_IB), 0);
}

static void only_an_address_of_the_host_can_be_bound(void **state)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP), *any = new_id(RDMA_PS_TCP);

	assert_fails(rdma_bind_addr(id, ip("198.51.100.77", 0)), EADDRNOTAVAIL);
	assert_int_equal(rdma_bind_addr(id, ip("127.0.0.1", 0)), 0);
	assert_non_null(id->verbs);
	assert_int_equal(id->port_num, 1);
	assert_fails(rdma_bind_addr(id, ip("127.0.0.1", 0)), EINVAL);
	assert_int_equal(rdma_listen(any, 0), 0);
	assert_null(any->verbs);
	assert_in_range(port_of(any), 32768, 65535);
	assert_int_not_equal(port_of(any), port_of(id));
	end_id(id);
	end_id(any);
}

static void a_port_is_shared_until_somebody_listens(void **state)
{
	struct rdma_cm_id *a = new_id(RDMA_PS_TCP), *b = new_id(RDMA_PS_TCP);

	set_flag(a, RDMA_OPTION_ID_REUSEADDR, 1);
	set_flag(b, RDMA_OPTION_ID_REUSEADDR, 1);
	assert_int_equal(rdma_bind_addr(a, ip("127.0.0.1", SOME_PORT)), 0);
	assert_int_equal(rdma_bind_addr(b, ip("127.0.0.1", SOME_PORT)), 0);
	assert_fails(rdma_listen(a, 0), EADDRINUSE);
	end_id(b);
	assert_int_equal(rdma_listen(a, 0), 0);
	b = new_id(RDMA_PS_TCP);
	set_flag(b, RDMA_OPTION_ID_REUSEADDR, 1);
	assert_fails(rdma_bind_addr(b, ip("127.0.0.1", SOME_PORT)), EADDRINUSE);
	end_id(a);
	end_id(b);
}

static void assert_reaches(const char *address, struct rdma_cm_id *listener)
{
	struct rdma_cm_id *client = dial(ip(address, port_of(listener)));
	struct rdma_cm_id *server = answer(listener);

	assert_address(rdma_get_local_addr(server), address, port_of(listener));
	assert_address(rdma_get_peer_addr(server), address, port_of(client));
	assert_int_equal(rdma_destroy_id(server), 0);
	end_id(client);
}

static void assert_misses(const char *address, struct rdma_cm_id *listener)
{
	struct rdma_cm_id *client = dial(ip(address, port_of(listener)));

	assert_int_equal(expect_cm(client, REJECTED).event.status, REJECT_CONSUMER);
	end_id(client);
}

static void a_request_goes_to_the_listener_of_its_address(void **state)
{
	struct rdma_cm_id *one = listen_at(RDMA_PS_TCP, ip("127.0.0.1", SOME_PORT), 0);
	struct rdma_cm_id *two = listen_at(RDMA_PS_TCP, ip("127.0.0.2", SOME_PORT), 0);

	assert_reaches("127.0.0.2", two);
	assert_reaches("127.0.0.1", one);
	assert_misses("127.0.0.3", one);
	end_id(one);
	end_id(two);
}

static void an_ipv6_wildcard_takes_ipv4_unless_told_not_to(void **state)
{
	struct rdma_cm_id *both = listen_at(RDMA_PS_TCP, ip("::", 0), 0);
	struct rdma_cm_id *ipv4 = listen_at(RDMA_PS_TCP, ip("0.0.0.0", SOME_PORT), 0);
	struct rdma_cm_id *ipv6 = new_id(RDMA_PS_TCP);

	assert_reaches("::1", both);
	assert_reaches("127.0.0.1", both);
	assert_misses("::1", ipv4);
	set_flag(ipv6, RDMA_OPTION_ID_AFONLY, 1);
	assert_int_equal(rdma_bind_addr(ipv6, ip("::", SOME_PORT)), 0);
	assert_int_equal(rdma_listen(ipv6, 0), 0);
	assert_reaches("::1", ipv6);
	assert_reaches("127.0.0.1", ipv4);
	end_id(both);
	end_id(ipv4);
	end_id(ipv6);
}

static void an_address_that_no_host_has_is_an_error(void **state)
{
	static const char *const addresses[] = { "198.51.100.77", "127.9.9.9", "2001:db8::1" };

	for (size_t i = 0; i < ARRAY_SIZE(addresses); i++) {
		struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

		assert_int_equal(rdma_resolve_addr(id, NULL, ip(addresses[i], 1), 2000), 0);
		assert_int_equal(expect_cm(id, ADDR_ERROR).event.status, -ETIMEDOUT);
		route_to(id, ip(strchr(addresses[i], ':') ? "::1" : "127.0.0.1", 1));
		end_id(id);
	}
}

static void a_route_leads_from_port_to_port(void **state)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	const struct ibv_sa_path_rec *path;
	struct ibv_port_attr port;
	union ibv_gid gid;
	uint8_t tos = 0x20;

	assert_int_equal(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1), 0);
	assert_fails(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 0), EINVAL);
	assert_fails(rdma_set_option(id, RDMA_OPTION_ID, 99, &tos, 1), ENOSYS);
	path = route_to(id, ip("127.0.0.1", 1))->route.path_rec;
	assert_int_equal(ibv_query_port(id->verbs, id->port_num, &port), 0);
	assert_int_equal(ibv_query_gid(id->verbs, id->port_num, 0, &gid), 0);
	assert_int_equal(be16toh(path->slid), port.lid);
	assert_int_equal(be16toh(path->dlid), port.lid);
	assert_memory_equal(&path->dgid, &gid, sizeof(gid));
	assert_memory_equal(&id->route.addr.addr.ibaddr.sgid, &gid, sizeof(gid));
	assert_memory_equal(&id->route.addr.addr.ibaddr.dgid, &gid, sizeof(gid));
	assert_int_equal(path->mtu, port.active_mtu);
	assert_int_equal(path->pkey, 0xffff);
	assert_int_equal(path->traffic_class, tos);
	assert_fails(rdma_resolve_route(id, 2000), EINVAL);
	end_id(id);
}

static void resolving_a_route_needs_a_timeout(void **state)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	assert_int_equal(rdma_resolve_addr(id, NULL, ip("127.0.0.1", 7), 2000), 0);
	expect_cm(id, ADDR_RESOLVED);
	assert_fails(rdma_resolve_route(id, 0), EINVAL);
	assert_int_equal(rdma_resolve_route(id, 1), 0);
	expect_cm(id, ROUTE_RESOLVED);
	end_id(id);
}

static void a_program_may_supply_the_path(void **state)
{
	struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", 0), 0);
	struct rdma_cm_id *model = route_to(new_id(RDMA_PS_TCP), ip("127.0.0.1", 1));
	const struct ibv_sa_path_rec *known = model->route.path_rec;
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP), *server;
	struct ibv_path_data data = {
		.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
		.path = { .dgid = known->dgid,
			  .sgid = known->sgid,
			  .dlid = known->dlid,
			  .slid = known->slid,
			  .pkey = 0xffff,
			  .qosclass_sl = htobe16(3),
			  .mtu = IBV_MTU_512 },
	};

	assert_int_equal(rdma_resolve_addr(id, NULL, ip("127.0.0.1", port_of(listener)), 2000), 0);
	expect_cm(id, ADDR_RESOLVED);
	assert_int_equal(
		rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof(data)), 0);
	expect_cm(id, ROUTE_RESOLVED);
	assert_int_equal(rdma_connect(id, fresh_param()), 0);
	server = answer(listener);
	assert_int_equal(server->route.path_rec->mtu, IBV_MTU_512);
	assert_int_equal(server->route.path_rec->sl, 3);
	assert_int_equal(rdma_destroy_id(server), 0);
	end_id(id);
	end_id(model);
	end_id(listener);
}

static void af_ib_connects_by_gid_and_service_id(void **state)
{
	struct sockaddr_ib address = {
		.sib_family = AF_IB,
		.sib_pkey = 0xffff,
		.sib_sid = htobe64(RDMA_IB_PS_IB | SOME_PORT),
		.sib_sid_mask = UINT64_MAX,
	};
	struct rdma_cm_id *listener = listen_at(RDMA_PS_IB, (struct sockaddr *)&address, 0);
	struct ibv_context **devices = rdma_get_devices(NULL);
	struct rdma_cm_id *client = new_id(RDMA_PS_IB);
	struct rdma_conn_param *param = fresh_param();
	uint8_t data[92];
	struct seen seen;

	assert_int_equal(ibv_query_gid(devices[0], 1, 0, (union ibv_gid *)&address.sib_addr), 0);
	rdma_free_devices(devices);
	pattern_fill(data, sizeof(data), 1);
	param->private_data = data;
	param->private_data_len = sizeof(data);
	assert_int_equal(rdma_connect(route_to(client, (struct sockaddr *)&address), param), 0);
	seen = expect_cm(listener, CONNECT_REQUEST);
	assert_int_equal(seen.event.param.conn.private_data_len, sizeof(data));
	assert_pattern(seen.data, sizeof(data), 1);
	assert_memory_equal(rdma_get_local_addr(seen.event.id), &address, sizeof(address));
	assert_int_equal(rdma_accept(seen.event.id, fresh_param()), 0);
	confirm(client);
	expect_cm(listener, ESTABLISHED);
	assert_int_equal(rdma_destroy_id(seen.event.id), 0);
	end_id(client);
	end_id(listener);
}

static void a_host_has_more_ports_than_the_usual_range(void **state)
{
	static struct rdma_cm_id *ids[33000];
	static bool is_taken[65536];
	struct rdma_event_channel *channel = rdma_create_event_channel();

	for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
		ids[i] = new_id_on(channel, RDMA_PS_UDP);
		assert_int_equal(rdma_bind_addr(ids[i], ip("0.0.0.0", 0)), 0);
		assert_true(port_of(ids[i]) >= 1024 && !is_taken[port_of(ids[i])]);
		is_taken[port_of(ids[i])] = true;
	}
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		assert_int_equal(rdma_destroy_id(ids[i]), 0);
	rdma_destroy_event_channel(channel);
}

static void an_ipv6_address_is_bound_as_linux_wants_it(void **state)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	struct sockaddr_in6 own = { .sin6_family = AF_INET6 };

	assert_int_equal(
		ibv_query_gid(open_local()->context, PORT, 0, (union ibv_gid *)&own.sin6_addr), 0);
	assert_fails(rdma_bind_addr(id, ip("::ffff:127.0.0.1", 0)), EADDRNOTAVAIL);
	assert_fails(rdma_bind_addr(id, (struct sockaddr *)&own), EINVAL);
	own.sin6_scope_id = 1;
	assert_int_equal(rdma_bind_addr(id, (struct sockaddr *)&own), 0);
	end_id(id);
}

static void the_machines_link_local_addresses_can_be_bound(void **state)
{
	struct ifaddrs *list;
	int count = 0;

	assert_int_equal(getifaddrs(&list), 0);
	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		const struct sockaddr_in6 *address = (const void *)entry->ifa_addr;
		struct rdma_cm_id *id;

		if (!address || address->sin6_family != AF_INET6 ||
		    !IN6_IS_ADDR_LINKLOCAL(&address->sin6_addr))
			continue;
		id = new_id(RDMA_PS_TCP);
		assert_int_equal(rdma_bind_addr(id, entry->ifa_addr), 0);
		end_id(id);
		count++;
	}
	freeifaddrs(list);
	skip_if(!count, "no interface has one");
}

static void an_id_may_be_used_before_its_address_is_taken(void **state)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	assert_int_equal(rdma_resolve_addr(id, NULL, ip("127.0.0.1", 7000), 1000), 0);
	assert_int_equal(
		rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){ 8 }, 1), 0);
	expect_cm(id, ADDR_RESOLVED);
	assert_int_not_equal(port_of(id), 0);
	assert_int_equal(rdma_resolve_route(id, 1000), 0);
	expect_cm(id, ROUTE_RESOLVED);
	end_id(id);
}

static void resolution_may_be_tried_again_before_its_failure_is_taken(void **state)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	assert_int_equal(rdma_resolve_addr(id, NULL, ip("127.9.9.9", 7000), 1000), 0);
	assert_int_equal(rdma_resolve_addr(id, NULL, ip("127.0.0.1", 7000), 1000), 0);
	assert_int_equal(expect_cm(id, ADDR_ERROR).event.status, -ETIMEDOUT);
	expect_cm(id, ADDR_RESOLVED);
	assert_address(rdma_get_peer_addr(id), "127.0.0.1", 7000);
	assert_int_equal(rdma_resolve_route(id, 1000), 0);
	expect_cm(id, ROUTE_RESOLVED);
	end_id(id);
}

/* Many more than the agent's queue holds. Every other id goes before its answer has come. */
static void a_burst_of_resolutions_is_answered_in_order(void **state)
{
	static struct rdma_cm_id *ids[2000];
	static bool is_taken[UINT16_MAX + 1];
	struct rdma_cm_id *first = new_id(RDMA_PS_TCP);

	for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
		ids[i] = new_id_on(first->channel, RDMA_PS_TCP);
		assert_int_equal(rdma_resolve_addr(ids[i], NULL, ip("127.0.0.1", 7000), 1000), 0);
		if (i % 2)
			assert_int_equal(rdma_destroy_id(ids[i]), 0);
	}
	for (size_t i = 0; i < ARRAY_SIZE(ids); i += 2) {
		assert_ptr_equal(expect_cm(first, ADDR_RESOLVED).event.id, ids[i]);
		assert_false(is_taken[port_of(ids[i])]);
		is_taken[port_of(ids[i])] = true;
	}
	assert_no_event(first);
	for (size_t i = 0; i < ARRAY_SIZE(ids); i += 2)
		assert_int_equal(rdma_destroy_id(ids[i]), 0);
	end_id(first);
}

static const struct CMUnitTest cases[] = {
	CASE(an_id_may_be_used_before_its_address_is_taken),
	CASE(resolution_may_be_tried_again_before_its_failure_is_taken),
	CASE(a_burst_of_resolutions_is_answered_in_order),
	CASE(ports_conflict_as_on_linux),
	CASE(only_an_address_of_the_host_can_be_bound),
	CASE(an_ipv6_address_is_bound_as_linux_wants_it),
	CASE(the_machines_link_local_addresses_can_be_bound),
	CASE(a_port_is_shared_until_somebody_listens),
	CASE(a_request_goes_to_the_listener_of_its_address),
	CASE(an_ipv6_wildcard_takes_ipv4_unless_told_not_to),
	CASE(an_address_that_no_host_has_is_an_error),
	CASE(a_route_leads_from_port_to_port),
	CASE(resolving_a_route_needs_a_timeout),
	CASE(a_program_may_supply_the_path),
	CASE(af_ib_connects_by_gid_and_service_id),
	CASE(a_host_has_more_ports_than_the_usual_range),
};

int main(int argc, char **argv)
{
	return RUN_CASES(cases, argc, argv);
}
