/*
 * UD multicast. As a switch would, a sender copies a packet to each process that wants its LID; as
 * an adapter would, that process hands it to the QPs attached to its GID.
 */
#pragma once

#include "device/queues/qp.h"

struct group {
	struct list node;
	union ibv_gid gid;
	uint16_t lid;
	uint32_t count;
	struct qp *qps[MAX_QPS_PER_GROUP];
};

int multicast_attach(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);
int multicast_detach(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);
/* For a context that closes with the QP still attached. */
void multicast_detach_all(struct ibv_qp *qp);

/* Called with the engine's lock. Returns NULL, and logs that, if the packet is for no group. */
const struct group *multicast_find(const struct engine *engine, const struct arrival *arrival);
