/* Creating and destroying QPs. */
#include <stdlib.h>

#include "base/log.h"
#include "device/objects/profile_limits.h"
#include "device/objects/xrcd.h"
#include "device/queues/cq.h"
#include "device/queues/multicast.h"
#include "device/queues/post_send_ex.h"
#include "device/queues/qp_path.h"
#include "device/queues/srq.h"
#include "device/queues/status_export.h"
#include "device/queues/xrc.h"

#define KNOWN_FIELDS                                                                   \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS | \
	 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)

static int check_profile(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	if (attr->qp_type == IBV_QPT_UD && feature_check(context, "UD QPs", KEY_ud))
		return -EOPNOTSUPP;
	if (attr->qp_type == IBV_QPT_UC && feature_check(context, "UC QPs", KEY_uc))
		return -EOPNOTSUPP;
	if ((attr->qp_type == IBV_QPT_XRC_SEND || attr->qp_type == IBV_QPT_XRC_RECV) &&
	    feature_check(context, "XRC", KEY_xrc))
		return -EOPNOTSUPP;
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		return feature_check(context, "ibv_wr_*() calls", KEY_extended_qp);
	return 0;
}

static int check_features(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	if ((size_t)attr->qp_type >= ARRAY_SIZE(qp_kinds) || !qp_kinds[attr->qp_type].exists) {
		bool is_type =
			attr->qp_type == IBV_QPT_RAW_PACKET || attr->qp_type == IBV_QPT_DRIVER;

		return log_refusal(is_type ? -EOPNOTSUPP : -EINVAL, RULE_UNSUPPORTED,
				   "the device has no QP type %d", attr->qp_type);
	}
	if (attr->comp_mask & ~(uint32_t)KNOWN_FIELDS ||
	    (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS &&
	     attr->create_flags & ~(uint32_t)IBV_QP_CREATE_BLOCK_SELF_MCAST_LB))
		return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED,
				   "a QP's comp_mask or create_flags ask for an offload");
	if (check_profile(context, attr))
		return -EOPNOTSUPP;
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		return qp_builder_check(profile_of(context), attr->send_ops_flags,
					qp_kinds[attr->qp_type].opcodes);
	return 0;
}

static int take_send_side(struct qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *ibv = &qp->ibv.qp_base;
	struct send_queue *sq = &qp->transport.sq;
	const struct profile *profile = qp->device->profile;
	struct ibv_qp_cap *cap = &qp->cap;
	struct misfit misfit;
	int error;

	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd || !attr->send_cq)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "a QP needs a protection domain and a send CQ");
	if (context_check_owner(ibv->context, attr->pd->context, "protection domain") ||
	    context_check_owner(ibv->context, attr->send_cq->context, "send CQ"))
		return -EINVAL;
	qp->asked_opcodes = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ?
				    qp_builder_opcodes(attr->send_ops_flags) :
				    qp_kinds[attr->qp_type].opcodes;
	*cap = (struct ibv_qp_cap){ .max_send_wr = attr->cap.max_send_wr,
				    .max_send_sge = attr->cap.max_send_sge,
				    .max_inline_data = attr->cap.max_inline_data };
	if (!size_send_queue(profile, attr->qp_type, qp->asked_opcodes, cap, &misfit))
		return limit_refuse(profile, &misfit);
	ibv->send_cq = attr->send_cq;
	qp->transport.keys.pd = attr->pd->handle;

	send_queue_init(sq, cap->max_send_wr, cap->max_send_sge, cap->max_inline_data);
	error = buffer_alloc(&qp->buffers[0], attr->pd, send_queue_bytes(sq), BUFFER_SEND_QUEUE);
	sq->storage = qp->buffers[0].memory;
	return error;
}

