/* libibcm and libibat. Two devices in this process play the two sides. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <infiniband/at.h>
#include <infiniband/cm.h>

#include "rdma.h"

#define SERVICE 0x1122334455667788

static struct ibv_context *context;
static struct ib_cm_device *active, *passive;
static struct ibv_sa_path_rec path;
static struct ib_cm_id *listener, *client, *server;
static struct ib_cm_event *last;
static uint8_t data[255];

static void acknowledge(void)
{
	if (last)
		assert_int_equal(ib_cm_ack_event(last), 0);
	last = NULL;
}

static struct ib_cm_id *create_id(struct ib_cm_device *device)
{
	struct ib_cm_id *id;

	assert_int_equal(ib_cm_create_id(device, &id, data), 0);
	return id;
}

static int set_up(void **state)
{
	struct ib_at_ib_route route;

	harness_setup(state);
	pattern_fill(data, sizeof(data), 1);
	context = open_device();
	active = ib_cm_open_device(context);
	passive = ib_cm_open_device(context);
	assert_true(active && passive);
	assert_int_equal(ib_at_route_by_ip(inet_addr("127.0.0.1"), 0, 0, 0, &route, NULL, NULL), 1);
	assert_int_equal(ib_at_paths_by_route(&route, 0, &path, 1, NULL, NULL), 1);
	path.packet_life_time = 8;
	listener = create_id(passive);
	client = create_id(active);
	server = NULL;
	return ib_cm_listen(listener, htobe64(SERVICE), 0);
}

static int tear_down(void **state)
{
	acknowledge();
	if (server)
		ib_cm_destroy_id(server);
	ib_cm_destroy_id(client);
	ib_cm_destroy_id(listener);
	ib_cm_close_device(active);
	ib_cm_close_device(passive);
	ibv_close_device(context);
	return harness_teardown(state);
}

/* The event lasts until the next one is taken. Asserts that it has @size bytes of `data`. */
static struct ib_cm_event *expect(struct ib_cm_device *device, enum ib_cm_event_type type,
				  size_t size)
{
	acknowledge();
	assert_true(readable_within(device->fd, PATIENCE_MS));
	assert_int_equal(ib_cm_get_event(device, &last), 0);
	assert_int_equal(last->event, type);
	assert_ptr_equal(last->cm_id->context, data);
	if (size)
		assert_pattern(last->private_data, size, 1);
	if (type == IB_CM_REQ_RECEIVED || type == IB_CM_SIDR_REQ_RECEIVED)
		server = last->cm_id;
	return last;
}

static struct ib_cm_req_param usual_request(void)
{
	static uint32_t qpn = 0x1000;

	return (struct ib_cm_req_param){
		.primary_path = &path,
		.service_id = htobe64(SERVICE),
		.qp_num = ++qpn,
		.qp_type = IBV_QPT_RC,
		.remote_cm_response_timeout = 8,
		.local_cm_response_timeout = 9,
		.max_cm_retries = 2,
	};
}

static void establish(void)
{
	struct ib_cm_req_param request = usual_request();

	assert_int_equal(ib_cm_send_req(client, &request), 0);
	expect(passive, IB_CM_REQ_RECEIVED, 0);
	assert_int_equal(
		ib_cm_send_rep(server, &(struct ib_cm_rep_param){ .qp_num = ~request.qp_num >> 8 }),
		0);
	expect(active, IB_CM_REP_RECEIVED, 0);
	assert_int_equal(ib_cm_send_rtu(client, NULL, 0), 0);
	expect(passive, IB_CM_RTU_RECEIVED, 0);
}

static struct ibv_qp_attr attributes(struct ib_cm_id *id, enum ibv_qp_state state, int extra)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;

	assert_int_equal(ib_cm_init_qp_attr(id, &attr, &mask), 0);
	assert_int_equal(mask, required_mask(IBV_QPT_RC, state) | extra);
	return attr;
}

