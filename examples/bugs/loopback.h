/* What the examples share: two connected RC QPs in one process. There is no bug in here. */
#pragma once

#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

#define QUEUE_DEPTH 16

struct loopback {
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq; /* For all four queues. */
	struct ibv_qp *client, *server;
	uint16_t lid;
};

static inline void must(int is_true, const char *what)
{
	if (!is_true) {
		perror(what);
		exit(EXIT_FAILURE);
	}
}

static inline struct ibv_qp *create_qp(const struct loopback *loop)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = loop->cq,
		.recv_cq = loop->cq,
		.cap = { QUEUE_DEPTH, QUEUE_DEPTH, 1, 1, 0 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};
	struct ibv_qp *qp = ibv_create_qp(loop->pd, &attr);

	must(qp != NULL, "ibv_create_qp");
	return qp;
}

static inline void connect_qp(const struct loopback *loop, struct ibv_qp *qp, uint32_t sq_psn,
			      uint32_t rq_psn)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.ah_attr = { .dlid = loop->lid, .port_num = 1 },
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = (qp == loop->client ? loop->server : loop->client)->qp_num,
		.rq_psn = rq_psn,
		.sq_psn = sq_psn,
		.min_rnr_timer = 12,
		.timeout = 10,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		must(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]),
		     "ibv_modify_qp");
}

static inline struct loopback open_unconnected(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
	struct ibv_port_attr port = { 0 };
	struct loopback loop;

	must(context && !ibv_query_port(context, 1, &port), "opening an RDMA device");
	ibv_free_device_list(devices);
	loop.lid = port.lid;
	loop.pd = ibv_alloc_pd(context);
	loop.channel = ibv_create_comp_channel(context);
	loop.cq = ibv_create_cq(context, 4 * QUEUE_DEPTH, NULL, loop.channel, 0);
	must(loop.pd && loop.channel && loop.cq, "creating a PD and a CQ");
	loop.client = create_qp(&loop);
	loop.server = create_qp(&loop);
	return loop;
}

static inline struct loopback open_loopback(void)
{
	struct loopback loop = open_unconnected();

	connect_qp(&loop, loop.client, 0, 0);
	connect_qp(&loop, loop.server, 0, 0);
	return loop;
}

static inline struct ibv_mr *register_memory(const struct loopback *loop, void *memory, size_t size)
{
	struct ibv_mr *mr = ibv_reg_mr(loop->pd, memory, size,
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

	must(mr != NULL, "ibv_reg_mr");
	return mr;
}

/* Has the client write all of @from to the start of @to. */
static inline void post_write(const struct loopback *loop, const struct ibv_mr *from,
			      const struct ibv_mr *to)
{
	struct ibv_sge sge = { (uintptr_t)from->addr, (uint32_t)from->length, from->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { (uintptr_t)to->addr, to->rkey },
	};

	must(!ibv_post_send(loop->client, &wr, &bad), "ibv_post_send");
}

/* Prints all that hardware would have said. */
static inline void await_completion(const struct loopback *loop)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(loop->cq, 1, &wc)))
		;
	must(count == 1, "ibv_poll_cq");
	printf("completion: %s\n", ibv_wc_status_str(wc.status));
}
