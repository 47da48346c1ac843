/* What the manager's own files share. */
#pragma once

#include "cm/cm.h"

/* conn.c: a connection's life, and how messages find it. */

void cm_conn_free(struct cm *cm, struct cm_conn *conn);
void cm_conn_free_if_done(struct cm *cm, struct cm_conn *conn);
/* Changes state, and the timer with it. */
void cm_conn_enter(struct cm *cm, struct cm_conn *conn, enum cm_state state, uint64_t now_ns);
/* Tells the owner; or, if there is none and nothing is left to do, frees @conn. */
void cm_conn_report(struct cm *cm, struct cm_conn *conn, unsigned int input, const struct mad *mad);

/* Takes the peer's identity from its REQ, REP or SIDR_REQ. */
void cm_conn_learn_peer(struct cm *cm, struct cm_conn *conn, const struct cm_message *message);
/* Both return NULL if there is none. */
struct cm_conn *cm_find_addressee(struct cm *cm, const struct cm_port *port,
				  const struct cm_message *message);
struct cm_conn *cm_find_by_remote_qpn(struct cm *cm, const struct cm_port *port, uint64_t guid,
				      uint32_t qpn);

/* The QP that the sender of a REQ or a REP connects. */
static inline uint32_t cm_sender_qpn(const struct cm_conn *conn, const struct cm_message *message)
{
	return conn->is_xrc && message->type == CM_REP ? message->eecn : message->qpn;
}

/* send.c */

/* Completes and sends a message, whatever the state, which it leaves alone. */
void cm_emit(struct cm *cm, struct cm_conn *conn, struct cm_message *message, uint64_t now_ns);
void cm_emit_rej(struct cm *cm, struct cm_conn *conn, enum cm_reject_reason reason,
		 uint64_t now_ns);
/* Takes a step that something other than the owner has caused, and reports it. */
void cm_take_step(struct cm *cm, struct cm_conn *conn, unsigned int input, const struct mad *mad,
		  uint64_t now_ns);
/* What both ends take from the REQ. */
void cm_conn_apply_req(struct cm_conn *conn, const struct cm_message *req, uint8_t timeout);

static inline void cm_conn_transmit(struct cm *cm, const struct cm_conn *conn,
				    const struct mad *mad)
{
	if (!cm->ops->intercept || !cm->ops->intercept(cm, conn, mad))
		cm->ops->transmit(cm, conn->port, &conn->peer, mad);
}
