#include "harness.h"

#include <sys/mman.h>
#include <sys/socket.h>

struct call {
	endpoint_function *function; /* NULL tells the child to exit. */
	struct endpoint endpoint;
	size_t size;
};

static struct endpoint *endpoints; /* The newest first. */

static void serve_calls(struct peer *test, void *unused)
{
	struct call call;
	struct endpoint *e = &call.endpoint;

	for (;;) {
		void *argument;

		peer_receive(test, &call, sizeof(call));
		if (!call.function)
			return;
		argument = call.size ? malloc(call.size) : NULL;
		peer_receive(test, argument, call.size);
		e->peer = NULL;
		e->buf = u64_to_ptr(e->self.addr);
		call.function(e, argument);
		peer_send(test, e, sizeof(*e));
		peer_send(test, argument, call.size);
		free(argument);
	}
}

void start_in(struct endpoint *e, endpoint_function *function, const void *argument, size_t size)
{
	struct call call;

	assert_non_null(e->peer);
	memset(&call, 0, sizeof(call)); /* The padding too, for valgrind. */
	call.function = function;
	call.endpoint = *e;
	call.size = size;
	e->busy = true;
	peer_send(e->peer, &call, sizeof(call));
	peer_send(e->peer, argument, size);
}

void finish_in(struct endpoint *e, void *argument, size_t size)
{
	struct endpoint changed;

	peer_receive(e->peer, &changed, sizeof(changed));
	peer_receive(e->peer, argument, size);
	changed.peer = e->peer;
	changed.buf = e->buf;
	changed.next = e->next;
	*e = changed;
}

void run_in(struct endpoint *e, endpoint_function *function, void *argument, size_t size)
{
	if (!e->peer) {
		function(e, argument);
		return;
	}
	start_in(e, function, argument, size);
	finish_in(e, argument, size);
}

struct ibv_context *open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;

	assert_non_null(devices);
	assert_non_null(devices[0]);
	context = ibv_open_device(devices[0]);
	assert_non_null(context);
	ibv_free_device_list(devices);
	return context;
}

struct ibv_device_attr query_device(struct ibv_context *context)
{
	struct ibv_device_attr attr;

	assert_int_equal(ibv_query_device(context, &attr), 0);
	return attr;
}

static int gid_index(const struct endpoint *e)
{
	return e->port.link_layer == IBV_LINK_LAYER_ETHERNET && e->port.gid_tbl_len > 1;
}

struct ibv_qp_init_attr qp_init_attributes(const struct endpoint *e)
{
	const struct config *c = &e->config;

	return (struct ibv_qp_init_attr){
		.qp_type = c->type,
		.send_cq = e->send_cq,
		.recv_cq = e->recv_cq,
		.srq = e->srq,
		.sq_sig_all = c->signal_all,
		.cap = { .max_send_wr = c->send_depth,
			 .max_recv_wr = c->srq ? 0 : c->recv_depth,
			 .max_send_sge = c->max_sge,
			 .max_recv_sge = c->srq ? 0 : c->max_sge,
			 .max_inline_data = c->max_inline },
	};
}

struct ibv_qp_init_attr_ex qp_init_attributes_ex(const struct endpoint *e)
{
	struct ibv_qp_init_attr plain = qp_init_attributes(e);
	struct ibv_qp_init_attr_ex init = {
		.comp_mask = IBV_QP_INIT_ATTR_PD |
			     (e->config.extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = e->pd,
		.send_ops_flags = send_operations(e->config.type),
	};

	memcpy(&init, &plain, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	return init;
}

void replace_qp(struct endpoint *e, struct ibv_qp *qp)
{
	assert_non_null(qp);
	if (e->qp)
		destroy_qp(e);
	e->qp = qp;
	e->self.qpn = qp->qp_num;
	e->config.type = qp->qp_type;
}

static void create_qp(struct endpoint *e, void *unused)
{
	struct ibv_qp_init_attr_ex init = qp_init_attributes_ex(e);

	/* With only the PD in its mask, this calls ibv_create_qp(). */
	replace_qp(e, ibv_create_qp_ex(e->context, &init));
	e->cap = init.cap;
	e->self.psn = e->config.psn;
}

static void create_queues(struct endpoint *e)
{
	const struct config *c = &e->config;
	int depth = c->cq_depth ? c->cq_depth : (int)(c->send_depth + c->recv_depth);
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = c->recv_depth,
						   .max_sge = c->max_sge } };

