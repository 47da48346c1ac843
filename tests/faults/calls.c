/*
 * Makes every call that --fault can fail. It prints the name of each that fails with EXDEV, in the
 * way that its manual page describes, and then makes it again, which must succeed.
 */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static char memory[4096];
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;

static bool was_injected(const char *name, int error)
{
	if (error && error != EXDEV) {
		fprintf(stderr, "%s has failed with %d\n", name, error);
		exit(1);
	}
	if (error)
		puts(name);
	return error;
}

/* @error is an expression of `result`, and of errno. */
#define CALL(error, name, ...)                               \
	__extension__({                                      \
		__typeof__(name(__VA_ARGS__)) result;        \
                                                             \
		do {                                         \
			errno = 0;                           \
			result = name(__VA_ARGS__);          \
		} while (was_injected(#name, (int)(error))); \
		result;                                      \
	})

#define FOR_OBJECT(...) CALL(result ? 0 : errno, __VA_ARGS__)
#define FOR_ERRNO(...) CALL(result, __VA_ARGS__)
#define FOR_MINUS_ONE(...) CALL(result == -1 ? errno : result < 0, __VA_ARGS__)
#define FOR_NEGATIVE(...) CALL(result < 0 ? -result : 0, __VA_ARGS__)
/* For a call that has nothing to return. */
#define FOR_EAGAIN(...) CALL(result == -1 && errno != EAGAIN ? errno : 0, __VA_ARGS__)

/* The installed libibverbs may be too old to have these. */
static void call_newer_verbs(void)
{
	int (*ibv_query_port_speed)(struct ibv_context *, uint32_t, uint64_t *) =
		dlsym(RTLD_DEFAULT, "ibv_query_port_speed");
	int (*ibv_query_gid_type)(struct ibv_context *, uint8_t, unsigned int, unsigned int *) =
		dlsym(RTLD_DEFAULT, "ibv_query_gid_type");
	void *(*ibv_alloc_buf)(struct ibv_pd *, size_t, void **) =
		dlsym(RTLD_DEFAULT, "ibv_alloc_buf");
	void (*ibv_free_buf)(void *) = dlsym(RTLD_DEFAULT, "ibv_free_buf");
	void *buffer;

	FOR_ERRNO(ibv_query_port_speed, context, 1, &(uint64_t){ 0 });
	FOR_MINUS_ONE(ibv_query_gid_type, context, 1, 0, &(unsigned int){ 0 });
	FOR_OBJECT(ibv_alloc_buf, pd, 1, &buffer);
	ibv_free_buf(buffer);
}

static void query(void)
{
	struct ibv_gid_entry entries[16];
	struct ibv_device_attr device;
	struct ibv_async_event event;
	struct ibv_port_attr port;
	union ibv_gid gid;
	__be16 pkey;

	FOR_ERRNO(ibv_query_device, context, &device);
	FOR_ERRNO(ibv_query_port, context, 1, &port);
	FOR_MINUS_ONE(ibv_query_gid, context, 1, 0, &gid);
	FOR_NEGATIVE(ibv_query_gid_table, context, entries, 16, 0);
	FOR_MINUS_ONE(ibv_query_pkey, context, 1, 0, &pkey);
	FOR_MINUS_ONE(ibv_get_pkey_index, context, 1, pkey);
	FOR_ERRNO(ibv_query_rt_values_ex, context, &(struct ibv_values_ex){ 0 });
	fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
	FOR_EAGAIN(ibv_get_async_event, context, &event);
}

static void use_memory(void)
{
	const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND;
	struct ibv_mr *mr = FOR_OBJECT(ibv_reg_mr, pd, memory, sizeof(memory), access);
	struct ibv_dm *dm =
		FOR_OBJECT(ibv_alloc_dm, context, &(struct ibv_alloc_dm_attr){ .length = 8 });
	struct ibv_sge sge = { (uintptr_t)memory, 8, mr->lkey };

	FOR_ERRNO(ibv_advise_mr, pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &sge, 1);
	CALL(result == IBV_REREG_MR_ERR_CMD ? errno : result, ibv_rereg_mr, mr,
	     IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, access);
	FOR_ERRNO(ibv_dereg_mr, mr);
	ibv_dereg_mr(FOR_OBJECT(ibv_alloc_null_mr, pd));
	ibv_dereg_mr(FOR_OBJECT(ibv_reg_dm_mr, pd, dm, 0, 8, IBV_ACCESS_ZERO_BASED));
	FOR_ERRNO(ibv_memcpy_to_dm, dm, 0, memory, 8);
	FOR_ERRNO(ibv_memcpy_from_dm, memory, dm, 0, 8);
	FOR_ERRNO(ibv_free_dm, dm);
}

static void use_domains(void)
{
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					     O_CREAT };
	struct ibv_xrcd *xrcd = FOR_OBJECT(ibv_open_xrcd, context, &domain);
	struct ibv_td *td = FOR_OBJECT(ibv_alloc_td, context, &(struct ibv_td_init_attr){ 0 });
	struct ibv_qp_init_attr_ex target = { .qp_type = IBV_QPT_XRC_RECV,
					      .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					      .xrcd = xrcd };
	struct ibv_qp *qp = FOR_OBJECT(ibv_create_qp_ex, context, &target);
	struct ibv_qp_open_attr alias = { IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
						  IBV_QP_OPEN_ATTR_TYPE,
					  qp->qp_num, xrcd, NULL, IBV_QPT_XRC_RECV };
	struct ibv_srq_init_attr_ex queue = { .attr = { 4, 1, 0 },
					      .comp_mask = IBV_SRQ_INIT_ATTR_RESERVED / 2 - 1,
					      .srq_type = IBV_SRQT_XRC,
					      .pd = pd,
					      .xrcd = xrcd,
					      .cq = cq };
	struct ibv_srq *srq = FOR_OBJECT(ibv_create_srq_ex, context, &queue);
	struct ibv_recv_wr wr = { 0 }, *bad = NULL;
	struct ibv_qp *opened = FOR_OBJECT(ibv_open_qp, context, &alias);
	struct ibv_pd *parent;

	FOR_ERRNO(ibv_get_srq_num, srq, &(uint32_t){ 0 });
	FOR_ERRNO(ibv_modify_srq, srq, &queue.attr, IBV_SRQ_LIMIT);
	FOR_ERRNO(ibv_query_srq, srq, &queue.attr);
	CALL(bad == &wr ? result : -result, ibv_post_srq_recv, srq, &wr, &bad);
	FOR_ERRNO(ibv_destroy_srq, srq);
	FOR_ERRNO(ibv_destroy_qp, qp);
	FOR_ERRNO(ibv_destroy_qp, opened);
	FOR_ERRNO(ibv_close_xrcd, xrcd);
	parent = FOR_OBJECT(ibv_alloc_parent_domain, context,
			    &(struct ibv_parent_domain_init_attr){ .pd = pd });
	FOR_ERRNO(ibv_dealloc_pd, parent);
	FOR_ERRNO(ibv_dealloc_td, td);
}

static struct ibv_qp *create_qp(enum ibv_qp_type type, struct ibv_cq *its_cq)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = its_cq,
		.recv_cq = its_cq,
		.cap = { 8, 8, 1, 1, 0 },
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};

	return FOR_OBJECT(ibv_create_qp_ex, context, &attr);
}

