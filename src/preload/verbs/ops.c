/*
 * The verbs that are inline in the header, and reach us through a context's tables. Where an entry
 * is NULL, the header itself answers EOPNOTSUPP.
 */
#include "base/clock.h"
#include "base/log.h"
#include "device/memory/dm.h"
#include "device/memory/mw.h"
#include "device/objects/profile_limits.h"
#include "device/objects/query.h"
#include "device/objects/xrcd.h"
#include "device/queues/cq_ex.h"
#include "device/queues/post.h"
#include "device/queues/srq.h"
#include "preload/verbs/verbs.h"

/* No driver sets errno when it refuses a post. */
static inline int end_post(const char *function, int error)
{
	if (unlikely(error))
		OBSERVE(call_return, function, error);
	return -error;
}

static int op_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	return end_post(__func__, post_send(qp, wr, bad_wr));
}

static int op_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return end_post(__func__, post_receive(qp, wr, bad_wr));
}

static int op_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
			    struct ibv_recv_wr **bad_wr)
{
	return end_post(__func__, post_srq_receive(srq, wr, bad_wr));
}

/* For the profile's keys post_returns_minus_one and srq_post_returns_minus_one. */

static int terse_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	return op_post_send(qp, wr, bad_wr) ? -1 : 0;
}

static int terse_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return op_post_recv(qp, wr, bad_wr) ? -1 : 0;
}

static int terse_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
			       struct ibv_recv_wr **bad_wr)
{
	return op_post_srq_recv(srq, wr, bad_wr) ? -1 : 0;
}

static int watched_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wcs)
{
	int polled = cq_poll(cq, count, wcs);

	if (polled > 0)
		memory_tool_define(wcs, (size_t)polled * sizeof(*wcs));
	return polled;
}

static int op_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	return as_errno(cq_arm(cq, solicited_only));
}

static struct ibv_mw *op_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct ibv_mw *mw;

	return try_as_errno(ibv_alloc_mw, handle_check(pd) ?: mw_create(pd, type, &mw)) ? NULL : mw;
}

static int op_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	return try_as_errno(ibv_bind_mw, post_bind(qp, mw, bind));
}

static int op_dealloc_mw(struct ibv_mw *mw)
{
	return try_as_errno(ibv_dealloc_mw, handle_check_to_destroy(mw) ?: mw_destroy(mw));
}

/* These two are symbols, and entries of the table as well. */

VERB int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	struct ibv_device_attr_ex all;
	int error = unless_injected(ibv_query_device,
				    handle_check(context) ?: query_device(context, &all));

	if (!error)
		*attr = all.orig_attr;
	return as_errno(filling(attr, error));
}

/* Programs that call this symbol were built when the structure ended at `flags`. */
VERB int ibv_query_port(struct ibv_context *context, uint8_t port,
			struct _compat_ibv_port_attr *attr)
{
	struct ibv_port_attr all;
	int error = unless_injected(ibv_query_port,
				    handle_check(context) ?: query_port(context, port, &all));

	if (!error)
		memcpy(attr, &all, offsetof(struct ibv_port_attr, port_cap_flags2));
	return as_errno(end_output(error, attr, offsetof(struct ibv_port_attr, port_cap_flags2)));
}

/* The caller's structure may be older and shorter than ours, or newer and longer. */
static int copy_out(int error, void *to, size_t room, const void *from, size_t size)
{
	if (!error) {
		memset(to, 0, room);
		memcpy(to, from, min_u64(room, size));
	}
	return end_output(error, to, room);
}

static int op_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
			 size_t size)
{
	struct ibv_port_attr ours;

	return try_as_errno(ibv_query_port, copy_out(query_port(context, port, &ours), attr, size,
						     &ours, sizeof(ours)));
}

static int op_query_device_ex(struct ibv_context *context,
			      const struct ibv_query_device_ex_input *input,
			      struct ibv_device_attr_ex *attr, size_t size)
{
	struct ibv_device_attr_ex ours;

