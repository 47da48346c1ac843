/*
 * What one sender has on a faulty wire: packets or MADs that have met their fate, in the order in
 * which they leave. The queue is a plain list of struct held.
 */
#pragma once

#include "base/list.h"
#include "control/settings/fate.h"

struct held {
	struct list node;
	uint64_t due_ns;
	uint8_t copies; /* That have yet to leave. */
	bool gives_way; /* To the sender's next, if that comes before it is due. */
};

/* Takes what has not been dropped. If that is reordered, it waits @reorder_ns to be passed. */
void hold_queue_add(struct list *queue, struct held *held, struct fate fate, uint64_t due_ns,
		    uint64_t reorder_ns);

/* Makes everything due. */
void hold_queue_hurry(struct list *queue);

static inline uint64_t hold_queue_next_ns(const struct list *queue)
{
	const struct held *held = list_first(queue, struct held, node);

	return held ? held->due_ns : NEVER;
}

/* The next to leave, if that is due, or NULL. */
static inline struct held *hold_queue_due(const struct list *queue, uint64_t now_ns)
{
	struct held *held = list_first(queue, struct held, node);

	return held && held->due_ns <= now_ns ? held : NULL;
}

/* Notes that a copy has left. After the last it returns true, and @held is the caller's again. */
static inline bool hold_queue_sent(struct held *held)
{
	if (--held->copies)
		return false;
	list_remove(&held->node);
	return true;
}
