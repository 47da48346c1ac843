#include <errno.h>

#include "unit/cm/cm_linux.h"
#include "wire/cm_ip.h"
#include "wire/mad_path.h"

static struct cm_message decoded(enum cm_type type)
{
	const struct mad mad = linux_mad(type);
	struct cm_message message;

	assert_true(cm_message_decode(&message, &mad));
	assert_int_equal(message.type, type);
	return message;
}

static void linux_messages_encode_to_the_same_bytes(void **state)
{
	for (enum cm_type type = 0; type < CM_TYPE_COUNT; type++) {
		struct cm_message message;
		struct mad mad;

		if (!linux_mads[type])
			continue;
		message = decoded(type);
		cm_message_encode(&message, &mad);
		assert_memory_equal(&mad, linux_mad(type).bytes, MAD_SIZE);
	}
}

static void linux_messages_have_the_expected_values(void **state)
{
	const struct cm_message req = decoded(CM_REQ);
	const struct cm_message rep = decoded(CM_REP);
	const struct cm_message sidr_rep = decoded(CM_SIDR_REP);

	assert_int_equal(req.service_id, cm_ip_service_id(0x0106, 7174));
	assert_int_equal(req.qpn, 0x11);
	assert_int_equal(req.starting_psn, 0x91ec9f);
	assert_int_equal(req.remote_cm_response_timeout, 20);
	assert_int_equal(req.local_cm_response_timeout, 20);
	assert_int_equal(req.retry_count, 7);
	assert_int_equal(req.max_cm_retries, 15);
	assert_int_equal(req.mtu, 3);
	assert_int_equal(req.primary.local_lid, CM_PERMISSIVE_LID);
	assert_int_equal(req.primary.hop_limit, 64);
	assert_int_equal(req.primary.ack_timeout, 19);
	assert_false(cm_path_is_present(&req.alternate));
	assert_int_equal(rep.remote_id, req.local_id);
	assert_int_equal(rep.starting_psn, 0xb43181);
	assert_int_equal(rep.target_ack_delay, 15);
	assert_int_equal(rep.rnr_retry_count, 7);
	assert_int_equal(rep.ca_guid, 0x0000c0fffe000201);
	assert_int_equal(sidr_rep.qpn, 0x18);
	assert_int_equal(sidr_rep.qkey, 0x01234567);
}

static void the_ip_header_matches_linux(void **state)
{
	const struct cm_message req = decoded(CM_REQ);
	const struct in6_addr server = ipv4_mapped(htonl(0xc0000201));
	uint8_t wire[CM_IP_HEADER_SIZE];
	struct cm_ip_header header;

	assert_true(cm_ip_header_decode(&header, req.private_data));
	assert_int_equal(header.source_port, 0x9969);
	assert_memory_equal(&header.destination, &server, sizeof(server));
	cm_ip_header_encode(&header, wire);
	assert_memory_equal(wire, req.private_data, sizeof(wire));
	wire[1] = 0x50;
	assert_false(cm_ip_header_decode(&header, wire));
}

/* What survives of all ones shows every bit that some field covers. */
static void only_reserved_bits_are_in_no_field(void **state)
{
	static const int reserved_bits[CM_TYPE_COUNT] = {
		[CM_REQ] = 8 + 32 + 2 * (6 + 3 + 3),
		[CM_MRA] = 6 + 3,
		[CM_REJ] = 6 + 1,
		[CM_REP] = 4,
		[CM_DREQ] = 8,
		[CM_SIDR_REQ] = 16,
		[CM_LAP] = 32 + 3 + 32 + 4 + 2 + 3 + 3,
		[CM_APR] = 16,
	};

	for (enum cm_type type = 0; type < CM_TYPE_COUNT; type++) {
		struct cm_message message = { .type = type };
		struct mad mad;
		int zeroes = 0;

		cm_message_encode(&message, &mad);
		memset(mad.bytes + MAD_HEADER_SIZE, 0xff, MAD_SIZE - MAD_HEADER_SIZE);
		cm_message_decode(&message, &mad);
		cm_message_encode(&message, &mad);
		for (size_t i = MAD_HEADER_SIZE; i < MAD_SIZE; i++)
			zeroes += 8 - __builtin_popcount(mad.bytes[i]);
		assert_int_equal(zeroes, reserved_bits[type]);
	}
}

static void values_too_large_for_their_fields_are_refused(void **state)
{
	struct cm_message req = { .type = CM_REQ, .local_cm_response_timeout = 31 };
	static const uint8_t data[93];

	assert_int_equal(cm_message_check(&req), 0);
	req.local_cm_response_timeout = 32;
	assert_int_equal(cm_message_check(&req), -EINVAL);
	assert_int_equal(cm_message_set_private_data(&req, 0, data, 92), 0);
	assert_int_equal(cm_message_set_private_data(&req, 0, data, 93), -EINVAL);
	assert_int_equal(cm_message_set_private_data(&req, CM_IP_HEADER_SIZE, data, 57), -EINVAL);
}

static void other_classes_versions_and_attributes_are_not_decoded(void **state)
{
	static const size_t bytes[] = { 0, 1, 2, 3, 16, 17 };
	struct cm_message message;

	for (size_t i = 0; i < ARRAY_SIZE(bytes); i++) {
		struct mad mad = linux_mad(CM_REQ);

		mad.bytes[bytes[i]] ^= 0x20;
		assert_false(cm_message_decode(&message, &mad));
	}
}

static void a_path_record_has_its_fields_in_place(void **state)
{
	static const uint8_t tail[] = { 0x01, 0x02, 0x03, 0x04, 0x01, 0x23, 0x45, 0x40, 0x08,
					0x81, 0x80, 0x01, 0x00, 0x05, 0x85, 0x90, 0x92 };
	struct path_record path = {
		.dlid = 0x102,
		.slid = 0x304,
		.flow_label = 0x12345,
		.hop_limit = 64,
		.traffic_class = 8,
		.pkey = 0x8001,
		.sl = 5,
		.mtu = 5,
		.rate = 16,
		.packet_life = 18,
	};
	uint8_t wire[PATH_RECORD_SIZE];

	path_record_make_exact(&path);
	path_record_encode(&path, wire);
	assert_memory_equal(wire + 40, tail, sizeof(tail));
	path_record_decode(&path, wire);
	assert_int_equal(path.flow_label, 0x12345);
	assert_int_equal(path.packet_life, 18);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(linux_messages_encode_to_the_same_bytes),
		cmocka_unit_test(linux_messages_have_the_expected_values),
		cmocka_unit_test(the_ip_header_matches_linux),
		cmocka_unit_test(only_reserved_bits_are_in_no_field),
		cmocka_unit_test(values_too_large_for_their_fields_are_refused),
		cmocka_unit_test(other_classes_versions_and_attributes_are_not_decoded),
		cmocka_unit_test(a_path_record_has_its_fields_in_place),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
