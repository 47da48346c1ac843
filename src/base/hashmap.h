/*
 * An intrusive hash table with 128-bit keys, in which several nodes may have one key. Adding never
 * fails: short of memory, the table only gets slower. All zeroes is an empty table, and also a node
 * that is in none.
 */
#pragma once

#include "base/util.h"

struct hashmap_key {
	uint64_t high;
	uint64_t low;
};

struct hashmap_node {
	struct hashmap_node *next;
	struct hashmap_node **link; /* What points to this node. */
	struct hashmap_key key;
};

struct hashmap {
	struct hashmap_node **buckets;
	struct hashmap_node *only_bucket; /* Until there are `buckets`. */
	size_t bucket_count;
	size_t count;
};

void hashmap_add(struct hashmap *map, struct hashmap_node *node, struct hashmap_key key);
/* Does nothing to a node that is in no table. */
void hashmap_remove(struct hashmap *map, struct hashmap_node *node);
/* Frees the table's own memory. */
void hashmap_clear(struct hashmap *map);

/* Some node with @key, and then the others with it. Both return NULL if there is none. */
struct hashmap_node *hashmap_first(struct hashmap *map, struct hashmap_key key);
struct hashmap_node *hashmap_next(const struct hashmap_node *node);

static inline bool hashmap_linked(const struct hashmap_node *node)
{
	return node->link;
}

static inline void *hashmap_item(struct hashmap_node *node, size_t offset)
{
	return node ? (char *)node - offset : NULL;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and declarators. */

#define hashmap_find(map, key, type, member) \
	((type *)hashmap_item(hashmap_first(map, key), offsetof(type, member)))

/* Declares @item, a pointer to @type, which visits every item with @key. */
#define hashmap_for_each(item, map, key, type, member)                \
	for (type *item = hashmap_find(map, key, type, member); item; \
	     item = hashmap_item(hashmap_next(&item->member), offsetof(type, member)))

/* NOLINTEND(bugprone-macro-parentheses) */
