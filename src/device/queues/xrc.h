/*
 * XRC target QPs, which are in the fabric's table and in no process. A program has handles on one.
 * A request goes straight to the process that has its SRQ, where a proxy executes it with the
 * target's attributes and PSN. The requester lets all that it has sent complete before it turns to
 * another process, so only one proxy is ever active, and order holds.
 *
 * All of this is called with the engine's lock, unless it says otherwise.
 */
#pragma once

#include "device/queues/qp.h"
#include "device/queues/srq.h"

/* xrc.c: requests and proxies. */

/* A number of the process to which a request for @srqn goes, or 0 if the target does not exist. */
uint32_t xrc_find_responder(const struct qp *qp, uint32_t srqn);

/* Returns the proxy that takes a packet, or NULL if that is not for a target of this port. */
struct qp *xrc_accept(struct engine *engine, const struct arrival *arrival);

/* One of struct transport_ops. */
struct recv_queue *xrc_find_srq(struct transport *transport, uint32_t srqn);
/* Fails what is in the middle of a message for @srq. */
void xrc_lose_srq(struct engine *engine, const struct srq *srq);

/* Brings every handle up to date, and frees the proxies whose targets take no requests. */
void xrc_take_notice(struct engine *engine);
/* Frees the proxies, when nothing else is left in the engine. */
void xrc_forget_proxies(struct engine *engine);

/* xrc_handle.c. The transport of a handle takes no packets, and only mirrors the target. */

/*
 * Gives a new handle the target *@number or, if @number is NULL, a new one. Lets go of the engine
 * meanwhile.
 */
int xrc_hold(struct qp *handle, const uint32_t *number);
/* Without the lock. */
void xrc_release(struct qp *handle);

/* The target's attributes, within the ranges that a transport relies on. */
struct ibv_qp_attr xrc_attributes(const struct qp *qp, struct xrc_phase phase);
/* Takes over the target's attributes and events. */
void xrc_follow(struct qp *handle);
/* Gives the target what a change with @mask has made of the handle. */
void xrc_publish(struct qp *handle, int mask);

/* xrc_report.c: what a proxy, or a handle, passes on to the target. */

extern const enum ibv_event_type xrc_event_types[XRC_EVENT_COUNT];

void xrc_report_event(const struct qp *proxy, enum ibv_event_type type);
void xrc_report_failure(const struct qp *qp);
