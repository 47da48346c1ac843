#include <errno.h>

#include "base/idtable.h"
#include "unit/unit.h"

static int item;

static void ids_run_out_exactly_at_the_limit(void **state)
{
	struct idtable table = { .limit = 1000 };

	for (int id = 0; id < 1000; id++)
		assert_int_equal(idtable_add(&table, &item), id);
	assert_int_equal(idtable_add(&table, &item), -ENOMEM);
	idtable_remove(&table, 617);
	assert_null(idtable_get(&table, 617));
	assert_int_equal(idtable_add(&table, &item), 617);
	assert_null(idtable_get(&table, UINT32_MAX));
	idtable_clear(&table);
}

static void a_freed_id_rests_before_it_is_reused(void **state)
{
	struct idtable table = { .limit = 1 << 20 };
	int first = idtable_add(&table, &item);

	idtable_remove(&table, first);
	for (int i = 1; i < IDTABLE_MIN_CAPACITY; i++) {
		int id = idtable_add(&table, &item);

		assert_int_not_equal(id, first);
		idtable_remove(&table, id);
	}
	assert_int_equal(idtable_add(&table, &item), first);
	idtable_clear(&table);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ids_run_out_exactly_at_the_limit),
		cmocka_unit_test(a_freed_id_rests_before_it_is_reused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
