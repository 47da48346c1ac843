/*
 * Keeps the status table (control/shared/status_table.h) up to date. All but status_take_event()
 * are called with the lock. The data path stores its own few counts, through each object's `stats`.
 */
#pragma once

#include "device/engine/engine.h"

struct cq;
struct qp;
struct srq;

void status_handles_init(struct status_handles *handles);
void status_handles_destroy(struct status_handles *handles);

/* Writes all of the QP's entry, after a change to more than its queues. */
void status_show_qp(struct qp *qp);
void status_remove_qp(struct qp *qp);
void status_mark_qp(const struct qp *qp, enum status_mark mark);

/* Adding gives the object its handle, or fails with -ENOMEM. */
int status_add_cq(struct cq *cq);
void status_remove_cq(struct cq *cq);
void status_take_event(const struct cq *cq);

int status_add_srq(struct srq *srq);
/* For an SRQ whose queue has been replaced. */
void status_show_srq(struct srq *srq);
void status_remove_srq(struct srq *srq);