	if ((input && input->comp_mask) || size < sizeof(attr->orig_attr))
		return as_errno(log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
					    "a device query takes no comp_mask"));
	return try_as_errno(ibv_query_device, copy_out(query_device(context, &ours), attr, size,
						       &ours, sizeof(ours)));
}

static int op_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	int error =
		try_as_errno(ibv_query_rt_values, feature_check(context, "clock", KEY_timestamps));

	if (error)
		return error;
	if (values->comp_mask >= IBV_VALUES_MASK_RESERVED)
		return as_errno(log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
					    "comp_mask 0x%x has unknown bits", values->comp_mask));
	/* As in the drivers of real adapters, the whole count of cycles is in tv_nsec. */
	if (values->comp_mask)
		values->raw_clock = (struct timespec){ .tv_nsec = (long)clock_now_ns() };
	return 0;
}

static int check_cq_handles(const struct ibv_cq_init_attr_ex *attr)
{
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD && handle_check(attr->parent_domain))
		return -EINVAL;
	return handle_check_optional(attr->channel);
}

static int check_open_handles(const struct ibv_qp_open_attr *attr)
{
	return attr->comp_mask & IBV_QP_OPEN_ATTR_XRCD ? handle_check(attr->xrcd) : 0;
}

static int check_srq_handles(const struct ibv_srq_init_attr_ex *attr)
{
	if (attr->comp_mask & IBV_SRQ_INIT_ATTR_PD && handle_check(attr->pd))
		return -EINVAL;
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) || attr->srq_type != IBV_SRQT_XRC)
		return 0;
	if (attr->comp_mask & IBV_SRQ_INIT_ATTR_XRCD && handle_check(attr->xrcd))
		return -EINVAL;
	return attr->comp_mask & IBV_SRQ_INIT_ATTR_CQ ? handle_check(attr->cq) : 0;
}

static struct ibv_cq_ex *op_create_cq_ex(struct ibv_context *context,
					 struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq *cq;

	if (as_errno(feature_check(context, "extended CQs", KEY_extended_cq)) ||
	    try_as_errno(ibv_create_cq, check_cq_handles(attr) ?: cq_create(context, attr, &cq)))
		return NULL;
	cq_reader_install(to_cq(cq));
	inject_into_cq(&to_cq(cq)->ex);
	return &to_cq(cq)->ex;
}

static struct ibv_qp *op_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *qp;

	if (try_as_errno(ibv_create_qp,
			 verbs_check_qp_handles(attr) ?: qp_create(context, attr, &qp)))
		return NULL;
	inject_into_qp(qp);
	return qp;
}

static struct ibv_qp *op_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	struct ibv_qp *qp;

	return try_as_errno(ibv_open_qp, check_open_handles(attr) ?: qp_open(context, attr, &qp)) ?
		       NULL :
		       qp;
}

static struct ibv_srq *op_create_srq_ex(struct ibv_context *context,
					struct ibv_srq_init_attr_ex *attr)
{
	struct ibv_srq *srq;

	return try_as_errno(ibv_create_srq,
			    check_srq_handles(attr) ?: srq_create(context, attr, &srq)) ?
		       NULL :
		       srq;
}

static int op_get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	return try_as_errno(ibv_get_srq_num, srq_number(srq, number));
}

static struct ibv_xrcd *op_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	struct ibv_xrcd *xrcd;

	return try_as_errno(ibv_open_xrcd, xrcd_open(context, attr, &xrcd)) ? NULL : xrcd;
}

static int op_close_xrcd(struct ibv_xrcd *xrcd)
{
	return try_as_errno(ibv_close_xrcd, handle_check_to_destroy(xrcd) ?: xrcd_close(xrcd));
}

static struct ibv_td *op_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	struct ibv_td *td;

	return try_as_errno(ibv_alloc_td, td_create(context, attr, &td)) ? NULL : td;
}

static int op_dealloc_td(struct ibv_td *td)
{
	return try_as_errno(ibv_dealloc_td, handle_check_to_destroy(td) ?: td_destroy(td));
}

