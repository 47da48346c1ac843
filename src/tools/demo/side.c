#include "tools/demo/side.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/shm.h"

#define PORT 1
#define PATIENCE_S 30
#define POLLS_BETWEEN_CHECKS 4096
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

static void check(int error, const char *verb)
{
	if (error)
		die("%s failed: %s; VERBENA_LOG=1 shows why", verb, strerror(error));
}

static void *created(void *object, const char *verb)
{
	if (!object)
		die("%s failed: %s; VERBENA_LOG=1 shows why", verb, strerror(errno));
	return object;
}

void side_swap(struct side *side, void *data, size_t size)
{
	if (send(side->socket, data, size, MSG_NOSIGNAL) != (ssize_t)size ||
	    recv(side->socket, data, size, MSG_WAITALL) != (ssize_t)size)
		die("the other process has gone");
}

void side_meet(struct side *side)
{
	side_swap(side, &(char){ 0 }, 1);
}

static struct ibv_context *open_first_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;

	if (!devices || !devices[0])
		die("the program sees no RDMA device");
	context = created(ibv_open_device(devices[0]), "ibv_open_device");
	ibv_free_device_list(devices);
	return context;
}

static void create_queues(struct side *side)
{
	struct ibv_qp_init_attr queues = {
		.qp_type = IBV_QPT_RC,
		.cap = { QUEUE_DEPTH, QUEUE_DEPTH, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_all = 1,
	};

	queues.send_cq = side->send_cq =
		created(ibv_create_cq(side->context, QUEUE_DEPTH, NULL, NULL, 0), "ibv_create_cq");
	queues.recv_cq = side->recv_cq =
		created(ibv_create_cq(side->context, QUEUE_DEPTH, NULL, NULL, 0), "ibv_create_cq");
	side->qp = created(ibv_create_qp(side->pd, &queues), "ibv_create_qp");
}

static void bring_to_rts(struct side *side, enum ibv_mtu mtu)
{
	static const struct {
		enum ibv_qp_state state;
		int mask;
	} steps[] = {
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS },
		{ IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER },
		{ IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC },
	};
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qp_access_flags = REMOTE_ACCESS,
		.ah_attr = { .dlid = (uint16_t)side->peer.lid, .port_num = PORT },
		.path_mtu = mtu,
		.dest_qp_num = side->peer.qpn,
		.max_dest_rd_atomic = QUEUE_DEPTH,
		.max_rd_atomic = QUEUE_DEPTH,
		.min_rnr_timer = 1,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		attr.qp_state = steps[i].state;
		check(ibv_modify_qp(side->qp, &attr, IBV_QP_STATE | steps[i].mask),
		      "ibv_modify_qp");
	}
}

void side_connect(struct side *side, size_t buffer_size)
{
	struct ibv_port_attr port;

	side->buffer = created(pages_alloc(buffer_size), "mmap");
	side->context = open_first_device();
	check(ibv_query_port(side->context, PORT, &port), "ibv_query_port");
	side->pd = created(ibv_alloc_pd(side->context), "ibv_alloc_pd");
	side->mr = created(ibv_reg_mr(side->pd, side->buffer, buffer_size,
				      IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS),
			   "ibv_reg_mr");
	create_queues(side);

	side->self.buffer = (uintptr_t)side->buffer;
	side->self.rkey = side->mr->rkey;
	side->self.qpn = side->qp->qp_num;
	side->self.lid = port.lid;
	memcpy(&side->peer, &side->self, sizeof(side->peer));
	side_swap(side, &side->peer, sizeof(side->peer));
	bring_to_rts(side, port.active_mtu);
	side_meet(side);
}

void side_close(struct side *side)
{
	size_t buffer_size = side->mr->length;

	side_meet(side);
	check(ibv_destroy_qp(side->qp), "ibv_destroy_qp");
	check(ibv_destroy_cq(side->recv_cq), "ibv_destroy_cq");
	check(ibv_destroy_cq(side->send_cq), "ibv_destroy_cq");
	check(ibv_dereg_mr(side->mr), "ibv_dereg_mr");
	check(ibv_dealloc_pd(side->pd), "ibv_dealloc_pd");
	check(ibv_close_device(side->context) ? errno : 0, "ibv_close_device");
	pages_free(side->buffer, buffer_size);
}

void side_post(struct side *side, enum ibv_wr_opcode opcode, size_t offset, uint32_t length)
{
	struct ibv_sge piece = { side->self.buffer + offset, length, side->mr->lkey };
	struct ibv_send_wr request = { .sg_list = &piece, .num_sge = 1, .opcode = opcode };
	struct ibv_send_wr *bad;

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		request.wr.atomic.remote_addr = side->peer.buffer + offset;
		request.wr.atomic.rkey = side->peer.rkey;
		request.wr.atomic.compare_add = 1;
	} else {
		request.wr.rdma.remote_addr = side->peer.buffer + offset;
		request.wr.rdma.rkey = side->peer.rkey;
	}
	check(ibv_post_send(side->qp, &request, &bad), "ibv_post_send");
}

void side_post_receive(struct side *side, size_t offset, uint32_t length)
{
	struct ibv_sge piece = { side->self.buffer + offset, length, side->mr->lkey };
	struct ibv_recv_wr request = { .sg_list = &piece, .num_sge = 1 };
	struct ibv_recv_wr *bad;

	check(ibv_post_recv(side->qp, &request, &bad), "ibv_post_recv");
}

/* @deadline_ns is 0 at the first call for each completion. */
static void check_waiting_is_worthwhile(const struct side *side, uint64_t *deadline_ns)
{
	if (poll(&(struct pollfd){ .fd = side->socket, .events = POLLRDHUP }, 1, 0) > 0)
		die("the other process has gone");
	if (!*deadline_ns)
		*deadline_ns = clock_now_ns() + PATIENCE_S * NS_PER_S;
	if (clock_now_ns() > *deadline_ns)
		die("no completion came within %d seconds", PATIENCE_S);
}

void side_wait(struct side *side, struct ibv_cq *cq)
{
	uint64_t deadline_ns = 0;
	struct ibv_wc completion;
	int count;

	for (uint64_t polls = 1; !(count = ibv_poll_cq(cq, 1, &completion)); polls++) {
		if (polls % POLLS_BETWEEN_CHECKS == 0)
			check_waiting_is_worthwhile(side, &deadline_ns);
	}
	if (count < 0)
		die("ibv_poll_cq failed");
	if (completion.status != IBV_WC_SUCCESS)
		die("a request failed: %s", ibv_wc_status_str(completion.status));
}
