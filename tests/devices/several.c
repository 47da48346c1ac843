/* Two devices in one process. It runs with --devices 2. */
#include "../connections/rdma.h"
#include "../faults/command.h"
#include "rail.h"

#define FIRST ((struct rail){ 0, 1, 0 })
#define SECOND ((struct rail){ 1, 1, 0 })
#define SECOND_ADDRESS "127.100.1.1"

static void each_has_its_own_identity(void **state)
{
	struct endpoint *a = open_local(), *b = move_to(open_local(), SECOND);

	assert_string_equal(ibv_get_device_name(b->context->device), "verbena1");
	assert_int_equal(query_device(b->context).node_guid,
			 ibv_get_device_guid(b->context->device));
	assert_int_equal(query_device(b->context).node_guid, b->self.gid.global.interface_id);
	assert_int_not_equal(a->self.gid.global.interface_id, b->self.gid.global.interface_id);
	assert_int_not_equal(a->self.lid, b->self.lid);
	assert_int_equal(port_number("verbena1", 1, "lid"), b->self.lid);
}

static uint64_t bytes_through(const char *device, const char *counter)
{
	return 4 * port_number(device, 1, counter);
}

/* The long ones are direct copies, where the kernel allows those. */
static void traffic_counts_at_the_ports_that_it_uses(void **state)
{
	struct endpoint *a = warm_up(connect_rails(open_local(), SECOND, open_peer(), FIRST));
	uint64_t sent = bytes_through("verbena1", "counters/port_xmit_data");
	uint64_t received = bytes_through("verbena0", "counters/port_rcv_data");
	uint64_t answered = bytes_through("verbena0", "counters/port_xmit_data");

	pattern_fill(a->buf, MIB, 1);
	complete_send(a, IBV_WR_RDMA_WRITE, .length = MIB);
	assert_pattern(a->other->buf, MIB, 1);
	assert_in_range(bytes_through("verbena1", "counters/port_xmit_data") - sent, MIB, 2 * MIB);
	assert_in_range(bytes_through("verbena0", "counters/port_rcv_data") - received, MIB,
			2 * MIB);
	assert_in_range(bytes_through("verbena0", "counters/port_xmit_data") - answered, 0,
			MIB / 8);
}

static void the_lid_of_the_other_device_does_not_reach_a_qp(void **state)
{
	struct endpoint *a = open_local(IMPATIENT), *b = move_to(open_peer(), SECOND);

	introduce(a, b);
	a->remote.lid = a->self.lid;
	advance_qp(a, IBV_QPS_RTS);
	advance_qp(b, IBV_QPS_RTS);
	assert_retries_run_out(a, IBV_WR_RDMA_WRITE);
}

static void a_datagram_shows_the_lid_that_it_came_from(void **state)
{
	struct endpoint *a = move_to(open_local(.type = IBV_QPT_UD), SECOND);
	struct endpoint *b = connect_pair(a, open_peer(.type = IBV_QPT_UD))->other;

	post_recv(b, .length = KIB);
	complete_send(a, IBV_WR_SEND, .length = 8);
	assert_int_equal(expect_recv(b, 0, IBV_WC_SUCCESS).slid, a->self.lid);
}

static void a_group_reaches_each_device_whose_link_is_up(void **state)
{
	const union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 1 } };
	struct ibv_ah_attr path = {
		.grh.dgid = group, .dlid = 0xc001, .is_global = 1, .port_num = 1
	};
	struct endpoint *a = open_local(.type = IBV_QPT_UD);
	struct endpoint *b = move_to(open_local(.type = IBV_QPT_UD), SECOND);

	a->ah = ibv_create_ah(a->pd, &path);
	connect_pair(a, b);
	a->remote.qpn = 0xffffff;
	assert_int_equal(ibv_attach_mcast(a->qp, &group, path.dlid), 0);
	assert_int_equal(ibv_attach_mcast(b->qp, &group, path.dlid), 0);
	for (int round = 0; round < 2; round++) {
		post_recv(a, .length = KIB);
		post_recv(b, .length = KIB);
		complete_send(a, IBV_WR_SEND, .length = 8);
		expect_recv(a, 0, IBV_WC_SUCCESS);
		if (round)
			break;
		expect_recv(b, 0, IBV_WC_SUCCESS);
		fault("link down default:verbena1");
		expect_event(b, IBV_EVENT_PORT_ERR);
	}
	assert_quiet(b);
	assert_int_equal(ibv_detach_mcast(a->qp, &group, path.dlid), 0);
	assert_int_equal(ibv_detach_mcast(b->qp, &group, path.dlid), 0);
	fault("clear");
}

static void a_fault_strikes_only_its_device(void **state)
{
	struct endpoint *first = open_pair();
	struct endpoint *second = connect_rails(open_local(IMPATIENT), SECOND, open_peer(), SECOND);

	warm_up(second);
	fault("link down default:verbena1:1");
	expect_event(second, IBV_EVENT_PORT_ERR);
	assert_retries_run_out(second, IBV_WR_RDMA_WRITE);
	fault("link up default:verbena1");
	expect_event(second, IBV_EVENT_PORT_ACTIVE);
	fault("device fatal default:verbena1");
	expect_event(second, IBV_EVENT_DEVICE_FATAL);
	assert_quiet(first);
	assert_delivers(first, first->other);
}

static void assert_on(const struct rdma_cm_id *id, const char *device)
{
	assert_non_null(id->verbs);
	assert_string_equal(ibv_get_device_name(id->verbs->device), device);
	assert_int_equal(id->port_num, 1);
}

static void connect_to(struct rdma_cm_id *listener, const char *address, const char *device)
{
	struct rdma_cm_id *client = dial(ip(address, port_of(listener)));
	struct rdma_cm_id *server = answer(listener);

	confirm(client);
	expect_cm(server, ESTABLISHED);
	assert_on(client, device);
	assert_on(server, device);
	assert_int_equal(rdma_destroy_id(server), 0);
	end_id(client);
}

static void a_wildcard_listener_hears_every_device(struct peer *test, void *unused)
{
	struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", 0), 0);

	connect_to(listener, "127.0.0.1", "verbena0");
	connect_to(listener, SECOND_ADDRESS, "verbena1");
	end_id(listener);
}

static void an_address_chooses_its_device(struct peer *test, void *unused)
{
	struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, ip(SECOND_ADDRESS, 0), 0);
	struct rdma_cm_id *stray = dial(ip("127.0.0.1", port_of(listener)));
	struct rdma_cm_id *bound = new_id(RDMA_PS_TCP);

	assert_on(listener, "verbena1");
	expect_cm(stray, REJECTED);
	connect_to(listener, SECOND_ADDRESS, "verbena1");
	assert_int_equal(rdma_bind_addr(bound, ip(SECOND_ADDRESS, 0)), 0);
	assert_on(route_to(bound, ip("127.0.0.1", 1)), "verbena1");
	end_id(bound);
	end_id(stray);
	end_id(listener);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(each_has_its_own_identity),
		CASE(traffic_counts_at_the_ports_that_it_uses),
		CASE(the_lid_of_the_other_device_does_not_reach_a_qp),
		CASE(a_datagram_shows_the_lid_that_it_came_from),
		CASE(a_group_reaches_each_device_whose_link_is_up),
		CASE(a_fault_strikes_only_its_device),
		CHILD_CASE(a_wildcard_listener_hears_every_device),
		CHILD_CASE(an_address_chooses_its_device),
	};

	return RUN_CASES(cases, argc, argv);
}
