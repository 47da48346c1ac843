#include "errand.h"

#include <fcntl.h>
#include <rdma/rdma_verbs.h>

#define STALL_MS 20
#define MESSAGE_SIZE 1000
#define GROUP_LID 0xc001

static const union ibv_gid group = { .raw = { 0xff, 0x12 } };

static struct {
	struct ibv_device **devices;
	struct endpoint own; /* Only for the harness's ways of connecting and posting. */
	struct endpoint *peer;
	struct ibv_mw *window;
	struct ibv_qp *datagram_qp;
	bool is_attached;
	struct rdma_event_channel *channel;
	struct rdma_cm_id *listener, *client, *server;
} made;

static struct endpoint *const own = &made.own;

/* For the calls that tell of a failure in errno. */
static int error_unless(bool has_succeeded)
{
	if (!has_succeeded)
		assert_int_not_equal(errno, 0);
	return has_succeeded ? 0 : errno;
}

#define MAKE(object, call) (errno = 0, error_unless(((object) = (call)) != NULL))
#define CALL(call) (errno = 0, error_unless((call) == 0))

static int open_context(void)
{
	int error = MAKE(made.devices, ibv_get_device_list(NULL));

	if (error)
		return error;
	assert_non_null(made.devices[0]);
	return MAKE(own->context, ibv_open_device(made.devices[0]));
}

static int register_memory(void)
{
	static uint8_t buffer[MESSAGE_SIZE];
	int error = MAKE(own->pd, ibv_alloc_pd(own->context));

	own->buf = buffer;
	if (!error)
		error = MAKE(own->mr, ibv_reg_mr(own->pd, buffer, sizeof(buffer), FULL_ACCESS));
	return error ? error : MAKE(made.window, ibv_alloc_mw(own->pd, IBV_MW_TYPE_1));
}

static int create_queues(void)
{
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 4, .max_sge = 1 } };
	int error = MAKE(own->channel, ibv_create_comp_channel(own->context));

	if (!error)
		error = MAKE(own->send_cq, ibv_create_cq(own->context, 8, NULL, own->channel, 0));
	own->recv_cq = own->send_cq;
	if (!error)
		error = ibv_resize_cq(own->send_cq, 100);
	return error ? error : MAKE(own->srq, ibv_create_srq(own->pd, &srq));
}

static int open_xrc_domain(void)
{
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};

	return MAKE(own->xrcd, ibv_open_xrcd(own->context, &attr));
}

static int create_qp(void)
{
	struct ibv_qp_init_attr attr;

	own->config = *CONFIG(.size = MESSAGE_SIZE, .srq = true);
	attr = qp_init_attributes(own);
	return MAKE(own->qp, ibv_create_qp(own->pd, &attr));
}

static int join_group(void)
{
	struct ibv_qp_init_attr attr = qp_init_attributes(own);
	struct ibv_ah_attr path = { .dlid = GROUP_LID, .port_num = PORT };
	int error = MAKE(own->ah, ibv_create_ah(own->pd, &path));

	attr.qp_type = IBV_QPT_UD;
	if (!error)
		error = MAKE(made.datagram_qp, ibv_create_qp(own->pd, &attr));
	if (!error)
		error = ibv_attach_mcast(made.datagram_qp, &group, GROUP_LID);
	made.is_attached = !error;
	return error;
}

static int find_peer(void)
{
	assert_int_equal(ibv_query_port(own->context, PORT, &own->port), 0);
	own->self = (struct address){ .lid = own->port.lid,
				      .qpn = own->qp->qp_num,
				      .addr = (uintptr_t)own->buf };
	own->lkey = own->mr->lkey;
	made.peer = open_peer(.size = MESSAGE_SIZE);
	introduce(own, made.peer);
	return 0;
}

static int connect_end(struct endpoint *e)
{
	int error = 0;

	for (enum ibv_qp_state state = IBV_QPS_INIT; !error && state <= IBV_QPS_RTS; state++)
		error = modify_qp(e, qp_attributes(e, state), required_mask(IBV_QPT_RC, state));
	return error;
}

/* It hears of the link from the agent, and takes it in the background. */
static int let_peer_connect(void)
{
	int error = connect_end(made.peer);

	sleep_ms(2);
	return error;
}

static int connect_qp(void)
{
	return connect_end(own);
}

static void await_completion(struct ibv_cq *cq)
{
	uint64_t stall_ns = clock_now_ns() + STALL_MS * NS_PER_MS;
	struct ibv_wc wc;

	while (ibv_poll_cq(cq, 1, &wc) != 1) {
		if (clock_now_ns() > stall_ns) {
			errand_stalls();
			wc = wait_cq(cq);
			break;
		}
	}
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
}

static int move_data(void)
{
	pattern_fill(own->buf, MESSAGE_SIZE, 1);
	post_send(own, IBV_WR_RDMA_WRITE, .length = MESSAGE_SIZE);
	await_completion(own->send_cq);
	assert_pattern(made.peer->buf, MESSAGE_SIZE, 1);
	return 0;
}

