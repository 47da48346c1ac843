/* Connections: their events, parameters and private data, and how they end. */
#include <rdma/rdma_verbs.h>

#include "rdma.h"

static void assert_data(const struct seen *seen, size_t sent, size_t field, uint64_t seed)
{
	assert_int_equal(seen->event.param.conn.private_data_len, field);
	assert_pattern(seen->data, sent, seed);
	assert_zeros(seen->data + sent, field - sent);
}

static struct rdma_conn_param *param_with_data(size_t size, uint64_t seed)
{
	static uint8_t data[255];
	struct rdma_conn_param *param = fresh_param();

	pattern_fill(data, size, seed);
	param->private_data = data;
	param->private_data_len = (uint8_t)size;
	return param;
}

static struct cm_link prepare_link(enum rdma_port_space space)
{
	struct cm_link link = { .listener = listen_at(space, ip("0.0.0.0", 0), 0) };

	link.client = route_to(new_id(space), ip("127.0.0.1", port_of(link.listener)));
	return link;
}

static void parameters_and_private_data_reach_the_other_side(void **state)
{
	struct cm_link link = prepare_link(RDMA_PS_TCP);
	struct rdma_conn_param *param = param_with_data(10, 1);
	struct seen seen;

	param->responder_resources = 2;
	param->initiator_depth = 3;
	param->retry_count = 200;
	param->rnr_retry_count = 5;
	param->srq = 1;
	assert_int_equal(rdma_connect(link.client, param), 0);
	seen = expect_cm(link.listener, CONNECT_REQUEST);
	link.server = seen.event.id;
	assert_data(&seen, 10, 56, 1);
	assert_int_equal(seen.event.param.conn.qp_num, param->qp_num);
	assert_int_equal(seen.event.param.conn.responder_resources, 3);
	assert_int_equal(seen.event.param.conn.initiator_depth, 2);
	assert_int_equal(seen.event.param.conn.retry_count, 7);
	assert_int_equal(seen.event.param.conn.rnr_retry_count, 5);
	assert_int_equal(seen.event.param.conn.srq, 1);
	assert_address(rdma_get_peer_addr(link.server), "127.0.0.1", port_of(link.client));
	assert_address(rdma_get_local_addr(link.server), "127.0.0.1", port_of(link.listener));
	assert_int_equal(link.server->route.num_paths, 1);

	param = param_with_data(196, 2);
	assert_int_equal(rdma_accept(link.server, param), 0);
	seen = expect_cm(link.client, CONNECT_RESPONSE);
	assert_data(&seen, 196, 196, 2);
	assert_int_equal(seen.event.param.conn.qp_num, param->qp_num);
	assert_no_event(link.server);
	assert_int_equal(rdma_establish(link.client), 0);
	assert_int_equal(expect_cm(link.server, ESTABLISHED).event.param.conn.private_data_len, 0);
	close_link(&link);
}

static void too_much_private_data_is_refused(void **state)
{
	struct cm_link link = prepare_link(RDMA_PS_TCP);
	uint8_t data[149] = { 0 };

	assert_fails(rdma_connect(link.client, param_with_data(57, 1)), EINVAL);
	assert_int_equal(rdma_connect(link.client, param_with_data(56, 1)), 0);
	link.server = expect_cm(link.listener, CONNECT_REQUEST).event.id;
	assert_fails(rdma_reject(link.server, data, sizeof(data)), EINVAL);
	assert_no_event(link.client);
	assert_fails(rdma_accept(link.server, param_with_data(197, 1)), EINVAL);
	assert_int_equal(expect_cm(link.client, REJECTED).event.status, REJECT_CONSUMER);
	close_link(&link);
}

static void a_rejection_carries_its_reason_and_data(void **state)
{
	struct cm_link link = prepare_link(RDMA_PS_TCP);
	struct seen seen;

	assert_int_equal(rdma_connect(link.client, fresh_param()), 0);
	link.server = expect_cm(link.listener, CONNECT_REQUEST).event.id;
	assert_int_equal(rdma_reject(link.server, param_with_data(20, 3)->private_data, 20), 0);
	seen = expect_cm(link.client, REJECTED);
	assert_int_equal(seen.event.status, REJECT_CONSUMER);
	assert_data(&seen, 20, 148, 3);
	assert_fails(rdma_connect(link.client, fresh_param()), EINVAL);
	assert_no_event(link.server);
	close_link(&link);
}

