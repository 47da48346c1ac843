#include "base/interval_tree.h"
#include "base/random.h"
#include "unit/unit.h"

#define COUNT 500

static struct interval intervals[COUNT];
static bool is_member[COUNT];

static struct range random_range(uint64_t *random)
{
	uint64_t start = random_next(random) % 1000;

	return (struct range){ start, start + 1 + random_next(random) % 40 };
}

static bool overlaps(const struct interval *interval, struct range range)
{
	return !range_is_empty(range_intersection(interval->range, range));
}

static void assert_finds_exactly(const struct interval_tree *tree, struct range range)
{
	size_t expected = 0, found = 0;
	uint64_t start = 0;

	for (size_t i = 0; i < COUNT; i++)
		expected += is_member[i] && overlaps(&intervals[i], range);
	for (struct interval *next = NULL; (next = interval_next(tree, next, range)); found++) {
		assert_true(is_member[next - intervals] && overlaps(next, range));
		assert_true(next->range.start >= start && found < expected);
		start = next->range.start;
	}
	assert_int_equal(found, expected);
}

static void overlaps_are_those_that_a_scan_finds(void **state)
{
	struct interval_tree tree = { 0 };
	uint64_t random = unit_seed();

	for (int step = 0; step < 20000; step++) {
		size_t i = random_next(&random) % COUNT;

		if (is_member[i]) {
			interval_remove(&tree, &intervals[i]);
		} else {
			intervals[i].range = random_range(&random);
			interval_insert(&tree, &intervals[i]);
		}
		is_member[i] = !is_member[i];
		assert_finds_exactly(&tree, random_range(&random));
	}
	assert_null(interval_next(&tree, NULL, (struct range){ 500, 500 }));
}

static void equal_ranges_in_order_leave_it_shallow(void **state)
{
	static struct interval many[100000];
	struct interval_tree tree = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(many); i++) {
		many[i].range = (struct range){ 1, 2 };
		interval_insert(&tree, &many[i]);
	}
	for (int side = 0; side < 2; side++) {
		int depth = 0;

		for (const struct interval *node = tree.root; node; node = node->child[side])
			depth++;
		assert_in_range(depth, 1, 60);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(overlaps_are_those_that_a_scan_finds),
		cmocka_unit_test(equal_ranges_in_order_leave_it_shallow),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