static void assert_request(const struct ib_cm_req_event_param *seen,
			   const struct ib_cm_req_param *sent)
{
	assert_ptr_equal(seen->listen_id, listener);
	assert_int_equal(seen->remote_ca_guid, ibv_get_device_guid(context->device));
	assert_int_equal(seen->remote_qpn, sent->qp_num);
	assert_int_equal(seen->qp_type, IBV_QPT_RC);
	assert_int_equal(seen->starting_psn, sent->starting_psn);
	assert_int_equal(seen->initiator_depth, sent->responder_resources);
	assert_int_equal(seen->local_cm_response_timeout, sent->remote_cm_response_timeout);
	assert_int_equal(seen->remote_cm_response_timeout, sent->local_cm_response_timeout);
	assert_int_equal(seen->retry_count, sent->retry_count);
	assert_int_equal(seen->primary_path->dlid, path.slid);
	assert_int_equal(seen->primary_path->mtu, path.mtu);
	assert_null(seen->alternate_path);
}

static void every_message_carries_its_fields_and_all_its_private_data(void **state)
{
	struct ib_cm_req_param request = usual_request();
	struct ib_cm_rep_param reply = { .qp_num = 0x22,
					 .starting_psn = 0x456,
					 .private_data = data,
					 .private_data_len = 196,
					 .initiator_depth = 2,
					 .rnr_retry_count = 6 };
	struct ib_cm_attr_param ours, theirs;

	request.private_data = data;
	request.private_data_len = 92;
	request.starting_psn = 0x123;
	request.responder_resources = 4;
	request.retry_count = 5;
	assert_int_equal(ib_cm_send_req(client, &request), 0);
	assert_request(&expect(passive, IB_CM_REQ_RECEIVED, 92)->param.req_rcvd, &request);
	assert_int_equal(attributes(server, IBV_QPS_RTR, 0).dest_qp_num, request.qp_num);
	assert_int_equal(attributes(server, IBV_QPS_RTS, 0).sq_psn, 0x123);
	assert_int_equal(ib_cm_send_mra(server, 17, data, 222), 0);
	assert_int_equal(expect(active, IB_CM_MRA_RECEIVED, 222)->param.mra_rcvd.service_timeout,
			 17);
	assert_int_equal(ib_cm_send_rep(server, &reply), 0);
	assert_int_equal(expect(active, IB_CM_REP_RECEIVED, 196)->param.rep_rcvd.remote_qpn, 0x22);
	assert_int_equal(attributes(client, IBV_QPS_RTR, 0).max_dest_rd_atomic, 2);
	assert_int_equal(attributes(client, IBV_QPS_RTR, 0).rq_psn, 0x123);
	assert_int_equal(attributes(client, IBV_QPS_RTS, 0).sq_psn, 0x456);
	assert_int_equal(attributes(client, IBV_QPS_RTS, 0).rnr_retry, 6);
	assert_int_equal(ib_cm_send_rtu(client, data, 224), 0);
	expect(passive, IB_CM_RTU_RECEIVED, 224);

	assert_int_equal(ib_cm_attr_id(client, &ours), 0);
	assert_int_equal(ib_cm_attr_id(server, &theirs), 0);
	assert_int_equal(ours.service_id, htobe64(SERVICE));
	assert_true(ours.local_id && ours.local_id == theirs.remote_id);
	assert_int_equal(ib_cm_send_dreq(server, data, 220), 0);
	expect(active, IB_CM_DREQ_RECEIVED, 220);
	assert_int_equal(ib_cm_send_drep(client, data, 224), 0);
	expect(passive, IB_CM_DREP_RECEIVED, 224);
	assert_null(expect(passive, IB_CM_TIMEWAIT_EXIT, 0)->private_data);
	expect(active, IB_CM_TIMEWAIT_EXIT, 0);
}

#define assert_request_refused(field, value)                        \
	do {                                                        \
		struct ib_cm_req_param bad = usual_request();       \
                                                                    \
		bad.private_data = data;                            \
		bad.field = (value);                                \
		assert_fails(ib_cm_send_req(client, &bad), EINVAL); \
	} while (0)

