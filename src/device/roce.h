/*
 * The engine's side of the UDP link, which a process has only under --roce. It carries what is for
 * addresses outside the fabric. Unless noted, these are called with the engine's lock.
 */
#pragma once

#include "transport/transport.h"

struct engine;
struct qp;
struct remote;
struct roce;

/* Both are called without the lock, while no other thread uses the engine. */
int roce_start(struct engine *engine);
void roce_stop(struct engine *engine);
/* For a forked child, which must not keep the port open. */
void roce_disown(struct engine *engine);

/* Makes UDP the link of a connected QP, whose peer is at @gid. Returns 0 or -ENOMEM. */
int roce_connect(struct qp *qp, const union ibv_gid *gid, enum ibv_mtu path_mtu);
/* Takes any QP. */
void roce_disconnect(struct qp *qp);

/* As in struct transport_ops. After NULL, roce_wait_for_room() gets the QP another turn. */
void *roce_begin(struct qp *qp, const struct packet *packet, const struct ibv_ah_attr *destination);
void roce_end(struct engine *engine);
void roce_wait_for_room(struct qp *qp);

/* Follows each turn of a QP that has a pacer, which may have begun to wait for the window. */
void roce_note_waiting(struct qp *qp);

/* The link's part of a pass. Returns whether anything moved. */
bool roce_run(struct engine *engine);

/* Before the lock is released: sends what waits, and makes sure that a sleeper will be woken. */
void roce_leave(struct engine *engine);
