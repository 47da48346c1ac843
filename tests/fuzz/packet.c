/* The input is a UDP payload. Whatever decodes must come back the same when it is encoded again. */
#include "fuzz.h"
#include "wire/bth.h"
#include "wire/roce.h"

static const struct envelope envelopes[] = {
	{ .ip = { .sgid = { [10] = 0xff, 0xff, 192, 0, 2, 1 },
		  .dgid = { [10] = 0xff, 0xff, 192, 0, 2, 2 } } },
	{ .ip = { .sgid = { 0x20, 1, 0xd, 0xb8, [15] = 1 },
		  .dgid = { 0x20, 1, 0xd, 0xb8, [15] = 2 } } },
};

static void check_icrc(const struct envelope *guess, uint8_t *bytes, size_t size)
{
	struct envelope sent = *guess, received = *guess;

	if (gid_is_ipv4(guess->ip.sgid))
		memcpy(&sent.identification, bytes + 2, sizeof(sent.identification));
	roce_seal(&sent, bytes, size);
	require(roce_verify(&received, bytes, size));
	require(received.identification == sent.identification);
}

static void check_round_trip(const struct packet *packet, const uint8_t *payload, size_t size)
{
	uint8_t *bytes = malloc(size);
	struct packet again;

	require(bytes && bth_packet_size(packet) == size);
	memcpy(bth_encode(bytes, packet), payload, packet->length);
	for (size_t i = 0; i < ARRAY_SIZE(envelopes); i++)
		check_icrc(&envelopes[i], bytes, size);
	require(bth_decode(&again, bytes, size) == bytes + bth_headers_size(packet->opcode));
	require(again.opcode == packet->opcode && again.flags == packet->flags &&
		again.pkey == packet->pkey && again.dest_qpn == packet->dest_qpn &&
		again.psn == packet->psn && again.length == packet->length);
	require(again.src_qpn == packet->src_qpn && again.srqn == packet->srqn &&
		again.immediate == packet->immediate && again.rkey == packet->rkey &&
		again.dma_length == packet->dma_length && again.va == packet->va);
	free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct packet packet;
	const uint8_t *payload = bth_decode(&packet, data, size);
	struct grh grh;

	for (size_t i = 0; i < ARRAY_SIZE(envelopes); i++) {
		struct envelope envelope = envelopes[i];

		roce_verify(&envelope, data, size);
	}
	if (size >= GRH_SIZE)
		roce_decode_grh(&grh, data);
	if (payload) {
		require(range_within((uintptr_t)payload, packet.length + ICRC_SIZE, (uintptr_t)data,
				     size));
		check_round_trip(&packet, payload, size);
	}
	return 0;
}