static void values_too_large_and_messages_out_of_turn_are_refused(void **state)
{
	struct ibv_sa_path_rec foreign = path;
	struct ib_cm_req_param request = usual_request();

	foreign.sgid.raw[15] ^= 1;
	assert_request_refused(remote_cm_response_timeout, 32);
	assert_request_refused(local_cm_response_timeout, 40);
	assert_request_refused(retry_count, 8);
	assert_request_refused(rnr_retry_count, 8);
	assert_request_refused(max_cm_retries, 16);
	assert_request_refused(private_data_len, 93);
	assert_request_refused(qp_num, 1 << 24);
	assert_request_refused(qp_type, IBV_QPT_UD);
	assert_request_refused(peer_to_peer, 1);
	assert_request_refused(primary_path, NULL);
	assert_request_refused(primary_path, &foreign);
	assert_fails(ib_cm_send_rtu(client, NULL, 0), EINVAL);
	assert_fails(ib_cm_send_dreq(client, NULL, 0), EINVAL);
	assert_fails(ib_cm_send_req(listener, &request), EINVAL);

	request.remote_cm_response_timeout = 31;
	request.max_cm_retries = 15;
	assert_int_equal(ib_cm_send_req(client, &request), 0);
	assert_fails(ib_cm_send_req(client, &request), EINVAL);
	expect(passive, IB_CM_REQ_RECEIVED, 0);
	assert_fails(ib_cm_send_mra(server, 32, NULL, 0), EINVAL);
	assert_fails(ib_cm_send_rep(server, &(struct ib_cm_rep_param){ .rnr_retry_count = 8 }),
		     EINVAL);
	assert_fails(ib_cm_send_rep(server, &(struct ib_cm_rep_param){ .target_ack_delay = 32 }),
		     EINVAL);
	assert_fails(ib_cm_send_rej(server, IB_CM_REJ_NO_QP, data, 73, NULL, 0), EINVAL);
	assert_int_equal(fcntl(active->fd, F_SETFL, O_NONBLOCK), 0);
	assert_fails(ib_cm_get_event(active, &(struct ib_cm_event *){ NULL }), EAGAIN);
}

static void a_rejected_id_can_try_again(void **state)
{
	struct ib_cm_req_param request = usual_request();
	struct ibv_sa_path_rec wrong_gid = path;
	const struct ib_cm_rej_event_param *rej;

	request.service_id = htobe64(SERVICE + 1);
	assert_int_equal(ib_cm_send_req(client, &request), 0);
	assert_int_equal(expect(active, IB_CM_REJ_RECEIVED, 0)->param.rej_rcvd.reason,
			 IB_CM_REJ_INVALID_SERVICE_ID);
	request = usual_request();
	wrong_gid.dgid.raw[15] ^= 1;
	request.primary_path = &wrong_gid;
	assert_int_equal(ib_cm_send_req(client, &request), 0);
	assert_int_equal(expect(active, IB_CM_REJ_RECEIVED, 0)->param.rej_rcvd.reason,
			 IB_CM_REJ_INVALID_GID);

	request = usual_request();
	assert_int_equal(ib_cm_send_req(client, &request), 0);
	expect(passive, IB_CM_REQ_RECEIVED, 0);
	assert_int_equal(ib_cm_send_rej(server, IB_CM_REJ_INVALID_MTU, data, 72, data, 148), 0);
	assert_int_equal(ib_cm_destroy_id(server), 0);
	rej = &expect(active, IB_CM_REJ_RECEIVED, 148)->param.rej_rcvd;
	assert_int_equal(rej->reason, IB_CM_REJ_INVALID_MTU);
	assert_int_equal(rej->ari_length, 72);
	assert_pattern(rej->ari, 72, 1);
	establish();
}

static void a_request_to_nobody_times_out_but_one_to_a_slow_peer_does_not(void **state)
{
	struct ib_cm_req_param request = usual_request();
	struct ibv_sa_path_rec nowhere = path;

	nowhere.dlid = htobe16(0x77);
	request.primary_path = &nowhere;
	assert_int_equal(ib_cm_send_req(client, &request), 0);
	assert_int_equal(expect(active, IB_CM_REQ_ERROR, 0)->param.send_status,
			 IBV_WC_RESP_TIMEOUT_ERR);
	assert_int_equal(
		ib_cm_send_sidr_req(client, &(struct ib_cm_sidr_req_param){ .path = &nowhere,
									    .timeout_ms = 5 }),
		0);
	expect(active, IB_CM_SIDR_REQ_ERROR, 0);

	/* Its retries would last less than half a second. */
	request = usual_request();
	assert_int_equal(ib_cm_send_req(client, &request), 0);
	assert_false(readable_within(active->fd, 1500));
	expect(passive, IB_CM_REQ_RECEIVED, 0);
	assert_false(readable_within(passive->fd, 0));
}