static void a_port_without_a_listener_rejects(void **state)
{
	struct rdma_cm_id *id = dial(ip("127.0.0.1", 9));

	assert_int_equal(expect_cm(id, REJECTED).event.status, REJECT_NO_LISTENER);
	end_id(id);
}

static void a_client_that_gives_up_rejects_the_accepted_request(void **state)
{
	struct cm_link link = prepare_link(RDMA_PS_TCP);

	assert_int_equal(rdma_connect(link.client, fresh_param()), 0);
	link.server = answer(link.listener);
	expect_cm(link.client, CONNECT_RESPONSE);
	end_id(link.client);
	link.client = NULL;
	assert_int_equal(expect_cm(link.server, REJECTED).event.status, REJECT_CONSUMER);
	close_link(&link);
}

static void a_disconnect_is_complete_when_both_have_called(void **state)
{
	struct cm_link link = open_link();

	assert_int_equal(rdma_disconnect(link.client), 0);
	assert_int_equal(expect_cm(link.server, DISCONNECTED).event.status, 0);
	assert_int_equal(rdma_disconnect(link.server), 0);
	assert_int_equal(expect_cm(link.client, DISCONNECTED).event.status, 0);
	assert_int_equal(rdma_disconnect(link.client), 0);
	expect_cm(link.client, TIMEWAIT_EXIT);
	expect_cm(link.server, TIMEWAIT_EXIT);
	close_link(&link);
}

static void crossing_disconnects_give_each_side_one_event(void **state)
{
	struct cm_link links[50];

	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		links[i] = open_link();
		assert_int_equal(rdma_disconnect(links[i].client), 0);
		if (i % 2)
			assert_true(readable_within(links[i].server->channel->fd, PATIENCE_MS));
		assert_int_equal(rdma_disconnect(links[i].server), 0);
	}
	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		assert_int_equal(expect_cm(links[i].client, DISCONNECTED).event.status, 0);
		assert_int_equal(expect_cm(links[i].server, DISCONNECTED).event.status, 0);
		expect_cm(links[i].client, TIMEWAIT_EXIT);
		expect_cm(links[i].server, TIMEWAIT_EXIT);
		close_link(&links[i]);
	}
}

static void a_server_may_disconnect_before_it_hears_established(void **state)
{
	struct cm_link link = prepare_link(RDMA_PS_TCP);

	assert_fails(rdma_disconnect(link.client), EINVAL);
	assert_int_equal(rdma_connect(link.client, fresh_param()), 0);
	link.server = answer(link.listener);
	assert_int_equal(rdma_disconnect(link.server), 0);
	confirm(link.client);
	expect_cm(link.client, DISCONNECTED);
	close_link(&link);
}

static void destroying_an_id_disconnects_its_peer(void **state)
{
	struct cm_link link = open_link();

	assert_int_equal(rdma_destroy_id(link.server), 0);
	link.server = NULL;
	expect_cm(link.client, DISCONNECTED);
	close_link(&link);
}

static void notify_stands_in_for_the_confirmation(void **state)
{
	struct cm_link link = prepare_link(RDMA_PS_TCP);

	assert_int_equal(rdma_connect(link.client, fresh_param()), 0);
	link.server = answer(link.listener);
	assert_int_equal(rdma_notify(link.server, IBV_EVENT_COMM_EST), 0);
	expect_cm(link.server, ESTABLISHED);
	assert_fails(rdma_notify(link.server, IBV_EVENT_COMM_EST), EISCONN);
	assert_int_equal(rdma_notify(link.server, IBV_EVENT_PATH_MIG), 0);
	confirm(link.client);
	assert_no_event(link.server);
	close_link(&link);
}

