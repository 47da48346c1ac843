/* How `verbena fault` talks to the agent. */
#pragma once

#include "control/protocol/protocol.h"

enum fault_action {
	FAULT_NOTHING, /* For the reply alone. */
	FAULT_ADD_HOST,
	FAULT_LINK_DOWN,
	FAULT_LINK_UP,
	FAULT_POWER_OFF,
	FAULT_POWER_ON,
	FAULT_DEVICE_FATAL,
	FAULT_PARTITION,
	FAULT_HEAL,
	FAULT_QP_ERROR,
	FAULT_ADDR_CHANGE,
	FAULT_UNREACHABLE,
	FAULT_SET_PACKETS,
	FAULT_ADDRESS_ADD,
	FAULT_ADDRESS_REMOVE,
	FAULT_ADDRESS_MOVE,
	FAULT_RESET_PORT, /* Its link and its addresses are as its profile says. */
	FAULT_ACTION_COUNT,
};

/* A bit for each port's index, and one for OUTSIDE_FABRIC. */
struct host_set {
	uint64_t bits[OUTSIDE_FABRIC / 64 + 1];
};

struct fault_request {
	uint32_t action;
	uint32_t qpn;
	struct host_set hosts;
	struct host_set others; /* The far side of a partition. */
	struct host_spec new_host;
	struct packet_faults packets;
	struct in6_addr address; /* All zeroes for each port's own. */
};

/* Packets obey a fault at once. Its events may take a moment to reach the programs. */
struct fault_reply {
	uint32_t laggards; /* Processes that have yet to hear or to die, and are not stopped. */
};

struct fault_port {
	char name[NAME_SIZE]; /* Of its host. */
	char device[PROFILE_TEXT_SIZE];
	uint8_t rail;
	uint32_t outages;
	struct host_set partitioned_from;
	struct packet_faults packets;
	struct port_gid gids[MAX_GIDS];
	struct port_gid usual_gids[MAX_GIDS];
};

struct fault_list {
	uint32_t host_count;
	struct fault_port hosts[MAX_HOSTS];
};
