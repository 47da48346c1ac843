#include "harness.h"

/* A request that holds its own gather list, so that it can be copied to a child. */
struct posting {
	struct request request;
	struct ibv_sge pieces[MAX_PIECES];
	int result;
};

struct ibv_sge piece_of(const struct endpoint *e, size_t offset, size_t length)
{
	return (struct ibv_sge){ .addr = e->self.addr + offset, .length = length, .lkey = e->lkey };
}

static struct ibv_sge only_piece(const struct endpoint *e, const struct request *r)
{
	struct ibv_sge sge = piece_of(e, r->offset, r->length);

	if (r->lkey)
		sge.lkey = r->lkey;
	return sge;
}

struct ibv_send_wr build_send(const struct endpoint *e, const struct request *r,
			      struct ibv_sge *sge)
{
	uint64_t remote_addr = e->remote.addr + r->remote_offset;
	uint32_t rkey = r->rkey ? r->rkey : e->remote.rkey;
	struct ibv_send_wr wr = {
		.wr_id = r->id,
		.sg_list = sge,
		.num_sge = r->length != 0,
		.opcode = r->opcode,
		.send_flags = r->flags | (r->unsignaled ? 0 : IBV_SEND_SIGNALED),
		.imm_data = r->imm,
		.qp_type.xrc.remote_srqn = e->remote.srqn,
	};

	*sge = only_piece(e, r);
	if (e->config.type == IBV_QPT_UD) {
		wr.wr.ud.ah = e->ah;
		wr.wr.ud.remote_qpn = e->remote.qpn;
		wr.wr.ud.remote_qkey = r->qkey ? r->qkey : QKEY;
	} else if (r->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
		   r->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = remote_addr;
		wr.wr.atomic.rkey = rkey;
		wr.wr.atomic.compare_add = r->compare_add;
		wr.wr.atomic.swap = r->swap;
	} else {
		wr.wr.rdma.remote_addr = remote_addr;
		wr.wr.rdma.rkey = rkey;
	}
	return wr;
}

static void do_send(struct endpoint *e, void *argument)
{
	struct posting *p = argument;
	struct ibv_sge sge;
	struct ibv_send_wr wr = build_send(e, &p->request, &sge);

	if (p->request.sg_list) {
		wr.sg_list = p->pieces;
		wr.num_sge = p->request.num_sge;
	}
	p->result = post_work(e, &wr);
}

static void do_recv(struct endpoint *e, void *argument)
{
	struct posting *p = argument;
	struct ibv_sge sge = only_piece(e, &p->request);
	struct ibv_recv_wr wr = { .wr_id = p->request.id,
				  .sg_list = &sge,
				  .num_sge = sge.length != 0 };
	struct ibv_recv_wr *bad = NULL;

	if (p->request.sg_list) {
		wr.sg_list = p->pieces;
		wr.num_sge = p->request.num_sge;
	}
	p->result = e->srq ? ibv_post_srq_recv(e->srq, &wr, &bad) : ibv_post_recv(e->qp, &wr, &bad);
	if (p->result)
		assert_ptr_equal(bad, &wr);
}

static int post(struct endpoint *e, const struct request *request, endpoint_function *function)
{
	struct posting p = { .request = *request };

	assert_in_range(request->num_sge, 0, MAX_PIECES);
	if (request->sg_list)
		memcpy(p.pieces, request->sg_list, request->num_sge * sizeof(p.pieces[0]));
	run_in(e, function, &p, sizeof(p));
	return p.result;
}

int send_request(struct endpoint *e, const struct request *request)
{
	return post(e, request, do_send);
}

int recv_request(struct endpoint *e, const struct request *request)
{
	return post(e, request, do_recv);
}

struct ibv_wc wait_cq(struct ibv_cq *cq)
{
	struct ibv_wc wc = { 0 };
	int count;

	wait_until(count = ibv_poll_cq(cq, 1, &wc));
	assert_int_equal(count, 1);
	return wc;
}

static void wait_send(struct endpoint *e, void *wc)
{
	*(struct ibv_wc *)wc = wait_cq(e->send_cq);
}

static void wait_recv(struct endpoint *e, void *wc)
{
	*(struct ibv_wc *)wc = wait_cq(e->recv_cq);
}

void needs_delivery_on(enum ibv_qp_type type)
{
	if (type == IBV_QPT_UC || type == IBV_QPT_UD)
		skip_under_loss(UNRELIABLE);
}

struct ibv_wc expect_completion(struct endpoint *e, bool receive, uint64_t id,
				enum ibv_wc_status status, const char *file, int line)
{
	struct ibv_wc wc = { 0 };

