#include "device/cm/event.h"

#include <stdlib.h>

static void clear_signal_if_empty(struct cm_channel *channel)
{
	if (list_empty(&channel->events))
		notifier_clear(&channel->notifier);
}

static struct cm_event *append_event(struct cm_id *id)
{
	struct cm_event *event = calloc(1, sizeof(*event));

	if (!event)
		return NULL;
	event->id = id;
	list_append(&id->events, &event->in_id);
	list_append(&id->channel->events, &event->in_channel);
	notifier_signal(&id->channel->notifier);
	return event;
}

bool cm_id_post(struct cm_id *id, const struct cm_notice *notice)
{
	struct cm_event *event = append_event(id);

	if (event)
		event->notice = *notice;
	return event;
}

bool cm_id_raise(struct cm_id *id, struct cm_local_event local)
{
	struct cm_event *event = append_event(id);

	if (event) {
		event->notice.input = CM_INPUT_LOCAL;
		event->local = local;
	}
	return event;
}

void cm_event_remove(struct cm_event *event)
{
	struct cm_channel *channel = event->id->channel;

	list_remove(&event->in_channel);
	list_remove(&event->in_id);
	free(event);
	clear_signal_if_empty(channel);
}

void cm_id_drop_events(struct cm_id *id)
{
	list_for_each_safe(event, &id->events, struct cm_event, in_id)
		cm_event_remove(event);
}

static void move_id(struct cm_id *id, struct cm_channel *channel)
{
	list_for_each(event, &id->events, struct cm_event, in_id) {
		list_remove(&event->in_channel);
		list_append(&channel->events, &event->in_channel);
	}
	list_remove(&id->node);
	list_append(&channel->ids, &id->node);
	id->channel = channel;
}

void cm_id_migrate(struct cm_id *id, struct cm_channel *channel)
{
	struct cm_channel *old = id->channel;

	move_id(id, channel);
	list_for_each(request, &id->requests, struct cm_id, sibling)
		move_id(request, channel);
	clear_signal_if_empty(old);
	if (!list_empty(&channel->events))
		notifier_signal(&channel->notifier);
}
