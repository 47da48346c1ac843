/* A process's devices, and how each port is addressed: by LID, or on Ethernet by GID alone. */
#pragma once

#include <infiniband/verbs.h>

#include "control/client/session.h"
#include "control/settings/identity.h"
#include "device/engine/capacity.h"

struct port {
	bool is_ethernet;
	uint8_t rail;
	uint16_t host; /* Its entry in the directory. */
	const struct profile *profile;
	enum ibv_mtu mtu;
	uint32_t gid_count; /* The length of its table, which is empty from MAX_GIDS on. */
	uint32_t pkey_count;
	/* Copies of the directory's, which follow it with the agent's notices. */
	uint32_t v1_gids; /* A bit for each that is RoCE v1. */
	union ibv_gid gids[MAX_GIDS];
	uint16_t pkeys[MAX_PKEYS];
};

struct device {
	const struct profile *profile;
	uint64_t guid;
	uint8_t index;
	uint8_t port_count;
	bool is_lazy; /* Under --fault lazy. */
	uint32_t object_counts[OBJECT_KIND_COUNT];
	struct port ports[MAX_DEVICE_PORTS];
};

void device_init(struct device *device, const struct session *session, uint8_t index);

/* Returns NULL, and logs why, if the device has no such port. */
const struct port *device_port(const struct device *device, uint32_t port_num);

/* Returns -EINVAL, and logs why, if @index is not below the @length of the port's @table. */
int port_check_index(uint32_t index, uint32_t length, const char *table);

void port_copy_tables(struct port *port, const struct directory *directory);

static inline bool port_has_gid_at(const struct port *port, uint32_t index)
{
	return index < MAX_GIDS &&
	       (port->gids[index].global.subnet_prefix || port->gids[index].global.interface_id);
}

/* The index of @gid in the port's table, as RoCE v2 if it is there twice, or -ENOENT. */
int port_find_gid(const struct port *port, const uint8_t *gid);

/* These two go by the directory, and need no lock. The index is as pkey_find() has it. */
int port_pkey_index(const struct session *session, uint8_t rail, uint16_t pkey);
uint16_t port_preferred_pkey(const struct session *session, uint8_t rail);

/* Ethernet has no LIDs, but the fabric's groups go by them. Groups may share one. */
uint16_t ethernet_group_lid(const union ibv_gid *gid);