static int take_receive_side(struct qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *ibv = &qp->ibv.qp_base;
	struct misfit misfit;
	int error;

	if (!attr->recv_cq)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT, "a QP needs a receive CQ");
	if (context_check_owner(ibv->context, attr->recv_cq->context, "receive CQ"))
		return -EINVAL;
	ibv->recv_cq = attr->recv_cq;
	if (attr->srq) {
		if (context_check_owner(ibv->context, attr->srq->context, "SRQ"))
			return -EINVAL;
		if (to_srq(attr->srq)->xrcd)
			return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
					   "a QP can use only a basic SRQ");
		ibv->srq = attr->srq;
		qp->transport.rq = &to_srq(attr->srq)->queue;
		qp->transport.rq_is_shared = true;
		return 0;
	}
	qp->cap.max_recv_wr = attr->cap.max_recv_wr;
	qp->cap.max_recv_sge = attr->cap.max_recv_sge;
	if (!size_receive_queue(qp->device->profile, &qp->cap, &misfit))
		return limit_refuse(qp->device->profile, &misfit);

	recv_queue_init(&qp->rq, qp->cap.max_recv_wr, qp->cap.max_recv_sge, attr->pd->handle);
	error = buffer_alloc(&qp->buffers[1], attr->pd, recv_queue_bytes(&qp->rq),
			     BUFFER_RECEIVE_QUEUE);
	qp->rq.storage = qp->buffers[1].memory;
	qp->transport.rq = &qp->rq;
	return error;
}

static int take_xrc_domain(struct qp *qp, struct ibv_xrcd *xrcd)
{
	if (!xrcd)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "an XRC receive QP needs an XRC domain");
	if (context_check_owner(qp->ibv.qp_base.context, xrcd->context, "XRC domain"))
		return -EINVAL;
	qp->role = QP_HANDLE;
	qp->xrcd = xrcd;
	qp->xrc.domain = to_xrcd(xrcd)->domain;
	return 0;
}

static struct qp *alloc_qp(struct ibv_context *context, enum ibv_qp_type type, void *qp_context)
{
	struct qp *qp = calloc(1, sizeof(*qp));

	if (qp) {
		qp_init(qp, engine_of(context), device_of(context), type);
		qp->ibv.qp_base.context = context;
		qp->ibv.qp_base.qp_context = qp_context;
	}
	return qp;
}

static void free_qp(struct qp *qp)
{
	for (size_t i = 0; i < ARRAY_SIZE(qp->buffers); i++)
		buffer_free(&qp->buffers[i]);
	free(qp);
}

static void count_uses(struct qp *qp, int change)
{
	struct ibv_qp *ibv = &qp->ibv.qp_base;

	if (ibv->pd && !qp->xrcd)
		to_pd(ibv->pd)->object.users += change;
	if (ibv->send_cq)
		to_cq(ibv->send_cq)->object.users += change;
	if (ibv->recv_cq)
		to_cq(ibv->recv_cq)->object.users += change;
	if (ibv->srq)
		to_srq(ibv->srq)->object.users += change;
	if (qp->xrcd)
		to_xrcd(qp->xrcd)->object.users += change;
}

static int destroy_object(struct object *object)
{
	struct ibv_qp *qp = &container_of(object, struct qp, object)->ibv.qp_base;

	if (object->users)
		multicast_detach_all(qp);
	return qp_destroy(qp);
}

/* A handle has a place among the numbers too, which is where `verbena status` finds it. */
static int take_number(struct qp *qp, const uint32_t *target)
{
	struct engine *engine = qp->engine;
	int error = numbers_add(&engine->numbers, &engine->session, &qp->numbered);

	if (error || qp->role != QP_HANDLE)
		return error;
	error = xrc_hold(qp, target);
	if (error)
		numbers_remove(&engine->numbers, &qp->numbered);
	return error;
}

