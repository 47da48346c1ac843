#include "wire/frame.h"

#include "unit/unit.h"

#define MTU_SHIFT 8
#define MTU (1U << MTU_SHIFT)

/* The packet that IBA 7.8.4 works through: a local RDMA WRITE of 14 bytes on lane 7. */
static void crcs_are_those_of_the_specification(void **state)
{
	static const uint8_t crcs[] = { 0x96, 0x25, 0xb7, 0x5a, 0x45, 0xfa };
	uint8_t frame[52 + sizeof(crcs)] = {
		0x70, 0x12, 0x37, 0x5c, 0x00, 0x0e, 0x17, 0xd2, 0x0a, 0x20, 0x24, 0x87, 0x00,
		0x87, 0xb1, 0xb3, 0x00, 0x0d, 0xec, 0x2a, 0x01, 0x71, 0x0a, 0x1c, 0x01, 0x5d,
		0x40, 0x02, 0x38, 0xf2, 0x7a, 0x05, 0x00, 0x00, 0x00, 0x0e, 0xbb, 0x88, 0x4d,
		0x85, 0xfd, 0x5c, 0xfb, 0xa4, 0x72, 0x8b, 0xc0, 0x69, 0x0e, 0xd4, 0x00, 0x00,
	};

	frame_seal(frame, sizeof(frame));
	assert_memory_equal(frame + 52, crcs, sizeof(crcs));
}

static void check_pieces(const struct packet *whole, const uint8_t *payload)
{
	unsigned int traits = operation_traits[opcode_operation(whole->opcode)];
	const unsigned int last_traits = IS_LAST | HAS_IMMEDIATE | HAS_INVALIDATE;

	assert_int_equal(frame_count(whole), 3);
	for (uint32_t i = 0; i < 3; i++) {
		uint8_t frame[FRAME_MAX_SIZE];
		size_t size = frame_encode(frame, &(struct frame_route){ 0 }, whole, payload, i);
		struct packet piece;
		const uint8_t *bytes =
			bth_decode(&piece, frame + LRH_SIZE, size - LRH_SIZE - VCRC_SIZE);
		unsigned int kept =
			KIND_TRAITS | (i == 0 ? IS_FIRST : 0) | (i == 2 ? last_traits : 0);

		assert_non_null(bytes);
		assert_int_equal(opcode_traits(piece.opcode, opcode_service(whole->opcode)) &
					 (KIND_TRAITS | IS_FIRST | last_traits),
				 traits & kept);
		assert_int_equal(piece.psn, psn_add(whole->psn, i));
		assert_int_equal(piece.flags, i == 2 ? whole->flags : 0);
		assert_int_equal(piece.length, i == 2 ? whole->length - 2 * MTU : MTU);
		assert_memory_equal(bytes, payload + (size_t)i * MTU, piece.length);
	}
}

static void a_long_packet_becomes_those_that_it_stands_for(void **state)
{
	uint8_t payload[3 * MTU];

	for (size_t i = 0; i < sizeof(payload); i++)
		payload[i] = (uint8_t)hash_u64(i);
	for (unsigned int operation = 0; operation < OP_COUNT; operation++) {
		unsigned int traits = operation_traits[operation];
		const struct packet whole = {
			.opcode = (uint8_t)(SERVICE_XRC | operation),
			.flags = PACKET_SOLICITED | PACKET_WANTS_ACK,
			.psn = PSN_MASK,
			.length = traits & IS_LAST ? 2 * MTU + 5 : 3 * MTU,
			.mtu_shift = MTU_SHIFT,
		};

		if (traits & (IS_SEND | IS_WRITE) ||
		    (operation >= OP_READ_RESPONSE_FIRST && operation <= OP_READ_RESPONSE_ONLY))
			check_pieces(&whole, payload);
	}
}

static void check_tally(const struct packet *packet, bool is_global)
{
	static const uint8_t payload[4 * MTU];
	const struct frame_route route = { .is_global = is_global };
	struct tally tally = frame_tally(packet, is_global);
	size_t bytes = 0;

	for (uint32_t i = 0; i < frame_count(packet); i++) {
		uint8_t frame[FRAME_MAX_SIZE];

		bytes += frame_encode(frame, &route, packet, payload, i) - LRH_SIZE - VCRC_SIZE;
	}
	assert_int_equal(tally.frames, frame_count(packet));
	assert_int_equal(tally.words * 4, bytes);
}

static void a_tally_is_the_size_of_the_frames(void **state)
{
	static const enum service services[] = { SERVICE_RC, SERVICE_UC, SERVICE_UD, SERVICE_XRC };
	static const uint32_t lengths[] = { 0, 1, MTU, MTU + 1, 4 * MTU - 3 };

	for (size_t i = 0; i < ARRAY_SIZE(services) * OP_COUNT * ARRAY_SIZE(lengths); i++) {
		const struct packet packet = {
			.opcode = (uint8_t)(services[i % 4] | i / 4 % OP_COUNT),
			.length = lengths[i / 4 / OP_COUNT],
			.mtu_shift = MTU_SHIFT,
		};

		if (frame_count(&packet)) {
			check_tally(&packet, false);
			check_tally(&packet, true);
		}
	}
}

static void what_no_wire_could_carry_has_no_frame(void **state)
{
	static const struct packet packets[] = {
		{ .opcode = SERVICE_XRC | 0x1f },
		{ .opcode = SERVICE_UD | OP_SEND_ONLY, .length = BTH_MAX_PAYLOAD + 1 },
		{ .opcode = OP_ACKNOWLEDGE, .length = BTH_MAX_PAYLOAD + 1, .mtu_shift = MTU_SHIFT },
		{ .opcode = OP_SEND_ONLY, .length = 8192, .mtu_shift = 13 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(packets); i++)
		assert_int_equal(frame_count(&packets[i]), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(crcs_are_those_of_the_specification),
		cmocka_unit_test(a_long_packet_becomes_those_that_it_stands_for),
		cmocka_unit_test(a_tally_is_the_size_of_the_frames),
		cmocka_unit_test(what_no_wire_could_carry_has_no_frame),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
