#include "check/rules/digest.h"

#include <string.h>

struct key_info digest_region_of(const struct engine *engine, const struct ibv_sge *sge)
{
	struct key_info key = inspect_key(engine, sge->lkey);

	if (!key.is_valid || !range_within(sge->addr, sge->length, key.iova, key.length))
		key.region = NULL;
	return key;
}

/* A bijection of either argument, so a change within one word always shows. */
static inline uint64_t mix(uint64_t sum, uint64_t word)
{
	return ((sum << 29 | sum >> 35) + word) * UINT64_C(0x9e3779b97f4a7c15);
}

static bool add_memory(const struct object *region, const struct ibv_sge *sge, uint64_t *digest)
{
	static uint64_t rows[1024][4]; /* Four sums run side by side. */
	uint64_t a = *digest, b = 0, c = 0, d = 0;

	for (size_t done = 0; done < sge->length; done += sizeof(rows)) {
		size_t piece = min_u64(sge->length - done, sizeof(rows));
		size_t count = (piece - 1) / sizeof(rows[0]) + 1;

		memset(rows[count - 1], 0, sizeof(rows[0]));
		if (!inspect_read(region, sge->addr + done, piece, rows))
			return false;
		for (size_t i = 0; i < count; i++) {
			a = mix(a, rows[i][0]);
			b = mix(b, rows[i][1]);
			c = mix(c, rows[i][2]);
			d = mix(d, rows[i][3]);
		}
	}
	*digest = mix(mix(mix(a, b), c), d);
	return true;
}

bool digest_add(const struct engine *engine, const struct ibv_sge *sge, uint64_t *digest)
{
	const struct key_info key = digest_region_of(engine, sge);

	if (!sge->length || (key.region && key.is_null))
		return true;
	return key.region &&
	       !inspect_release(key.region, digest_address_of(&key, sge), sge->length).call &&
	       add_memory(key.region, sge, digest);
}
