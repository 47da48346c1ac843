/* The exported verbs that create, change and destroy objects. */
#include "base/log.h"
#include "device/memory/mr.h"
#include "device/objects/ah.h"
#include "device/objects/profile_limits.h"
#include "device/queues/comp_channel.h"
#include "device/queues/cq.h"
#include "device/queues/multicast.h"
#include "device/queues/srq.h"
#include "preload/libc/epoll.h"
#include "preload/libc/mman.h"
#include "preload/verbs/verbs.h"

VERB struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd;

	return try_as_errno(ibv_alloc_pd, handle_check(context) ?: pd_create(context, &pd)) ? NULL :
											      pd;
}

VERB int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return try_as_errno(ibv_dealloc_pd, handle_check_to_destroy(pd) ?: pd_destroy(pd));
}

VERB struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
				     unsigned int access)
{
	struct ibv_mr *mr;

	mman_hooks_install();
	return try_as_errno(ibv_reg_mr,
			    handle_check(pd) ?:
					       mr_register(pd, address, length, iova, access, &mr)) ?
		       NULL :
		       mr;
}

VERB struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
				    int access)
{
	return ibv_reg_mr_iova2(pd, address, length, iova, (unsigned int)access);
}

VERB struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, (unsigned int)access);
}

static int check_change(struct ibv_mr *mr, int flags, struct ibv_pd *pd)
{
	if (handle_check(mr) || (flags & IBV_REREG_MR_CHANGE_PD && handle_check(pd)))
		return -EINVAL;
	return feature_check(mr->context, "ibv_rereg_mr()", KEY_rereg_mr);
}

/* libibverbs itself refuses only a malformed call. Any other failure is the command's. */
VERB int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
		      int access)
{
	if (!flags || flags & ~IBV_REREG_MR_FLAGS_SUPPORTED ||
	    (flags & IBV_REREG_MR_CHANGE_TRANSLATION && (!address || !length)) ||
	    (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))) {
		log_reason("ibv_rereg_mr()'s flags 0x%x do not match its arguments", flags);
		errno = EINVAL;
		return IBV_REREG_MR_ERR_INPUT;
	}
	if (try_as_errno(ibv_rereg_mr,
			 check_change(mr, flags, pd) ?:
				 mr_change(mr, flags, pd, address, length, (unsigned int)access)))
		return IBV_REREG_MR_ERR_CMD;
	return 0;
}

VERB int ibv_dereg_mr(struct ibv_mr *mr)
{
	return try_as_errno(ibv_dereg_mr, handle_check_to_destroy(mr) ?: mr_deregister(mr));
}

VERB struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct ibv_comp_channel *channel;

	if (try_as_errno(ibv_create_comp_channel,
			 handle_check(context) ?: channel_create(context, &channel)))
		return NULL;
	epoll_add_channel(channel->fd);
	return channel;
}

VERB int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return try_as_errno(ibv_destroy_comp_channel,
			    handle_check_to_destroy(channel) ?: channel_destroy(channel));
}

VERB struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				  struct ibv_comp_channel *channel, int comp_vector)
{
	const struct ibv_cq_init_attr_ex attr = {
		.cqe = (uint32_t)cqe,
		.cq_context = cq_context,
		.channel = channel,
		.comp_vector = (uint32_t)comp_vector,
	};
	struct ibv_cq *cq;

	return try_as_errno(ibv_create_cq, handle_check(context)		  ?:
						   handle_check_optional(channel) ?:
						   cq_create(context, &attr, &cq)) ?
		       NULL :
		       cq;
}

VERB int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	return try_as_errno(ibv_resize_cq, handle_check(cq) ?: cq_resize(cq, cqe));
}

VERB int ibv_destroy_cq(struct ibv_cq *cq)
{
	return try_as_errno(ibv_destroy_cq, handle_check_to_destroy(cq) ?: cq_destroy(cq));
}

VERB int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	int error = unless_injected(ibv_get_cq_event, filling(cq, channel_take_event(channel, cq)));

	if (!error)
		*cq_context = (*cq)->cq_context;
	return as_minus_one(filling(cq_context, error));
}

VERB void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
	OBSERVE(events_acked, &to_cq(cq)->object, &cq->comp_events_completed, count);
	acknowledgements_add(ACKNOWLEDGEMENTS(cq, comp_events_completed), count);
}

