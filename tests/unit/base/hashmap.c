#include "base/hashmap.h"

#include "unit/unit.h"

#define ITEMS 5000
#define KEYS 1500

struct item {
	struct hashmap_node node;
	uint64_t key;
};

static struct hashmap_key key_of(uint64_t key)
{
	return (struct hashmap_key){ key % 7, key / 7 };
}

static void finds_exactly_the_items_that_it_holds(void **state)
{
	static struct item items[ITEMS];
	static unsigned int counts[KEYS];
	struct hashmap map = { 0 };
	uint64_t random = unit_seed();

	for (int step = 0; step < 100000; step++) {
		struct item *chosen = &items[random_next(&random) % ITEMS];
		unsigned int found = 0;

		if (hashmap_linked(&chosen->node)) {
			hashmap_remove(&map, &chosen->node);
			hashmap_remove(&map, &chosen->node);
			counts[chosen->key]--;
		} else {
			chosen->key = random_next(&random) % KEYS;
			hashmap_add(&map, &chosen->node, key_of(chosen->key));
			counts[chosen->key]++;
		}
		hashmap_for_each(item, &map, key_of(chosen->key), struct item, node) {
			assert_int_equal(item->key, chosen->key);
			found++;
		}
		assert_int_equal(found, counts[chosen->key]);
	}
	assert_true(map.bucket_count >= map.count);
	hashmap_clear(&map);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(finds_exactly_the_items_that_it_holds),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