static void use_datagrams(void)
{
	const union ibv_gid group = { .raw = { 0xff } };
	struct ibv_qp *qp = create_qp(IBV_QPT_UD, cq);
	struct ibv_wc wc = { .slid = 2 };
	struct ibv_ah_attr attr;
	struct ibv_ah *ah;

	FOR_MINUS_ONE(ibv_init_ah_from_wc, context, 1, &wc, NULL, &attr);
	ah = FOR_OBJECT(ibv_create_ah, pd, &attr);
	FOR_ERRNO(ibv_destroy_ah, ah);
	ibv_destroy_ah(FOR_OBJECT(ibv_create_ah_from_wc, pd, &wc, NULL, 1));
	FOR_ERRNO(ibv_attach_mcast, qp, &group, 0xc000);
	FOR_ERRNO(ibv_detach_mcast, qp, &group, 0xc000);
	ibv_destroy_qp(qp);
}

static int post_batch(struct ibv_qp_ex *qp)
{
	ibv_wr_start(qp);
	ibv_wr_send(qp);
	return ibv_wr_complete(qp);
}

/* In ERR each request is flushed at once, which shows that none was posted twice. */
static void post(struct ibv_cq_ex *ex)
{
	struct ibv_qp *qp = create_qp(IBV_QPT_RC, ibv_cq_ex_to_cq(ex));
	struct ibv_mw *mw = FOR_OBJECT(ibv_alloc_mw, pd, IBV_MW_TYPE_1);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad_send = NULL;
	struct ibv_recv_wr receive = { 0 }, *bad_receive = NULL;
	struct ibv_wc wcs[8];

	FOR_ERRNO(ibv_modify_qp, qp, &attr,
		  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
	FOR_ERRNO(ibv_query_qp, qp, &attr, 0, &(struct ibv_qp_init_attr){ 0 });
	CALL(bad_send == &send ? result : -result, ibv_post_send, qp, &send, &bad_send);
	CALL(bad_receive == &receive ? result : -result, ibv_post_recv, qp, &receive, &bad_receive);
	FOR_ERRNO(ibv_bind_mw, qp, mw, &(struct ibv_mw_bind){ 0 });
	while (was_injected("ibv_wr_complete", post_batch(ibv_qp_to_qp_ex(qp))))
		;
	FOR_ERRNO(ibv_start_poll, ex, &(struct ibv_poll_cq_attr){ 0 });
	FOR_ERRNO(ibv_next_poll, ex);
	ibv_end_poll(ex);
	was_injected("posting", FOR_NEGATIVE(ibv_poll_cq, qp->send_cq, 8, wcs) != 2);
	ibv_destroy_qp(qp);
	FOR_ERRNO(ibv_dealloc_mw, mw);
}

static void use_queues(void)
{
	struct ibv_comp_channel *channel = FOR_OBJECT(ibv_create_comp_channel, context);
	struct ibv_cq_init_attr_ex attr = { .cqe = 16, .channel = channel };
	struct ibv_cq_ex *ex = FOR_OBJECT(ibv_create_cq_ex, context, &attr);
	struct ibv_cq *own = ibv_cq_ex_to_cq(ex);

	post(ex);
	FOR_ERRNO(ibv_resize_cq, own, 32);
	FOR_ERRNO(ibv_req_notify_cq, own, 0);
	fcntl(channel->fd, F_SETFL, O_NONBLOCK);
	FOR_EAGAIN(ibv_get_cq_event, channel, &(struct ibv_cq *){ 0 }, &(void *){ 0 });
	FOR_ERRNO(ibv_destroy_cq, own);
	FOR_ERRNO(ibv_destroy_comp_channel, channel);
}

static struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	FOR_MINUS_ONE(rdma_get_cm_event, channel, &event);
	was_injected(rdma_event_str(event->event), event->event != type);
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static struct rdma_cm_id *resolve(struct sockaddr *address, enum rdma_port_space space)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	FOR_MINUS_ONE(rdma_create_id, channel, &id, NULL, space);
	FOR_MINUS_ONE(rdma_set_option, id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){ 0 }, 1);
	FOR_MINUS_ONE(rdma_resolve_addr, id, NULL, address, 1000);
	return await(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
}

