/*
 * Items of one size, for code that may not call malloc(). Memory goes back to the system only when
 * the pool is destroyed. An item starts with a struct list, which is the pool's while it is spare.
 */
#pragma once

#include "base/list.h"

struct pool {
	size_t item_size;
	uint32_t taken;
	struct list spare;
	struct list slabs;
};

void pool_init(struct pool *pool, size_t item_size);
void pool_destroy(struct pool *pool);

/* The item that pool_take() gives next, or NULL if memory is short. */
void *pool_peek(struct pool *pool);
void *pool_take(struct pool *pool);
void pool_give(struct pool *pool, struct list *item);
