/*
 * The link to addresses outside the fabric: RoCEv2 through a UDP socket. It loses packets and does
 * not push back, so each reliable flow gets a pacer. It has one lane.
 */
#pragma once

#include "link/flow.h"
#include "link/udp/udp.h"

struct udp_link;

/* Gets the process a socket on its host's port. The link then needs a user. */
int udp_link_open(struct session *session, struct link_lane *lane, struct udp_link **opened);
void udp_link_close(struct udp_link *udp);
/* For a forked child, which must not keep the port open. */
void udp_link_disown(struct udp_link *udp);

/* These ignore a group of another IP version than the port's, which stays within the fabric. */
int udp_link_join(struct udp_link *udp, const union ibv_gid *gid);
void udp_link_leave(struct udp_link *udp, const union ibv_gid *gid);

struct link *udp_link_interface(struct udp_link *udp);

/* Has @tap see each packet as it goes on the wire: only then are its bytes all known. */
void udp_link_set_tap(struct udp_link *udp, udp_tap *tap);