static struct ibv_pd *op_alloc_parent_domain(struct ibv_context *context,
					     struct ibv_parent_domain_init_attr *attr)
{
	struct ibv_pd *pd;

	return try_as_errno(ibv_alloc_parent_domain, handle_check_optional(attr->pd)	     ?:
							     handle_check_optional(attr->td) ?:
							     pd_create_parent(context, attr, &pd)) ?
		       NULL :
		       pd;
}

static struct ibv_mr *op_alloc_null_mr(struct ibv_pd *pd)
{
	struct ibv_mr *mr;

	return try_as_errno(ibv_alloc_null_mr,
			    handle_check(pd)						    ?:
				    feature_check(pd->context, "null regions", KEY_null_mr) ?:
				    mr_register_null(pd, &mr)) ?
		       NULL :
		       mr;
}

static int op_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
			struct ibv_sge *sges, uint32_t count)
{
	return try_as_errno(ibv_advise_mr,
			    handle_check(pd)						    ?:
				    feature_check(pd->context, "on-demand paging", KEY_odp) ?:
				    mr_advise(pd, advice, flags, sges, count));
}

static struct ibv_dm *op_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	struct ibv_dm *dm;

	context_claim(context);
	if (try_as_errno(ibv_alloc_dm, dm_create(context, attr, &dm)))
		return NULL;
	inject_into_dm(dm);
	return dm;
}

static int op_free_dm(struct ibv_dm *dm)
{
	return try_as_errno(ibv_free_dm, handle_check_to_destroy(dm) ?: dm_destroy(dm));
}

static struct ibv_mr *op_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				   size_t length, unsigned int access)
{
	struct ibv_mr *mr;

	return try_as_errno(ibv_reg_dm_mr,
			    handle_check(pd)	     ?:
				    handle_check(dm) ?:
				    dm_register(pd, dm, offset, length, access, &mr)) ?
		       NULL :
		       mr;
}

void verbs_install_ops(struct verbs_context *verbs)
{
	verbs->context.ops = (struct ibv_context_ops){
		._compat_query_device = ibv_query_device,
		._compat_query_port = ibv_query_port,
		.alloc_mw = op_alloc_mw,
		.bind_mw = op_bind_mw,
		.dealloc_mw = op_dealloc_mw,
		.poll_cq = memory_tool_is_present() ? watched_poll_cq : cq_poll,
		.req_notify_cq = op_req_notify_cq,
		.post_srq_recv = op_post_srq_recv,
		.post_send = op_post_send,
		.post_recv = op_post_recv,
	};
	if (profile_of(&verbs->context)->post_returns_minus_one) {
		verbs->context.ops.post_send = terse_post_send;
		verbs->context.ops.post_recv = terse_post_recv;
		verbs->context.ops.post_srq_recv = terse_post_srq_recv;
	}
	if (profile_of(&verbs->context)->srq_post_returns_minus_one)
		verbs->context.ops.post_srq_recv = terse_post_srq_recv;
	inject_into_context(&verbs->context);
	verbs->query_port = op_query_port;
	verbs->query_device_ex = op_query_device_ex;
	verbs->query_rt_values = op_query_rt_values;
	verbs->create_cq_ex = op_create_cq_ex;
	verbs->create_qp_ex = op_create_qp_ex;
	verbs->open_qp = op_open_qp;
	verbs->create_srq_ex = op_create_srq_ex;
	verbs->get_srq_num = op_get_srq_num;
	verbs->open_xrcd = op_open_xrcd;
	verbs->close_xrcd = op_close_xrcd;
	verbs->alloc_td = op_alloc_td;
	verbs->dealloc_td = op_dealloc_td;
	verbs->alloc_parent_domain = op_alloc_parent_domain;
	verbs->alloc_null_mr = op_alloc_null_mr;
	verbs->advise_mr = op_advise_mr;
	verbs->alloc_dm = op_alloc_dm;
	verbs->free_dm = op_free_dm;
	verbs->reg_dm_mr = op_reg_dm_mr;
}
