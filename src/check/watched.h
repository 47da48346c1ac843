/* The open contexts, for the rules that look at more than one object. */
#pragma once

#include "base/clock.h"
#include "device/inspect/inspect.h"

/* How often the watchdog looks at them. */
#define LOOK_NS (200 * NS_PER_MS)

/* The engine while any context is open, or else NULL. It changes under that engine's lock. */
extern struct engine *watched_engine;
extern struct list watched_contexts; /* Likewise. */

/* NOLINTBEGIN(bugprone-macro-parentheses): @item is a declarator. */
#define for_each_watched_context(item)                                          \
	for (const struct list *item##_node = watched_contexts.next;            \
	     item##_node != &watched_contexts; item##_node = item##_node->next) \
		for (struct context *item = inspect_watched_context(item##_node); item; item = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

#define for_each_object(item, context, kind) \
	list_for_each(item, &inspect_context(context).objects[kind], struct object, node)
