#include "device/inspect/inspect.h"
#include "device/queues/comp_channel.h"
#include "device/queues/cq.h"
#include "device/queues/qp.h"
#include "device/queues/srq.h"

struct cq_info inspect_cq(const struct object *object)
{
	const struct cq *cq = container_of(object, struct cq, object);

	return (struct cq_info){
		.channel = cq->ibv.channel ? &to_channel(cq->ibv.channel)->object : NULL,
		.capacity = cq->capacity,
		.count = cq_count(cq),
		.polled = cq->head,
		.is_armed = cq->arming != ARMED_NOT,
		.is_armed_for_solicited = cq->arming == ARMED_FOR_SOLICITED,
		.has_event = cq->completion_event.pending,
		.ignores_overrun = cq->ignores_overrun,
	};
}

const struct ibv_wc *inspect_completion(const struct object *cq, uint32_t position)
{
	return cq_peek(container_of(cq, struct cq, object), position);
}

struct retired_info inspect_retired(const struct object *object, uint32_t position)
{
	const struct cq *cq = container_of(object, struct cq, object);
	const struct completion *entry =
		container_of(inspect_completion(object, position), struct completion, wc);
	struct qp *qp = qp_find(cq->engine, entry->wc.qp_num);

	if (!qp || entry->freed != &qp->transport.sq.freed)
		return (struct retired_info){ 0 };
	return (struct retired_info){ &qp->object, entry->slots };
}

static struct object *object_of_cq(struct ibv_cq *cq)
{
	return cq ? &to_cq(cq)->object : NULL;
}

static struct object *owner_of_receives(struct qp *qp)
{
	struct recv_queue *queue = qp->transport.rq;

	if (queue == &qp->rq)
		return &qp->object;
	return queue ? &container_of(queue, struct srq, queue)->object : NULL;
}

struct qp_info inspect_qp(struct object *object)
{
	struct qp *qp = container_of(object, struct qp, object);
	const struct transport *transport = &qp->transport;
	const struct requester *requester = &transport->requester;
	const struct responder *responder = &transport->responder;
	const struct send_queue *sq = &transport->sq;

	return (struct qp_info){
		.object = object,
		.engine = qp->engine,
		.send_cq = object_of_cq(qp->ibv.qp_base.send_cq),
		.recv_cq = object_of_cq(qp->ibv.qp_base.recv_cq),
		.receives = owner_of_receives(qp),
		.attr = &transport->attr,
		.cap = &qp->cap,
		.number = qp->numbered.number,
		.view_index = qp->numbered.index,
		.type = qp->ibv.qp_base.qp_type,
		.pkey = transport->pkey,
		.is_reliable = transport_is_reliable(transport),
		.is_receiving = transport_is_receiving(transport),
		.is_outside = qp->schedule.flow.remote,
		.sq = { sq->freed, sq->done, sq->next, sq->started, sq->posted, sq->mask + 1 },
		.unacked_psn = requester->unacked_psn,
		.fresh_psn = requester->fresh_psn,
		.was_acknowledged = requester->acknowledged,
		.is_deferred = requester->rnr_wait_ns,
		.expected_psn = responder->expected_psn,
		.answered_psn = responder->ack_psn,
		.msn = responder->msn,
		.has_executed = responder->established,
		.is_filling_receive = responder->source,
		.receive_length = responder->capacity,
		.receive_stack = responder->origin,
	};
}

struct object *inspect_find_qp(const struct engine *engine, uint32_t number)
{
	struct qp *qp = qp_find(engine, number);

	return qp ? &qp->object : NULL;
}

struct send_info inspect_send(const struct qp_info *info, uint32_t index)
{
	const struct qp *qp = container_of(info->object, struct qp, object);
	const struct send_wqe *wqe = send_queue_at(&qp->transport.sq, index);

	return (struct send_info){
		.wr_id = wqe->wr_id,
		.opcode = wqe->opcode,
		.flags = wqe->flags & ~WQE_IS_MARKED,
		.length = wqe->length,
		.sges = wqe->sges,
		.sge_count = wqe->flags & IBV_SEND_INLINE ? 0 : wqe->sge_count,
		.first_psn = wqe->first_psn,
		.will_fail = wqe->status,
		.is_injected = wqe->flags & WQE_IS_MARKED,
		.remote_address = wqe->remote.va,
		.rkey = wqe->remote.rkey,
		.ah = wqe->ah,
	};
}

static const struct recv_queue *receive_queue_of(const struct object *owner)
{
	return owner->kind == OBJECT_SRQ ? &container_of(owner, struct srq, object)->queue :
					   &container_of(owner, struct qp, object)->rq;
}

struct receive_queue_info inspect_receive_queue(const struct object *owner)
{
	const struct recv_queue *queue = receive_queue_of(owner);

	return (struct receive_queue_info){
		.taken = queue->taken,
		.posted = queue->posted,
		.is_xrc =
			owner->kind == OBJECT_SRQ && container_of(owner, struct srq, object)->xrcd,
	};
}

struct receive_info inspect_receive(const struct object *owner, uint32_t index)
{
	struct recv_wqe *wqe = recv_queue_at(receive_queue_of(owner), index);

	return (struct receive_info){ wqe->wr_id, wqe->sges, wqe->sge_count, &wqe->origin };
}
