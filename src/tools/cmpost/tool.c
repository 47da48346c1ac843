/* What both sides do alike: the device, the queues and the event loop. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

#include "tools/cmpost/cmpost.h"

#define BATCH 64
#define RNR_TIMER 12 /* 0.64 ms */

void die_of_event(const struct ib_cm_event *event)
{
	switch (event->event) {
	case IB_CM_REQ_ERROR:
	case IB_CM_REP_ERROR:
	case IB_CM_DREQ_ERROR:
		die("the other side did not answer a CM message");
	case IB_CM_DREQ_RECEIVED:
		die("the other side disconnected before all messages had arrived");
	case IB_CM_REJ_RECEIVED:
		die("the other side rejected a connection, with reason %d",
		    event->param.rej_rcvd.reason);
	default:
		die("CM event %d came unexpectedly", event->event);
	}
}

static struct ibv_cq *create_cq(struct tool *tool)
{
	return must_get(ibv_create_cq(tool->context, (int)tool->total, NULL, tool->channel, 0),
			"ibv_create_cq");
}

void tool_open(struct tool *tool)
{
	struct ibv_device **devices = must_get(ibv_get_device_list(NULL), "ibv_get_device_list");

	if (!devices[0])
		die("there is no RDMA device");
	tool->context = must_get(ibv_open_device(devices[0]), "ibv_open_device");
	ibv_free_device_list(devices);
	tool->cm = must_get(ib_cm_open_device(tool->context), "ib_cm_open_device");
	tool->pd = must_get(ibv_alloc_pd(tool->context), "ibv_alloc_pd");
	tool->channel = must_get(ibv_create_comp_channel(tool->context), "ibv_create_comp_channel");
	tool->send_cq = create_cq(tool);
	tool->receive_cq = create_cq(tool);
	tool->connections = must_get(calloc(tool->total, sizeof(*tool->connections)), "calloc");
	must(fcntl(tool->cm->fd, F_SETFL, O_NONBLOCK), "fcntl");
	must(fcntl(tool->channel->fd, F_SETFL, O_NONBLOCK), "fcntl");
}

void tool_make_buffers(struct tool *tool, uint32_t size)
{
	size_t length = (size_t)tool->total * 2 * size + 1;
	void *memory = malloc(length);

	if (!memory)
		die("no memory for two buffers of %u bytes on each of %u connections", size,
		    tool->total);
	tool->size = size;
	tool->mr = must_get(ibv_reg_mr(tool->pd, memory, length, IBV_ACCESS_LOCAL_WRITE),
			    "ibv_reg_mr");
}

void tool_close(struct tool *tool)
{
	void *memory = tool->mr->addr;

	for (uint32_t i = 0; i < tool->total; i++) {
		must(ibv_destroy_qp(tool->connections[i].qp), "ibv_destroy_qp");
		must(ib_cm_destroy_id(tool->connections[i].id), "ib_cm_destroy_id");
	}
	must(ibv_dereg_mr(tool->mr), "ibv_dereg_mr");
	must(ibv_destroy_cq(tool->receive_cq), "ibv_destroy_cq");
	must(ibv_destroy_cq(tool->send_cq), "ibv_destroy_cq");
	must(ibv_destroy_comp_channel(tool->channel), "ibv_destroy_comp_channel");
	must(ibv_dealloc_pd(tool->pd), "ibv_dealloc_pd");
	ib_cm_close_device(tool->cm);
	must(ibv_close_device(tool->context), "ibv_close_device");
	free(memory);
	free(tool->connections);
}

static bool poll_cq(struct tool *tool, struct ibv_cq *cq)
{
	bool is_receive = cq == tool->receive_cq;
	struct ibv_wc completions[BATCH];
	int count = ibv_poll_cq(cq, BATCH, completions);

	if (count < 0)
		die("ibv_poll_cq failed");
	for (const struct ibv_wc *wc = completions; wc < completions + count; wc++) {
		struct connection *connection = &tool->connections[wc->wr_id];

		if (wc->status != IBV_WC_SUCCESS)
			die("a %s on connection %u failed: %s", is_receive ? "receive" : "send",
			    (uint32_t)wc->wr_id, ibv_wc_status_str(wc->status));
		if (is_receive) {
			connection->received++;
			connection->last_length = wc->byte_len;
		} else {
			connection->sent++;
		}
		tool->role->on_completion(tool, connection, is_receive);
	}
	return count;
}