	if (c->channel) {
		e->channel = ibv_create_comp_channel(e->context);
		assert_non_null(e->channel);
	}
	e->send_cq = ibv_create_cq(e->context, depth, NULL, e->channel, 0);
	assert_non_null(e->send_cq);
	e->recv_cq = c->one_cq ? e->send_cq : ibv_create_cq(e->context, depth, NULL, e->channel, 0);
	assert_non_null(e->recv_cq);
	if (c->srq) {
		e->srq = ibv_create_srq(e->pd, &srq);
		assert_non_null(e->srq);
	}
	create_qp(e, NULL);
}

static void create_objects(struct endpoint *e, void *unused)
{
	if (e->config.host)
		setenv("VERBENA_HOST", e->config.host, 1);
	if (e->config.roce_number && harness_options.udp)
		use_roce("far", e->config.roce_number);
	if (e->config.fabric)
		setenv("VERBENA_FABRIC", e->config.fabric, 1);
	e->context = open_device();
	assert_int_equal(ibv_query_port(e->context, PORT, &e->port), 0);
	assert_int_equal(ibv_query_gid(e->context, PORT, gid_index(e), &e->self.gid), 0);
	e->pd = ibv_alloc_pd(e->context);
	assert_non_null(e->pd);
	e->mr = ibv_reg_mr(e->pd, e->buf, e->config.size, e->config.mr_access);
	assert_non_null(e->mr);
	e->lkey = e->mr->lkey;
	e->self.rkey = e->mr->rkey;
	e->self.lid = e->port.lid;
	create_queues(e);
}

static void *map_buffer(int fd, size_t size)
{
	int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

/*
 * The child registers its buffer at an address that the test cannot touch, so a library that
 * mistook a remote address for a local one would not get away with it.
 */
static void start_child(struct endpoint *e)
{
	size_t size = e->config.size;
	int fd = memfd_create("endpoint", MFD_CLOEXEC);
	void *childs_view;

	assert_return_code(fd, errno);
	assert_return_code(ftruncate(fd, (off_t)size), errno);
	e->buf = map_buffer(fd, size);
	childs_view = map_buffer(fd, size);
	close(fd);
	e->self.addr = (uintptr_t)childs_view;
	e->peer = peer_start(serve_calls, NULL);
	mprotect(childs_view, size, PROT_NONE);
}

static struct endpoint *add_endpoint(const struct endpoint *model)
{
	struct endpoint *e = malloc(sizeof(*e));

	*e = *model;
	e->opener = getpid();
	e->next = endpoints;
	endpoints = e;
	return e;
}

/* Nothing paces UC, so over UDP a long message needs room in the receiver's socket. */
static bool sockets_can_hold(size_t size)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int room = INT32_MAX;

	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &room, sizeof(room));
	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &room, &(socklen_t){ sizeof(room) });
	close(fd);
	return (size_t)room >= size;
}

struct endpoint *endpoint_open(const struct config *config, bool in_child)
{
	struct endpoint *e;

	if (harness_options.udp && config->type == IBV_QPT_UC)
		skip_if(!sockets_can_hold(8 * MIB),
			"net.core.rmem_max is too small for long UC messages");
	e = add_endpoint(&(struct endpoint){ .config = *config });
	if (in_child) {
		start_child(e);
	} else {
		e->buf = map_buffer(-1, config->size);
		e->self.addr = (uintptr_t)e->buf;
	}
	run_in(e, create_objects, NULL, 0);
	return e;
}

struct endpoint *open_sibling(struct endpoint *e)
{
	struct endpoint *sibling = add_endpoint(e);

