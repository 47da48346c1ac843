/*
 * What libverbena.so offers to libibcm and libibat, which are built and shipped with it. They look
 * it up weakly, so that a program links without Verbena and can say that it needs `verbena run`.
 * The functions take the lock themselves, and return negative errnos.
 */
#pragma once

#include "device/cm/client.h"

struct cm_export {
	/* Returns the channel's descriptor, which close_channel() closes. */
	int (*open_channel)(struct ibv_context *device, struct cm_channel **channel,
			    struct cm_host ports[MAX_DEVICE_PORTS]);
	void (*close_channel)(struct cm_channel *channel);
	/* A request makes an id, whose owner is what @adopt returns: NULL if memory is short. */
	int (*get_event)(struct cm_channel *channel, void *(*adopt)(void),
			 struct cm_delivery *delivery);

	int (*create_id)(struct cm_channel *channel, void *owner, struct cm_id **id);
	/* Returns how many events the program has been given for it. */
	int (*destroy_id)(struct cm_id *id);
	int (*query)(struct cm_id *id, struct cm_reply *reply);
	int (*listen)(struct cm_id *id, const struct cm_listen *request);
	int (*send)(struct cm_id *id, const struct cm_message *message,
		    const struct cm_send *first);
	int (*notify)(struct cm_id *id, enum ibv_event_type event);
	int (*qp_attr)(struct cm_id *id, uint32_t state, struct ib_uverbs_qp_attr *attr);

	/* Finds the host with an IP address or a GID. All zeroes means this host. */
	int (*resolve)(const struct in6_addr *target, bool is_gid, struct cm_reply *reply);
};

/* The number changes with anything that passes through it. */
#define CM_EXPORT verbena_cm_1

extern const struct cm_export CM_EXPORT __attribute__((weak, visibility("default")));
