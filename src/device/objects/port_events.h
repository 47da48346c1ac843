/*
 * What the agent has done to the adapter from outside: changes of the port, a fatal error, and QPs
 * that are to fail. It publishes those in the directory, and sends mail.
 */
#pragma once

#include "control/shared/directory.h"
#include "device/objects/event_queue.h"

struct context;

/* A context's share. */
struct subscription {
	struct list node;
	struct event_source events[PORT_EVENT_COUNT];
	uint32_t earlier_fatals; /* How many the device had had when the context was opened. */
	_Atomic bool is_fatal;
};

/* Leaves what has happened so far to the past. */
void port_events_init(struct engine *engine);
/* Called with the lock. Raises the events that are due, and fails the QPs that are to. */
void port_events_read(struct engine *engine);

/* These two take the lock themselves. */
int port_events_subscribe(struct context *context);
void port_events_unsubscribe(struct context *context);

/*
 * For the verbs that go through the kernel on Linux, other than those that destroy. Returns -EIO,
 * and logs why, if the device has had a fatal error since the context was opened.
 */
int context_check_device(struct ibv_context *context);
