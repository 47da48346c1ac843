#include "wire/cm.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/log.h"

#define CM_FIRST_ATTRIBUTE 0x10

/* Offsets count from the end of the MAD's header. Private data fills the end of every message. */
#define FIELD(member, byte, bit, width) MAD_FIELD(struct cm_message, member, byte, bit, width)
#define PART(member, byte, width, shift) MAD_PART(struct cm_message, member, byte, width, shift)

/* clang-format off */
#define COMMUNICATION_IDS \
	FIELD(local_id, 0, 0, 32), \
	FIELD(remote_id, 4, 0, 32)

/* NOLINTBEGIN(bugprone-macro-parentheses): @path is a member designator. */
#define PATH_ENDS(path, byte) \
	FIELD(path.local_lid, (byte), 0, 16), \
	FIELD(path.remote_lid, (byte) + 2, 0, 16), \
	FIELD(path.local_gid, (byte) + 4, 0, 128), \
	FIELD(path.remote_gid, (byte) + 20, 0, 128), \
	FIELD(path.flow_label, (byte) + 36, 0, 20), \
	FIELD(path.sl, (byte) + 42, 0, 4), \
	FIELD(path.subnet_local, (byte) + 42, 4, 1), \
	FIELD(path.ack_timeout, (byte) + 43, 0, 5)

#define REQ_PATH(path, byte) \
	PATH_ENDS(path, byte), \
	FIELD(path.rate, (byte) + 39, 2, 6), \
	FIELD(path.traffic_class, (byte) + 40, 0, 8), \
	FIELD(path.hop_limit, (byte) + 41, 0, 8)
/* NOLINTEND(bugprone-macro-parentheses) */

static const struct mad_field req_fields[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(ece_vendor, 5, 0, 24),
	FIELD(service_id, 8, 0, 64),
	FIELD(ca_guid, 16, 0, 64),
	FIELD(qkey, 28, 0, 32),
	FIELD(qpn, 32, 0, 24),
	FIELD(responder_resources, 35, 0, 8),
	FIELD(eecn, 36, 0, 24),
	FIELD(initiator_depth, 39, 0, 8),
	FIELD(remote_eecn, 40, 0, 24),
	FIELD(remote_cm_response_timeout, 43, 0, 5),
	FIELD(transport, 43, 5, 2),
	FIELD(flow_control, 43, 7, 1),
	FIELD(starting_psn, 44, 0, 24),
	FIELD(local_cm_response_timeout, 47, 0, 5),
	FIELD(retry_count, 47, 5, 3),
	FIELD(pkey, 48, 0, 16),
	FIELD(mtu, 50, 0, 4),
	FIELD(rdc_exists, 50, 4, 1),
	FIELD(rnr_retry_count, 50, 5, 3),
	FIELD(max_cm_retries, 51, 0, 4),
	FIELD(srq, 51, 4, 1),
	FIELD(extended_transport, 51, 5, 3),
	REQ_PATH(primary, 52),
	REQ_PATH(alternate, 96),
	MAD_END,
};

static const struct mad_field mra_fields[] = {
	COMMUNICATION_IDS,
	FIELD(subject, 8, 0, 2),
	FIELD(service_timeout, 9, 0, 5),
	MAD_END,
};

static const struct mad_field rej_fields[] = {
	COMMUNICATION_IDS,
	FIELD(subject, 8, 0, 2),
	FIELD(info_length, 9, 0, 7),
	FIELD(status, 10, 0, 16),
	FIELD(info, 12, 0, CM_MAX_INFO * 8),
	MAD_END,
};

static const struct mad_field rep_fields[] = {
	COMMUNICATION_IDS,
	FIELD(qkey, 8, 0, 32),
	FIELD(qpn, 12, 0, 24),
	PART(ece_vendor, 15, 8, 16),
	FIELD(eecn, 16, 0, 24),
	PART(ece_vendor, 19, 8, 8),
	FIELD(starting_psn, 20, 0, 24),
	PART(ece_vendor, 23, 8, 0),
	FIELD(responder_resources, 24, 0, 8),
	FIELD(initiator_depth, 25, 0, 8),
	FIELD(target_ack_delay, 26, 0, 5),
	FIELD(failover_accepted, 26, 5, 2),
	FIELD(flow_control, 26, 7, 1),
	FIELD(rnr_retry_count, 27, 0, 3),
	FIELD(srq, 27, 3, 1),
	FIELD(ca_guid, 28, 0, 64),
	MAD_END,
};

static const struct mad_field bare_fields[] = {
	COMMUNICATION_IDS,
	MAD_END,
};

static const struct mad_field dreq_fields[] = {
	COMMUNICATION_IDS,
	FIELD(qpn, 8, 0, 24),
	MAD_END,
};

static const struct mad_field sidr_req_fields[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(pkey, 4, 0, 16),
	FIELD(service_id, 8, 0, 64),
	MAD_END,
};

