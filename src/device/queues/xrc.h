/*
 * XRC targets whose SRQs are in other processes. All of this is called with the engine's lock.
 *
 * A request goes straight to the process that has its SRQ, where a proxy stands in for the target
 * QP, with the attributes that the target's owner publishes. The requester lets all that it has
 * sent complete before it turns to another process, so only one responder is ever active, and order
 * holds. A proxy that fails reports that to the target.
 */
#pragma once

#include "device/queues/qp.h"
#include "device/queues/srq.h"

/* An opcode that the specification leaves unused. Its immediate data is the event. */
#define OPCODE_REPORT (SERVICE_XRC | 0x1f)

/* Returns the QP that takes a packet addressed to @qp, an XRC QP or NULL; or returns NULL. */
struct qp *xrc_accept(struct engine *engine, struct qp *qp, const struct arrival *arrival);

/* The process to which a request for @srqn goes, or 0 if that is the target QP's own. */
uint32_t xrc_find_responder(const struct qp *qp, uint32_t srqn);

/* One of struct transport_ops. */
struct recv_queue *xrc_find_srq(struct transport *transport, uint32_t srqn);

/*
 * Passes an event of a proxy's on to its target. IBV_EVENT_QP_FATAL only says that it has failed.
 */
void xrc_report(struct qp *proxy, enum ibv_event_type event);
/* Sends those that have had no room so far. */
void xrc_send_reports(struct qp *proxy);

/* Frees the proxies whose targets have gone. */
void xrc_free_idle_proxies(struct engine *engine);
/* Frees them all, when nothing else is left in the engine. */
void xrc_forget_proxies(struct engine *engine);
/* Fails what is in the middle of a message for @srq. */
void xrc_lose_srq(struct engine *engine, const struct srq *srq);

/* Returns -EINVAL unless the alias names a target in its domain. */
int xrc_check_alias(const struct qp *alias);
/* The QP that a handle stands for, or NULL if that is not in this process. */
struct qp *xrc_resolve(struct qp *handle);
void xrc_query_foreign(const struct qp *alias, struct ibv_qp_attr *attr);
/* If this process has an alias of @qp, makes that the target instead, and returns true. */
bool xrc_pass_to_alias(struct qp *qp);
