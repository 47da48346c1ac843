/* Fetch-and-add and compare-and-swap. */
#include "harness.h"

#define ADDS_EACH 3000

static uint64_t *word_at(struct endpoint *e, size_t offset)
{
	return (uint64_t *)(e->buf + offset);
}

static void fetch_and_add_returns_the_old_value(void **state)
{
	static const uint64_t addends[] = { 1, 0, 0xffffffff, UINT64_MAX, 0x0102030405060708 };
	struct endpoint *a = open_pair(), *b = a->other;
	uint64_t value = 0xfffffffffffffffe;

	*word_at(b, 64) = value;
	for (size_t i = 0; i < ARRAY_SIZE(addends); i++) {
		struct ibv_wc wc;

		post_send(a, IBV_WR_ATOMIC_FETCH_AND_ADD, .id = i, .offset = 8, .length = 8,
			  .remote_offset = 64, .compare_add = addends[i]);
		wc = expect_send(a, i, IBV_WC_SUCCESS);
		assert_int_equal(wc.opcode, IBV_WC_FETCH_ADD);
		assert_int_equal(wc.byte_len, 8);
		assert_int_equal(*word_at(a, 8), value);
		value += addends[i];
		assert_int_equal(*word_at(b, 64), value);
	}
	assert_zeros(a->buf, 8);
	assert_zeros(a->buf + 16, 64);
	assert_zeros(b->buf, 64);
	assert_zeros(b->buf + 72, 64);
	assert_quiet(b);
}

static void compare_and_swap_needs_every_bit_to_match(void **state)
{
	const uint64_t old = 0x1122334455667788, new = 0x99aabbccddeeff00;
	struct endpoint *a = open_pair(), *b = a->other;

	*word_at(b, 0) = old;
	for (int bit = 0; bit < 64; bit++) {
		*word_at(a, 0) = 0;
		complete_send(a, IBV_WR_ATOMIC_CMP_AND_SWP, .length = 8,
			      .compare_add = old ^ UINT64_C(1) << bit, .swap = new);
		assert_int_equal(*word_at(a, 0), old);
		assert_int_equal(*word_at(b, 0), old);
	}
	post_send(a, IBV_WR_ATOMIC_CMP_AND_SWP, .offset = 8, .length = 8, .compare_add = old,
		  .swap = new);
	assert_int_equal(expect_send(a, 0, IBV_WC_SUCCESS).opcode, IBV_WC_COMP_SWAP);
	assert_int_equal(*word_at(a, 8), old);
	assert_int_equal(*word_at(b, 0), new);
}

static void queued_atomics_execute_in_order(void **state)
{
	struct endpoint *a = open_pair(.max_rd_atomic = 3, .max_dest_rd_atomic = 3);

	for (uint64_t i = 0; i < a->cap.max_send_wr; i++)
		post_send(a, IBV_WR_ATOMIC_CMP_AND_SWP, .id = i, .offset = 8 * i, .length = 8,
			  .compare_add = i, .swap = i + 1);
	for (uint64_t i = 0; i < a->cap.max_send_wr; i++) {
		expect_send(a, i, IBV_WC_SUCCESS);
		assert_int_equal(*word_at(a, 8 * i), i);
	}
}

static void add_repeatedly(struct endpoint *e, void *unused)
{
	for (size_t i = 0; i < ADDS_EACH; i++)
		complete_send(e, IBV_WR_ATOMIC_FETCH_AND_ADD, .offset = 8 * i, .length = 8,
			      .compare_add = 1);
}

static void processes_never_fetch_the_same_value(void **state)
{
	struct endpoint *counter = open_local(), *adders[3];
	bool seen[ARRAY_SIZE(adders) * ADDS_EACH] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(adders); i++)
		adders[i] = connect_pair(endpoint_open(CONFIG(), true), open_sibling(counter));
	for (size_t i = 0; i < ARRAY_SIZE(adders); i++)
		start_in(adders[i], add_repeatedly, NULL, 0);
	for (size_t i = 0; i < ARRAY_SIZE(adders); i++) {
		finish_in(adders[i], NULL, 0);
		for (size_t j = 0; j < ADDS_EACH; j++) {
			uint64_t value = *word_at(adders[i], 8 * j);

			assert_in_range(value, 0, ARRAY_SIZE(seen) - 1);
			assert_false(seen[value]);
			seen[value] = true;
		}
	}
	assert_int_equal(*word_at(counter, 0), ARRAY_SIZE(seen));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(fetch_and_add_returns_the_old_value),
		CASE(compare_and_swap_needs_every_bit_to_match),
		CASE(queued_atomics_execute_in_order),
		CASE(processes_never_fetch_the_same_value),
	};

	return RUN_CASES(cases, argc, argv);
}
