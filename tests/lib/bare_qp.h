/* A transport with queues and no device round it, for the tests that drive one themselves. */
#pragma once

#include <stdlib.h>

#include "link/flow.h"

/* A link of which only reserve() and commit() are called, for one transport. */
struct bare_link {
	struct link link;
	struct link *top;
	struct flow flow;
};

static inline void bare_qp_add_link(struct transport *transport, struct bare_link *bare,
				    const struct link_ops *ops, uint32_t max_payload)
{
	*bare = (struct bare_link){ .link = { .ops = ops, .max_payload = max_payload },
				    .top = &bare->link,
				    .flow.transport = transport };
	transport->link = &bare->top;
	transport->flow = &bare->flow;
}

static inline void bare_qp_ignore_event(struct transport *transport, enum ibv_event_type event)
{
}

static inline void bare_qp_ignore_change(struct transport *transport)
{
}

/*
 * Gives queues to a transport in RESET, whose owner has set the other fields that are its to set,
 * `rq` among them.
 */
static inline void bare_qp_add_queues(struct transport *transport, uint32_t depth, uint32_t max_sge)
{
	send_queue_init(&transport->sq, depth, max_sge, 0);
	recv_queue_init(transport->rq, depth, max_sge, 0);
	transport->sq.storage = malloc(send_queue_bytes(&transport->sq));
	transport->rq->storage = malloc(recv_queue_bytes(transport->rq));
	if (!transport->sq.storage || !transport->rq->storage)
		abort();
}

static inline void bare_qp_free_queues(struct transport *transport)
{
	free(transport->sq.storage);
	free(transport->rq->storage);
}

/* Registers @memory, whose addresses then count from 0. */
static inline void bare_qp_add_region(struct key_table *keys, struct memory_key *region,
				      const void *memory, size_t length, uint32_t access)
{
	*region = (struct memory_key){
		.access = access,
		.valid = true,
		.length = length,
		.address = (uintptr_t)memory,
	};
	if (!memory || keys_add(keys, region))
		abort();
}
