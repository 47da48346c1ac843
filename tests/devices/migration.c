/* Automatic path migration between the two ports of an adapter. It runs with --profile mthca. */
#include <infiniband/cm.h>

#include "../faults/command.h"
#include "rail.h"

#define READS .max_rd_atomic = 4, .max_dest_rd_atomic = 4
/* Retries end soon, and yet not through a peer that is merely slow. */
#define OPTIONS READS, .timeout = 12, .retry_cnt = 2
#define SERVICE 0x1234
#define MESSAGES 32

static uint16_t lid_of_port(uint8_t port)
{
	return (uint16_t)port_number("mthca0", port, "lid");
}

static int try_rearm(struct endpoint *e, uint8_t port, uint16_t dlid)
{
	struct ibv_qp_attr attr = { .path_mig_state = IBV_MIG_REARM,
				    .alt_ah_attr = { .dlid = dlid, .port_num = port },
				    .alt_port_num = port,
				    .alt_timeout = e->config.timeout };

	return modify_qp(e, attr, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
}

/* Each side is armed by a packet from a peer that has an alternate path too. */
static struct endpoint *arm(struct endpoint *a, uint8_t port)
{
	assert_int_equal(try_rearm(a, port, lid_of_port(port)), 0);
	assert_delivers(a, a->other);
	assert_int_equal(query_qp(a).path_mig_state, IBV_MIG_REARM);
	assert_int_equal(try_rearm(a->other, port, lid_of_port(port)), 0);
	assert_delivers(a, a->other);
	assert_delivers(a->other, a);
	assert_int_equal(query_qp(a).path_mig_state, IBV_MIG_ARMED);
	assert_int_equal(query_qp(a->other).path_mig_state, IBV_MIG_ARMED);
	return a;
}

static void assert_migrated(struct endpoint *e, uint8_t port)
{
	struct ibv_qp_attr attr;

	expect_event(e, IBV_EVENT_PATH_MIG);
	attr = query_qp(e);
	assert_int_equal(attr.qp_state, IBV_QPS_RTS);
	assert_int_equal(attr.path_mig_state, IBV_MIG_MIGRATED);
	assert_int_equal(attr.port_num, port);
	assert_int_equal(attr.ah_attr.dlid, lid_of_port(port));
}

static void set_link(struct endpoint *a, const char *change, int port)
{
	fault("link %s default:mthca0:%d", change, port);
	for (int side = 0; side < 2; side++) {
		struct ibv_async_event event = wait_event(side ? a->other : a);

		assert_int_equal(event.event_type,
				 strcmp(change, "up") ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
		assert_int_equal(event.element.port_num, port);
	}
}

static void post_messages(struct endpoint *a, uint64_t first, uint64_t end)
{
	for (uint64_t id = first; id < end; id++) {
		pattern_fill(a->buf + id * 16 * KIB, 16 * KIB, id);
		post_recv(a->other, .offset = id * 16 * KIB, .length = 16 * KIB);
		post_send(a, IBV_WR_SEND_WITH_IMM, .id = id, .imm = (uint32_t)id,
			  .offset = id * 16 * KIB, .length = 16 * KIB);
	}
}

/* The peer sleeps on the first half, which is thus in flight when the link goes. */
static void nothing_is_lost_or_repeated_when_the_link_goes(void **state)
{
	struct endpoint *a = arm(open_pair(OPTIONS), 2), *b = a->other;

	peer_stop(b->peer);
	for (uint64_t id = 0; id < MESSAGES / 2; id++)
		post_send(a, IBV_WR_ATOMIC_FETCH_AND_ADD, .id = id, .offset = MIB - 8, .length = 8,
			  .remote_offset = MIB - 8, .compare_add = 1);
	fault("link down default:mthca0:1");
	peer_continue(b->peer);
	post_messages(a, 0, MESSAGES);
	for (uint64_t id = 0; id < MESSAGES / 2; id++)
		expect_send(a, id, IBV_WC_SUCCESS);
	for (uint64_t id = 0; id < MESSAGES; id++) {
		expect_send(a, id, IBV_WC_SUCCESS);
		assert_int_equal(expect_recv(b, 0, IBV_WC_SUCCESS).imm_data, id);
		assert_pattern(b->buf + id * 16 * KIB, 16 * KIB, id);
	}
	assert_int_equal(load_word(b->buf + MIB - 8), MESSAGES / 2);
	assert_int_equal(query_qp(a).port_num, 2);
	assert_int_equal(query_qp(b).port_num, 2);
	fault("clear");
}

static void a_connection_can_be_rearmed_and_return(void **state)
{
	struct endpoint *a = open_pair(OPTIONS);

	for (uint8_t from = 1; from <= 2; from++) {
		uint8_t to = 3 - from;

		set_link(arm(a, to), "down", from);
		assert_delivers(a, a->other);
		assert_migrated(a, to);
		assert_migrated(a->other, to);
		assert_delivers(a->other, a);
		complete_send(a, IBV_WR_RDMA_READ, .length = MIB);
		set_link(a, "up", from);
	}
}

static void the_program_can_ask_for_it(void **state)
{
	const struct ibv_qp_attr migrate = { .path_mig_state = IBV_MIG_MIGRATED };
	struct endpoint *a = arm(open_pair(OPTIONS, .type = type_of(state)), 2);

	assert_int_equal(modify_qp(a, migrate, IBV_QP_PATH_MIG_STATE), 0);
	assert_delivers(a, a->other);
	assert_migrated(a->other, 2);
	assert_delivers(a->other, a);
}

static void a_peer_on_an_unexpected_path_is_refused(void **state)
{
	struct endpoint *a = open_pair(OPTIONS), *b = a->other;

	assert_int_equal(try_rearm(a, 2, lid_of_port(2)), 0);
	assert_int_equal(try_rearm(b, 2, lid_of_port(2) + 1), 0);
	assert_delivers(a, b);
	set_link(a, "down", 1);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	expect_send(a, 0, IBV_WC_RETRY_EXC_ERR);
	expect_event(b, IBV_EVENT_PATH_MIG_ERR);
	fault("clear");
}

static void without_an_alternate_path_the_connection_fails(void **state)
{
	struct endpoint *a = open_pair(OPTIONS);
	const struct ibv_qp_attr rearm = { .path_mig_state = IBV_MIG_REARM };

	assert_int_equal(modify_qp(a, rearm, IBV_QP_PATH_MIG_STATE), EINVAL);
	assert_int_equal(try_rearm(a, 3, lid_of_port(2)), EINVAL);
	set_link(a, "down", 1);
	assert_retries_run_out(a, IBV_WR_RDMA_WRITE);
	fault("clear");
}

static struct ibv_sa_path_rec path_on(struct endpoint *e, uint8_t port)
{
	struct ibv_sa_path_rec path = { .slid = htobe16(lid_of_port(port)),
					.dlid = htobe16(lid_of_port(port)),
					.pkey = 0xffff,
					.mtu = IBV_MTU_1024,
					.packet_life_time = 10 };

	assert_int_equal(ibv_query_gid(e->context, port, 0, &path.sgid), 0);
	path.dgid = path.sgid;
	return path;
}

static struct ib_cm_id *expect_message(struct ib_cm_device *device, enum ib_cm_event_type type)
{
	struct ib_cm_event *event;
	struct ib_cm_id *id;

	assert_true(readable_within(device->fd, PATIENCE_MS));
	assert_int_equal(ib_cm_get_event(device, &event), 0);
	assert_int_equal(event->event, type);
	id = event->cm_id;
	assert_int_equal(ib_cm_ack_event(event), 0);
	return id;
}

static void follow_cm(struct endpoint *e, struct ib_cm_id *id, enum ibv_qp_state first)
{
	for (enum ibv_qp_state state = first; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = { .qp_state = state };
		int mask;

		assert_int_equal(ib_cm_init_qp_attr(id, &attr, &mask), 0);
		assert_int_equal(modify_qp(e, attr, mask), 0);
	}
}

static void the_cm_loads_the_path_and_follows_the_migration(void **state)
{
	struct endpoint *a = open_local(), *b = open_local();
	struct ib_cm_device *device = ib_cm_open_device(a->context);
	struct ibv_sa_path_rec primary = path_on(a, 1), alternate = path_on(a, 2);
	struct ib_cm_req_param request = { .primary_path = &primary,
					   .service_id = htobe64(SERVICE),
					   .qp_num = a->self.qpn,
					   .qp_type = IBV_QPT_RC,
					   .retry_count = 2,
					   .remote_cm_response_timeout = 20,
					   .local_cm_response_timeout = 20 };
	struct ib_cm_id *listener, *client, *server;

	introduce(a, b);
	assert_int_equal(ib_cm_create_id(device, &listener, NULL), 0);
	assert_int_equal(ib_cm_create_id(device, &client, NULL), 0);
	assert_int_equal(ib_cm_listen(listener, htobe64(SERVICE), 0), 0);
	assert_int_equal(ib_cm_send_req(client, &request), 0);
	server = expect_message(device, IB_CM_REQ_RECEIVED);
	follow_cm(b, server, IBV_QPS_INIT);
	assert_int_equal(ib_cm_send_rep(server, &(struct ib_cm_rep_param){ .qp_num = b->self.qpn }),
			 0);
	follow_cm(a, expect_message(device, IB_CM_REP_RECEIVED), IBV_QPS_INIT);
	assert_int_equal(ib_cm_send_rtu(client, NULL, 0), 0);
	expect_message(device, IB_CM_RTU_RECEIVED);

	assert_int_equal(ib_cm_send_lap(client, &alternate, NULL, 0), 0);
	follow_cm(b, expect_message(device, IB_CM_LAP_RECEIVED), IBV_QPS_RTS);
	assert_int_equal(ib_cm_send_apr(server, IB_CM_APR_SUCCESS, NULL, 0, NULL, 0), 0);
	follow_cm(a, expect_message(device, IB_CM_APR_RECEIVED), IBV_QPS_RTS);
	assert_delivers(a, b);
	set_link(a, "down", 1);
	assert_delivers(a, b);
	assert_migrated(a, 2);
	assert_migrated(b, 2);

	assert_int_equal(ib_cm_notify(client, IBV_EVENT_PATH_MIG), 0);
	assert_int_equal(ib_cm_notify(server, IBV_EVENT_PATH_MIG), 0);
	assert_int_equal(ib_cm_send_dreq(client, NULL, 0), 0);
	assert_ptr_equal(expect_message(device, IB_CM_DREQ_RECEIVED), server);
	assert_int_equal(ib_cm_send_drep(server, NULL, 0), 0);
	assert_ptr_equal(expect_message(device, IB_CM_DREP_RECEIVED), client);
	assert_int_equal(ib_cm_destroy_id(server) | ib_cm_destroy_id(client) |
				 ib_cm_destroy_id(listener),
			 0);
	ib_cm_close_device(device);
	fault("clear");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(nothing_is_lost_or_repeated_when_the_link_goes),
		CASE(a_connection_can_be_rearmed_and_return),
		CASE_ON_RC_UC(the_program_can_ask_for_it),
		CASE(a_peer_on_an_unexpected_path_is_refused),
		CASE(without_an_alternate_path_the_connection_fails),
		CASE(the_cm_loads_the_path_and_follows_the_migration),
	};

	return RUN_CASES(cases, argc, argv);
}
