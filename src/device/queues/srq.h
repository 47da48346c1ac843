/* Shared receive queues, basic and XRC. */
#pragma once

#include "device/objects/pd.h"

struct srq {
	struct ibv_srq ibv;
	struct lane_binding binding;
	struct recv_queue queue;
	struct event_source limit_event;
	struct object object;
	struct buffer buffer;

	/* XRC only. */
	struct numbered numbered;
	struct ibv_xrcd *xrcd;
	struct ibv_cq *cq;
};

static inline struct srq *to_srq(struct ibv_srq *ibv)
{
	return container_of(ibv, struct srq, ibv);
}

/* Writes the capacities back to @attr. */
int srq_create(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr,
	       struct ibv_srq **srq);
int srq_modify(struct ibv_srq *srq, const struct ibv_srq_attr *attr, int mask);
int srq_query(struct ibv_srq *srq, struct ibv_srq_attr *attr);
int srq_number(struct ibv_srq *srq, uint32_t *number);
int srq_destroy(struct ibv_srq *srq);
