/* The packet codecs, against frames that two Linux Soft-RoCE devices sent each other. */
#include <endian.h>
#include <string.h>

#include "base/bytes.h"
#include "unit/unit.h"
#include "wire/bth.h"
#include "wire/roce.h"

#define FRAME_COUNT 92

enum {
	PCAP_HEADER_SIZE = 24,
	ETHERNET_HEADER_SIZE = 14,
	ENVELOPE_SIZE = IPV4_HEADER_SIZE + UDP_HEADER_SIZE,
};

static struct frame {
	uint8_t bytes[1500];
	struct envelope envelope;
	uint8_t *ip;
	uint8_t *packet;
	size_t size; /* Of the packet. */
} frames[FRAME_COUNT];

static void read_frame(FILE *file, struct frame *frame)
{
	uint8_t grh[GRH_SIZE] = { 0 };
	uint32_t record[4];

	assert_int_equal(fread(record, sizeof(record), 1, file), 1);
	assert_in_range(le32toh(record[2]), ETHERNET_HEADER_SIZE, sizeof(frame->bytes));
	assert_int_equal(fread(frame->bytes, le32toh(record[2]), 1, file), 1);
	frame->ip = frame->bytes + ETHERNET_HEADER_SIZE;
	frame->packet = frame->ip + ENVELOPE_SIZE;
	frame->size = load_be16(frame->ip + 2) - ENVELOPE_SIZE;

	memcpy(grh + GRH_SIZE - IPV4_HEADER_SIZE, frame->ip, IPV4_HEADER_SIZE);
	assert_true(roce_decode_grh(&frame->envelope.ip, grh));
	frame->envelope.identification = load_be16(frame->ip + 4);
	frame->envelope.source_port = load_be16(frame->ip + IPV4_HEADER_SIZE);
}

static int read_frames(void **state)
{
	FILE *file = fopen(RECORDED_FRAMES, "rbe");

	assert_non_null(file);
	assert_int_equal(fseek(file, PCAP_HEADER_SIZE, SEEK_SET), 0);
	for (size_t i = 0; i < FRAME_COUNT; i++)
		read_frame(file, &frames[i]);
	assert_int_equal(fgetc(file), EOF);
	return fclose(file);
}

static void every_icrc_passes_and_gives_away_the_identification(void **state)
{
	for (const struct frame *frame = frames; frame < frames + FRAME_COUNT; frame++) {
		struct envelope guess = frame->envelope;

		guess.identification = (uint16_t)(frame - frames);
		assert_true(roce_verify(&guess, frame->packet, frame->size));
		assert_int_equal(guess.identification, frame->envelope.identification);
	}
}

static void every_frame_is_encoded_again_as_it_was(void **state)
{
	for (const struct frame *frame = frames; frame < frames + FRAME_COUNT; frame++) {
		uint8_t copy[ENVELOPE_SIZE + BTH_MAX_PACKET_SIZE];
		uint8_t *bth = copy + roce_encode_envelope(copy, &frame->envelope, frame->size);
		struct packet packet;
		const uint8_t *payload = bth_decode(&packet, frame->packet, frame->size);

		assert_non_null(payload);
		assert_int_equal(bth_packet_size(&packet), frame->size);
		memcpy(bth_encode(bth, &packet), payload, packet.length);
		bth[1] &= ~0x40; /* Soft-RoCE does not set MigReq. */
		roce_seal(&frame->envelope, bth, frame->size);
		assert_memory_equal(copy, frame->ip, ENVELOPE_SIZE + frame->size);
	}
}

/* Frames are numbered from 1, as in Wireshark. */
static struct packet decoded(size_t number)
{
	struct packet packet;

	assert_non_null(bth_decode(&packet, frames[number - 1].packet, frames[number - 1].size));
	return packet;
}

static void fields_have_their_meaning(void **state)
{
	assert_int_equal(decoded(1).opcode, SERVICE_UD | OP_SEND_ONLY);
	assert_int_equal(decoded(1).dest_qpn, 1);
	assert_int_equal(decoded(1).src_qpn, 1);
	assert_int_equal(decoded(1).qkey, 0x80010000);
	assert_int_equal(decoded(1).length, 256);

	assert_int_equal(decoded(32).opcode, OP_SEND_LAST);
	assert_int_equal(decoded(32).length, 2501 - 2 * 1024);
	assert_int_equal(decoded(32).psn, psn_add(decoded(30).psn, 2));
	assert_int_equal(decoded(32).flags, PACKET_WANTS_ACK);
	assert_int_equal(aeth_syndrome(decoded(33).aeth), SYNDROME_ACK);

	assert_int_equal(decoded(38).opcode, OP_FETCH_ADD);
	assert_int_equal(decoded(38).length, ATOMIC_OPERANDS_SIZE);
	assert_int_equal(decoded(58).length, 61);
}

static void no_flipped_bit_passes(void **state)
{
	struct frame *frame = &frames[29];

	for (size_t bit = 0; bit < frame->size * 8; bit++) {
		struct envelope envelope = frame->envelope;
		bool is_covered = bit / 8 != 4;

		frame->packet[bit / 8] ^= 1 << bit % 8;
		assert_int_equal(roce_verify(&envelope, frame->packet, frame->size), !is_covered);
		frame->packet[bit / 8] ^= 1 << bit % 8;
	}
}

static void ipv6_is_checked_in_full(void **state)
{
	struct envelope sent = { .ip = { .sgid = { 0x20, 1 }, .dgid = { 0x20, 1, [15] = 2 } } };
	struct envelope routed = sent;
	uint8_t packet[BTH_SIZE + ICRC_SIZE] = { OP_SEND_ONLY };

	roce_seal(&sent, packet, sizeof(packet));
	routed.ip.hop_limit = 9;
	routed.ip.traffic_class = 0x12;
	routed.ip.flow_label = 0x34567;
	assert_true(roce_verify(&routed, packet, sizeof(packet)));
	routed.ip.sgid[15] ^= 1;
	assert_false(roce_verify(&routed, packet, sizeof(packet)));
}

static void malformed_packets_are_refused(void **state)
{
	static uint8_t bytes[2 * BTH_MAX_PACKET_SIZE];
	struct packet packet;

	bytes[0] = OP_WRITE_ONLY_IMM;
	for (size_t size = 0; size < sizeof(bytes); size++) {
		bool is_legal = size % 4 == 0 && size >= 36 && size <= 36 + 4096;

		assert_int_equal(bth_decode(&packet, bytes, size) != NULL, is_legal);
	}
	bytes[1] = 0x10; /* Padding, but no payload. */
	assert_null(bth_decode(&packet, bytes, 36));
	bytes[1] = 0x01; /* Another version. */
	assert_null(bth_decode(&packet, bytes, 36));
	bytes[1] = 0;
	bytes[0] = SERVICE_UD | OP_WRITE_ONLY;
	assert_null(bth_decode(&packet, bytes, 64));
	bytes[0] = 0x81; /* A congestion notification. */
	assert_null(bth_decode(&packet, bytes, 32));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_icrc_passes_and_gives_away_the_identification),
		cmocka_unit_test(every_frame_is_encoded_again_as_it_was),
		cmocka_unit_test(fields_have_their_meaning),
		cmocka_unit_test(no_flipped_bit_passes),
		cmocka_unit_test(ipv6_is_checked_in_full),
		cmocka_unit_test(malformed_packets_are_refused),
	};

	return cmocka_run_group_tests(tests, read_frames, NULL);
}
