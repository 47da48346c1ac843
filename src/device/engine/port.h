/* How the port is addressed: by LID on InfiniBand, and by GID alone on Ethernet. */
#pragma once

#include <infiniband/verbs.h>

#include "control/client/session.h"
#include "control/settings/identity.h"

struct port {
	bool is_ethernet;
	const struct profile *profile;
	enum ibv_mtu mtu;
	uint32_t gid_count;
	uint32_t pkey_count;
	/* Copies of the directory's, which follow it with the agent's notices. */
	union ibv_gid gids[MAX_GIDS];
	uint16_t pkeys[MAX_PKEYS];
};

void port_init(struct port *port, const struct session *session);
void port_copy_tables(struct port *port, const struct directory_host *host);

/* The index of @gid in the port's table, or -ENOENT. */
int port_find_gid(const struct port *port, const uint8_t *gid);

/* These two go by the directory, and need no lock. The index is as pkey_find() has it. */
int port_pkey_index(const struct session *session, uint16_t pkey);
uint16_t port_preferred_pkey(const struct session *session);

/* Ethernet has no LIDs, but the fabric's groups go by them. Groups may share one. */
uint16_t ethernet_group_lid(const union ibv_gid *gid);
