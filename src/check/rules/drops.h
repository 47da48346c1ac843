/*
 * Why a requester outside the fabric gets no answer. It cannot see the reason, so the responder
 * reports it; and that cannot see the requester give up, so it goes by the packets that it drops.
 * All under the engine's lock.
 */
#pragma once

#include "device/inspect/inspect.h"
#include "wire/packet.h"

/* For packets from @gid, which is outside the fabric. */
void drops_packet_delivered(const struct qp_info *qp, const struct packet *packet,
			    const uint8_t *gid);
void drops_packet_strayed(const struct packet *packet, const uint8_t *gid);

void drops_qp_connected(const struct qp_info *qp);
/* Before a QP is reset or destroyed. */
void drops_connection_ends(const struct qp_info *qp);

/* Reports the requesters that have given up by now. */
void drops_look(void);
/* For when no packet is going to be executed any more. */
void drops_conclude(void);

void drops_reset_in_child(void);
