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
	struct ibv_send_wr wr = build_send(e, &p->request, &sge), *bad = NULL;

	if (p->request.sg_list) {
		wr.sg_list = p->pieces;
		wr.num_sge = p->request.num_sge;
	}
	p->result = ibv_post_send(e->qp, &wr, &bad);
	if (p->result)
		assert_ptr_equal(bad, &wr);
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
	uint64_t deadline = patience_deadline();
	struct ibv_wc wc = { 0 };
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		keep_waiting(deadline);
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

struct ibv_wc expect_completion(struct endpoint *e, bool receive, uint64_t id,
				enum ibv_wc_status status, const char *file, int line)
{
	struct ibv_wc wc = { 0 };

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
