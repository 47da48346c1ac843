/* How a context hears of its ports' events, and of a fatal error of its device. */
#pragma once

#include "control/shared/directory.h"
#include "device/objects/event_queue.h"

struct context;

struct subscription {
	struct list node;
	struct event_source events[MAX_DEVICE_PORTS][PORT_EVENT_COUNT];
	uint32_t earlier_fatals; /* How many the device had had when the context was opened. */
	_Atomic bool is_fatal;
};

/* These two take the lock themselves. */
int context_subscribe(struct context *context);
void context_unsubscribe(struct context *context);

/*
 * For the verbs that go through the kernel on Linux, other than those that destroy. Returns -EIO,
 * and logs why, if the device has had a fatal error since the context was opened.
 */
int context_check_device(struct ibv_context *context);
