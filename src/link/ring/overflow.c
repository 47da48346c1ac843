#include "link/ring/overflow.h"

#include <sys/mman.h>

#include "base/sys.h"
#include "link/ring/lane_rings.h"

/* Memory is given back in these, which are whole pages everywhere. */
#define GRAIN UINT64_C(0x10000)
/* Each direction has half. Positions wrap before the end, over which the last packet may hang. */
#define AREA_SIZE (LINK_OVERFLOW_SIZE / 2)
#define WRAP (AREA_SIZE - GRAIN)

_Static_assert(sizeof(struct packet) + RING_MAX_PAYLOAD <= GRAIN, "a packet fits the overhang");

static uint64_t size_of(const struct packet *packet)
{
	return align_up(sizeof(*packet) + packet->length, CACHE_LINE);
}

static bool is_mapped(const struct rings *rings, struct ring_pair *pair)
{
	return pair->may_have_sides && !pair_is_loopback(rings, pair) && !sides_map(rings, pair);
}

static uint8_t *record_at(const struct ring_pair *pair, const struct ring *ring, uint64_t position)
{
	uint8_t *both = (uint8_t *)pair->side_memory + LINK_LANES_SIZE - LINK_MEMORY_SIZE;

	return both + (ring == pair->memory ? 0 : AREA_SIZE) + position % WRAP;
}

bool overflow_has_room(const struct rings *rings, struct ring_pair *pair)
{
	/* The peer may be about to give back the grain that it is in. */
	return pair->overflow_written - pair_overflow_taken(pair) <= WRAP - 2 * GRAIN &&
	       !pair->view->lacks_address_space && is_mapped(rings, pair);
}

void overflow_put(struct ring_pair *pair, const struct packet *packet, const void *payload)
{
	uint8_t *record = record_at(pair, pair->out.ring, pair->overflow_written);

	memcpy(record, packet, sizeof(*packet));
	memcpy(record + sizeof(*packet), payload, packet->length);
	pair->overflow_written += size_of(packet);
	atomic_store_explicit(&pair->out.ring->overflow_written, pair->overflow_written,
			      memory_order_release);
	atomic_store(&pair->doorbell->has_notice, 1);
	pair_note_sent(pair, true);
}

const uint8_t *overflow_take(const struct rings *rings, struct ring_pair *pair, uint64_t end,
			     struct packet *packet)
{
	const uint8_t *record;

	if (end == pair->overflow_taken || end - pair->overflow_taken > WRAP ||
	    !is_mapped(rings, pair))
		return NULL;
	record = record_at(pair, pair->in.ring, pair->overflow_taken);
	memcpy(packet, record, sizeof(*packet));
	/* From here on the compiler must use the copy, which the peer cannot change. */
	atomic_signal_fence(memory_order_seq_cst);
	/* Nothing after garbage can be found. */
	if ((opcode_service(packet->opcode) != SERVICE_UC &&
	     opcode_service(packet->opcode) != SERVICE_UD) ||
	    packet->length > RING_MAX_PAYLOAD) {
		view_count(&rings->session->view->lanes[0], COUNTER_BAD_FRAMES, 1);
		pair->overflow_taken = end;
		return NULL;
	}
	pair->overflow_taken += size_of(packet);
	return record + sizeof(*packet);
}

void overflow_release(struct ring_pair *pair, uint64_t start)
{
	struct ring *ring = pair->in.ring;

	for (uint64_t grain = start / GRAIN; grain < pair->overflow_taken / GRAIN; grain++)
		sys_call(madvise, record_at(pair, ring, grain * GRAIN), GRAIN, MADV_REMOVE);
	atomic_store_explicit(&ring->overflow_taken, pair->overflow_taken, memory_order_release);
	pair_note_sent(pair, false);
}
