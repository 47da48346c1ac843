#include "device/queues/srq.h"

#include <stdlib.h>

#include "base/log.h"
#include "device/objects/profile_limits.h"
#include "device/objects/xrcd.h"
#include "device/queues/cq.h"
#include "device/queues/status_export.h"
#include "device/queues/xrc.h"

#define XRC_FIELDS (IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ)

static int check_depth(struct ibv_context *context, uint32_t depth)
{
	if (!depth)
		return log_refusal(-EINVAL, RULE_DEVICE_LIMIT,
				   "max_wr is 0, but an SRQ holds at least 1");
	return limit_check(context, "max_wr", depth, KEY_max_srq_wr);
}

static enum ibv_srq_type type_of(const struct ibv_srq_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? attr->srq_type : IBV_SRQT_BASIC;
}

static int check_attributes(struct ibv_context *context, const struct ibv_srq_init_attr_ex *attr)
{
	if (feature_check(context, "SRQs", KEY_max_srq))
		return -EOPNOTSUPP;
	if (attr->comp_mask >= IBV_SRQ_INIT_ATTR_TM || type_of(attr) > IBV_SRQT_XRC)
		return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED,
				   "the device has only basic and XRC SRQs");
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !attr->pd)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT, "an SRQ needs a protection domain");
	if (context_check_owner(context, attr->pd->context, "protection domain"))
		return -EINVAL;
	if (type_of(attr) == IBV_SRQT_XRC &&
	    ((attr->comp_mask & XRC_FIELDS) != XRC_FIELDS || !attr->xrcd || !attr->cq ||
	     attr->xrcd->context != context || attr->cq->context != context))
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "an XRC SRQ needs an XRC domain and a CQ of its context");
	if (limit_check(context, "max_sge", attr->attr.max_sge, KEY_max_srq_sge))
		return -EINVAL;
	return check_depth(context, attr->attr.max_wr);
}

static int alloc_queue(struct ibv_pd *pd, uint32_t depth, uint32_t max_sge,
		       struct recv_queue *queue, struct buffer *buffer)
{
	int error;

	recv_queue_init(queue, size_srq(profile_of(pd->context), depth), max_u32(max_sge, 1),
			pd->handle);
	error = buffer_alloc(buffer, pd, recv_queue_bytes(queue), BUFFER_SRQ);
	queue->storage = buffer->memory;
	return error;
}

static void count_uses(struct srq *srq, int change)
{
	to_pd(srq->ibv.pd)->object.users += change;
	if (srq->xrcd) {
		to_xrcd(srq->xrcd)->object.users += change;
		to_cq(srq->cq)->object.users += change;
	}
}

static int destroy_object(struct object *object)
{
	return srq_destroy(&container_of(object, struct srq, object)->ibv);
}

static int add(struct srq *srq)
{
	struct engine *engine = engine_of(srq->ibv.context);
	int error = srq->xrcd ? numbers_prepare(engine) : 0;

	if (!error)
		error = object_enter_new(srq->ibv.context, &srq->object, &srq->ibv, OBJECT_SRQ,
					 destroy_object);
	if (error)
		return error;
	error = status_add_srq(srq);
	if (!error && srq->xrcd &&
	    (error = numbers_add(&engine->numbers, &engine->session, &srq->numbered)))
		status_remove_srq(srq);
	if (error) {
		object_abandon(srq->ibv.context, &srq->object);
		return error;
	}
	srq->ibv.handle = srq->object.handle;
	srq->binding.lane = engine->lanes;
	count_uses(srq, 1);
	engine_leave(engine);
	return 0;
}

static void free_srq(struct srq *srq)
{
	buffer_free(&srq->buffer);
	free(srq);
}

int srq_create(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr,
	       struct ibv_srq **created)
{
	struct srq *srq;
	int error;

