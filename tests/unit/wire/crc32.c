/* Each length takes its own way through the blocks, the lanes and the tail. */
#include <string.h>

#include "base/random.h"
#include "unit/unit.h"
#include "wire/crc32.h"

#define LONGEST 4400
#define EARLIER_CRC 0x12345678U

static uint8_t bytes[LONGEST + 1];
static uint32_t expected[LONGEST + 1]; /* Of so many of them, from the odd address on. */

static int divide_bit_by_bit(void **state)
{
	uint64_t random = unit_seed();
	uint32_t remainder = ~EARLIER_CRC;

	expected[0] = EARLIER_CRC;
	for (size_t size = 1; size <= LONGEST; size++) {
		bytes[size] = (uint8_t)random_next(&random);
		remainder ^= bytes[size];
		for (int bit = 0; bit < 8; bit++)
			remainder = remainder >> 1 ^ (remainder & 1 ? CRC32_POLYNOMIAL : 0);
		expected[size] = ~remainder;
	}
	return 0;
}

static void the_check_value_is_ethernets(void **state)
{
	assert_int_equal(crc32_update(0, (const uint8_t *)"123456789", 9), 0xcbf43926);
}

static void every_length_agrees_with_long_division(void **state)
{
	for (size_t size = 0; size <= LONGEST; size++) {
		assert_int_equal(crc32_update(EARLIER_CRC, bytes + 1, size), expected[size]);
		assert_int_equal(crc32_by_table(EARLIER_CRC, bytes + 1, size), expected[size]);
	}
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(the_check_value_is_ethernets),
		cmocka_unit_test(every_length_agrees_with_long_division),
	};

	return cmocka_run_group_tests(cases, divide_bit_by_bit, NULL);
}