static void a_full_backlog_holds_requests_in_order(void **state)
{
	struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", 0), 2);
	struct rdma_cm_id *clients[20], *servers[20];

	for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
		clients[i] = dial(ip("127.0.0.1", port_of(listener)));
	assert_no_event(clients[19]);
	end_id(clients[10]);
	for (size_t i = 0; i < ARRAY_SIZE(clients); i++) {
		if (i == 10)
			continue;
		servers[i] = answer(listener);
		assert_int_equal(ntohs(rdma_get_dst_port(servers[i])), port_of(clients[i]));
	}
	assert_no_event(listener);
	for (size_t i = 0; i < ARRAY_SIZE(clients); i++) {
		if (i == 10)
			continue;
		confirm(clients[i]);
		assert_int_equal(rdma_destroy_id(servers[i]), 0);
		end_id(clients[i]);
	}
	end_id(listener);
}

static void a_listener_that_ends_rejects_what_it_has_not_taken(void **state)
{
	struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", 0), 2);
	struct rdma_event_channel *channel = listener->channel;
	struct rdma_cm_id *clients[4];

	for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
		clients[i] = dial(ip("127.0.0.1", port_of(listener)));
	assert_true(readable_within(channel->fd, PATIENCE_MS));
	assert_int_equal(rdma_destroy_id(listener), 0);
	for (size_t i = 0; i < ARRAY_SIZE(clients); i++) {
		assert_int_equal(expect_cm(clients[i], REJECTED).event.status, REJECT_CONSUMER);
		end_id(clients[i]);
	}
	assert_false(readable_within(channel->fd, QUIET_MS));
	rdma_destroy_event_channel(channel);
}

static void a_server_that_listens_again_is_given_a_moment(void **state)
{
	struct rdma_cm_id *first = listen_at(RDMA_PS_TCP, ip("0.0.0.0", 0), 0);
	struct rdma_cm_id *second = new_id(RDMA_PS_TCP), *client, *server;
	uint16_t port = port_of(first);
	uint64_t start_ns = clock_now_ns();

	end_id(first);
	client = dial(ip("127.0.0.1", port));
	assert_int_equal(expect_cm(client, REJECTED).event.status, REJECT_NO_LISTENER);
	assert_true(clock_now_ns() - start_ns >= 500 * NS_PER_MS);
	end_id(client);

	assert_int_equal(rdma_bind_addr(second, ip("0.0.0.0", port)), 0);
	client = dial(ip("127.0.0.1", port));
	assert_int_equal(rdma_listen(second, 0), 0);
	server = answer(second);
	confirm(client);
	assert_int_equal(rdma_destroy_id(server), 0);
	end_id(client);
	end_id(second);
}

/* As qperf 0.4.11 does. */
static void a_server_may_tell_its_port_before_it_listens(void **state)
{
	struct rdma_cm_id *listener = new_id(RDMA_PS_TCP), *client;

	assert_int_equal(rdma_bind_addr(listener, ip("0.0.0.0", 0)), 0);
	client = dial(ip("127.0.0.1", port_of(listener)));
	assert_int_equal(expect_cm(client, REJECTED).event.status, REJECT_NO_LISTENER);
	end_id(client);

	client = dial(ip("127.0.0.1", port_of(listener)));
	assert_int_equal(rdma_listen(listener, 0), 0);
	assert_int_equal(rdma_destroy_id(expect_cm(listener, CONNECT_REQUEST).event.id), 0);
	end_id(client);
	end_id(listener);
}

static void requests_that_wait_for_a_listener_keep_their_order(void **state)
{
	struct rdma_cm_id *listener = new_id(RDMA_PS_TCP), *clients[2];
	uint16_t port;

	assert_int_equal(rdma_bind_addr(listener, ip("0.0.0.0", 0)), 0);
	port = port_of(listener);
	clients[1] = route_to(new_id(RDMA_PS_TCP), ip("127.0.0.1", port));
	end_id(dial(ip("127.0.0.1", port))); /* That one is withdrawn. */
	clients[0] = dial(ip("127.0.0.1", port));
	assert_int_equal(rdma_listen(listener, 0), 0);
	assert_int_equal(rdma_connect(clients[1], fresh_param()), 0);
	for (size_t i = 0; i < ARRAY_SIZE(clients); i++) {
		struct rdma_cm_id *server = expect_cm(listener, CONNECT_REQUEST).event.id;

		assert_int_equal(ntohs(rdma_get_dst_port(server)), port_of(clients[i]));
		assert_int_equal(rdma_destroy_id(server), 0);
		end_id(clients[i]);
	}
	assert_no_event(listener);
	end_id(listener);
}