/* Returns the passive end of a request from *@active. */
static struct rdma_cm_id *request(struct rdma_cm_id *listener, struct rdma_cm_id **active)
{
	static struct rdma_conn_param param = { .qp_num = 100 };

	*active = resolve(rdma_get_local_addr(listener), RDMA_PS_TCP);
	FOR_MINUS_ONE(rdma_resolve_route, *active, 1000);
	await((*active)->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	param.qp_num++;
	FOR_MINUS_ONE(rdma_connect, *active, &param);
	return await(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
}

static void use_connections(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr = { htonl(INADDR_LOOPBACK) } };
	struct sockaddr_in group = { .sin_family = AF_INET,
				     .sin_addr = { inet_addr("239.1.1.1") } };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *listener, *active, *passive;

	FOR_MINUS_ONE(rdma_create_id, rdma_create_event_channel(), &listener, NULL, RDMA_PS_TCP);
	FOR_MINUS_ONE(rdma_migrate_id, listener, channel);
	FOR_MINUS_ONE(rdma_bind_addr, listener, (struct sockaddr *)&address);
	FOR_MINUS_ONE(rdma_listen, listener, 1);
	passive = request(listener, &active);
	FOR_MINUS_ONE(rdma_reject, passive, NULL, 0);
	await(active->channel, RDMA_CM_EVENT_REJECTED);

	passive = request(listener, &active);
	FOR_MINUS_ONE(rdma_init_qp_attr, passive, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT },
		      &(int){ 0 });
	FOR_MINUS_ONE(rdma_accept, passive, &(struct rdma_conn_param){ .qp_num = 200 });
	await(active->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	FOR_MINUS_ONE(rdma_notify, passive, IBV_EVENT_COMM_EST);
	await(channel, RDMA_CM_EVENT_ESTABLISHED);
	FOR_MINUS_ONE(rdma_disconnect, passive);

	active = resolve((struct sockaddr *)&address, RDMA_PS_UDP);
	FOR_MINUS_ONE(rdma_join_multicast, active, (struct sockaddr *)&group, NULL);
	await(active->channel, RDMA_CM_EVENT_MULTICAST_JOIN);
	/* librdmacm has forgotten the group even if this fails, so it cannot be repeated. */
	was_injected("rdma_leave_multicast",
		     rdma_leave_multicast(active, (struct sockaddr *)&group) ? errno : 0);
}

int main(void)
{
	struct ibv_device **list;

	while (was_injected("ibv_fork_init", ibv_fork_init()))
		;
	list = FOR_OBJECT(ibv_get_device_list, NULL);
	context = FOR_OBJECT(ibv_open_device, list[0]);
	ibv_free_device_list(list);
	pd = FOR_OBJECT(ibv_alloc_pd, context);
	cq = FOR_OBJECT(ibv_create_cq, context, 16, NULL, NULL, 0);
	call_newer_verbs();
	query();
	use_memory();
	use_domains();
	use_datagrams();
	use_queues();
	FOR_MINUS_ONE(ibv_close_device, context);
	use_connections();
	return 0;
}
