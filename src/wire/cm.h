/* The messages of the InfiniBand connection manager (IBA volume 1, chapter 12). */
#pragma once

#include <netinet/in.h>

#include "wire/mad.h"

#define CM_CLASS 0x07
#define CM_CLASS_VERSION 2

#define CM_MAX_PRIVATE_DATA 224
#define CM_MAX_INFO 72
#define CM_MAX_TIME 31
#define CM_PERMISSIVE_LID 0xffff

/* In the order of their attribute IDs. */
enum cm_type {
	CM_REQ,
	CM_MRA,
	CM_REJ,
	CM_REP,
	CM_RTU,
	CM_DREQ,
	CM_DREP,
	CM_SIDR_REQ,
	CM_SIDR_REP,
	CM_LAP,
	CM_APR,
	CM_TYPE_COUNT,
};

/* What an MRA or a REJ answers. */
enum cm_subject {
	CM_ABOUT_REQ,
	CM_ABOUT_REP,
	CM_ABOUT_OTHER, /* In an MRA, a LAP. */
};

enum cm_transport {
	CM_TRANSPORT_RC = 0,
	CM_TRANSPORT_UC = 1,
	CM_TRANSPORT_EXTENDED = 3,
};

#define CM_EXTENDED_XRC 1

/* The reasons that Verbena itself gives. */
enum cm_reject_reason {
	CM_REJ_TIMEOUT = 4,
	CM_REJ_INVALID_SERVICE_ID = 8,
	CM_REJ_INVALID_TRANSPORT = 9,
	CM_REJ_STALE_CONNECTION = 10,
	CM_REJ_INVALID_GID = 12,
	CM_REJ_INVALID_MTU = 26,
	CM_REJ_CONSUMER = 28,
	CM_REJ_VENDOR_OPTION = 35,
};

enum cm_sidr_status {
	CM_SIDR_SUCCESS,
	CM_SIDR_UNSUPPORTED,
	CM_SIDR_REJECT,
};

/* "Local" is the sender of the REQ or LAP. */
struct cm_path {
	struct in6_addr local_gid;
	struct in6_addr remote_gid;
	uint16_t local_lid;
	uint16_t remote_lid;
	uint32_t flow_label;
	uint8_t rate;
	uint8_t traffic_class;
	uint8_t hop_limit;
	uint8_t sl;
	uint8_t subnet_local;
	uint8_t ack_timeout;
};

/* Any message, in the sender's terms. The tables in cm.c say which fields each type has. */
struct cm_message {
	enum cm_type type;
	uint64_t tid;
	uint32_t ece_options; /* Travels as the attribute modifier. */
	uint32_t ece_vendor;

	uint32_t local_id; /* In both SIDR messages, the request ID. */
	uint32_t remote_id;
	uint64_t service_id;
	uint64_t ca_guid;
	uint32_t qkey;
	uint32_t qpn; /* In a DREQ or a LAP, the receiver's. */
	uint32_t eecn; /* In an XRC connection's REP, the QP number. */
	uint32_t remote_eecn;
	uint32_t starting_psn;
	uint16_t pkey;
	uint16_t status; /* A REJ's reason, or the status of an APR or a SIDR_REP. */
	uint8_t subject;

	uint8_t transport;
	uint8_t extended_transport;
	uint8_t mtu;
	uint8_t responder_resources;
	uint8_t initiator_depth;
	uint8_t flow_control;
	uint8_t srq;
	uint8_t rdc_exists;
	uint8_t failover_accepted;
	uint8_t retry_count;
	uint8_t rnr_retry_count;
	uint8_t max_cm_retries;
	uint8_t remote_cm_response_timeout;
	uint8_t local_cm_response_timeout;
	uint8_t service_timeout;
	uint8_t target_ack_delay;

	struct cm_path primary;
	struct cm_path alternate;
	uint8_t info_length;
	uint8_t info[CM_MAX_INFO];
	uint8_t private_data[CM_MAX_PRIVATE_DATA];
};

const char *cm_type_name(enum cm_type type);
size_t cm_private_data_size(enum cm_type type);

/* Returns -EINVAL, and logs which, if a value does not fit its field. */
int cm_message_check(const struct cm_message *message);

/* Puts @size bytes at @offset in the private data, or returns -EINVAL if they do not fit. */
int cm_message_set_private_data(struct cm_message *message, size_t offset, const void *data,
				size_t size);

void cm_message_encode(const struct cm_message *message, struct mad *mad);
/* Returns false if @mad is no CM message of the version that we speak. */
bool cm_message_decode(struct cm_message *message, const struct mad *mad);

/* Times on the wire are exponents: 4.096 microseconds times two to the power of @exponent. */
static inline uint64_t cm_time_ns(uint8_t exponent)
{
	return UINT64_C(4096) << exponent;
}

static inline bool cm_path_is_present(const struct cm_path *path)
{
	return path->local_lid || !IN6_IS_ADDR_UNSPECIFIED(&path->local_gid);
}