	if (receive && status != IBV_WC_WR_FLUSH_ERR && gettid() == harness_options.test_pid)
		needs_delivery_on(e->config.type);
	run_in(e, receive ? wait_recv : wait_send, &wc, sizeof(wc));
	_assert_string_equal(ibv_wc_status_str(wc.status), ibv_wc_status_str(status), file, line);
	_assert_int_equal(wc.wr_id, id, file, line);
	_assert_int_equal(wc.qp_num, e->self.qpn, file, line);
	return wc;
}

static void take_event(struct endpoint *e, void *event)
{
	assert_true(readable_within(e->context->async_fd, PATIENCE_MS));
	assert_int_equal(ibv_get_async_event(e->context, event), 0);
	ibv_ack_async_event(event);
}

struct ibv_async_event wait_event(struct endpoint *e)
{
	struct ibv_async_event event = { 0 };

	run_in(e, take_event, &event, sizeof(event));
	return event;
}

static void watch(struct endpoint *e, void *argument)
{
	bool *quiet = argument;
	struct ibv_wc wc = { 0 };

	if (readable_within(e->context->async_fd, QUIET_MS))
		fprintf(stderr, "event: %s\n", ibv_event_type_str(wait_event(e).event_type));
	else if (ibv_poll_cq(e->send_cq, 1, &wc) || ibv_poll_cq(e->recv_cq, 1, &wc))
		fprintf(stderr, "completion %llu: %s\n", (unsigned long long)wc.wr_id,
			ibv_wc_status_str(wc.status));
	else
		*quiet = true;
}

bool stays_quiet(struct endpoint *e)
{
	bool quiet = false;

	run_in(e, watch, &quiet, sizeof(quiet));
	return quiet;
}

void assert_delivers(struct endpoint *from, struct endpoint *to)
{
	const size_t length = 200, total = payload_offset(to) + length;
	uint64_t seed = clock_now_ns();

	pattern_fill(from->buf, length, seed);
	post_recv(to, .id = seed, .length = total);
	complete_send(from, IBV_WR_SEND, .length = length);
	assert_int_equal(expect_recv(to, seed, IBV_WC_SUCCESS).byte_len, total);
	assert_pattern(to->buf + payload_offset(to), length, seed);
}

struct endpoint *warm_up(struct endpoint *a)
{
	post_recv(a->other, .length = payload_offset(a));
	complete_send(a, IBV_WR_SEND);
	expect_recv(a->other, 0, IBV_WC_SUCCESS);
	sleep_ms(5);
	return a;
}

void arm_cq(struct ibv_cq *cq, bool solicited_only)
{
	assert_int_equal(ibv_req_notify_cq(cq, solicited_only), 0);
}

struct ibv_cq *take_cq_event(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq = NULL;
	void *context = &cq;

	assert_return_code(ibv_get_cq_event(channel, &cq, &context), errno);
	assert_ptr_equal(context, cq->cq_context);
	ibv_ack_cq_events(cq, 1);
	return cq;
}

struct ibv_wc sleep_on_cq(struct ibv_cq *cq)
{
	struct ibv_wc wc = { 0 };
	int count;

	for (bool armed = false; !(count = ibv_poll_cq(cq, 1, &wc)); armed = !armed) {
		if (armed)
			take_cq_event(cq->channel);
		else
			arm_cq(cq, false);
	}
	assert_int_equal(count, 1);
	return wc;
}

void repeat_until_refused(struct endpoint *e, void *request)
{
	do
		assert_int_equal(send_request(e, request), 0);
	while (wait_cq(e->send_cq).status == IBV_WC_SUCCESS);
}

void assert_retries_run_out(struct endpoint *a, enum ibv_wr_opcode opcode)
{
	uint64_t start_ns = clock_now_ns();

	pattern_fill(a->buf, 8, 1);
	post_recv(a, .id = 3);
	post_send(a, opcode, .id = 1, .length = 8, .compare_add = 1, .unsignaled = true);
	post_send(a, IBV_WR_SEND, .id = 2);
	expect_send(a, 1, IBV_WC_RETRY_EXC_ERR);
	assert_in_range(clock_now_ns() - start_ns, retry_time_ns(a), UINT64_MAX);
	expect_send(a, 2, IBV_WC_WR_FLUSH_ERR);
	expect_recv(a, 3, IBV_WC_WR_FLUSH_ERR);
	assert_state(a, IBV_QPS_ERR);
	assert_pattern(a->buf, 8, 1);
	assert_zeros(a->other->buf, 8);
}
