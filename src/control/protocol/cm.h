/*
 * How a process uses the agent's connection manager. REQUEST_CM gives it two stream sockets. On the
 * first it writes a byte when the agent may not know of its commands (see cm_queue.h), and reads
 * the replies to those that want one. On the second the agent writes notices. Commands and notices
 * are about endpoints, which the agent makes when a command first names them.
 */
#pragma once

#include "cm/cm.h"
#include "control/protocol/protocol.h"
#include "wire/mad_path.h"
#include "wire/pkey.h"

/* The agent names the endpoints of incoming requests, and sets this bit in their keys. */
#define CM_KEY_OF_AGENT (UINT64_C(1) << 63)

/* What a port is called. The GUID is its device's. */
struct cm_host {
	uint64_t guid;
	struct in6_addr gid;
	struct in6_addr address;
};

enum cm_command_type {
	CM_COMMAND_SEND,
	CM_COMMAND_DATA_ARRIVED,
	CM_COMMAND_TAKEN, /* The program has the request, so its place in the backlog is free. */
	CM_COMMAND_CLOSE,
	CM_COMMAND_BIND,
	CM_COMMAND_RESOLVE,
	CM_COMMAND_LISTEN,
	CM_COMMAND_JOIN,
	CM_COMMAND_QUERY,
	CM_COMMAND_MIGRATED, /* Messages now leave from `rail`, for `send.peer`. */
	CM_COMMAND_SYNC, /* Names no endpoint, and does nothing but reply. */
	CM_COMMAND_COUNT,
};

struct cm_send {
	struct mad mad;
	/* These count in a connection's first message, and the last two only in a SIDR_REQ. */
	struct cm_address peer;
	uint8_t is_rdma_cm;
	uint8_t retries;
	uint32_t retry_ms;
};

struct cm_bind {
	struct in6_addr address; /* IPv4 is mapped. All zeroes is the wildcard. */
	uint16_t family;
	uint16_t port_space;
	uint16_t port; /* 0 lets the agent choose. */
	uint8_t family_only;
	uint8_t shares_port;
};

enum cm_target {
	CM_TARGET_ADDRESS,
	CM_TARGET_MACHINE, /* An address that the caller's own kernel has, such as 127.0.0.1. */
	CM_TARGET_GID,
};

struct cm_resolve {
	struct in6_addr target;
	uint32_t kind; /* enum cm_target */
	uint16_t pkey; /* The partition that it must be in, or 0 for any. */
	uint64_t service_id; /* What the caller means to reach there, or 0. */
	uint32_t attempt; /* Comes back in the reply. */
	struct cm_bind bind; /* Done first, unless its family is 0. */
};

/* A bound endpoint listens on its port, for requests to its address. */
struct cm_listen {
	uint64_t service_id;
	uint64_t service_mask;
	uint32_t backlog;
	uint8_t assigns_service_id;
	uint8_t qp_type; /* The only one to take, or 0 for all. */
	uint8_t family_only;
};

struct cm_join {
	struct in6_addr mgid; /* All zeroes asks for a new group. */
	uint32_t qkey;
	uint16_t pkey;
};

struct cm_command {
	uint64_t key;
	uint32_t type;
	uint8_t has_rail; /* The endpoint is on that port. */
	uint8_t rail;
	uint8_t wants_reply;
	uint8_t is_repeat; /* An agent that has died may have carried it out. */
	union {
		struct cm_send send;
		struct cm_bind bind;
		struct cm_resolve resolve;
		struct cm_listen listen;
		struct cm_join join;
	};
};

struct cm_reply {
	int32_t status;
	uint32_t attempt;
	uint16_t port; /* After a bind, even if the rest then failed. */
	uint8_t rail; /* That the path starts from. */
	struct path_record path; /* To the host. Its P_Key is 0 if none is shared. */
	struct in6_addr address; /* Of that host. */
	struct in6_addr ipoib_address; /* Its first of IPv4 on an IPoIB interface, or all zeroes. */
	struct in6_addr
		source; /* The caller's own IPoIB address before the target, or all zeroes. */
	uint64_t service_id;
	uint64_t service_mask;
	uint32_t local_id;
	uint32_t remote_id;
};

/* In place of an input: the endpoint has gone with its device. */
#define CM_NOTICE_REMOVAL UINT32_MAX
/* Likewise: the endpoint has joined its group, could not, or has lost it. */
#define CM_NOTICE_GROUP (UINT32_MAX - 1)
/* Likewise: rdma_cm is to raise an event, which changes nothing else. */
#define CM_NOTICE_EVENT (UINT32_MAX - 2)
/* Likewise: the reply to a CM_COMMAND_RESOLVE that did not wait for it. */
#define CM_NOTICE_ADDRESS (UINT32_MAX - 3)

/* As in enum rdma_cm_event_type. */
enum late_event {
	LATE_UNREACHABLE = 7,
	LATE_ADDR_CHANGE = 14,
};

/* What the manager reports, as in struct cm_ops. */
struct cm_notice {
	uint64_t serial; /* Rises. The next agent repeats some notices, with the same serials. */
	uint64_t key;
	uint64_t listener; /* Its key, if this is a request that makes the endpoint. */
	uint32_t input;
	uint8_t rail; /* That a request has come to. */
	struct cm_address peer;
	union {
		struct mad mad;
		struct cm_reply resolution;
		struct {
			int32_t status;
			struct path_record path;
		} group;
		struct {
			uint32_t code; /* enum late_event */
			int32_t status;
		} event;
	};
};
