/* How a forked child takes over a context of its parent's: see context_claim(). */
#include <fcntl.h>
#include <stdlib.h>

#include "device/objects/handles.h"
#include "device/objects/pd.h"

/* Leaves the parent's objects to @parents, whose engine goes on refusing them. */
static void set_aside(struct context *context, struct context *parents)
{
	*parents = *context;
	parents->is_parents = true;
	handles_add_context(parents);
	for (int kind = 0; kind < OBJECT_KIND_COUNT; kind++) {
		list_init(&parents->objects[kind]);
		list_for_each_safe(object, &context->objects[kind], struct object, node) {
			list_append(&parents->objects[kind], &object->node);
			handles_move(object, parents);
		}
		list_init(&context->objects[kind]);
	}
}

/* A plain domain is only a number, and librdmacm keeps one for all its ids. */
static void renew_domains(struct context *context, struct context *parents)
{
	list_for_each_safe(pd, &parents->objects[OBJECT_PD], struct pd, object.node) {
		if (pd->parent.pd)
			continue;
		list_remove(&pd->object.node);
		handles_remove(&pd->object);
		handles_move(&pd->object, context);
		if (pd_add(pd)) {
			handles_move(&pd->object, parents);
			handles_add(&pd->object);
		}
	}
}

static void use_events(struct context *context, struct event_queue *events)
{
	long flags =
		sys_call(fcntl, guarded_fd_get(&context->async_events->notifier.fd), F_GETFL, 0);

	if (flags > 0 && flags & O_NONBLOCK)
		sys_call(fcntl, events->notifier.fd.fd, F_SETFL, O_NONBLOCK);
	context->async_events = events;
	context->verbs.context.async_fd = events->notifier.fd.fd;
}

static void take_over(struct context *context, struct engine *engine)
{
	struct context *parents = malloc(sizeof(*parents));
	struct event_queue *events;

	if (!parents || context->device >= engine->session.devices->count ||
	    event_queue_create(engine, &events)) {
		free(parents);
		return;
	}
	set_aside(context, parents);
	use_events(context, events);
	context->is_changing_hands = true;
	__atomic_store_n(&context->engine, engine, __ATOMIC_RELEASE); /* See is_unclaimed(). */
	context_subscribe(context);
	OBSERVE(context, CONTEXT_OPENED, context);
	renew_domains(context, parents);
	context->is_changing_hands = false;
}

static bool is_unclaimed(struct context *context)
{
	/* Pairs with the store in take_over(). */
	const struct engine *engine = __atomic_load_n(&context->engine, __ATOMIC_ACQUIRE);

	return engine->is_inherited ? !context->is_parents : context->is_changing_hands;
}

void context_claim(struct ibv_context *ibv)
{
	struct context *context = to_context(ibv);
	struct engine *engine;

	if (likely(!is_unclaimed(context)))
		return;
	pthread_mutex_lock(&ibv->mutex);
	if (is_unclaimed(context) && !engine_get(&engine)) {
		take_over(context, engine);
		engine_put(engine);
	}
	pthread_mutex_unlock(&ibv->mutex);
}
