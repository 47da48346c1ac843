#include "device/objects/comp_channel.h"

#include <stdlib.h>

#include "device/queues/cq.h"

static int destroy_object(struct object *object)
{
	return channel_destroy(&container_of(object, struct channel, object)->ibv);
}

int channel_create(struct ibv_context *context, struct ibv_comp_channel **created)
{
	struct channel *channel = calloc(1, sizeof(*channel));
	int error;

	context_claim(context);
	error = channel ? event_queue_create(engine_of(context), &channel->events) : -ENOMEM;
	if (!error) {
		error = object_enter_new(context, &channel->object, OBJECT_CHANNEL, destroy_object);
		if (error)
			event_queue_destroy(channel->events);
	}
	if (error) {
		free(channel);
		return error;
	}
	channel->ibv =
		(struct ibv_comp_channel){ .context = context, .fd = channel->events->fd.fd };
	engine_leave(engine_of(context));
	*created = &channel->ibv;
	return 0;
}

int channel_destroy(struct ibv_comp_channel *ibv)
{
	struct channel *channel = to_channel(ibv);
	int error = object_enter_last(ibv->context, &channel->object);

	if (error)
		return error;
	engine_leave(engine_of(ibv->context));
	event_queue_destroy(channel->events);
	free(channel);
	return 0;
}

int channel_take_event(struct ibv_comp_channel *channel, struct ibv_cq **cq)
{
	struct ibv_async_event event;
	int error;

	OBSERVE(awaits_event, channel);
	error = event_take(to_channel(channel)->events, true, &event);
	OBSERVE(wait_ends);
	if (error)
		return error;
	*cq = event.element.cq;
	status_take_event(to_cq(*cq));
	return 0;
}
