/*
 * A reason is logged where it is known, which is often in the peer and before any completion. So
 * each process publishes its latest reasons in its view. All under the engine's lock.
 */
#pragma once

#include "base/rule.h"
#include "device/inspect/inspect.h"

/* A reason of ours or the peer's, copied out of a view. */
struct reason {
	uint32_t value;
	struct report report;
};

enum reason_kind reasons_kind(enum rule rule);
void reasons_publish(struct engine *engine, const struct report *report, uint32_t value);
void reasons_forget_drop(const struct qp_info *qp);

/* The latest about @qp, or about the peer that its last request went to. False if there is none. */
bool reasons_fetch_own(const struct qp_info *qp, enum reason_kind kind, struct reason *reason);
bool reasons_fetch_peers(const struct qp_info *qp, enum reason_kind kind, struct reason *reason);
/* Like that, for a failure of the peer's that breaks @rule and has not been fetched so before. */
bool reasons_fetch_new(const struct qp_info *qp, enum rule rule, struct reason *reason);

/* Where that peer has its latest, or NULL. */
const struct view_reason *reasons_peers_slot(const struct qp_info *qp, enum reason_kind kind);
/* Marks the peer's latest failure as fetched. Returns false if it already was, or is not there. */
bool reasons_mark_fetched(const struct qp_info *qp);

/* Marks the QP's latest failure as reported. Returns false if it already was. */
bool reasons_mark_reported(const struct qp_info *qp);