static const struct mad_field sidr_rep_fields[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(status, 4, 0, 8),
	FIELD(info_length, 5, 0, 8),
	PART(ece_vendor, 6, 16, 8),
	FIELD(qpn, 8, 0, 24),
	PART(ece_vendor, 11, 8, 0),
	FIELD(service_id, 12, 0, 64),
	FIELD(qkey, 20, 0, 32),
	FIELD(info, 24, 0, CM_MAX_INFO * 8),
	MAD_END,
};

static const struct mad_field lap_fields[] = {
	COMMUNICATION_IDS,
	FIELD(qpn, 12, 0, 24),
	FIELD(remote_cm_response_timeout, 15, 0, 5),
	PATH_ENDS(alternate, 20),
	FIELD(alternate.traffic_class, 59, 0, 8),
	FIELD(alternate.hop_limit, 60, 0, 8),
	FIELD(alternate.rate, 61, 2, 6),
	MAD_END,
};

static const struct mad_field apr_fields[] = {
	COMMUNICATION_IDS,
	FIELD(info_length, 8, 0, 8),
	FIELD(status, 9, 0, 8),
	FIELD(info, 12, 0, CM_MAX_INFO * 8),
	MAD_END,
};
/* clang-format on */

static const struct layout {
	const char *name;
	const struct mad_field *fields;
	size_t private_size;
} layouts[CM_TYPE_COUNT] = {
	[CM_REQ] = { "REQ", req_fields, 92 },
	[CM_MRA] = { "MRA", mra_fields, 222 },
	[CM_REJ] = { "REJ", rej_fields, 148 },
	[CM_REP] = { "REP", rep_fields, 196 },
	[CM_RTU] = { "RTU", bare_fields, 224 },
	[CM_DREQ] = { "DREQ", dreq_fields, 220 },
	[CM_DREP] = { "DREP", bare_fields, 224 },
	[CM_SIDR_REQ] = { "SIDR_REQ", sidr_req_fields, 216 },
	[CM_SIDR_REP] = { "SIDR_REP", sidr_rep_fields, 136 },
	[CM_LAP] = { "LAP", lap_fields, 168 },
	[CM_APR] = { "APR", apr_fields, 148 },
};

const char *cm_type_name(enum cm_type type)
{
	return layouts[type].name;
}

size_t cm_private_data_size(enum cm_type type)
{
	return layouts[type].private_size;
}

int cm_message_check(const struct cm_message *message)
{
	const struct layout *layout = &layouts[message->type];
	const struct mad_field *field = mad_find_overflow(layout->fields, message);

	if (field)
		return log_fail(-EINVAL, "%s: %s is %" PRIu64 ", but its range is 0-%" PRIu64,
				layout->name, field->name, mad_field_value(field, message),
				(UINT64_C(1) << field->bits) - 1);
	return 0;
}

int cm_message_set_private_data(struct cm_message *message, size_t offset, const void *data,
				size_t size)
{
	const struct layout *layout = &layouts[message->type];

	if (size > layout->private_size - offset)
		return log_refusal(-EINVAL, RULE_CM_PRIVATE_DATA,
				   "%s: %zu bytes of private data, but there is room for %zu",
				   layout->name, size, layout->private_size - offset);
	if (size)
		memcpy(message->private_data + offset, data, size);
	return 0;
}

void cm_message_encode(const struct cm_message *message, struct mad *mad)
{
	const struct layout *layout = &layouts[message->type];
	const struct mad_header header = {
		.base_version = MAD_BASE_VERSION,
		.mgmt_class = CM_CLASS,
		.class_version = CM_CLASS_VERSION,
		.method = MAD_METHOD_SEND,
		.tid = message->tid,
		.attribute = CM_FIRST_ATTRIBUTE + message->type,
		.modifier = message->ece_options,
	};

	mad_header_encode(&header, mad);
	mad_pack(layout->fields, message, mad->bytes + MAD_HEADER_SIZE);
	memcpy(mad->bytes + MAD_SIZE - layout->private_size, message->private_data,
	       layout->private_size);
}

bool cm_message_decode(struct cm_message *message, const struct mad *mad)
{
	const struct layout *layout;
	struct mad_header header;

	mad_header_decode(&header, mad);
	if (header.base_version != MAD_BASE_VERSION || header.mgmt_class != CM_CLASS ||
	    header.class_version != CM_CLASS_VERSION || header.method != MAD_METHOD_SEND ||
	    header.attribute < CM_FIRST_ATTRIBUTE ||
	    header.attribute >= CM_FIRST_ATTRIBUTE + CM_TYPE_COUNT)
		return false;
	*message = (struct cm_message){
		.type = (enum cm_type)(header.attribute - CM_FIRST_ATTRIBUTE),
		.tid = header.tid,
		.ece_options = header.modifier,
	};
	layout = &layouts[message->type];
	mad_unpack(layout->fields, message, mad->bytes + MAD_HEADER_SIZE);
	memcpy(message->private_data, mad->bytes + MAD_SIZE - layout->private_size,
	       layout->private_size);
	return message->info_length <= CM_MAX_INFO;
}