static void crossing_disconnects_give_each_side_one_event(void **state)
{
	struct ib_cm_device *devices[] = { active, passive };

	establish();
	acknowledge();
	assert_int_equal(ib_cm_send_dreq(client, NULL, 0), 0);
	assert_int_equal(ib_cm_send_dreq(server, NULL, 0), 0);
	for (size_t i = 0; i < ARRAY_SIZE(devices); i++) {
		acknowledge();
		assert_int_equal(ib_cm_get_event(devices[i], &last), 0);
		assert_in_range(last->event, IB_CM_DREQ_RECEIVED, IB_CM_DREP_RECEIVED);
		assert_int_equal(ib_cm_send_drep(last->cm_id, NULL, 0), 0);
		expect(devices[i], IB_CM_TIMEWAIT_EXIT, 0);
	}
}

static void an_alternate_path_is_proposed_and_answered(void **state)
{
	struct ibv_sa_path_rec alternate = path;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };
	const struct ib_cm_apr_event_param *apr;
	int mask;

	establish();
	alternate.sl = 5;
	assert_int_equal(ib_cm_send_lap(client, &alternate, data, 168), 0);
	assert_int_equal(
		expect(passive, IB_CM_LAP_RECEIVED, 168)->param.lap_rcvd.alternate_path->sl, 5);
	assert_int_equal(ib_cm_init_qp_attr(server, &attr, &mask), 0);
	assert_int_equal(mask, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
	assert_int_equal(attr.alt_ah_attr.sl, 5);
	assert_int_equal(ib_cm_send_apr(server, IB_CM_APR_REDIRECT, data, 10, data, 148), 0);
	apr = &expect(active, IB_CM_APR_RECEIVED, 148)->param.apr_rcvd;
	assert_int_equal(apr->ap_status, IB_CM_APR_REDIRECT);
	assert_int_equal(apr->info_len, 10);
	assert_int_equal(ib_cm_notify(client, IBV_EVENT_PATH_MIG), 0);
}

static void a_service_is_found_under_a_mask_or_an_assigned_id(void **state)
{
	struct ib_cm_id *ranged = create_id(passive), *assigned = create_id(passive);
	struct ib_cm_sidr_req_param request = { &path, htobe64(0x5507), 1000, data, 216, 3 };
	struct ib_cm_sidr_rep_param reply = { 0x99, 0x1234, IB_SIDR_SUCCESS, NULL, 0, data, 136 };
	const struct ib_cm_sidr_rep_event_param *seen;
	struct ib_cm_attr_param attr;

	assert_fails(ib_cm_listen(ranged, htobe64(SERVICE), 0), EBUSY);
	assert_fails(ib_cm_listen(ranged, htobe64(SERVICE + 1), htobe64(~0xffULL)), EBUSY);
	assert_int_equal(ib_cm_listen(ranged, htobe64(0x5500), htobe64(~0xffULL)), 0);
	assert_fails(ib_cm_listen(assigned, htobe64(0x55ff), 0), EBUSY);
	assert_int_equal(ib_cm_send_sidr_req(client, &request), 0);
	assert_ptr_equal(
		expect(passive, IB_CM_SIDR_REQ_RECEIVED, 216)->param.sidr_req_rcvd.listen_id,
		ranged);
	assert_int_equal(ib_cm_send_sidr_rep(server, &reply), 0);
	assert_int_equal(ib_cm_destroy_id(server), 0);
	seen = &expect(active, IB_CM_SIDR_REP_RECEIVED, 136)->param.sidr_rep_rcvd;
	assert_true(seen->status == IB_SIDR_SUCCESS && seen->qpn == 0x99 && seen->qkey == 0x1234);

	assert_int_equal(ib_cm_listen(assigned, IB_CM_ASSIGN_SERVICE_ID, 0), 0);
	assert_int_equal(ib_cm_attr_id(assigned, &attr), 0);
	request.service_id = attr.service_id;
	assert_int_equal(ib_cm_send_sidr_req(client, &request), 0);
	assert_ptr_equal(expect(passive, IB_CM_SIDR_REQ_RECEIVED, 0)->param.sidr_req_rcvd.listen_id,
			 assigned);
	acknowledge();
	ib_cm_destroy_id(ranged);
	ib_cm_destroy_id(assigned);
}

