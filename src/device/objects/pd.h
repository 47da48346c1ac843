/* Protection domains, the parent domains that extend them, and thread domains. */
#pragma once

#include "device/objects/context.h"

struct pd {
	struct ibv_pd ibv; /* Its handle is the domain that keys and QPs carry. */
	struct object object;
	struct ibv_parent_domain_init_attr parent; /* Zeroed unless this is a parent domain. */
};

struct td {
	struct ibv_td ibv;
	struct object object;
};

static inline struct pd *to_pd(struct ibv_pd *ibv)
{
	return container_of(ibv, struct pd, ibv);
}

int pd_create(struct ibv_context *context, struct ibv_pd **pd);
int pd_create_parent(struct ibv_context *context, const struct ibv_parent_domain_init_attr *attr,
		     struct ibv_pd **pd);
int pd_destroy(struct ibv_pd *pd);
/* Gives @pd a handle and a place in its context, with no users. */
int pd_add(struct pd *pd);

int td_create(struct ibv_context *context, const struct ibv_td_init_attr *attr, struct ibv_td **td);
int td_destroy(struct ibv_td *td);

/* What a parent domain's allocator is told that a buffer is for. */
enum buffer_use {
	BUFFER_SEND_QUEUE = 1,
	BUFFER_RECEIVE_QUEUE,
	BUFFER_SRQ,
	BUFFER_CQ,
};

/* The memory of a queue. Neither call may be made under the engine's lock. */
struct buffer {
	void *memory;
	struct ibv_pd *allocator; /* NULL if it came from malloc(). */
	enum buffer_use use;
};

/* @pd may be NULL. The memory is not zeroed. */
int buffer_alloc(struct buffer *buffer, struct ibv_pd *pd, size_t size, enum buffer_use use);
void buffer_free(const struct buffer *buffer);

static inline struct td *to_td(struct ibv_td *ibv)
{
	return container_of(ibv, struct td, ibv);
}

/* As device_of() of struct key_table. */
struct key_device pd_find_device(const struct key_table *table, uint32_t number);
