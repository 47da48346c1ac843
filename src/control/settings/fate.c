#include "control/settings/fate.h"

#include "base/random.h"

/* An LRH, a BTH and the two checksums. */
#define HEADER_BYTES 26

static bool befalls(uint64_t *state, uint64_t chance)
{
	return random_next(state) % CERTAINTY < chance;
}

struct fate fate_of(const struct packet_faults *faults, uint64_t flow, uint32_t number,
		    uint32_t attempt)
{
	uint64_t state = hash_u64(hash_u64(hash_u64(faults->seed) + flow) +
				  ((uint64_t)attempt << 32 | number));
	struct fate fate = { .is_dropped = befalls(&state, faults->drop) };

	if (!fate.is_dropped) {
		fate.is_reordered = befalls(&state, faults->reorder);
		fate.is_duplicated = befalls(&state, faults->duplicate);
		fate.is_corrupted = befalls(&state, faults->corrupt);
	}
	return fate;
}

uint64_t packet_faults_line_ns(const struct packet_faults *faults, uint32_t bytes)
{
	uint64_t rate = faults->rate;

	return rate ? ((uint64_t)bytes + HEADER_BYTES) * 8 * NS_PER_S / rate : 0;
}
