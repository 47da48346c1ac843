/* Address handles and address vectors. */
#pragma once

#include "device/objects/pd.h"

struct ah {
	struct ibv_ah ibv;
	struct object object;
	struct ibv_ah_attr attr;
};

static inline struct ah *to_ah(struct ibv_ah *ibv)
{
	return container_of(ibv, struct ah, ibv);
}

/*
 * Checks the local half of an address. As on hardware, the destination need not exist. On Ethernet,
 * replaces `dlid`, which means nothing there, with 0 or a group's.
 */
int address_resolve(const struct device *device, struct ibv_ah_attr *attr);

/* The address that answers a received datagram. */
int address_of_sender(struct ibv_context *context, uint8_t port, const struct ibv_wc *wc,
		      const struct ibv_grh *grh, struct ibv_ah_attr *attr);

int ah_create(struct ibv_pd *pd, const struct ibv_ah_attr *attr, struct ibv_ah **ah);
int ah_destroy(struct ibv_ah *ah);

/* The Ethernet address that goes with the destination's GID. */
int address_find_mac(struct ibv_context *context, const struct ibv_ah_attr *attr,
		     uint8_t mac[ETHERNET_LL_SIZE]);
