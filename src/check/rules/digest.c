#include "check/rules/digest.h"

#include <string.h>

#define WRITES 4096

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
