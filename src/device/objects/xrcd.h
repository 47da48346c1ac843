/* XRC domains. The processes of a host share one by opening it through the same file. */
#pragma once

#include "device/objects/context.h"

struct xrcd {
	struct ibv_xrcd ibv;
	struct object object;
	uint32_t domain; /* Unique in the fabric, and never 0. */
	struct guarded_fd file; /* Keeps its inode number from naming another file. */
};

static inline struct xrcd *to_xrcd(struct ibv_xrcd *ibv)
{
	return container_of(ibv, struct xrcd, ibv);
}

/* Precedes the first use of XRC, by a sender too. Called without the lock. */
int context_prepare_xrc(struct ibv_context *context);

int xrcd_open(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr,
	      struct ibv_xrcd **xrcd);
int xrcd_close(struct ibv_xrcd *xrcd);
