#include "device/objects/subscription.h"

#include "base/log.h"
#include "device/objects/context.h"

static const enum ibv_event_type event_types[PORT_EVENT_COUNT] = {
	[PORT_EVENT_ERR] = IBV_EVENT_PORT_ERR,
	[PORT_EVENT_LID] = IBV_EVENT_LID_CHANGE,
	[PORT_EVENT_GID] = IBV_EVENT_GID_CHANGE,
	[PORT_EVENT_PKEY] = IBV_EVENT_PKEY_CHANGE,
	[PORT_EVENT_SM] = IBV_EVENT_SM_CHANGE,
	[PORT_EVENT_REREGISTER] = IBV_EVENT_CLIENT_REREGISTER,
	[PORT_EVENT_ACTIVE] = IBV_EVENT_PORT_ACTIVE,
	[PORT_EVENT_FATAL] = IBV_EVENT_DEVICE_FATAL,
};

int context_subscribe(struct context *context)
{
	struct subscription *subscription = &context->subscription;
	struct engine *engine = context->engine;
	int error = engine_enter(engine);

	list_init(&subscription->node);
	for (int port = 0; port < MAX_DEVICE_PORTS; port++) {
		for (int event = 0; event < PORT_EVENT_COUNT; event++)
			event_source_init(&subscription->events[port][event],
					  (struct ibv_async_event){
						  .element.port_num =
							  event == PORT_EVENT_FATAL ? 0 : port + 1,
						  .event_type = event_types[event],
					  });
	}
	if (error)
		return error;
	engine_ops.take_notices(engine);
	subscription->earlier_fatals =
		engine->session.view->events_seen[rail_of(context->device, 1)][PORT_EVENT_FATAL];
	list_append(&engine->subscriptions, &subscription->node);
	engine_leave(engine);
	return 0;
}

void context_unsubscribe(struct context *context)
{
	if (context->engine->is_inherited || engine_enter(context->engine))
		return;
	list_remove(&context->subscription.node);
	for (int port = 0; port < MAX_DEVICE_PORTS; port++) {
		for (int event = 0; event < PORT_EVENT_COUNT; event++)
			event_withdraw(context->async_events,
				       &context->subscription.events[port][event]);
	}
	engine_leave(context->engine);
}

int context_check_device(struct ibv_context *ibv)
{
	const struct subscription *subscription = &to_context(ibv)->subscription;
	const struct engine *engine = engine_of(ibv);

	/* The directory says so before the notice has been taken. */
	if (subscription->is_fatal ||
	    (!engine->is_inherited &&
	     subscription->earlier_fatals !=
		     session_port(&engine->session, rail_of(to_context(ibv)->device, 1))
			     ->events[PORT_EVENT_FATAL]))
		return log_fail(-EIO, "`verbena fault` has given the device a fatal error; close "
				      "it, and open it again");
	return 0;
}