static void the_next_listener_may_be_in_another_port_space(void **state)
{
	struct rdma_cm_id *first = listen_at(RDMA_PS_UDP, ip("0.0.0.0", 0), 0);
	struct rdma_cm_id *second = new_id(RDMA_PS_TCP), *client;
	uint16_t port = port_of(first);

	assert_int_equal(rdma_bind_addr(second, ip("0.0.0.0", port)), 0);
	end_id(first);
	client = dial(ip("127.0.0.1", port));
	assert_int_equal(rdma_listen(second, 0), 0);
	assert_int_equal(rdma_destroy_id(expect_cm(second, CONNECT_REQUEST).event.id), 0);
	end_id(client);
	end_id(second);
}

static void options_and_parameters_shape_the_qp(void **state)
{
	struct cm_link link = prepare_link(RDMA_PS_TCP);
	struct rdma_conn_param param = { .initiator_depth = 2, .retry_count = 3 };
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	uint8_t timeout = 32 + 11; /* It keeps five bits. */
	char buffer[8];

	assert_int_equal(rdma_set_option(link.client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
					 &timeout, 1),
			 0);
	ibv_dereg_mr(add_qp(link.client, buffer, sizeof(buffer)));
	assert_int_equal(rdma_connect(link.client, &param), 0);
	link.server = expect_cm(link.listener, CONNECT_REQUEST).event.id;
	ibv_dereg_mr(add_qp(link.server, buffer, sizeof(buffer)));
	param = (struct rdma_conn_param){ .responder_resources = 1, .rnr_retry_count = 4 };
	assert_int_equal(rdma_accept(link.server, &param), 0);
	expect_cm(link.client, ESTABLISHED);

	assert_int_equal(ibv_query_qp(link.client->qp, &attr, ~0, &init), 0);
	assert_int_equal(attr.qp_state, IBV_QPS_RTS);
	assert_int_equal(attr.dest_qp_num, link.server->qp->qp_num);
	assert_int_equal(attr.timeout, 11);
	assert_int_equal(attr.retry_cnt, 3);
	assert_int_equal(attr.rnr_retry, 4);
	assert_int_equal(attr.max_rd_atomic, 1);
	assert_int_equal(attr.qp_access_flags & REMOTE_ACCESS, IBV_ACCESS_REMOTE_WRITE);
	assert_int_equal(ibv_query_qp(link.server->qp, &attr, ~0, &init), 0);
	assert_int_equal(attr.qp_access_flags & REMOTE_ACCESS, REMOTE_ACCESS);
	rdma_destroy_qp(link.client);
	rdma_destroy_qp(link.server);
	close_link(&link);
}

static void a_datagram_service_is_resolved_or_refused(void **state)
{
	struct cm_link link = prepare_link(RDMA_PS_UDP);
	struct rdma_conn_param *param;
	struct rdma_cm_id *stray;
	struct seen seen;

	assert_fails(rdma_connect(link.client, param_with_data(181, 1)), EINVAL);
	assert_int_equal(rdma_connect(link.client, param_with_data(30, 1)), 0);
	seen = expect_cm(link.listener, CONNECT_REQUEST);
	link.server = seen.event.id;
	assert_data(&seen, 30, 180, 1);
	param = param_with_data(40, 2);
	assert_int_equal(rdma_accept(link.server, param), 0);
	seen = expect_cm(link.client, ESTABLISHED);
	assert_data(&seen, 40, 136, 2);
	assert_int_equal(seen.event.param.ud.qp_num, param->qp_num);
	assert_int_equal(seen.event.param.ud.qkey, RDMA_UDP_QKEY);
	assert_int_equal(seen.event.param.ud.ah_attr.dlid,
			 be16toh(link.client->route.path_rec->dlid));

	stray = route_to(new_id(RDMA_PS_UDP), ip("127.0.0.1", 9));
	assert_int_equal(rdma_connect(stray, fresh_param()), 0);
	assert_int_equal(expect_cm(stray, UNREACHABLE).event.status, 1);
	end_id(stray);
	close_link(&link);
}

