#include "base/deadlines.h"

static void attach(struct deadline **link, struct deadline *node)
{
	*link = node;
	if (node)
		node->link = link;
}

/* Joins two heaps. The sibling and the link of the result are left to the caller. */
static struct deadline *meld(struct deadline *a, struct deadline *b)
{
	struct deadline *early, *late;

	if (!a || !b)
		return a ? a : b;
	early = b->at_ns < a->at_ns ? b : a;
	late = early == a ? b : a;
	attach(&late->sibling, early->child);
	attach(&early->child, late);
	return early;
}

/* In pairs from the left, then all from the right: that order keeps removal logarithmic. */
static struct deadline *meld_siblings(struct deadline *node)
{
	struct deadline *pairs = NULL;
	struct deadline *root = NULL;

	while (node) {
		struct deadline *rest = node->sibling ? node->sibling->sibling : NULL;
		struct deadline *pair = meld(node, node->sibling);

		pair->sibling = pairs;
		pairs = pair;
		node = rest;
	}
	while (pairs) {
		struct deadline *rest = pairs->sibling;

		root = meld(root, pairs);
		pairs = rest;
	}
	return root;
}

static void add_heap(struct deadlines *set, struct deadline *heap)
{
	attach(&set->first, meld(set->first, heap));
	if (set->first)
		set->first->sibling = NULL;
}

void deadline_cancel(struct deadlines *set, struct deadline *deadline)
{
	if (!deadline->link)
		return;
	attach(deadline->link, deadline->sibling);
	add_heap(set, meld_siblings(deadline->child));
	*deadline = (struct deadline){ 0 };
}

void deadline_set(struct deadlines *set, struct deadline *deadline, uint64_t at_ns)
{
	deadline_cancel(set, deadline);
	deadline->at_ns = at_ns;
	add_heap(set, deadline);
}