static int open_cm_channel(void)
{
	return MAKE(made.channel, rdma_create_event_channel());
}

static int start_cm_listener(void)
{
	int error = CALL(rdma_create_id(made.channel, &made.listener, NULL, RDMA_PS_TCP));

	if (!error)
		error = CALL(rdma_bind_addr(made.listener, ip("0.0.0.0", 0)));
	return error ? error : CALL(rdma_listen(made.listener, 1));
}

/* An event of failure gives its errno. If a call of its own has failed, librdmacm puts -1 there. */
static int await_event(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	int error;

	if (!readable_within(made.channel->fd, STALL_MS))
		errand_stalls();
	assert_true(readable_within(made.channel->fd, PATIENCE_MS));
	error = CALL(rdma_get_cm_event(made.channel, &event));
	if (error)
		return error;
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		made.server = event->id;
	if (event->event != type) {
		assert_true(event->status < 0);
		error = event->status == -1 ? errno : -event->status;
	}
	assert_int_equal(rdma_ack_cm_event(event), 0);
	return error;
}

static int resolve_cm_route(void)
{
	struct sockaddr *address = ip("127.0.0.1", port_of(made.listener));
	int error = CALL(rdma_create_id(made.channel, &made.client, NULL, RDMA_PS_TCP));

	if (!error)
		error = CALL(rdma_resolve_addr(made.client, NULL, address, 2000));
	if (!error)
		error = await_event(RDMA_CM_EVENT_ADDR_RESOLVED);
	if (!error)
		error = CALL(rdma_resolve_route(made.client, 2000));
	return error ? error : await_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

static int add_cm_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };

	return CALL(rdma_create_qp(id, NULL, &attr));
}

static int request_connection(void)
{
	int error = add_cm_qp(made.client);

	if (!error)
		error = CALL(rdma_connect(made.client, NULL));
	return error ? error : await_event(RDMA_CM_EVENT_CONNECT_REQUEST);
}

static int accept_connection(void)
{
	int error = add_cm_qp(made.server);

	if (!error)
		error = CALL(rdma_accept(made.server, NULL));
	if (!error)
		error = await_event(RDMA_CM_EVENT_ESTABLISHED);
	return error ? error : await_event(RDMA_CM_EVENT_ESTABLISHED);
}

static int use_connection(void)
{
	int error = CALL(rdma_post_writev(made.client, NULL, NULL, 0, IBV_SEND_SIGNALED, 0, 0));

	if (error)
		return error;
	await_completion(made.client->send_cq);
	error = CALL(rdma_disconnect(made.client));
	return error ? error : await_event(RDMA_CM_EVENT_DISCONNECTED);
}

#define STEP(function, ...)                      \
	{                                        \
#function, function, __VA_ARGS__ \
	}

const struct step errand_steps[] = {
	STEP(open_context, false),	STEP(register_memory, false),
	STEP(create_queues, false),	STEP(open_xrc_domain, false),
	STEP(create_qp, false),		STEP(join_group, false),
	STEP(find_peer, true),		STEP(let_peer_connect, false),
	STEP(connect_qp, false),	STEP(move_data, false),
	STEP(open_cm_channel, false),	STEP(start_cm_listener, false),
	STEP(resolve_cm_route, false),	STEP(request_connection, false),
	STEP(accept_connection, false), STEP(use_connection, false),
};

const size_t errand_step_count = ARRAY_SIZE(errand_steps);

#define DESTROY(verb, object) assert_int_equal((object) ? verb(object) : 0, 0)

static void destroy_id(struct rdma_cm_id *id)
{
	if (id && id->qp)
		rdma_destroy_qp(id);
	DESTROY(rdma_destroy_id, id);
}

void errand_undo(void)
{
	destroy_id(made.server);
	destroy_id(made.client);
	destroy_id(made.listener);
	if (made.channel)
		rdma_destroy_event_channel(made.channel);
	if (made.is_attached)
		assert_int_equal(ibv_detach_mcast(made.datagram_qp, &group, GROUP_LID), 0);
	DESTROY(ibv_destroy_qp, made.datagram_qp);
	DESTROY(ibv_destroy_qp, own->qp);
	DESTROY(ibv_destroy_ah, own->ah);
	DESTROY(ibv_close_xrcd, own->xrcd);
	DESTROY(ibv_destroy_srq, own->srq);
	DESTROY(ibv_destroy_cq, own->send_cq);
	DESTROY(ibv_destroy_comp_channel, own->channel);
	DESTROY(ibv_dealloc_mw, made.window);
	DESTROY(ibv_dereg_mr, own->mr);
	DESTROY(ibv_dealloc_pd, own->pd);
	DESTROY(ibv_close_device, own->context);
	if (made.devices)
		ibv_free_device_list(made.devices);
	memset(&made, 0, sizeof(made));
}
