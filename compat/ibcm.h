/* libibcm's own side of its devices and ids. */
#pragma once

#include <infiniband/cm.h>

#include "compat.h"

struct ibcm_device {
	struct ib_cm_device public;
	struct cm_channel *channel;
	struct cm_host ports[MAX_DEVICE_PORTS];
};

struct ibcm_id {
	struct ib_cm_id public;
	struct cm_id *core;
	uint32_t events_acked; /* Under ack_lock. */
};

static inline struct ibcm_device *device_of(struct ib_cm_device *device)
{
	return container_of(device, struct ibcm_device, public);
}

static inline struct ibcm_id *id_of(struct ib_cm_id *id)
{
	return container_of(id, struct ibcm_id, public);
}

/* Turns a negative errno into this library's way of failing. */
static inline int ibcm_result(int error)
{
	if (error >= 0)
		return 0;
	errno = -error;
	return -1;
}

/* A zeroed id with a handle, or NULL. */
void *ibcm_id_allocate(void);
void ibcm_id_count_ack(struct ibcm_id *id);

/* The number of the device's port that has @gid, or 0. */
static inline uint8_t ibcm_port_with_gid(struct ib_cm_device *device, const struct in6_addr *gid)
{
	for (uint8_t port = 1; port <= MAX_DEVICE_PORTS; port++) {
		const struct cm_host *own = &device_of(device)->ports[port - 1];

		if (own->guid && IN6_ARE_ADDR_EQUAL(gid, &own->gid))
			return port;
	}
	return 0;
}