	context_claim(context);
	error = check_attributes(context, attr);
	if (error)
		return error;
	srq = calloc(1, sizeof(*srq));
	if (!srq)
		return -ENOMEM;
	srq->ibv = (struct ibv_srq){
		.context = context,
		.srq_context = attr->srq_context,
		.pd = attr->pd,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};
	if (type_of(attr) == IBV_SRQT_XRC) {
		srq->numbered.is_srq = true;
		srq->xrcd = attr->xrcd;
		srq->cq = attr->cq;
	}
	event_source_init(&srq->limit_event,
			  (struct ibv_async_event){ .element.srq = &srq->ibv,
						    .event_type = IBV_EVENT_SRQ_LIMIT_REACHED });
	error = alloc_queue(attr->pd, attr->attr.max_wr, attr->attr.max_sge, &srq->queue,
			    &srq->buffer);
	if (!error)
		error = add(srq);
	if (error) {
		free_srq(srq);
		return error;
	}
	attr->attr.max_wr = srq->queue.depth;
	attr->attr.max_sge = srq->queue.max_sge;
	*created = &srq->ibv;
	return 0;
}

/* Exchanges the SRQ's buffer for *@buffer if @resized is not NULL. */
static int apply(struct srq *srq, const uint32_t *limit, struct recv_queue *resized,
		 struct buffer *buffer)
{
	struct recv_queue *queue = &srq->queue;
	uint32_t depth = resized ? resized->depth : queue->depth;

	if (limit && *limit > depth)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "srq_limit is %u, but the SRQ holds %u", *limit, depth);
	if (queue->posted - queue->freed > depth)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "an SRQ that holds %u requests cannot shrink to %u",
				   queue->posted - queue->freed, depth);
	if (resized) {
		struct buffer old = srq->buffer;

		recv_queue_move(resized, queue);
		*queue = *resized;
		status_show_srq(srq);
		srq->buffer = *buffer;
		*buffer = old;
	}
	if (limit)
		queue->limit = *limit;
	return 0;
}

int srq_modify(struct ibv_srq *ibv, const struct ibv_srq_attr *attr, int mask)
{
	struct engine *engine = engine_of(ibv->context);
	bool resizes = mask & IBV_SRQ_MAX_WR;
	struct buffer buffer = { 0 };
	struct recv_queue resized;
	struct ibv_srq_attr now;
	int error = srq_query(ibv, &now);

	if (!error && mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		error = log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				    "an SRQ's attribute mask 0x%x has unknown bits", mask);
	if (!error && resizes)
		error = feature_check(ibv->context, "way to resize an SRQ", KEY_srq_resize) ?
				-EINVAL :
				check_depth(ibv->context, attr->max_wr);
	if (!error && resizes)
		error = alloc_queue(ibv->pd, attr->max_wr, now.max_sge, &resized, &buffer);
	if (!error)
		error = engine_enter(engine);
	if (!error) {
		error = apply(to_srq(ibv), mask & IBV_SRQ_LIMIT ? &attr->srq_limit : NULL,
			      resizes ? &resized : NULL, &buffer);
		engine_leave(engine);
	}
	buffer_free(&buffer);
	return error;
}

int srq_query(struct ibv_srq *ibv, struct ibv_srq_attr *attr)
{
	const struct recv_queue *queue = &to_srq(ibv)->queue;
	int error = context_enter(ibv->context);

	if (error)
		return error;
	*attr = (struct ibv_srq_attr){ queue->depth, queue->max_sge, queue->limit };
	engine_leave(engine_of(ibv->context));
	return 0;
}

int srq_number(struct ibv_srq *srq, uint32_t *number)
{
	if (!to_srq(srq)->xrcd)
		return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED, "only an XRC SRQ has a number");
	*number = to_srq(srq)->numbered.number;
	return 0;
}

int srq_destroy(struct ibv_srq *ibv)
{
	struct engine *engine = engine_of(ibv->context);
	struct srq *srq = to_srq(ibv);
	int error = object_enter_last(ibv->context, &srq->object);

	if (error)
		return error;
	if (srq->xrcd) {
		numbers_remove(&engine->numbers, &srq->numbered);
		xrc_lose_srq(engine, srq);
		cq_purge(to_cq(srq->cq), &srq->queue.freed);
	}
	event_withdraw(to_context(ibv->context)->async_events, &srq->limit_event);
	count_uses(srq, -1);
	status_remove_srq(srq);
	engine_leave(engine);
	context_await_acknowledgements(ibv->context, &srq->object,
				       ACKNOWLEDGEMENTS(ibv, events_completed),
				       srq->limit_event.delivered);
	free_srq(srq);
	return 0;
}
