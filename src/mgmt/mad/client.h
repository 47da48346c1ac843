/*
 * A user of a node's QP 0 or QP 1, which Linux calls a MAD agent. It gets the requests that it has
 * registered for, and the responses to its own. Retries, timeouts and RMPP are done for it.
 */
#pragma once

#include "mgmt/subnet.h"

/* Of each client: transactions that await an answer, and long messages that are coming in. */
#define MAX_SENDS 65536
#define MAX_RECEPTIONS 4096
/* What all of those may hold in one subnet. */
#define MAX_HELD_BYTES (256U * 1024 * 1024)

struct mad_registration {
	uint64_t methods[2]; /* A bit for each request that it serves. */
	uint32_t oui;
	uint8_t qpn;
	uint8_t mgmt_class; /* 0 if it only sends. */
	uint8_t class_version;
	uint8_t rmpp_version; /* 0 if it wants single MADs. */
	uint8_t does_own_rmpp;
};

/* The other side of a message. */
struct mad_address {
	struct in6_addr gid;
	uint32_t flow_label;
	uint32_t qpn;
	uint32_t path_bits; /* Of the LID at this end. */
	uint16_t lid;
	uint16_t pkey_index;
	uint8_t sl;
	uint8_t has_grh;
	uint8_t hop_limit;
	uint8_t traffic_class;
};

struct mad_message {
	struct mad_address peer;
	const uint8_t *bytes;
	size_t size;
	uint32_t timeout_ms; /* For each try. 0 if no response is expected. */
	uint32_t retries;
	bool has_timed_out; /* This is the header of a message that the client sent. */
};

struct mad_client {
	struct subnet_node *node; /* NULL unless it is registered. */
	struct list sibling;
	struct mad_registration registration;
	uint32_t id; /* The upper half of its requests' transaction ids. */
	struct list sends;
	struct list receptions;
	uint32_t send_count;
	uint32_t reception_count;
	/* It may send, but not unregister. @message is valid until it returns. */
	void (*deliver)(struct mad_client *client, const struct mad_message *message);
};

/* The reason for a refusal. */
struct mad_refusal {
	int error;
	const char *reason;
};

/* Each returns NULL on success. The caller has set `deliver`. */
const struct mad_refusal *client_register(struct mad_client *client, struct subnet_node *node,
					  const struct mad_registration *registration);
const struct mad_refusal *client_send(struct mad_client *client, const struct mad_message *message);

/* Drops what is under way, in silence. Does nothing to a client that is not registered. */
void client_unregister(struct mad_client *client);
/* The same for one request, given the lower half of its transaction id. */
void client_cancel(struct mad_client *client, uint32_t tid);

/* Returns false if no client of @node takes the MAD. */
bool clients_receive(struct subnet_node *node, const struct mad_header *header,
		     const struct mad_packet *packet);
