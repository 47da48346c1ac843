#include "base/pool.h"

#include "base/shm.h"

#define SLAB_ITEMS 32

static size_t slab_size(const struct pool *pool)
{
	return sizeof(struct list) + SLAB_ITEMS * pool->item_size;
}

void pool_init(struct pool *pool, size_t item_size)
{
	*pool = (struct pool){ .item_size = item_size };
	list_init(&pool->spare);
	list_init(&pool->slabs);
}

void pool_destroy(struct pool *pool)
{
	while (!list_empty(&pool->slabs)) {
		struct list *slab = pool->slabs.next;

		list_remove(slab);
		pages_free(slab, slab_size(pool));
	}
}

void *pool_peek(struct pool *pool)
{
	struct list *slab = list_empty(&pool->spare) ? pages_alloc(slab_size(pool)) : NULL;

	if (slab) {
		list_append(&pool->slabs, slab);
		for (size_t i = 0; i < SLAB_ITEMS; i++)
			list_append(&pool->spare,
				    (void *)((char *)(slab + 1) + i * pool->item_size));
	}
	return list_item(&pool->spare, pool->spare.next, 0);
}

void *pool_take(struct pool *pool)
{
	struct list *item = pool_peek(pool);

	if (item) {
		list_remove(item);
		pool->taken++;
	}
	return item;
}

void pool_give(struct pool *pool, struct list *item)
{
	list_append(pool->spare.next, item);
	pool->taken--;
}
