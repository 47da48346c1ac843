#include "cli/inspect/status/diagnosis.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/inspect/status/diagnose.h"
#include "cli/inspect/status/format.h"

const char *problem_id(enum problem_kind kind)
{
	static const char *const ids[] = {
#define X(constant, id) id,
		PROBLEMS(X)
#undef X
	};

	return ids[kind];
}

static void examine_cq(struct exam *exam, const struct cq_status *cq, uint32_t handle)
{
	const char *s = plural(cq->count);

	if (cq->has_overrun)
		report(exam, PROBLEM_CQ_OVERRUN,
		       "CQ %u has overrun its %u entries, and failed its QPs", handle, cq->depth);
	else if (cq_events(cq) && cq->count)
		report(exam, PROBLEM_CQ_EVENT_UNTAKEN,
		       "CQ %u holds %u completion%s, and nobody takes its event from the channel",
		       handle, cq->count, s);
	else if (cq->has_channel && !cq->is_armed && !cq_events(cq) &&
		 (cq->count || cq->events_raised))
		report(exam, PROBLEM_CQ_NOT_ARMED,
		       "CQ %u holds %u completion%s and is not armed, so its channel gets no event",
		       handle, cq->count, s);
	else if (cq->has_channel && cq->is_armed && cq->count)
		report(exam, PROBLEM_CQ_NOT_DRAINED,
		       "CQ %u is armed, but gives no event for the %u completion%s that it %s",
		       handle, cq->count, s,
		       cq->is_solicited_only ? "holds: it waits for a solicited one" :
					       "held already");
	else if (cq->count)
		report(exam, PROBLEM_CQ_NOT_POLLED, "CQ %u holds %u completion%s that nobody polls",
		       handle, cq->count, s);
}

static void examine_connections(struct exam *exam, const struct process_snapshot *past)
{
	static const struct {
		enum problem_kind kind;
		const char *text;
	} waits[CM_WAIT_COUNT] = {
		[CM_WAITS_FOR_PEER] = { PROBLEM_CONNECTING, "for the other side to answer" },
		[CM_WAITS_FOR_ACCEPT] = { PROBLEM_REQUEST_UNANSWERED,
					  "for this program to accept or reject the request" },
		[CM_WAITS_FOR_ESTABLISH] = { PROBLEM_REPLY_UNTAKEN,
					     "for this program to take the reply from its event "
					     "channel, and confirm it" },
		[CM_WAITS_FOR_DISCONNECT] = { PROBLEM_DISCONNECT_UNANSWERED,
					      "for this program to disconnect, as the peer has" },
	};

	for (int i = 0; i < CM_WAIT_COUNT; i++) {
		const struct cm_waiters *now = &exam->process->detail.connections[i];

		if (now->count && !memcmp(now, &past->detail.connections[i], sizeof(*now)))
			report(exam, waits[i].kind, "%u connection%s %s", now->count,
			       now->count == 1 ? " waits" : "s wait", waits[i].text);
	}
}

/* A port that is down troubles a process that has a QP on it, or no other port. */
static void examine_ports(struct exam *exam)
{
	const struct process_snapshot *process = exam->process;
	uint32_t all = process->status->rail_set, used = 0, down = 0;

	for (uint32_t i = 0; i < process->extent.qps; i++) {
		if (process->qps[i].number && process->qps[i].state != IBV_QPS_RESET)
			used |= 1U << process->qps[i].rail % MAX_RAILS;
	}
	for_each_rail(rail, all)
		down |= (uint32_t)(snapshot_port(exam->snapshot, process, rail)->state !=
				   IBV_PORT_ACTIVE)
			<< rail;
	for_each_rail(rail, down == all ? down : down & used) {
		const struct host_status *port = snapshot_port(exam->snapshot, process, rail);

		report(exam, PROBLEM_PORT_DOWN, "its port%s%s is %s: %s", all == 1 ? "" : " ",
		       all == 1 ? "" : port_text(port).bytes, port_state_name(port->state),
		       port->state == IBV_PORT_DOWN ? "the link is down" :
						      "no subnet manager has activated it");
	}
}

static void examine_process(struct exam *exam, const struct process_snapshot *past)
{
	const struct process_snapshot *process = exam->process;

	if (process->detail.is_stopped && past->detail.is_stopped)
		report(exam, PROBLEM_PROCESS_STOPPED,
		       "it is stopped, by a signal or a debugger, and takes no packets meanwhile");
	examine_ports(exam);
	for (uint32_t i = 0; i < process->extent.qps; i++)
		examine_qp(exam, &process->qps[i]);
	for (uint32_t i = 0; i < min_u32(process->extent.cqs, past->extent.cqs); i++) {
		const struct cq_status *cq = &process->cqs[i], *old = &past->cqs[i];

		/* More may have come meanwhile. What matters is that none was taken. */
		if (cq->depth && cq->polled == old->polled && !cq->count == !old->count &&
		    cq->events_taken == old->events_taken && cq->is_armed == old->is_armed)
			examine_cq(exam, cq, i);
	}
	examine_connections(exam, past);
}

static bool listener_is_still(const struct exam *exam, const struct listener_status *listener)
{
	const struct fabric_status *past = exam->earlier ? exam->earlier->status : NULL;

	for (uint32_t i = 0; past && i < past->listener_count; i++) {
		if (past->listeners[i].process == listener->process &&
		    past->listeners[i].oldest_waiting == listener->oldest_waiting)
			return true;
	}
	return !past;
}

static void examine_listener(struct exam *exam, const struct listener_status *listener)
{
	exam->process = snapshot_process(exam->snapshot, listener->process);
	if (exam->process && listener->waiting && listener_is_still(exam, listener))
		report(exam, PROBLEM_REQUEST_UNTAKEN,
		       "%u connect request%s for %s %ju, and nobody takes %s from the event channel",
		       listener->waiting, listener->waiting == 1 ? " waits" : "s wait",
		       listener->family ? "port" : "service",
		       (uintmax_t)(listener->family ? listener->port : listener->service_id),
		       listener->waiting == 1 ? "it" : "them");
}

static int compare_problems(const void *left, const void *right)
{
	const struct problem *a = left, *b = right;

	if (a->kind != b->kind)
		return a->kind < b->kind ? -1 : 1;
	if (a->process != b->process)
		return a->process < b->process ? -1 : 1;
	return (a->qpn > b->qpn) - (a->qpn < b->qpn);
}

bool diagnose(struct diagnosis *diagnosis, const struct snapshot *snapshot,
	      const struct snapshot *earlier)
{
	const struct fabric_status *status = snapshot->status;
	struct exam *exam = calloc(1, sizeof(*exam));
	bool is_complete;

	*diagnosis = (struct diagnosis){ 0 };
	if (!exam)
		return false;
	exam->diagnosis = diagnosis;
	exam->snapshot = snapshot;
	exam->earlier = earlier;
	for (uint32_t i = 0; i < status->process_count; i++) {
		exam->process = &snapshot->processes[i];
		if (past_of(exam, exam->process))
			examine_process(exam, past_of(exam, exam->process));
	}
	for (uint32_t i = 0; i < status->listener_count; i++)
		examine_listener(exam, &status->listeners[i]);
	if (diagnosis->count)
		qsort(diagnosis->problems, diagnosis->count, sizeof(struct problem),
		      compare_problems);
	is_complete = !exam->is_short_of_memory;
	free(exam);
	return is_complete;
}
