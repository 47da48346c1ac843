#include "check/rules/digest.h"

#define WRITES 4096
#define ROW_PAIRS 4

typedef uint64_t word_pair __attribute__((vector_size(16)));

/* The adapter's latest. */
static struct {
	uintptr_t address;
	size_t length;
} writes[WRITES];
static uint32_t write_count;

struct key_info digest_region_of(const struct engine *engine, const struct ibv_sge *sge)
{
	struct key_info key = inspect_key(engine, sge->lkey);

	if (!key.is_valid || !range_within(sge->addr, sge->length, key.iova, key.length))
		key.region = NULL;
	return key;
}

/* A bijection of either argument. */
static inline uint64_t mix(uint64_t sum, uint64_t word)
{
	return ((sum << 29 | sum >> 35) + word) * UINT64_C(0x9e3779b97f4a7c15);
}

/* Running sums, and sums of those, in vectors. The shift keeps high bits from cancelling out. */
static uint64_t add_rows(uint64_t digest, const word_pair *pairs, size_t rows)
{
	word_pair sums[ROW_PAIRS] = { 0 }, totals[ROW_PAIRS] = { 0 };

	for (; rows; rows--, pairs += ROW_PAIRS) {
#pragma GCC unroll 4
		for (int i = 0; i < ROW_PAIRS; i++) {
			sums[i] += pairs[i];
			totals[i] += (totals[i] >> 29) + sums[i];
		}
	}
#pragma GCC unroll 4
	for (int i = 0; i < ROW_PAIRS; i++)
		digest = mix(digest,
			     mix(sums[i][0], totals[i][0]) + 3 * mix(sums[i][1], totals[i][1]));
	return digest;
}

static bool add_memory(const struct object *region, const struct ibv_sge *sge, uint64_t *digest)
{
	static _Alignas(CACHE_LINE) word_pair pairs[1024]; /* It stays in the nearest cache. */

	for (size_t done = 0; done < sge->length; done += sizeof(pairs)) {
		size_t piece = min_u64(sge->length - done, sizeof(pairs));
		size_t count = (piece - 1) / sizeof(*pairs) + 1;

		pairs[count - 1] = (word_pair){ 0 };
		if (!inspect_read(region, sge->addr + done, piece, pairs))
			return false;
		if (count >= ROW_PAIRS)
			*digest = add_rows(*digest, pairs, count / ROW_PAIRS);
		for (size_t i = count - count % ROW_PAIRS; i < count; i++)
			*digest = mix(mix(*digest, pairs[i][0]), pairs[i][1]);
	}
	return true;
}

static bool add_entry(const struct engine *engine, const struct ibv_sge *sge, uint64_t *digest)
{
	const struct key_info key = digest_region_of(engine, sge);

	if (!sge->length || (key.region && key.is_null))
		return true;
	return key.region &&
	       !inspect_release(key.region, digest_address_of(&key, sge), sge->length).call &&
	       add_memory(key.region, sge, digest);
}

const struct ibv_sge *digest_list(const struct engine *engine, const struct ibv_sge *sges,
				  uint32_t count, uint64_t *digest)
{
	*digest = 0;
	for (uint32_t i = 0; i < count; i++) {
		if (!add_entry(engine, &sges[i], digest))
			return &sges[i];
	}
	return NULL;
}

void digest_note_write(uint64_t address, size_t length)
{
	writes[write_count % WRITES].address = address;
	writes[write_count++ % WRITES].length = length;
}

uint32_t digest_write_count(void)
{
	return write_count;
}

bool digest_adapter_wrote_to(const struct engine *engine, const struct ibv_sge *sges,
			     uint32_t count, uint32_t since)
{
	if (write_count - since > WRITES)
		return true;
	for (const struct ibv_sge *sge = sges; sge < sges + count; sge++) {
		const struct key_info key = digest_region_of(engine, sge);
		uintptr_t start = sge->length ? digest_address_of(&key, sge) : 0;

		for (uint32_t i = since; i != write_count; i++) {
			if (writes[i % WRITES].address < start + sge->length &&
			    start < writes[i % WRITES].address + writes[i % WRITES].length)
				return true;
		}
	}
	return false;
}
