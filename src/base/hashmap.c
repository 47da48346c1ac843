#include "base/hashmap.h"

#include "base/random.h"
#include "base/shm.h"

#define MIN_BUCKETS 512
#define BUCKET_SIZE sizeof(void *)

static struct hashmap_node **bucket_of(struct hashmap *map, struct hashmap_key key)
{
	if (!map->buckets)
		return &map->only_bucket;
	return &map->buckets[hash_u64(hash_u64(key.high) + key.low) & (map->bucket_count - 1)];
}

static void push(struct hashmap_node **bucket, struct hashmap_node *node)
{
	node->next = *bucket;
	node->link = bucket;
	if (node->next)
		node->next->link = &node->next;
	*bucket = node;
}

static void rehash(struct hashmap *map, struct hashmap_node *chain)
{
	while (chain) {
		struct hashmap_node *node = chain;

		chain = node->next;
		push(bucket_of(map, node->key), node);
	}
}

static void grow(struct hashmap *map)
{
	const struct hashmap old = *map;
	size_t count = max_u64(old.bucket_count * 2, MIN_BUCKETS);
	struct hashmap_node **buckets = pages_alloc(count * BUCKET_SIZE);

	if (!buckets)
		return;
	*map = (struct hashmap){ .buckets = buckets, .bucket_count = count, .count = old.count };
	rehash(map, old.only_bucket);
	for (size_t i = 0; i < old.bucket_count; i++)
		rehash(map, old.buckets[i]);
	pages_free(old.buckets, old.bucket_count * BUCKET_SIZE);
}

void hashmap_add(struct hashmap *map, struct hashmap_node *node, struct hashmap_key key)
{
	if (++map->count > max_u64(map->bucket_count, 8))
		grow(map);
	node->key = key;
	push(bucket_of(map, key), node);
}

void hashmap_remove(struct hashmap *map, struct hashmap_node *node)
{
	if (!node->link)
		return;
	*node->link = node->next;
	if (node->next)
		node->next->link = node->link;
	node->link = NULL;
	if (!--map->count)
		hashmap_clear(map);
}

void hashmap_clear(struct hashmap *map)
{
	pages_free(map->buckets, map->bucket_count * BUCKET_SIZE);
	*map = (struct hashmap){ 0 };
}

static struct hashmap_node *search(struct hashmap_node *node, struct hashmap_key key)
{
	while (node && (node->key.high != key.high || node->key.low != key.low))
		node = node->next;
	return node;
}

struct hashmap_node *hashmap_first(struct hashmap *map, struct hashmap_key key)
{
	return search(*bucket_of(map, key), key);
}

struct hashmap_node *hashmap_next(const struct hashmap_node *node)
{
	return search(node->next, node->key);
}
