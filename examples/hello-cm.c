/*
 * Connects two queue pairs with libibat, libibcm and libibverbs, and sends one message.
 *
 *	eval "$(verbena env)"
 *	cc examples/hello-cm.c -o hello-cm -libcm -libverbs -libat
 *	./hello-cm &
 *	verbena wait --listen 1234 && ./hello-cm 127.0.0.1
 */
#include <arpa/inet.h>
#include <infiniband/at.h>
#include <infiniband/cm.h>
#include <stdio.h>
#include <stdlib.h>

#define SERVICE_ID 1234

#define CHECK(condition)                    \
	do {                                \
		if (!(condition)) {         \
			perror(#condition); \
			exit(EXIT_FAILURE); \
		}                           \
	} while (0)

static struct ib_cm_device *cm;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_sge sge;
static char buffer[64];

static void open_adapter(void)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;

	CHECK(devices && devices[0]);
	CHECK(context = ibv_open_device(devices[0]));
	CHECK(cm = ib_cm_open_device(context));
	CHECK(pd = ibv_alloc_pd(context));
	CHECK(mr = ibv_reg_mr(pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE));
	CHECK(cq = attr.send_cq = attr.recv_cq = ibv_create_cq(context, 2, NULL, NULL, 0));
	CHECK(qp = ibv_create_qp(pd, &attr));
	sge = (struct ibv_sge){ (uintptr_t)buffer, sizeof(buffer), mr->lkey };
	ibv_free_device_list(devices);
}

/* Returns the id that the event is about. */
static struct ib_cm_id *expect(enum ib_cm_event_type type)
{
	struct ib_cm_event *event;
	struct ib_cm_id *id;

	CHECK(!ib_cm_get_event(cm, &event));
	if (event->event != type) {
		fprintf(stderr, "got CM event %d, not %d\n", event->event, type);
		exit(EXIT_FAILURE);
	}
	id = event->cm_id;
	ib_cm_ack_event(event);
	return id;
}

/* The connection manager knows the attributes. Both sides start from PSN 0. */
static void connect_qp(struct ib_cm_id *id)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = { .qp_state = state };
		int mask;

		CHECK(!ib_cm_init_qp_attr(id, &attr, &mask));
		CHECK(!ibv_modify_qp(qp, &attr, mask));
	}
}

static void await_completion(void)
{
	struct ibv_wc completion;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &completion)))
		;
	CHECK(count == 1 && completion.status == IBV_WC_SUCCESS);
}

static void serve(void)
{
	struct ibv_recv_wr receive = { .sg_list = &sge, .num_sge = 1 }, *bad;
	struct ib_cm_id *id;

	CHECK(!ib_cm_create_id(cm, &id, NULL));
	CHECK(!ib_cm_listen(id, htobe64(SERVICE_ID), 0));
	id = expect(IB_CM_REQ_RECEIVED);
	connect_qp(id);
	CHECK(!ibv_post_recv(qp, &receive, &bad));
	CHECK(!ib_cm_send_rep(id, &(struct ib_cm_rep_param){ .qp_num = qp->qp_num }));
	expect(IB_CM_RTU_RECEIVED);

	await_completion();
	printf("received: %.*s\n", (int)sizeof(buffer), buffer);
	expect(IB_CM_DREQ_RECEIVED);
	CHECK(!ib_cm_send_drep(id, NULL, 0));
}

static void greet(const char *address)
{
	struct ibv_send_wr send = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad;
	struct ibv_sa_path_rec path;
	struct ib_cm_req_param request = {
		.primary_path = &path,
		.service_id = htobe64(SERVICE_ID),
		.qp_num = qp->qp_num,
		.qp_type = IBV_QPT_RC,
		.remote_cm_response_timeout = 20,
		.local_cm_response_timeout = 20,
		.max_cm_retries = 3,
		.retry_count = 7,
	};
	struct ib_at_ib_route route;
	struct ib_cm_id *id;

	CHECK(ib_at_route_by_ip(inet_addr(address), 0, 0, 0, &route, NULL, NULL) == 1);
	CHECK(ib_at_paths_by_route(&route, 0, &path, 1, NULL, NULL) == 1);
	CHECK(!ib_cm_create_id(cm, &id, NULL));
	CHECK(!ib_cm_send_req(id, &request));
	expect(IB_CM_REP_RECEIVED);
	connect_qp(id);
	CHECK(!ib_cm_send_rtu(id, NULL, 0));

	snprintf(buffer, sizeof(buffer), "hello from LID %u", be16toh(path.slid));
	send.send_flags = IBV_SEND_SIGNALED;
	CHECK(!ibv_post_send(qp, &send, &bad));
	await_completion();
	CHECK(!ib_cm_send_dreq(id, NULL, 0));
	expect(IB_CM_DREP_RECEIVED);
}

int main(int argc, char **argv)
{
	open_adapter();
	if (argc > 1)
		greet(argv[1]);
	else
		serve();
	return EXIT_SUCCESS;
}