static bool poll_completions(struct tool *tool)
{
	bool sent = poll_cq(tool, tool->send_cq);

	return poll_cq(tool, tool->receive_cq) || sent;
}

static bool poll_events(struct tool *tool)
{
	struct ib_cm_event *event;
	int count;

	for (count = 0; count < BATCH; count++) {
		if (ib_cm_get_event(tool->cm, &event)) {
			must(errno == EAGAIN ? 0 : -1, "ib_cm_get_event");
			break;
		}
		if (event->event != IB_CM_MRA_RECEIVED && event->event != IB_CM_TIMEWAIT_EXIT)
			tool->role->on_event(tool, event);
		must(ib_cm_ack_event(event), "ib_cm_ack_event");
	}
	return count;
}

bool tool_poll(struct tool *tool)
{
	bool completed = poll_completions(tool);

	progress_show(tool);
	return poll_events(tool) || completed;
}

bool tool_turn(struct tool *tool, int timeout_ms)
{
	struct pollfd fds[] = { { tool->cm->fd, POLLIN, 0 }, { tool->channel->fd, POLLIN, 0 } };
	struct ibv_cq *cq;
	void *context;
	int ready;

	if (tool_poll(tool))
		return true;
	must(ibv_req_notify_cq(tool->send_cq, 0), "ibv_req_notify_cq");
	must(ibv_req_notify_cq(tool->receive_cq, 0), "ibv_req_notify_cq");
	if (poll_completions(tool))
		return true;
	ready = poll(fds, ARRAY_SIZE(fds), timeout_ms);
	while (fds[1].revents && !ibv_get_cq_event(tool->channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	return ready;
}

static uint64_t index_of(const struct tool *tool, const struct connection *connection)
{
	return (uint64_t)(connection - tool->connections);
}

uint8_t *connection_buffer(const struct tool *tool, const struct connection *connection,
			   uint32_t which)
{
	return (uint8_t *)tool->mr->addr +
	       (index_of(tool, connection) * 2 + which % 2) * tool->size;
}

void connection_create_qp(struct tool *tool, struct connection *connection)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = tool->send_cq,
		.recv_cq = tool->receive_cq,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = true,
	};

	connection->qp = must_get(ibv_create_qp(tool->pd, &attr), "ibv_create_qp");
}

void connection_move_qp(struct connection *connection, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;

	must(ib_cm_init_qp_attr(connection->id, &attr, &mask), "ib_cm_init_qp_attr");
	/* Each side names its own QP number as the starting PSN. */
	attr.rq_psn = connection->qp->qp_num;
	attr.min_rnr_timer = RNR_TIMER;
	must(ibv_modify_qp(connection->qp, &attr, mask), "ibv_modify_qp");
}

static struct ibv_sge sge_of(const struct tool *tool, const struct connection *connection,
			     uint32_t buffer, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)connection_buffer(tool, connection, buffer), length,
				 tool->mr->lkey };
}

void connection_receive(struct tool *tool, struct connection *connection, uint32_t buffer)
{
	struct ibv_sge sge = sge_of(tool, connection, buffer, tool->size);
	struct ibv_recv_wr *bad;
	struct ibv_recv_wr request = {
		.wr_id = index_of(tool, connection),
		.sg_list = &sge,
		.num_sge = sge.length > 0,
	};

	must(ibv_post_recv(connection->qp, &request, &bad), "ibv_post_recv");
}

void connection_send(struct tool *tool, struct connection *connection, uint32_t buffer,
		     uint32_t length)
{
	struct ibv_sge sge = sge_of(tool, connection, buffer, length);
	struct ibv_send_wr *bad;
	struct ibv_send_wr request = {
		.wr_id = index_of(tool, connection),
		.sg_list = &sge,
		.num_sge = length > 0,
		.opcode = IBV_WR_SEND,
	};

	connection->posted++;
	must(ibv_post_send(connection->qp, &request, &bad), "ibv_post_send");
}
