#include "link/ring/ring.h"

#include "base/shm.h"
#include "unit/unit.h"

struct fixture {
	struct ring ring;
	struct ring_producer producer;
	struct ring_consumer consumer;
};

static int set_up(void **state)
{
	struct fixture *fixture = pages_alloc(sizeof(*fixture));

	fixture->producer.ring = fixture->consumer.ring = &fixture->ring;
	fixture->producer.span = RING_NARROW_BYTES;
	*state = fixture;
	return 0;
}

static int tear_down(void **state)
{
	pages_free(*state, sizeof(struct fixture));
	return 0;
}

static bool put(struct fixture *fixture, uint8_t opcode, uint32_t number, uint32_t length)
{
	const struct packet packet = { .opcode = opcode, .psn = number, .length = length };
	void *payload = ring_reserve(&fixture->producer, &packet);

	if (payload) {
		memset(payload, (uint8_t)number, length);
		ring_commit(&fixture->producer);
	}
	return payload;
}

static void take(struct fixture *fixture, uint32_t number)
{
	static uint8_t expected[RING_MAX_PAYLOAD];
	const uint8_t *payload;
	struct packet packet;
	uint32_t end;

	payload = ring_peek(&fixture->consumer, &packet, &end);
	assert_non_null(payload);
	assert_int_equal(packet.psn, number);
	memset(expected, (uint8_t)number, packet.length);
	assert_int_equal(memcmp(payload, expected, packet.length), 0);
	ring_pop(&fixture->consumer, &packet, end);
	ring_release(&fixture->consumer);
}

static void packets_survive_the_wrap_of_every_counter(void **state)
{
	const uint32_t start = UINT32_MAX - 1000, start_bytes = 0U - 3 * RING_BYTES;
	struct fixture *fixture = *state;
	uint64_t random = unit_seed();
	uint32_t sent = 0, taken = 0;

	fixture->producer.position = fixture->producer.reclaimed = start;
	fixture->producer.offset = fixture->producer.reclaimed_bytes = start_bytes;
	fixture->consumer.position = start;
	fixture->ring.consumed_slots = start;
	fixture->ring.consumed_bytes = start_bytes;
	for (uint32_t i = 0; i < RING_SLOTS; i++)
		fixture->ring.slots[i].stamp = start;

	while (taken < 100000) {
		uint32_t limit = RING_MAX_PAYLOAD >> random_next(&random) % 12;

		fixture->producer.span = taken / 5000 % 2 ? RING_BYTES : RING_NARROW_BYTES;
		ring_reclaim(&fixture->producer);
		for (uint64_t burst = random_next(&random) % 400; burst; burst--)
			sent += put(fixture, OP_SEND_ONLY, sent,
				    random_next(&random) % (limit + 1));
		for (uint64_t burst = random_next(&random) % 400;
		     burst && ring_has_packet(&fixture->consumer); burst--)
			take(fixture, taken++);
		assert_int_equal(ring_has_packet(&fixture->consumer), sent != taken);
	}
}

static void a_full_ring_still_has_room_for_a_window_of_acks(void **state)
{
	struct fixture *fixture = *state;
	uint32_t requests = 0, acks = 0;

	while (put(fixture, OP_SEND_ONLY, 0, 8))
		requests++;
	while (put(fixture, OP_ACKNOWLEDGE, 0, 0))
		acks++;
	assert_int_equal(requests, RING_WINDOW);
	assert_int_equal(acks, RING_WINDOW);
}

static void scribbled_headers_never_point_outside_the_ring(void **state)
{
	struct fixture *fixture = *state;
	struct ring_slot *slot = &fixture->ring.slots[0];
	uint64_t random = unit_seed();
	unsigned int refused = 0;

	for (int i = 0; i < 100000; i++) {
		const uint8_t *payload;
		struct packet packet;
		uint32_t end;

		slot->offset = (uint32_t)random_next(&random);
		slot->packet.length = (uint32_t)random_next(&random) >> random_next(&random) % 32;
		payload = ring_peek(&fixture->consumer, &packet, &end);
		refused += !payload;
		assert_true(!payload ||
			    range_within((uintptr_t)payload, packet.length,
					 (uintptr_t)&fixture->ring, sizeof(struct ring)));
	}
	assert_in_range(refused, 1, 99999);
}

int main(void)
{
#define WITH_RING(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
	const struct CMUnitTest tests[] = {
		WITH_RING(packets_survive_the_wrap_of_every_counter),
		WITH_RING(a_full_ring_still_has_room_for_a_window_of_acks),
		WITH_RING(scribbled_headers_never_point_outside_the_ring),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
