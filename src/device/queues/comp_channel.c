#include "device/queues/comp_channel.h"

#include <stdlib.h>

#include "base/log.h"
#include "device/objects/handles.h"
#include "device/queues/cq.h"
#include "device/queues/status_export.h"

/*
 * As on Linux, closing the context only ends the channel's events. Its descriptor stays the
 * program's, and another thread may be on its way into a wait.
 */
static int destroy_object(struct object *object)
{
	struct channel *channel = container_of(object, struct channel, object);
	struct engine *engine = object->context->engine;
	int error = object_enter_last(&object->context->verbs.context, object);

	if (error)
		return error;
	event_queue_end(channel->events);
	object->context = NULL;
	handles_add(object);
	engine_leave(engine);
	return 0;
}

int channel_create(struct ibv_context *context, struct ibv_comp_channel **created)
{
	struct channel *channel = calloc(1, sizeof(*channel));
	int error;

	context_claim(context);
	error = channel ? event_queue_create(engine_of(context), &channel->events) : -ENOMEM;
	if (!error) {
		error = object_enter_new(context, &channel->object, &channel->ibv, OBJECT_CHANNEL,
					 destroy_object);
		if (error)
			event_queue_destroy(channel->events);
	}
	if (error) {
		free(channel);
		return error;
	}
	channel->ibv = (struct ibv_comp_channel){ .context = context,
						  .fd = channel->events->notifier.fd.fd };
	engine_leave(engine_of(context));
	*created = &channel->ibv;
	return 0;
}

int channel_destroy(struct ibv_comp_channel *ibv)
{
	struct channel *channel = to_channel(ibv);

	if (channel->object.context) {
		int error = object_enter_last(ibv->context, &channel->object);

		if (error)
			return error;
		engine_leave(engine_of(ibv->context));
	} else {
		OBSERVE(call_enter);
		log_mistake(RULE_STALE_OBJECT, "ibv_destroy_comp_channel",
			    "the channel's context has been closed");
		handles_remove(&channel->object);
	}
	event_queue_destroy(channel->events);
	free(channel);
	return 0;
}

int channel_take_event(struct ibv_comp_channel *channel, struct ibv_cq **cq)
{
	struct ibv_async_event event;
	int error;

	OBSERVE(wait, &(struct wait_event){ .kind = WAIT_FOR_CQ_EVENT,
					    .object = &to_channel(channel)->object });
	error = event_take(to_channel(channel)->events, true, &event);
	OBSERVE(wait, &(struct wait_event){ .kind = WAIT_ENDED });
	if (error)
		return error;
	*cq = event.element.cq;
	status_take_event(to_cq(*cq));
	return 0;
}
