#include "device/inspect/inspect.h"
#include "device/memory/dm.h"
#include "device/memory/pin.h"
#include "device/objects/ah.h"
#include "device/objects/profile_limits.h"
#include "device/queues/comp_channel.h"
#include "device/queues/cq.h"
#include "device/queues/qp.h"
#include "device/queues/srq.h"

#define AS(type, pointer) container_of(pointer, struct type, object)

bool inspect_try_lock(struct engine *engine)
{
	if (engine->is_inherited || engine_is_mine(engine))
		return false;
	engine_lock(engine);
	return true;
}

void inspect_lock(struct engine *engine)
{
	engine_lock(engine);
}

void inspect_unlock(struct engine *engine)
{
	engine_leave(engine);
}

struct process_view *inspect_own_view(const struct engine *engine)
{
	return engine->session.view;
}

uint32_t inspect_own_process(const struct engine *engine)
{
	return engine->session.self.process;
}

struct race_streams *inspect_race_streams(const struct engine *engine)
{
	return &engine->session.doorbells->race_streams;
}

struct context_info inspect_context(struct context *context)
{
	return (struct context_info){
		.engine = context->engine,
		.is_inherited = context->engine->is_inherited,
		.is_closing = context->is_closing,
		.objects = context->objects,
		.watched = &context->watched,
	};
}

struct context *inspect_watched_context(const struct list *watched)
{
	return container_of(watched, struct context, watched);
}

/* The pointer that the program holds, for the kinds that others can depend on. */
static const void *handle_of(const struct object *object)
{
	switch (object->kind) {
	case OBJECT_PD:
		return &AS(pd, object)->ibv;
	case OBJECT_CQ:
		return &AS(cq, object)->ibv;
	case OBJECT_SRQ:
		return &AS(srq, object)->ibv;
	case OBJECT_CHANNEL:
		return &AS(channel, object)->ibv;
	default:
		return object;
	}
}

bool inspect_depends_on(const struct object *user, const struct object *used)
{
	const void *handle = handle_of(used);
	const struct ibv_qp *qp;

	switch (user->kind) {
	case OBJECT_QP:
		qp = &AS(qp, user)->ibv.qp_base;
		return handle == qp->pd || handle == qp->send_cq || handle == qp->recv_cq ||
		       handle == qp->srq;
	case OBJECT_AH:
		return handle == AS(ah, user)->ibv.pd;
	case OBJECT_SRQ:
		return handle == AS(srq, user)->ibv.pd;
	case OBJECT_MR:
		return handle == AS(mr, user)->ibv.pd;
	case OBJECT_CQ:
		return handle == AS(cq, user)->ibv.channel;
	default:
		return false;
	}
}

static void add_qp_demand(struct demand_info *demand, const struct qp *qp)
{
	demand->asked = qp->asked;
	demand->asked_opcodes = qp->asked_opcodes;
	demand->has_send_queue = qp->opcodes;
	demand->is_extended = qp->is_extended;
	demand->has_controlled_qkey = qp->transport.attr.qkey & CONTROLLED_QKEY;
	demand->has_been_reset = qp->has_been_reset;
	demand->port_mtu = qp->transport.port_mtu;
	demand->max_rd_atomic = engine_max_rd_atomic(qp->engine, qp->device->profile);
}

struct demand_info inspect_demand(const struct object *object)
{
	const struct device *device = device_of(&object->context->verbs.context);
	struct demand_info demand = { .profile = device->profile,
				      .count = device->object_counts[object->kind],
				      .limit = object_kind_limit(object->kind) };

	switch (object->kind) {
	case OBJECT_QP:
		add_qp_demand(&demand, AS(qp, object));
		break;
	case OBJECT_CQ:
		demand.size = AS(cq, object)->capacity;
		demand.has_timestamps = AS(cq, object)->has_timestamps;
		break;
	case OBJECT_SRQ:
		demand.size = AS(srq, object)->queue.depth;
		demand.max_sge = AS(srq, object)->queue.max_sge;
		break;
	case OBJECT_DM:
		demand.size = AS(dm, object)->length;
		break;
	case OBJECT_PD:
		demand.is_parent_domain = AS(pd, object)->parent.pd;
		break;
	default:
		break;
	}
	return demand;
}

enum profile_key_index inspect_missing_opcode(const struct profile *profile, uint32_t opcodes)
{
	return limit_key_of_opcodes(profile, opcodes);
}

static struct key_info describe_key(const struct memory_key *entry)
{
	const struct mr *mr = entry->is_window ? NULL : container_of(entry, struct mr, key);
	bool is_null = entry->backing == BACKING_NONE;
	bool is_on_demand = entry->access & IBV_ACCESS_ON_DEMAND;

	return (struct key_info){
		.exists = true,
		.is_valid = entry->valid,
		.is_null = is_null,
		.is_on_demand = is_on_demand,
		.is_pinned = mr && !mr->dm && !is_null && !is_on_demand,
		.region = mr ? &mr->object : NULL,
		.key = entry->key,
		.iova = entry->iova,
		.length = entry->length,
		.address = entry->address,
	};
}

struct key_info inspect_key(const struct engine *engine, uint32_t key)
{
	const struct memory_key *entry = keys_find(&engine->keys, key);

	return entry && entry->key == key ? describe_key(entry) : (struct key_info){ 0 };
}

struct key_info inspect_region(const struct object *region)
{
	return describe_key(&AS(mr, region)->key);
}

bool inspect_read(const struct object *region, uint64_t iova, size_t length, void *to)
{
	return key_peek(&region->context->engine->keys, &AS(mr, region)->key, iova, length, to);
}

struct release_info inspect_release(const struct object *region, uint64_t address, uint64_t length)
{
	const struct extent *extent = pin_find_released(AS(mr, region), address, length);

	if (!extent)
		return (struct release_info){ 0 };
	return (struct release_info){ extent->release.call, max_u64(address, extent->address),
				      extent->release.stack };
}

static struct events_info describe_events(struct event_queue *queue)
{
	return (struct events_info){
		.fd = queue->notifier.fd.fd,
		.has_event = !list_empty(&queue->sources) && !queue->has_ended,
		.looks = &queue->looks,
	};
}

struct events_info inspect_async_events(const struct context *context)
{
	return describe_events(context->async_events);
}

struct events_info inspect_channel(const struct object *channel)
{
	return describe_events(AS(channel, channel)->events);
}

struct taken_events inspect_taken_events(const struct object *object, const uint32_t *acknowledged)
{
	struct taken_events taken = { 0 };

	if (object->kind == OBJECT_SRQ) {
		taken.count = AS(srq, object)->limit_event.delivered;
	} else if (object->kind == OBJECT_CQ) {
		const struct cq *cq = AS(cq, object);

		taken.are_completion_events = acknowledged == &cq->ibv.comp_events_completed;
		taken.count = taken.are_completion_events ? cq->completion_event.delivered :
							    cq->error_event.delivered;
	} else {
		for (int i = 0; i < QP_EVENT_COUNT; i++)
			taken.count += AS(qp, object)->events[i].delivered;
	}
	return taken;
}
