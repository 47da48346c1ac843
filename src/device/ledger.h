/*
 * Keeps the ledger (control/ledger.h) up to date. All but ledger_take_event() are called with the
 * lock. The data path stores its own few counts, through each object's `ledger`.
 */
#pragma once

#include "base/idtable.h"
#include "control/ledger.h"

struct cq;
struct qp;
struct srq;

/* What gives CQs and SRQs their handles. */
struct ledger_handles {
	struct idtable cqs;
	struct idtable srqs;
	struct ledger_qp unlisted; /* Takes the counts of a QP that has no number of its own. */
};

void ledger_handles_init(struct ledger_handles *handles);
void ledger_handles_destroy(struct ledger_handles *handles);

/* Writes all of the QP's entry, after a change to more than its queues. */
void ledger_show_qp(struct qp *qp);
void ledger_remove_qp(struct qp *qp);
void ledger_mark_qp(const struct qp *qp, enum ledger_mark mark);

/* Adding gives the object its handle, or fails with -ENOMEM. */
int ledger_add_cq(struct cq *cq);
void ledger_remove_cq(struct cq *cq);
void ledger_take_event(const struct cq *cq);

int ledger_add_srq(struct srq *srq);
/* For an SRQ whose queue has been replaced. */
void ledger_show_srq(struct srq *srq);
void ledger_remove_srq(struct srq *srq);
