#include "link/ring/nontemporal.h"

#include <string.h>

#include "unit/unit.h"

#define LAP_BYTES 1000

/* Runs @count laps that take the given times, and returns how many of them bypassed the cache. */
static int run_laps(struct stream *stream, int count, uint64_t cached_ns, uint64_t bypassing_ns)
{
	int bypassing = 0;

	for (int lap = 0; lap < count; lap++) {
		bypassing += stream->bypasses_cache;
		stream_end_lap(stream, LAP_BYTES,
			       stream->lap_start_ns +
				       (stream->bypasses_cache ? bypassing_ns : cached_ns));
	}
	return bypassing;
}

static void the_faster_way_is_followed_as_it_changes(void **state)
{
	struct stream stream = { 0 };

	assert_in_range(run_laps(&stream, 2000, 100, 200), 1, 100);
	assert_in_range(run_laps(&stream, 2000, 800, 200), 1900, 1999);
	assert_in_range(run_laps(&stream, 2000, 100, 200), 1, 400);
	assert_in_range(run_laps(&stream, 2000, 500, 500), 1, 200);
}

static void a_trickle_is_no_stream(void **state)
{
	struct stream stream = { 0 };

	run_laps(&stream, 100, 800, 200);
	run_laps(&stream, 1, 50000, 50000);
	run_laps(&stream, 100, 800, 200);
	assert_int_equal(stream.length, 201);
	assert_in_range(run_laps(&stream, 100, 8000, 2000), 1, 2);
	assert_int_equal(stream.length, 1);
}

static void laps_through_a_shared_cache_do_not_count(void **state)
{
	struct stream stream = { 0 };

	run_laps(&stream, 1000, 100, 200);
	assert_int_equal(stream.length, 0);
	run_laps(&stream, 1000, 190, 200);
	assert_in_range(stream.length, 990, 1000);
}

static void the_copy_is_exact_at_every_alignment(void **state)
{
	_Alignas(CACHE_LINE) uint8_t from[512], to[512], expected[512];
	uint64_t random = unit_seed();

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (uint8_t)random_next(&random);
	for (size_t offset = 0; offset <= CACHE_LINE; offset++) {
		for (size_t length = 0; length < 300; length++) {
			memset(to, 0, sizeof(to));
			memset(expected, 0, sizeof(expected));
			memcpy(expected + offset, from + 3, length);
			stream_copy(to + offset, from + 3, length);
			assert_memory_equal(to, expected, sizeof(to));
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_faster_way_is_followed_as_it_changes),
		cmocka_unit_test(a_trickle_is_no_stream),
		cmocka_unit_test(laps_through_a_shared_cache_do_not_count),
		cmocka_unit_test(the_copy_is_exact_at_every_alignment),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
