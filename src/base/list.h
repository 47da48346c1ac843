/* Intrusive circular lists. A node that is on no list points to itself, like an empty head. */
#pragma once

#include "base/util.h"

struct list {
	struct list *next;
	struct list *prev;
};

static inline void list_init(struct list *list)
{
	list->next = list;
	list->prev = list;
}

static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

static inline bool list_linked(const struct list *node)
{
	return node->next != node;
}

static inline void list_append(struct list *head, struct list *node)
{
	node->prev = head->prev;
	node->next = head;
	head->prev->next = node;
	head->prev = node;
}

/* Does nothing to an initialised node that is on no list. */
static inline void list_remove(struct list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	list_init(node);
}

/* Moves every node of @from to the end of @to. */
static inline void list_splice(struct list *to, struct list *from)
{
	if (list_empty(from))
		return;
	from->next->prev = to->prev;
	to->prev->next = from->next;
	from->prev->next = to;
	to->prev = from->prev;
	list_init(from);
}

/* The item that holds @node at @offset, or NULL where the walk is back at @head. */
static inline void *list_item(const struct list *head, struct list *node, size_t offset)
{
	return node == head ? NULL : (char *)node - offset;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and declarators. */

/* NULL if the list is empty. */
#define list_first(head, type, member) \
	((type *)list_item(head, (head)->next, offsetof(type, member)))

#define list_next(head, item, type, member) \
	((type *)list_item(head, (item)->member.next, offsetof(type, member)))

/* Declares @item, a pointer to @type. */
#define list_for_each(item, head, type, member)                 \
	for (type *item = list_first(head, type, member); item; \
	     item = list_next(head, item, type, member))

/* The body may remove or free @item, but no other item. */
#define list_for_each_safe(item, head, type, member)                            \
	for (type *item = list_first(head, type, member), *item##_next;         \
	     item && (item##_next = list_next(head, item, type, member), true); \
	     item = item##_next)

/* NOLINTEND(bugprone-macro-parentheses) */
