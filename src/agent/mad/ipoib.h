/* The hosts' IPoIB interfaces. Each belongs to a connection, and so goes with its process. */
#pragma once

#include "agent/base/call.h"
#include "control/protocol/ipoib.h"

#define MAX_IPOIB_INTERFACES 4096

struct ipoib_interface {
	struct list node;
	const struct agent_client *client;
	struct host *host;
	uint16_t pkey;
	uint16_t count;
	struct ipoib_prefix addresses[IPOIB_MAX_ADDRESSES];
};

int serve_ipoib(struct call *call);
void ipoib_interface_release(const struct agent_client *client);

/* The interface that has @address, or NULL. Of several, one of @asker's, or else the oldest. */
const struct ipoib_interface *ipoib_interface_by_address(const struct agent *agent,
							 const struct host *asker,
							 const struct in6_addr *address);

/*
 * An address of @host's in the family of @peer: in its subnet if there is one. Only interfaces in
 * the partition of @pkey count, unless that is 0. All zeroes if there is none.
 */
struct in6_addr ipoib_interface_address(const struct agent *agent, const struct host *host,
					uint16_t pkey, const struct in6_addr *peer);

void ipoib_interfaces_describe(const struct agent *agent, struct fabric_status *status);
