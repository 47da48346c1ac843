/* Under a profile with `transport = iWARP`. */
#include <rdma/rdma_verbs.h>

#include "../connections/rdma.h"

struct connection {
	struct cm_link link;
	struct ibv_mr *client_mr, *server_mr; /* Neither has remote access. */
};

static char client_memory[64], server_memory[64];

static struct connection connect_with_qps(void)
{
	struct rdma_conn_param param = { .responder_resources = 1,
					 .initiator_depth = 1,
					 .retry_count = 7,
					 .rnr_retry_count = 7 };
	struct connection made = { .link.listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", 0), 0) };
	struct cm_link *link = &made.link;

	link->client = route_to(new_id(RDMA_PS_TCP), ip("127.0.0.1", port_of(link->listener)));
	made.client_mr = add_qp(link->client, client_memory, sizeof(client_memory));
	assert_int_equal(rdma_connect(link->client, &param), 0);
	link->server = expect_cm(link->listener, CONNECT_REQUEST).event.id;
	made.server_mr = add_qp(link->server, server_memory, sizeof(server_memory));
	assert_int_equal(rdma_accept(link->server, &param), 0);
	expect_cm(link->client, ESTABLISHED);
	expect_cm(link->server, ESTABLISHED);
	return made;
}

static void the_device_says_what_it_is(void **state)
{
	struct endpoint *a = open_local();
	struct ibv_qp_init_attr datagrams = qp_init_attributes(a);

	assert_int_equal(a->context->device->transport_type, IBV_TRANSPORT_IWARP);
	assert_int_equal(a->context->device->node_type, IBV_NODE_RNIC);
	assert_int_equal(query_device(a->context).max_sge_rd, 1);
	datagrams.qp_type = IBV_QPT_UD;
	assert_refused(ibv_create_qp(a->pd, &datagrams), EOPNOTSUPP);
}

static void a_qp_cannot_be_connected_by_hand(void **state)
{
	struct endpoint *a = open_local();

	introduce(a, a);
	advance_qp(a, IBV_QPS_INIT);
	assert_int_equal(
		modify_qp(a, qp_attributes(a, IBV_QPS_RTR), required_mask(IBV_QPT_RC, IBV_QPS_RTR)),
		EINVAL);
}

static enum ibv_wc_status read_into(struct rdma_cm_id *id, struct ibv_mr *sink,
				    const struct ibv_mr *source)
{
	assert_int_equal(rdma_post_read(id, NULL, sink->addr, 8, sink, IBV_SEND_SIGNALED,
					(uintptr_t)source->addr, source->rkey),
			 0);
	return wait_cq(id->send_cq).status;
}

static void the_sink_of_a_read_needs_remote_write(void **state)
{
	struct connection made = connect_with_qps();
	struct ibv_mr *source = rdma_reg_read(made.link.server, server_memory, 8);
	struct ibv_mr *sink = rdma_reg_write(made.link.client, client_memory, 8);

	pattern_fill(server_memory, 8, 1);
	assert_int_equal(read_into(made.link.client, sink, source), IBV_WC_SUCCESS);
	assert_pattern(client_memory, 8, 1);
	assert_int_equal(read_into(made.link.client, made.client_mr, source), IBV_WC_LOC_PROT_ERR);
}

static void a_send_needs_a_receive_at_once(void **state)
{
	struct connection made = connect_with_qps();
	struct ibv_send_wr with_immediate = { .opcode = IBV_WR_SEND_WITH_IMM }, *bad;

	assert_int_equal(ibv_post_send(made.link.client->qp, &with_immediate, &bad), EINVAL);
	assert_int_equal(rdma_post_send(made.link.client, NULL, client_memory, 8, made.client_mr,
					IBV_SEND_SIGNALED),
			 0);
	assert_int_equal(wait_cq(made.link.client->send_cq).status, IBV_WC_RNR_RETRY_EXC_ERR);
}

static void disconnecting_flushes(void **state)
{
	struct connection made = connect_with_qps();

	assert_int_equal(rdma_post_recv(made.link.client, NULL, client_memory, 8, made.client_mr),
			 0);
	assert_int_equal(rdma_disconnect(made.link.client), 0);
	assert_int_equal(wait_cq(made.link.client->recv_cq).status, IBV_WC_WR_FLUSH_ERR);
	expect_cm(made.link.server, DISCONNECTED);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(the_device_says_what_it_is),
		CASE(a_qp_cannot_be_connected_by_hand),
		CASE(the_sink_of_a_read_needs_remote_write),
		CASE(a_send_needs_a_receive_at_once),
		CASE(disconnecting_flushes),
	};

	return RUN_CASES(cases, argc, argv);
}
