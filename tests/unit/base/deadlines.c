#include "base/deadlines.h"

#include "unit/unit.h"

#define COUNT 300

static void the_first_is_always_the_earliest(void **state)
{
	struct deadline nodes[COUNT] = { 0 };
	struct deadlines set = { 0 };
	uint64_t expected[COUNT];
	uint64_t random = unit_seed();

	for (int i = 0; i < COUNT; i++)
		expected[i] = NEVER;
	for (int step = 0; step < 50000; step++) {
		uint64_t action = random_next(&random) % 4;
		size_t i = random_next(&random) % COUNT;
		uint64_t earliest = NEVER;

		if (action == 0 && set.first)
			i = (size_t)(set.first - nodes);
		expected[i] = action < 2 ? NEVER : random_next(&random) % 1000;
		if (expected[i] == NEVER)
			deadline_cancel(&set, &nodes[i]);
		else
			deadline_set(&set, &nodes[i], expected[i]);
		for (i = 0; i < COUNT; i++)
			earliest = min_u64(earliest, expected[i]);
		assert_int_equal(deadlines_next_ns(&set), earliest);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_first_is_always_the_earliest),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
