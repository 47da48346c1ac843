#include "control/hold_queue.h"

void hold_queue_add(struct list *queue, struct held *held, struct fate fate, uint64_t due_ns,
		    uint64_t reorder_ns)
{
	struct held *last = container_of(queue->prev, struct held, node);

	*held = (struct held){ .due_ns = due_ns, .copies = 1 + fate.is_duplicated };
	if (!list_empty(queue) && last->gives_way) {
		last->gives_way = false;
		last->due_ns = due_ns;
		list_append(&last->node, &held->node);
		return;
	}
	held->gives_way = fate.is_reordered;
	held->due_ns += fate.is_reordered ? reorder_ns : 0;
	list_append(queue, &held->node);
}

void hold_queue_hurry(struct list *queue)
{
	list_for_each(held, queue, struct held, node)
		held->due_ns = 0;
}