/* Only rdma_create_ep() can choose the QP type, and its ids are synchronous until they migrate. */
static struct rdma_cm_id *typed_id(enum ibv_qp_type type, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags,
				       .ai_qp_type = type,
				       .ai_port_space = RDMA_PS_IB };
	struct rdma_addrinfo *address;
	struct rdma_cm_id *id;

	assert_int_equal(rdma_getaddrinfo("127.0.0.1", "7000", &hints, &address), 0);
	assert_int_equal(rdma_create_ep(&id, address, NULL, NULL), 0);
	assert_int_equal(rdma_migrate_id(id, rdma_create_event_channel()), 0);
	rdma_freeaddrinfo(address);
	return id;
}

static void the_ib_port_space_connects_other_qp_types(void **state)
{
	bool is_xrc = type_of(state) == IBV_QPT_XRC_SEND;
	struct cm_link link = { .listener = typed_id(is_xrc ? IBV_QPT_XRC_RECV : IBV_QPT_UC,
						     RAI_PASSIVE),
				.client = typed_id(type_of(state), 0) };
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct ibv_sge sge = { .length = 8 };
	struct ibv_send_wr send = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad;
	struct rdma_cm_id *wrong = typed_id(IBV_QPT_RC, 0);
	uint64_t words[2] = { 77, 0 };
	struct ibv_mr *from, *to;

	assert_int_equal(rdma_listen(link.listener, 0), 0);
	assert_int_equal(rdma_connect(wrong, fresh_param()), 0);
	expect_cm(wrong, REJECTED);
	end_id(wrong);

	from = add_qp(link.client, &words[0], 8);
	assert_int_equal(rdma_connect(link.client, NULL), 0);
	link.server = expect_cm(link.listener, CONNECT_REQUEST).event.id;
	to = add_qp(link.server, &words[1], 8);
	if (is_xrc) {
		assert_int_equal(rdma_create_srq(link.server, NULL, &srq), 0);
		assert_int_equal(ibv_get_srq_num(link.server->srq, &send.qp_type.xrc.remote_srqn),
				 0);
	}
	assert_int_equal(rdma_post_recv(link.server, NULL, &words[1], 8, to), 0);
	assert_int_equal(rdma_accept(link.server, NULL), 0);
	expect_cm(link.client, ESTABLISHED);
	sge.addr = (uintptr_t)words;
	sge.lkey = from->lkey;
	assert_int_equal(ibv_post_send(link.client->qp, &send, &bad), 0);
	assert_int_equal(wait_cq(link.server->recv_cq).status, IBV_WC_SUCCESS);
	assert_int_equal(words[1], 77);

	ibv_dereg_mr(from);
	ibv_dereg_mr(to);
	rdma_destroy_qp(link.client);
	if (is_xrc)
		rdma_destroy_srq(link.server);
	rdma_destroy_qp(link.server);
	close_link(&link);
}

static struct rdma_ud_param join(struct rdma_cm_id *id, struct sockaddr *group)
{
	struct seen seen;

	assert_int_equal(rdma_join_multicast(id, group, id), 0);
	seen = expect_cm(id, MULTICAST_JOIN);
	assert_ptr_equal(seen.event.param.ud.private_data, id);
	assert_int_equal(seen.event.param.ud.qp_num, 0xffffff);
	assert_int_equal(seen.event.param.ud.qkey, RDMA_UDP_QKEY);
	assert_true(seen.event.param.ud.ah_attr.is_global);
	assert_in_range(seen.event.param.ud.ah_attr.dlid, 0xc000, 0xfffe);
	return seen.event.param.ud;
}

