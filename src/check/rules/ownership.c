#include "check/rules/ownership.h"

#include "base/memory_tool.h"
#include "base/pool.h"
#include "check/rules/buffers.h"
#include "check/rules/digest.h"
#include "device/observer.h"

/* A pool may post more than any message needs, so that a receive's end lies over what comes next.
 */
#define MAX_TAIL 512

/* One entry of a request's scatter list. */
struct buffer {
	struct list node;
	struct interval bytes;
	uint64_t wr_id;
	uint32_t index; /* Of the request, in its queue. */
};

/* The buffers of one work queue, in the order of their posts. */
struct queue {
	struct list spare;
	struct list buffers;
	struct hashmap_node by_owner;
};

static struct pool buffer_pool, queue_pool;
static struct hashmap queues;

static struct hashmap_key key_of(const struct object *owner, enum work_queue kind)
{
	return (struct hashmap_key){ (uintptr_t)owner, kind };
}

static struct queue *find_queue(const struct object *owner, enum work_queue kind)
{
	return hashmap_find(&queues, key_of(owner, kind), struct queue, by_owner);
}

static struct queue *obtain_queue(const struct object *owner, enum work_queue kind)
{
	struct queue *queue = find_queue(owner, kind);

	if (!queue_pool.item_size) {
		pool_init(&buffer_pool, sizeof(struct buffer));
		pool_init(&queue_pool, sizeof(struct queue));
	}
	if (!queue && (queue = pool_take(&queue_pool))) {
		list_init(&queue->buffers);
		hashmap_add(&queues, &queue->by_owner, key_of(owner, kind));
	}
	return queue;
}

static void take(const struct object *owner, enum work_queue kind, struct buffer request,
		 const struct ibv_sge *sges, uint32_t count)
{
	const struct engine *engine = inspect_context(owner->context).engine;
	struct queue *queue = obtain_queue(owner, kind);

	for (const struct ibv_sge *sge = sges; queue && sge < sges + count; sge++) {
		const struct key_info key = digest_region_of(engine, sge);
		uint64_t start = digest_address_of(&key, sge);
		struct buffer *buffer;

		if (!sge->length || !key.is_pinned ||
		    inspect_release(key.region, start, sge->length).call ||
		    !(buffer = pool_take(&buffer_pool)))
			continue;
		*buffer = request;
		buffer->bytes.range = (struct range){ start, start + sge->length };
		if (kind == RECEIVE_QUEUE && sge->length > 2 * MAX_TAIL)
			buffer->bytes.range.end -= MAX_TAIL;
		list_append(&queue->buffers, &buffer->node);
		memory_tool_forbid(&buffer->bytes);
	}
}

static void release(struct buffer *buffer)
{
	memory_tool_permit(&buffer->bytes);
	list_remove(&buffer->node);
	pool_give(&buffer_pool, &buffer->node);
}

/* With no completion of its own, a request may be known to have ended in ways that we do not see.
 */
void ownership_send_posted(const struct qp_info *qp)
{
	uint32_t index = qp->sq.posted - 1;
	const struct send_info send = inspect_send(qp, index);

	if (send.flags & IBV_SEND_SIGNALED && opcode_fetches(send.opcode))
		take(qp->object, SEND_QUEUE, (struct buffer){ .wr_id = send.wr_id, .index = index },
		     send.sges, send.sge_count);
}

/* The completions of an XRC SRQ do not lead back to it. */
void ownership_receive_posted(const struct object *owner)
{
	const struct receive_queue_info queue = inspect_receive_queue(owner);
	const struct receive_info receive = inspect_receive(owner, queue.posted - 1);

	if (!queue.is_xrc)
		take(owner, RECEIVE_QUEUE,
		     (struct buffer){ .wr_id = receive.wr_id, .index = queue.posted - 1 },
		     receive.sges, receive.sge_count);
}

/* A QP's own queues complete in order. */
static void release_oldest(struct queue *queue, uint64_t wr_id)
{
	const struct buffer *oldest =
		queue ? list_first(&queue->buffers, struct buffer, node) : NULL;
	uint32_t index;

	if (!oldest || oldest->wr_id != wr_id)
		return;
	index = oldest->index;
	list_for_each_safe(buffer, &queue->buffers, struct buffer, node) {
		if (buffer->index != index)
			break;
		release(buffer);
	}
}

/* An SRQ's do not, and a wr_id need not be unique. With NULL, any will do. */
static void release_taken(const struct object *srq, const uint64_t *wr_id)
{
	struct queue *queue = find_queue(srq, RECEIVE_QUEUE);
	uint32_t taken = inspect_receive_queue(srq).taken;

	if (!queue)
		return;
	list_for_each_safe(buffer, &queue->buffers, struct buffer, node) {
		if ((int32_t)(taken - buffer->index) <= 0)
			break;
		if (!wr_id || buffer->wr_id == *wr_id)
			release(buffer);
	}
}

static void release_completed(const struct qp_info *qp, const struct ibv_wc *wc)
{
	if (wc->opcode == IBV_WC_RDMA_READ || wc->opcode == IBV_WC_COMP_SWAP ||
	    wc->opcode == IBV_WC_FETCH_ADD)
		release_oldest(find_queue(qp->object, SEND_QUEUE), wc->wr_id);
	else if (wc->opcode & IBV_WC_RECV && qp->receives == qp->object)
		release_oldest(find_queue(qp->object, RECEIVE_QUEUE), wc->wr_id);
	else if (wc->opcode & IBV_WC_RECV && qp->receives)
		release_taken(qp->receives, &wc->wr_id);
}

void ownership_polled(const struct object *cq, uint32_t count)
{
	const struct engine *engine = inspect_context(cq->context).engine;

	for (uint32_t i = 0; i < count; i++) {
		const struct ibv_wc *wc = inspect_completion(cq, i);
		struct object *object = wc->status ? NULL : inspect_find_qp(engine, wc->qp_num);

		if (object) {
			const struct qp_info qp = inspect_qp(object);

			release_completed(&qp, wc);
		}
	}
}

static void release_queue(const struct object *owner, enum work_queue kind)
{
	struct queue *queue = find_queue(owner, kind);

	if (!queue)
		return;
	list_for_each_safe(buffer, &queue->buffers, struct buffer, node)
		release(buffer);
	hashmap_remove(&queues, &queue->by_owner);
	pool_give(&queue_pool, &queue->spare);
}

void ownership_qp_ends(const struct qp_info *qp)
{
	release_queue(qp->object, SEND_QUEUE);
	release_queue(qp->object, RECEIVE_QUEUE);
	if (qp->receives && qp->receives != qp->object)
		release_taken(qp->receives, NULL);
}

void ownership_object_destroyed(const struct object *object)
{
	if (object->kind == OBJECT_SRQ) {
		release_queue(object, RECEIVE_QUEUE);
	} else if (object->kind == OBJECT_MR) {
		const struct key_info key = inspect_region(object);
		const struct range bytes = { key.address, key.address + key.length };
		struct interval *forbidden;

		while (key.is_pinned && (forbidden = memory_tool_find_forbidden(bytes)))
			release(container_of(forbidden, struct buffer, bytes));
	}
}

void ownership_reset_in_child(void)
{
	queues = (struct hashmap){ 0 };
	buffer_pool = queue_pool = (struct pool){ 0 };
}
