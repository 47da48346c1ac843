/*
 * Reports of requests that fail or stall. The process whose request it is puts the report together,
 * from its own reasons and its peer's. All under the engine's lock.
 */
#pragma once

#include "base/log.h"
#include "device/inspect/inspect.h"

void faults_note(struct engine *engine, struct breach breach, const char *text);
void faults_qp_changed(const struct qp_info *qp);
void faults_send_posted(const struct qp_info *qp);

void faults_send_failed(const struct qp_info *qp, enum ibv_wc_status status, uint32_t index);
/* The QP will take no answer to its requests from @oldest on. */
void faults_abandon(const struct qp_info *qp, uint32_t oldest);
void faults_receive_failed(const struct qp_info *qp, const struct ibv_wc *wc);
void faults_packet_dropped(const struct qp_info *qp);
void faults_request_refused(const struct qp_info *qp);
void faults_cq_overran(const struct object *cq);

/* For the oldest request, which has waited long: for a receive, or for any answer at all. */
void faults_report_stall(const struct qp_info *qp);
void faults_report_silence(const struct qp_info *qp);