	sibling->is_sibling = true;
	sibling->qp = NULL;
	sibling->ah = NULL;
	sibling->extra_mr = NULL;
	run_in(sibling, create_qp, NULL, 0);
	return sibling;
}

#define DESTROY(verb, object) assert_int_equal((object) ? verb(object) : 0, 0)

static void destroy_objects(struct endpoint *e, void *unused)
{
	DESTROY(ibv_destroy_qp, e->qp);
	DESTROY(ibv_destroy_ah, e->ah);
	DESTROY(ibv_dereg_mr, e->extra_mr);
	if (e->is_sibling)
		return;
	DESTROY(ibv_destroy_srq, e->srq);
	DESTROY(ibv_close_xrcd, e->xrcd);
	if (!e->config.one_cq)
		DESTROY(ibv_destroy_cq, e->recv_cq);
	DESTROY(ibv_destroy_cq, e->send_cq);
	DESTROY(ibv_destroy_comp_channel, e->channel);
	DESTROY(ibv_dereg_mr, e->mr);
	DESTROY(ibv_dealloc_pd, e->pd);
	DESTROY(ibv_close_device, e->context);
}

static void do_destroy_qp(struct endpoint *e, void *unused)
{
	assert_int_equal(ibv_destroy_qp(e->qp), 0);
	e->qp = NULL;
}

void destroy_qp(struct endpoint *e)
{
	run_in(e, do_destroy_qp, NULL, 0);
}

static void do_close_device(struct endpoint *e, void *unused)
{
	size_t first = offsetof(struct endpoint, context);

	assert_int_equal(ibv_close_device(e->context), 0);
	memset((char *)e + first, 0, offsetof(struct endpoint, is_sibling) - first);
}

void close_device_only(struct endpoint *e)
{
	run_in(e, do_close_device, NULL, 0);
}

void close_endpoint(struct endpoint *e)
{
	struct endpoint **link = &endpoints;
	bool answers = !e->peer || (e->peer->pid && !e->peer->stopped && !e->busy);

	while (*link != e)
		link = &(*link)->next;
	*link = e->next;
	if (answers)
		run_in(e, destroy_objects, NULL, 0);
	if (answers && e->peer && !e->is_sibling) {
		start_in(e, NULL, NULL, 0);
		peer_join(e->peer);
	} else if (!answers && e->peer->pid) {
		peer_kill(e->peer);
	}
	if (!e->is_sibling)
		munmap(e->buf, e->config.size);
	if (!e->is_sibling && e->peer)
		munmap(u64_to_ptr(e->self.addr), e->config.size);
	free(e);
}

void close_all_endpoints(void)
{
	/* A child leaves alone those that it inherited. */
	while (endpoints && endpoints->opener == getpid())
		close_endpoint(endpoints);
}

struct ibv_ah_attr path_to_remote(const struct endpoint *e)
{
	return (struct ibv_ah_attr){
		.port_num = PORT,
		.dlid = e->remote.lid,
		.is_global = e->port.link_layer == IBV_LINK_LAYER_ETHERNET,
		.grh = { .dgid = e->remote.gid, .sgid_index = gid_index(e), .hop_limit = 64 },
	};
}

struct registration {
	size_t offset, length;
	unsigned int access;
	struct ibv_mr result;
};

static void do_register(struct endpoint *e, void *argument)
{
	struct registration *r = argument;

	assert_null(e->extra_mr);
	e->extra_mr = ibv_reg_mr(e->pd, e->buf + r->offset, r->length, r->access);
	assert_non_null(e->extra_mr);
	r->result = *e->extra_mr;
}

struct ibv_mr register_extra(struct endpoint *e, size_t offset, size_t length, unsigned int access)
{
	struct registration r = { .offset = offset, .length = length, .access = access };

	run_in(e, do_register, &r, sizeof(r));
	return r.result;
}

static void do_deregister(struct endpoint *e, void *unused)
{
	assert_int_equal(ibv_dereg_mr(e->extra_mr), 0);
	e->extra_mr = NULL;
}

void deregister_extra(struct endpoint *e)
{
	run_in(e, do_deregister, NULL, 0);
}
