/* A worker's rdma_cm side. It calls every other, sends, and then hangs up or holds the line. */
#include <fcntl.h>

#include "crowd.h"

#define FIRST_PORT 2000
#define MAX_CALLS 64

struct call {
	struct rdma_cm_id *id;
	struct identity peer;
	bool is_outgoing;
	bool is_sending;
	bool has_hung_up;
};

static struct identity self;
static struct rdma_event_channel *channel;
static struct call calls[MAX_CALLS];
static uint64_t random_state;

/* A successor has another port, so that it never answers for the dead. */
static uint16_t port_for(struct identity worker)
{
	return (uint16_t)(FIRST_PORT + (worker.life * WORKERS + worker.index) % 30000);
}

static struct call *add_call(struct rdma_cm_id *id, struct identity peer)
{
	struct call *call = calls;

	while (call->id)
		assert_ptr_not_equal(++call, calls + MAX_CALLS);
	*call = (struct call){ .id = id, .peer = peer };
	id->context = call;
	return call;
}

static void end_call(struct call *call)
{
	if (call->id->qp)
		rdma_destroy_qp(call->id);
	assert_int_equal(rdma_destroy_id(call->id), 0);
	call->id = NULL;
}

static int create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };

	return rdma_create_qp(id, NULL, &attr);
}

static void call_up(int index)
{
	const struct identity peer = { index, board->listening[index] };
	struct call *call;

	for (call = calls; call < calls + MAX_CALLS; call++) {
		if (call->id && call->is_outgoing && call->peer.index == index)
			return;
	}
	if (is_doomed(peer))
		return;
	call = add_call(new_id_on(channel, RDMA_PS_TCP), peer);
	call->is_outgoing = true;
	assert_int_equal(rdma_resolve_addr(call->id, NULL, ip("127.0.0.1", port_for(peer)), 2000),
			 0);
}

static void connect_call(struct call *call)
{
	struct rdma_conn_param param = { .private_data = &self,
					 .private_data_len = sizeof(self),
					 .retry_count = 7 };

	assert_int_equal(create_qp(call->id), 0);
	assert_int_equal(rdma_connect(call->id, &param), 0);
}

/* Only a death excuses a failure. */
static void fail_call(struct call *call)
{
	assert_true(is_doomed(call->peer));
	note_news_of(call->peer.index);
	end_call(call);
}

static void accept_call(struct call *call)
{
	if (create_qp(call->id) || rdma_accept(call->id, NULL))
		fail_call(call);
}

static void start_sending(struct call *call)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED };
	struct ibv_send_wr *refused;

	assert_int_equal(ibv_post_send(call->id->qp, &wr, &refused), 0);
	call->is_sending = true;
}

static void finish_sending(struct call *call)
{
	uint64_t pair = pair_of(self.index, call->peer.index);
	struct ibv_wc wc;

	if (ibv_poll_cq(call->id->send_cq, 1, &wc) != 1)
		return;
	call->is_sending = false;
	if (is_doomed(call->peer) || is_doomed(self))
		return;
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	board->notices[self.index][call->peer.index].called = pair;
	call->has_hung_up = random_next(&random_state) % 4;
	if (call->has_hung_up && rdma_disconnect(call->id))
		fail_call(call);
}

static void handle(struct call *call, enum rdma_cm_event_type event)
{
	if (event == RDMA_CM_EVENT_ADDR_RESOLVED)
		assert_int_equal(rdma_resolve_route(call->id, 2000), 0);
	else if (event == RDMA_CM_EVENT_ROUTE_RESOLVED)
		connect_call(call);
	else if (event == RDMA_CM_EVENT_CONNECT_REQUEST)
		accept_call(call);
	else if (event == RDMA_CM_EVENT_ESTABLISHED && call->is_outgoing)
		start_sending(call);
	else if (event == RDMA_CM_EVENT_DISCONNECTED && (call->has_hung_up || !call->is_outgoing))
		end_call(call);
	else if (event != RDMA_CM_EVENT_ESTABLISHED)
		fail_call(call);
}

static void take_event(void)
{
	struct rdma_cm_event *event;
	enum rdma_cm_event_type type;
	struct identity caller;
	struct call *call;

	if (rdma_get_cm_event(channel, &event)) {
		assert_int_equal(errno, EAGAIN);
		return;
	}
	type = event->event;
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		memcpy(&caller, event->param.conn.private_data, sizeof(caller));
		add_call(event->id, caller);
	}
	call = event->id->context;
	assert_int_equal(rdma_ack_cm_event(event), 0);
	handle(call, type);
}

static void tend_calls(void)
{
	uint32_t dead_calls = 0;

	for (struct call *call = calls; call < calls + MAX_CALLS; call++) {
		if (call->id && call->is_sending)
			finish_sending(call);
		dead_calls += call->id && is_doomed(call->peer);
	}
	board->dead_calls[self.index] = dead_calls;
	for (int peer = 0; peer < WORKERS; peer++) {
		if (peer != self.index)
			call_up(peer);
	}
}

void *work_with_rdma_cm(void *identity)
{
	self = *(struct identity *)identity;
	random_state = harness_options.seed + port_for(self);
	channel = listen_at(RDMA_PS_TCP, ip("0.0.0.0", port_for(self)), MAX_CALLS)->channel;
	/* A request that is withdrawn takes its event with it. */
	assert_return_code(fcntl(channel->fd, F_SETFL, O_NONBLOCK), errno);
	board->listening[self.index] = self.life;
	for (;;) {
		tend_calls();
		if (readable_within(channel->fd, 2))
			take_event();
	}
}
