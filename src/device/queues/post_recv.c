/* Posting receive requests, to a QP or an SRQ. */
#include "base/log.h"
#include "device/objects/profile_limits.h"
#include "device/queues/cq.h"
#include "device/queues/post.h"
#include "device/queues/srq.h"

/* Steps *@list past the requests that it posts. */
static int post_receives(struct object *owner, const struct device *device,
			 struct recv_queue *queue, struct ibv_recv_wr **list, bool has_quirks)
{
	for (; *list; *list = (*list)->next) {
		struct recv_wqe *wqe = recv_queue_at(queue, queue->posted);
		int error = recv_queue_post(queue, *list);

		if (unlikely(error))
			return error == -EINVAL ? -(int)device->profile->oversized_receive : error;
		if (unlikely(has_quirks))
			limit_translate_lkeys(device, wqe->sges, wqe->sge_count);
		queue->stats->posted = (uint16_t)queue->posted;
		OBSERVE(wr_posted, owner, RECEIVE_QUEUE);
	}
	return 0;
}

__attribute__((cold, noinline)) static int receive_in_reset(const struct qp *qp)
{
	if (qp->device->profile->early_receive)
		return log_refusal(-EINVAL, RULE_QP_NOT_READY,
				   "qp 0x%x cannot take receives in RESET", qp->numbered.number);
	log_mistake(RULE_QP_NOT_READY, "ibv_post_recv",
		    "qp 0x%x is in RESET, where other drivers refuse receives",
		    qp->numbered.number);
	return 0;
}

__attribute__((flatten)) int post_receive(struct ibv_qp *ibv, struct ibv_recv_wr *wr,
					  struct ibv_recv_wr **bad_wr)
{
	struct qp *qp = to_qp(ibv);
	int error;

	OBSERVE(call_enter);
	error = engine_enter_lane(qp->engine, &qp->lane);
	if (likely(!error)) {
		if (unlikely(qp->transport.rq != &qp->rq))
			error = log_refusal(-EINVAL, RULE_WR_OPCODE,
					    "qp 0x%x has no receive queue of its own", ibv->qp_num);
		else if (unlikely(transport_state(&qp->transport) == IBV_QPS_RESET))
			error = receive_in_reset(qp);
		if (likely(!error))
			error = post_receives(&qp->object, qp->device, &qp->rq, &wr,
					      qp->has_quirks);
		if (unlikely(transport_state(&qp->transport) == IBV_QPS_ERR))
			transport_fail(&qp->transport);
		engine_leave(qp->engine);
	}
	if (likely(!error))
		return 0;
	OBSERVE(object, OBJECT_CONCERNED, &qp->object);
	if (bad_wr)
		*bad_wr = wr;
	return error;
}

/* Polling the CQ of an XRC SRQ frees its slots, and no QP ties those two together. */
static struct lane *_Atomic *lane_of_srq(struct srq *srq)
{
	return srq->cq ? &to_cq(srq->cq)->binding.lane : &srq->binding.lane;
}

int post_srq_receive(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct engine *engine = engine_of(srq->context);
	const struct device *device = device_of(srq->context);
	int error;

	OBSERVE(call_enter);
	error = engine_enter_lane(engine, lane_of_srq(to_srq(srq)));
	if (likely(!error)) {
		error = post_receives(&to_srq(srq)->object, device, &to_srq(srq)->queue, &wr,
				      device_lkey_mask(device));
		engine_leave(engine);
	}
	if (likely(!error))
		return 0;
	OBSERVE(object, OBJECT_CONCERNED, &to_srq(srq)->object);
	if (bad_wr)
		*bad_wr = wr;
	return error;
}
