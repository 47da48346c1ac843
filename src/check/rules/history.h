/*
 * Where objects were made and destroyed, and the hazards that show then. All under the engine's
 * lock.
 */
#pragma once

#include "check/report/findings.h"
#include "device/inspect/inspect.h"

/* A QP's `flags`, for as long as its connection lasts. */
enum {
	QP_WAS_REACHED = 1 << 0, /* A request has come from outside, with the expected PSN. */
	QP_AWAITS_NO_NAK = 1 << 1, /* It has taken one, or has abandoned its requests. */
};

void history_object_created(struct object *object);
void history_object_destroyed(struct object *object);
void history_object_changed(struct object *object);
void history_qp_connected(const struct qp_info *qp);
void history_context_closing(struct context *context);

/* An object that depends on @object, or NULL if it cannot tell. */
const struct object *history_find_user(const struct object *object);

const char *history_creation_label(enum object_kind kind);

/* These add stacks to @report. The first two return whether their object has been destroyed. */
bool history_of_key(struct report *report, const struct engine *engine, uint32_t key);
bool history_of_lost_qp(struct report *report, uint32_t qpn);
void history_of_qp(struct report *report, const struct qp_info *qp);

bool history_knows_lost_qp(uint32_t qpn);

/* The process that had a QP's peer when the QP was given its number, or 0. */
static inline uint32_t history_peer_process(const struct qp_info *qp)
{
	return (uint32_t)qp->object->history.amount;
}

void history_reset_in_child(void);