VERB struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *basic)
{
	struct ibv_srq_init_attr_ex attr = {
		.srq_context = basic->srq_context,
		.attr = basic->attr,
		.comp_mask = IBV_SRQ_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_srq *srq;

	if (try_as_errno(ibv_create_srq, handle_check(pd) ?: srq_create(pd->context, &attr, &srq)))
		return NULL;
	basic->attr = attr.attr;
	return srq;
}

VERB int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	return try_as_errno(ibv_modify_srq, handle_check(srq) ?: srq_modify(srq, attr, mask));
}

VERB int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	return try_as_errno(ibv_query_srq,
			    handle_check(srq) ?: filling(attr, srq_query(srq, attr)));
}

VERB int ibv_destroy_srq(struct ibv_srq *srq)
{
	return try_as_errno(ibv_destroy_srq, handle_check_to_destroy(srq) ?: srq_destroy(srq));
}

/* A field that the QP's type has no use for may hold anything. */
int verbs_check_qp_handles(const struct ibv_qp_init_attr_ex *attr)
{
	if (attr->qp_type == IBV_QPT_XRC_RECV)
		return attr->comp_mask & IBV_QP_INIT_ATTR_XRCD ? handle_check(attr->xrcd) : 0;
	if ((attr->comp_mask & IBV_QP_INIT_ATTR_PD && handle_check_optional(attr->pd)) ||
	    handle_check_optional(attr->send_cq))
		return -EINVAL;
	if (attr->qp_type == IBV_QPT_XRC_SEND)
		return 0;
	return handle_check_optional(attr->recv_cq) ?: handle_check_optional(attr->srq);
}

VERB struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *basic)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_context = basic->qp_context,
		.send_cq = basic->send_cq,
		.recv_cq = basic->recv_cq,
		.srq = basic->srq,
		.cap = basic->cap,
		.qp_type = basic->qp_type,
		.sq_sig_all = basic->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_qp *qp;

	if (try_as_errno(ibv_create_qp, handle_check(pd)		      ?:
						verbs_check_qp_handles(&attr) ?:
						qp_create(pd->context, &attr, &qp)))
		return NULL;
	basic->cap = attr.cap;
	return qp;
}

VERB struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return to_qp(qp)->is_extended ? &to_qp(qp)->ibv : NULL;
}

VERB int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	return try_as_errno(ibv_modify_qp, handle_check(qp) ?: qp_modify(qp, attr, mask));
}

VERB int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
		      struct ibv_qp_init_attr *init_attr)
{
	return try_as_errno(
		ibv_query_qp,
		handle_check(qp) ?:
				   filling(attr, filling(init_attr, qp_query(qp, attr, init_attr))));
}

/* The last word of a message lands last, but the rest of it lands in any order. */
VERB int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags)
{
	return 0;
}

VERB int ibv_destroy_qp(struct ibv_qp *qp)
{
	return try_as_errno(ibv_destroy_qp, handle_check_to_destroy(qp)		?:
						    cq_check_batch(qp->send_cq) ?:
						    cq_check_batch(qp->recv_cq) ?:
										  qp_destroy(qp));
}

VERB struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ibv_ah *ah;

	return try_as_errno(ibv_create_ah, handle_check(pd) ?: ah_create(pd, attr, &ah)) ? NULL :
											   ah;
}

VERB int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
			     struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	return try_as_minus_one(ibv_init_ah_from_wc,
				handle_check(context) ?:
					address_of_sender(context, port, wc, grh, attr));
}

VERB struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
					  uint8_t port)
{
	struct ibv_ah_attr attr;

	if (inject_call_error(TARGET_ibv_create_ah_from_wc) || as_errno(handle_check(pd)) ||
	    ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr))
		return NULL;
	return ibv_create_ah(pd, &attr);
}

VERB int ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr,
				     uint8_t mac[ETHERNET_LL_SIZE], uint16_t *vlan)
{
	int error = handle_check(context) ?: address_find_mac(context, attr, mac);

	if (!error && vlan)
		*vlan = UINT16_MAX;
	return -as_errno(error);
}

VERB int ibv_destroy_ah(struct ibv_ah *ah)
{
	return try_as_errno(ibv_destroy_ah, handle_check_to_destroy(ah) ?: ah_destroy(ah));
}

VERB int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return try_as_errno(ibv_attach_mcast, handle_check(qp) ?: multicast_attach(qp, gid, lid));
}

VERB int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return try_as_errno(ibv_detach_mcast, handle_check(qp) ?: multicast_detach(qp, gid, lid));
}
