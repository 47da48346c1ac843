/* Endpoints of the harness on other devices, ports and GIDs than the first. */
#pragma once

#include "harness.h"

struct rail {
	int device;
	uint8_t port;
	uint8_t gid_index;
};

static inline struct ibv_context *open_nth_device(int index)
{
	int count;
	struct ibv_device **devices = ibv_get_device_list(&count);
	struct ibv_context *context;

	assert_in_range(index, 0, count - 1);
	context = ibv_open_device(devices[index]);
	assert_non_null(context);
	ibv_free_device_list(devices);
	return context;
}

static inline void do_move(struct endpoint *e, void *argument)
{
	const struct rail *rail = argument;
	struct ibv_context *old = e->context;
	struct ibv_qp_init_attr init;

	e->context = open_nth_device(rail->device);
	assert_int_equal(ibv_destroy_qp(e->qp) | ibv_destroy_cq(e->send_cq) |
				 ibv_destroy_cq(e->recv_cq) | ibv_dereg_mr(e->mr) |
				 ibv_dealloc_pd(e->pd) | ibv_close_device(old),
			 0);
	assert_int_equal(ibv_query_port(e->context, rail->port, &e->port), 0);
	assert_int_equal(ibv_query_gid(e->context, rail->port, rail->gid_index, &e->self.gid), 0);
	e->pd = ibv_alloc_pd(e->context);
	e->mr = ibv_reg_mr(e->pd, e->buf, e->config.size, e->config.mr_access);
	e->send_cq = ibv_create_cq(e->context, 256, NULL, NULL, 0);
	e->recv_cq = ibv_create_cq(e->context, 256, NULL, NULL, 0);
	assert_true(e->mr && e->send_cq && e->recv_cq);
	init = qp_init_attributes(e);
	e->qp = NULL;
	replace_qp(e, ibv_create_qp(e->pd, &init));
	e->lkey = e->mr->lkey;
	e->self.rkey = e->mr->rkey;
	e->self.lid = e->port.lid;
}

/* Gives a new endpoint the same objects on another device, and the address of @rail. */
static inline struct endpoint *move_to(struct endpoint *e, struct rail rail)
{
	run_in(e, do_move, &rail, sizeof(rail));
	return e;
}

/* Takes the QP from RESET to RTS. Returns the first error. */
static inline int try_advance_on(struct endpoint *e, struct rail rail)
{
	int error = 0;

	for (enum ibv_qp_state state = IBV_QPS_INIT; !error && state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = qp_attributes(e, state);

		attr.port_num = attr.ah_attr.port_num = rail.port;
		attr.ah_attr.grh.sgid_index = rail.gid_index;
		error = modify_qp(e, attr, required_mask(e->config.type, state));
	}
	return error;
}

/* Connects two new endpoints, and returns @a. */
static inline struct endpoint *connect_rails(struct endpoint *a, struct rail of_a,
					     struct endpoint *b, struct rail of_b)
{
	introduce(move_to(a, of_a), move_to(b, of_b));
	assert_int_equal(try_advance_on(a, of_a), 0);
	assert_int_equal(try_advance_on(b, of_b), 0);
	return a;
}

/* A number from the port's directory in sysfs. */
static inline uint64_t port_number(const char *device, int port, const char *file)
{
	char path[256], text[32];
	FILE *stream;

	snprintf(path, sizeof(path), "/sys/class/infiniband/%s/ports/%d/%s", device, port, file);
	stream = fopen(path, "re");
	assert_non_null(stream);
	assert_non_null(fgets(text, sizeof(text), stream));
	fclose(stream);
	return strtoull(text, NULL, 0);
}

/* For a connection that is meant to fail. */
#define IMPATIENT .timeout = 8, .retry_cnt = 1
