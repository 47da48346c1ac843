/*
 * What the agent has done to the adapter from outside: changes of the port, a fatal error, and QPs
 * that are to fail. It publishes those in the directory, and sends mail.
 */
#pragma once

#include "control/directory.h"
#include "device/events.h"

struct context;

/* A context's share. */
struct subscription {
	struct list node;
	struct event_source events[PORT_EVENT_COUNT];
	uint32_t earlier_fatals; /* How many the device had had when the context was opened. */
	_Atomic bool is_fatal;
};

/* Leaves what has happened so far to the past. */
void news_init(struct engine *engine);
/* Called with the lock. Raises the events that are due, and fails the QPs that are to. */
void news_read(struct engine *engine);

/* These two take the lock themselves. */
int news_subscribe(struct context *context);
void news_unsubscribe(struct context *context);

/*
 * For the verbs that go through the kernel on Linux, other than those that destroy. Returns -EIO,
 * and logs why, if the device has had a fatal error since the context was opened.
 */
int context_check_device(struct ibv_context *context);