static void a_full_backlog_of_rdma_cm_answers_with_an_mra(void **state)
{
	struct rdma_cm_id *other = listen_at(RDMA_PS_TCP, ip("0.0.0.0", 0), 1);
	struct rdma_cm_id *first = dial(ip("127.0.0.1", port_of(other)));
	uint8_t header[36] = { 0, 0x40, 0x12, 0x34, [16] = 127, 0, 0, 1, [32] = 127, 0, 0, 1 };
	struct ib_cm_req_param request = usual_request();
	struct rdma_cm_id *accepted;

	request.service_id = htobe64(RDMA_IB_IP_PS_TCP | port_of(other));
	request.private_data = header;
	request.private_data_len = sizeof(header);
	request.remote_cm_response_timeout = 31;
	assert_int_equal(ib_cm_send_req(client, &request), 0);
	expect(active, IB_CM_MRA_RECEIVED, 0);
	assert_int_equal(rdma_destroy_id(answer(other)), 0);
	accepted = answer(other);
	assert_address(rdma_get_peer_addr(accepted), "127.0.0.1", 0x1234);
	expect(active, IB_CM_REP_RECEIVED, 0);
	assert_int_equal(rdma_destroy_id(accepted), 0);
	end_id(first);
	end_id(other);
}

static void note_records(uint64_t request_id, void *records, int count)
{
	*(int *)records = count;
}

static void addresses_are_translated_at_once_or_by_callback(void **state)
{
	const uint32_t local = inet_addr("127.0.0.1"), unknown = inet_addr("198.51.100.77");
	int records = 99;
	struct ib_at_completion completion = { note_records, &records, 0 };
	struct ib_at_ib_route route;
	uint64_t request_id;
	uint32_t address;

	assert_int_equal(ib_at_route_by_ip(local, local, 0, 0, &route, &completion, &request_id),
			 1);
	assert_ptr_equal(route.out_dev, context->device);
	assert_memory_equal(&route.dgid, &path.dgid, sizeof(route.dgid));
	assert_int_equal(ib_at_ips_by_gid(&route.dgid, &address, 1, NULL), 1);
	assert_int_equal(address, local);
	assert_int_equal(ib_at_ips_by_subnet(local, inet_addr("255.0.0.0"), &address, 1), 1);
	assert_int_equal(ib_at_ips_by_subnet(unknown, inet_addr("255.0.0.0"), &address, 1), 0);
	assert_int_equal(ib_at_route_by_ip(local, unknown, 0, 0, &route, NULL, NULL),
			 -EADDRNOTAVAIL);
	assert_int_equal(ib_at_route_by_ip(unknown, 0, 0, 0, &route, NULL, NULL), -EWOULDBLOCK);
	assert_false(readable_within(ib_at_get_fd(), 0));

	assert_int_equal(ib_at_route_by_ip(unknown, 0, 0, 0, &route, &completion, &request_id), 0);
	assert_int_equal(ib_at_status(request_id), IB_AT_STATUS_COMPLETED);
	assert_true(readable_within(ib_at_get_fd(), 0));
	assert_int_equal(ib_at_callback_get(), 0);
	assert_int_equal(records, 0);
	assert_int_equal(ib_at_cancel(request_id), -1);

	for (int cancels = 0; cancels < 2; cancels++) {
		assert_int_equal(ib_at_route_by_ip(local, 0, 0, IB_AT_ROUTE_FORCE_RESOLVE, &route,
						   &completion, NULL),
				 0);
		if (cancels)
			assert_int_equal(ib_at_cancel(completion.req_id), 0);
		assert_int_equal(ib_at_callback_get(), 0);
		assert_int_equal(records, cancels ? -EINTR : 1);
	}
}

#define CM_CASE(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

static const struct CMUnitTest cases[] = {
	CM_CASE(every_message_carries_its_fields_and_all_its_private_data),
	CM_CASE(values_too_large_and_messages_out_of_turn_are_refused),
	CM_CASE(a_rejected_id_can_try_again),
	CM_CASE(a_request_to_nobody_times_out_but_one_to_a_slow_peer_does_not),
	CM_CASE(crossing_disconnects_give_each_side_one_event),
	CM_CASE(an_alternate_path_is_proposed_and_answered),
	CM_CASE(a_service_is_found_under_a_mask_or_an_assigned_id),
	CM_CASE(a_full_backlog_of_rdma_cm_answers_with_an_mra),
	CM_CASE(addresses_are_translated_at_once_or_by_callback),
};

int main(int argc, char **argv)
{
	return RUN_CASES(cases, argc, argv);
}