static void members_of_a_group_share_its_gid_and_lid(void **state)
{
	static const uint8_t mgid[16] = {
		0xff, 0x12, 0x40, 0x01, 0xff, 0xff, [12] = 0x0f, 1, 2, 3
	};
	struct rdma_cm_id *a = new_id(RDMA_PS_UDP), *b = new_id(RDMA_PS_UDP);
	struct sockaddr_in6 by_gid = { .sin6_family = AF_INET6 };
	struct rdma_ud_param first, second;

	assert_fails(rdma_join_multicast(a, ip("239.1.2.3", 0), NULL), EINVAL);
	assert_int_equal(rdma_bind_addr(a, ip("127.0.0.1", 0)), 0);
	assert_int_equal(rdma_resolve_addr(b, NULL, ip("239.1.2.3", 0), 2000), 0);
	expect_cm(b, ADDR_RESOLVED);
	first = join(a, ip("239.1.2.3", 0));
	assert_memory_equal(first.ah_attr.grh.dgid.raw, mgid, sizeof(mgid));
	assert_int_equal(join(b, ip("239.1.2.3", 0)).ah_attr.dlid, first.ah_attr.dlid);
	assert_int_not_equal(join(b, ip("ff02::1:3", 0)).ah_attr.dlid, first.ah_attr.dlid);
	assert_int_equal(rdma_leave_multicast(a, ip("239.1.2.3", 0)), 0);

	/* A wildcard makes a new group, which others can join by its GID. */
	first = join(a, ip("0.0.0.0", 0));
	memcpy(&by_gid.sin6_addr, &first.ah_attr.grh.dgid, sizeof(by_gid.sin6_addr));
	second = join(b, (struct sockaddr *)&by_gid);
	assert_int_equal(second.ah_attr.dlid, first.ah_attr.dlid);
	end_id(a);
	end_id(b);
}

/* The second client's request is behind the first one's rejection, and so proves that to be here.
 */
static struct cm_link request_whose_client_has_left(void)
{
	struct cm_link link = prepare_link(RDMA_PS_TCP);
	struct rdma_cm_id *second;

	assert_int_equal(rdma_connect(link.client, fresh_param()), 0);
	link.server = expect_cm(link.listener, CONNECT_REQUEST).event.id;
	end_id(link.client);
	link.client = dial(ip("127.0.0.1", port_of(link.listener)));
	second = expect_cm(link.listener, CONNECT_REQUEST).event.id;
	assert_int_equal(rdma_destroy_id(second), 0);
	return link;
}

static void a_request_can_be_answered_after_its_client_has_left(void **state)
{
	struct cm_link link = request_whose_client_has_left();

	assert_int_equal(rdma_accept(link.server, fresh_param()), 0);
	assert_ptr_equal(expect_cm(link.server, REJECTED).event.id, link.server);
	close_link(&link);
	link = request_whose_client_has_left();
	assert_int_equal(rdma_reject(link.server, NULL, 0), 0);
	assert_no_event(link.server);
	close_link(&link);
}

static const struct CMUnitTest cases[] = {
	CASE(parameters_and_private_data_reach_the_other_side),
	CASE(too_much_private_data_is_refused),
	CASE(a_rejection_carries_its_reason_and_data),
	CASE(a_port_without_a_listener_rejects),
	CASE(a_client_that_gives_up_rejects_the_accepted_request),
	CASE(a_request_can_be_answered_after_its_client_has_left),
	CASE(a_disconnect_is_complete_when_both_have_called),
	CASE(crossing_disconnects_give_each_side_one_event),
	CASE(a_server_may_disconnect_before_it_hears_established),
	CASE(destroying_an_id_disconnects_its_peer),
	CASE(notify_stands_in_for_the_confirmation),
	CASE(a_full_backlog_holds_requests_in_order),
	CASE(a_listener_that_ends_rejects_what_it_has_not_taken),
	CASE(a_server_that_listens_again_is_given_a_moment),
	CASE(a_server_may_tell_its_port_before_it_listens),
	CASE(requests_that_wait_for_a_listener_keep_their_order),
	CASE(the_next_listener_may_be_in_another_port_space),
	CASE(options_and_parameters_shape_the_qp),
	CASE(a_datagram_service_is_resolved_or_refused),
	CASE_ON(the_ib_port_space_connects_other_qp_types, UC),
	CASE_ON(the_ib_port_space_connects_other_qp_types, XRC_SEND),
	CASE(members_of_a_group_share_its_gid_and_lid),
};

int main(int argc, char **argv)
{
	return RUN_CASES(cases, argc, argv);
}
