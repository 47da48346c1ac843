/* A treap: a search tree by start, and a heap by a hash of each node's address. */
#include "base/interval_tree.h"

#include "base/random.h"

/* NOLINTBEGIN(misc-no-recursion): as deep as the tree, which is some 50 for a million nodes. */

static bool follows(const struct interval *a, const struct interval *b)
{
	if (a->range.start != b->range.start)
		return a->range.start > b->range.start;
	return (uintptr_t)a > (uintptr_t)b;
}

static bool outranks(const struct interval *a, const struct interval *b)
{
	return hash_u64((uintptr_t)a) > hash_u64((uintptr_t)b);
}

static struct interval *update(struct interval *node)
{
	node->last_end = node->range.end;
	for (int side = 0; side < 2; side++) {
		if (node->child[side])
			node->last_end = max_u64(node->last_end, node->child[side]->last_end);
	}
	return node;
}

static struct interval *insert(struct interval *node, struct interval *added)
{
	struct interval *child;
	bool side;

	if (!node)
		return update(added);
	side = follows(added, node);
	child = node->child[side] = insert(node->child[side], added);
	if (!outranks(child, node))
		return update(node);
	node->child[side] = child->child[!side];
	child->child[!side] = update(node);
	return update(child);
}

static struct interval *join(struct interval *left, struct interval *right)
{
	if (!left || !right)
		return left ? left : right;
	if (outranks(left, right)) {
		left->child[1] = join(left->child[1], right);
		return update(left);
	}
	right->child[0] = join(left, right->child[0]);
	return update(right);
}

static struct interval *erase(struct interval *node, const struct interval *removed)
{
	bool side = follows(removed, node);

	if (node == removed)
		return join(node->child[0], node->child[1]);
	node->child[side] = erase(node->child[side], removed);
	return update(node);
}

static struct interval *find(struct interval *node, const struct interval *previous,
			     struct range range)
{
	for (; node && node->last_end > range.start; node = node->child[1]) {
		struct interval *earlier;

		if (previous && !follows(node, previous))
			continue;
		earlier = find(node->child[0], previous, range);
		if (earlier || node->range.start >= range.end)
			return earlier;
		if (node->range.end > range.start)
			return node;
	}
	return NULL;
}

/* NOLINTEND(misc-no-recursion) */

void interval_insert(struct interval_tree *tree, struct interval *interval)
{
	interval->child[0] = interval->child[1] = NULL;
	tree->root = insert(tree->root, interval);
}

void interval_remove(struct interval_tree *tree, struct interval *interval)
{
	tree->root = erase(tree->root, interval);
}

struct interval *interval_next(const struct interval_tree *tree, const struct interval *previous,
			       struct range range)
{
	return range_is_empty(range) ? NULL : find(tree->root, previous, range);
}
