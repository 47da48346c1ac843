#include "device/objects/context.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/shm.h"
#include "device/objects/handles.h"
#include "device/objects/profile_limits.h"

static const struct {
	const char *name;
	enum profile_key_index limit;
} kinds[OBJECT_KIND_COUNT] = {
	[OBJECT_AH] = { "address handle", KEY_max_ah },
	[OBJECT_QP] = { "QP", KEY_max_qp },
	[OBJECT_SRQ] = { "SRQ", KEY_max_srq },
	[OBJECT_MW] = { "memory window", KEY_max_mw },
	[OBJECT_MR] = { "memory region", KEY_max_mr },
	[OBJECT_DM] = { "device memory buffer", KEY_max_dm_size },
	[OBJECT_CQ] = { "CQ", KEY_max_cq },
	[OBJECT_CHANNEL] = { "completion channel", KEY_max_cq },
	[OBJECT_XRCD] = { "XRC domain", KEY_max_pd },
	[OBJECT_PD] = { "protection domain", KEY_max_pd },
	[OBJECT_TD] = { "thread domain", KEY_max_pd },
};

const char *object_kind_name(enum object_kind kind)
{
	return kinds[kind].name;
}

enum profile_key_index object_kind_limit(enum object_kind kind)
{
	return kinds[kind].limit;
}

static int attach(struct context *context)
{
	int fd = shm_create("verbena-context", 0);
	int error;

	if (fd < 0)
		return log_fail(fd, "no descriptor for a context");
	guarded_fd_adopt(&context->command_fd, fd);
	error = engine_get(&context->engine);
	if (!error) {
		/* The queue's reference keeps the engine from here on. */
		error = event_queue_create(context->engine, &context->async_events);
		engine_put(context->engine);
	}
	if (error)
		guarded_fd_close(&context->command_fd);
	return error;
}

static void release(struct context *context)
{
	event_queue_destroy(context->async_events);
	guarded_fd_close(&context->command_fd);
	free(context);
}

int context_check_owner(const struct ibv_context *context, const struct ibv_context *owner,
			const char *object)
{
	if (owner == context)
		return 0;
	if (owner->device != context->device)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "the %s is of device %s, but is used on %s", object,
				   owner->device->name, context->device->name);
	return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
			   "the %s is of another context: %s has been opened more than once",
			   object, context->device->name);
}

int context_open(struct ibv_device *device, uint8_t index, struct context **opened)
{
	struct context *context = calloc(1, sizeof(*context));
	int error = context ? attach(context) : -ENOMEM;

	if (error) {
		free(context);
		return error;
	}
	/* The program may have changed its environment since it got the list. */
	if (index >= context->engine->session.devices->count) {
		release(context);
		return log_fail(-ENODEV, "this process has no device %s any more", device->name);
	}
	context->device = index;
	for (int kind = 0; kind < OBJECT_KIND_COUNT; kind++)
		list_init(&context->objects[kind]);
	context->verbs.sz = sizeof(context->verbs);
	context->verbs.context = (struct ibv_context){
		.device = device,
		.cmd_fd = context->command_fd.fd,
		.async_fd = context->async_events->notifier.fd.fd,
		.num_comp_vectors = (int)context->engine->devices[index].profile->num_comp_vectors,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.abi_compat = __VERBS_ABI_IS_EXTENDED, /* NOLINT(performance-no-int-to-ptr) */
	};
	error = context_subscribe(context);
	if (error) {
		release(context);
		return error;
	}
	handles_add_context(context);
	OBSERVE(context, CONTEXT_OPENED, context);
	*opened = context;
	return 0;
}

void context_close(struct context *context)
{
	/* In a signal handler that is cleaning up before it exits, which will free everything. */
	if (!context->engine->is_inherited && engine_is_mine(context->engine))
		return;
	OBSERVE(context, CONTEXT_CLOSING, context);
	context->is_closing = true;
	for (int kind = 0; kind < OBJECT_KIND_COUNT && !context->engine->is_inherited; kind++) {
		struct list *objects = &context->objects[kind];

		/* The newest first: a parent domain depends on an older object of its own kind. */
		for (struct list *node = objects->prev, *older; node != objects; node = older) {
			struct object *object = container_of(node, struct object, node);

			older = node->prev;
			object->destroy(object);
		}
	}
	/* A child leaves its parent's objects as they are. */
	for (int kind = 0; kind < OBJECT_KIND_COUNT; kind++) {
		list_for_each(object, &context->objects[kind], struct object, node)
			handles_remove(object);
	}
	handles_remove_context(context);
	OBSERVE(context, CONTEXT_CLOSED, context);
	context_unsubscribe(context);
	release(context);
}

int context_enter(struct ibv_context *context)
{
	int error = engine_enter(engine_of(context));

	if (!error && (error = context_check_device(context)))
		engine_leave(engine_of(context));
	return error;
}

static int enter(struct engine *engine)
{
	OBSERVE(call_enter);
	return engine_enter(engine);
}

int object_enter_new(struct ibv_context *ibv, struct object *object, void *public,
		     enum object_kind kind, int (*destroy)(struct object *object))
{
	struct context *context = to_context(ibv);
	struct engine *engine = context->engine;
	int error = enter(engine);

	if (error)
		return error;
	error = context_check_device(ibv);
	if (!error)
		error = limit_check_room(profile_of(ibv), kinds[kind].name,
					 device_of(ibv)->object_counts[kind], kinds[kind].limit);
	if (error) {
		engine_leave(engine);
		return error;
	}
	*object = (struct object){
		.context = context,
		.ibv = public,
		.kind = kind,
		.handle = ++context->last_handle,
		.destroy = destroy,
	};
	handles_add(object);
	list_append(&context->objects[kind], &object->node);
	device_of(ibv)->object_counts[kind]++;
	OBSERVE(object, OBJECT_CREATED, object);
	return 0;
}

static void forget(struct engine *engine, struct object *object)
{
	OBSERVE(object, OBJECT_DESTROYED, object);
	handles_remove(object);
	list_remove(&object->node);
	engine->devices[object->context->device].object_counts[object->kind]--;
}

int object_enter_last(struct ibv_context *context, struct object *object)
{
	struct engine *engine = engine_of(context);
	int error = enter(engine);

	if (error)
		return error;
	/* On hardware, what peers have sent by now would have arrived before this call. */
	progress_run(engine);
	if (object->users) {
		error = log_refusal(-EBUSY, RULE_OBJECT_BUSY, "this %s still has %u %s",
				    kinds[object->kind].name, object->users,
				    object->kind == OBJECT_QP ? "multicast attachment(s)" :
								"user(s)");
		OBSERVE(object, OBJECT_BUSY, object);
		engine_leave(engine);
		return error;
	}
	forget(engine, object);
	return 0;
}

void object_abandon(struct ibv_context *context, struct object *object)
{
	forget(engine_of(context), object);
	engine_leave(engine_of(context));
}

void context_await_acknowledgements(struct ibv_context *context, const struct object *object,
				    struct acknowledgements acknowledgements, uint32_t delivered)
{
	if (to_context(context)->is_closing)
		return;
	OBSERVE(wait, &(struct wait_event){ .kind = WAIT_FOR_ACKNOWLEDGEMENTS,
					    .object = object,
					    .acknowledged = acknowledgements.count,
					    .delivered = delivered });
	acknowledgements_await(acknowledgements, delivered);
	OBSERVE(wait, &(struct wait_event){ .kind = WAIT_ENDED });
}
