/*
 * --check=races: a happens-before detector for the adapter's accesses to memory. docs/checker.md
 * has the rules.
 *
 * Each process has a vector clock (clock.h), which advances with what it receives through RDMA and
 * outside it (ipc.h). A request is logged with its poster's clock (requests.h). Its responder finds
 * it there by its PSN, so packets carry nothing extra, and compares it with earlier accesses of
 * other QPs (remote.h). What needs no second process is found where it is posted (fences.h,
 * flags.h, stores.h). Every table has a fixed size, and what drops out of one is a miss, never a
 * report.
 *
 * This file takes the device's events. All but races_call_enter() and races_stop() come under the
 * engine's lock.
 */
#pragma once

#include "check/races/ipc.h"
#include "device/inspect/inspect.h"
#include "wire/packet.h"

/* When the first context opens, when the last has closed, and when the process exits. */
void races_start(struct engine *engine);
void races_stop(void);
void races_conclude(void);

void races_call_enter(void);
void races_send_posted(const struct qp_info *qp);
void races_receive_posted(const struct object *owner);
void races_packet_arrived(const struct qp_info *qp, const struct packet *packet);
void races_send_completed(const struct qp_info *qp, const struct ibv_wc *wc, uint32_t index);
void races_receive_completed(const struct qp_info *qp, const struct ibv_wc *wc);
void races_cq_polled(struct object *cq, uint32_t count);
void races_qp_modified(const struct qp_info *qp);
void races_connection_ends(const struct qp_info *qp);
