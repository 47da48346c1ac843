#include "device/cm/event.h"

#include <stdlib.h>

/* With more events waiting, even an edge-triggered program cannot count on a signal for each. */
#define SIGNALLED_EVENTS 4

static void clear_signal_if_empty(struct cm_channel *channel)
{
	if (list_empty(&channel->events))
		notifier_clear(&channel->notifier);
}

static struct cm_event *append_event(struct cm_id *id)
{
	struct cm_event *event = calloc(1, sizeof(*event));
	struct cm_channel *channel = id->channel;

	if (!event)
		return NULL;
	event->id = id;
	list_append(&id->events, &event->in_id);
	list_append(&channel->events, &event->in_channel);
	if (++channel->event_count <= SIGNALLED_EVENTS)
		notifier_signal(&channel->notifier);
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
	channel->event_count--;
	clear_signal_if_empty(channel);
}

const struct cm_reply *cm_id_peek_resolution(const struct cm_id *id)
{
	const struct cm_reply *reply = NULL;

	list_for_each(event, &id->events, struct cm_event, in_id) {
		if (event->notice.input == CM_INPUT_ADDRESS)
			reply = &event->notice.resolution;
	}
	return reply;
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
		id->channel->event_count--;
		channel->event_count++;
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
