/*
 * Reports of requests that fail or stall. The process whose request it is puts the report together,
 * from its own reasons and its peer's. All under the engine's lock.
 */
#pragma once

#include "base/log.h"
#include "device/queues/qp.h"

void faults_note(struct engine *engine, struct breach breach, const char *text);
void faults_qp_changed(struct qp *qp);
void faults_send_posted(struct qp *qp);

void faults_send_failed(struct qp *qp, enum ibv_wc_status status, uint32_t index);
void faults_receive_failed(struct qp *qp, const struct ibv_wc *wc);
void faults_packet_dropped(struct qp *qp);
void faults_request_refused(struct qp *qp);

/* For the oldest request, which has waited long: for a receive, or for any answer at all. */
void faults_report_stall(struct qp *qp);
void faults_report_silence(struct qp *qp);