/* @target is NULL, or the number of the XRC target to open. */
static int add(struct qp *qp, const uint32_t *target)
{
	struct ibv_qp *ibv = &qp->ibv.qp_base;
	struct engine *engine = qp->engine;
	int error = numbers_prepare(engine);

	if (!error)
		error = object_enter_new(ibv->context, &qp->object, &qp->ibv, OBJECT_QP,
					 destroy_object);
	if (error)
		return error;
	error = take_number(qp, target);
	if (error) {
		object_abandon(ibv->context, &qp->object);
		return error;
	}
	ibv->qp_num = ibv->handle = qp->transport.keys.qpn = qp->numbered.number;
	qp_take_path(qp, &qp->transport.attr);
	count_uses(qp, 1);
	/* It may tie two lanes together. */
	engine->balance.is_wanted = false;
	qp_move(qp, ibv->send_cq ? to_cq(ibv->send_cq)->binding.lane : engine->lanes);
	qp_show(qp);
	engine_leave(engine);
	return 0;
}

/* Adds the QP unless its set-up has failed with @error. */
static int finish_creating(struct qp *qp, int error, const uint32_t *target,
			   struct ibv_qp **created)
{
	if (!error)
		error = add(qp, target);
	if (error)
		free_qp(qp);
	else
		*created = &qp->ibv.qp_base;
	return error;
}

int qp_create(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
	      struct ibv_qp **created)
{
	int error = check_features(context, attr);
	struct qp *qp;

	if (!error && attr->qp_type == IBV_QPT_XRC_SEND)
		error = context_prepare_xrc(context);
	if (error)
		return error;
	qp = alloc_qp(context, attr->qp_type, attr->qp_context);
	if (!qp)
		return -ENOMEM;
	qp->asked = attr->cap;
	qp->signals_all = attr->sq_sig_all;
	qp->blocks_own_multicast =
		attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS && attr->create_flags;
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		qp_builder_install(qp);

	/* An XRC receive QP has no use for it, but librdmacm reads it back. */
	if (attr->comp_mask & IBV_QP_INIT_ATTR_PD)
		qp->ibv.qp_base.pd = attr->pd;
	if (qp->opcodes)
		error = take_send_side(qp, attr);
	else
		error = take_xrc_domain(qp, attr->comp_mask & IBV_QP_INIT_ATTR_XRCD ? attr->xrcd :
										      NULL);
	if (!error && qp_kinds[attr->qp_type].has_receive_queue)
		error = take_receive_side(qp, attr);
	error = finish_creating(qp, error, NULL, created);
	if (!error)
		attr->cap = qp->cap;
	return error;
}

int qp_open(struct ibv_context *context, const struct ibv_qp_open_attr *attr,
	    struct ibv_qp **opened)
{
	const uint32_t needed =
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
	struct qp *qp;

	if (attr->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED)
		return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED, "comp_mask 0x%x has unknown bits",
				   attr->comp_mask);
	if ((attr->comp_mask & needed) != needed || attr->qp_type != IBV_QPT_XRC_RECV)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "only an XRC receive QP can be opened, by domain and number");
	qp = alloc_qp(context, attr->qp_type,
		      attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL);
	if (!qp)
		return -ENOMEM;
	return finish_creating(qp, take_xrc_domain(qp, attr->xrcd), &attr->qp_num, opened);
}

int qp_destroy(struct ibv_qp *ibv)
{
	struct qp *qp = to_qp(ibv);
	uint32_t delivered = 0;
	int error;

	qp_linger(qp);
	error = object_enter_last(ibv->context, &qp->object);
	if (error)
		return error;
	list_remove(&qp->xrc.node);
	qp_hide(qp);
	qp_clear_queues(qp, device_keeping(qp->device) == KEEPS_ALWAYS);
	qp_show(qp);
	status_remove_qp(qp);
	numbers_remove(&qp->engine->numbers, &qp->numbered);
	for (int i = 0; i < QP_EVENT_COUNT; i++) {
		event_withdraw(to_context(ibv->context)->async_events, &qp->events[i]);
		delivered += qp->events[i].delivered;
	}
	count_uses(qp, -1);
	engine_leave(qp->engine);
	if (qp->role == QP_HANDLE)
		xrc_release(qp);
	context_await_acknowledgements(ibv->context, &qp->object,
				       ACKNOWLEDGEMENTS(ibv, events_completed), delivered);
	free_qp(qp);
	return 0;
}
