#include "check/events.h"

#include <unistd.h>

#include "base/memory_tool.h"
#include "check/caller.h"
#include "check/races/races.h"
#include "check/rules/buffers.h"
#include "check/rules/calls.h"
#include "check/rules/cards.h"
#include "check/rules/drops.h"
#include "check/rules/faults.h"
#include "check/rules/hangs.h"
#include "check/rules/hazards.h"
#include "check/rules/history.h"
#include "check/rules/lifetimes.h"
#include "check/rules/ownership.h"
#include "check/rules/refusals.h"
#include "check/rules/stale.h"
#include "check/watchdog.h"
#include "check/watched.h"

#define RACES(event, ...)                           \
	do {                                        \
		if (unlikely(races_are_checked))    \
			races_##event(__VA_ARGS__); \
	} while (0)

static void on_call_enter(void)
{
	calls_enter();
	RACES(call_enter);
}

static void on_context(enum context_event event, struct context *context)
{
	const struct context_info info = inspect_context(context);

	if (event == CONTEXT_OPENED) {
		watchdog_add(context);
	} else if (event == CONTEXT_CLOSING) {
		caller_locate();
		if (findings_are_pedantic() && inspect_try_lock(info.engine)) {
			history_context_closing(context);
			inspect_unlock(info.engine);
		}
	} else {
		if (!info.is_inherited)
			watchdog_remove(context);
		findings_flush();
	}
}

static void on_wait(const struct wait_event *event)
{
	switch (event->kind) {
	case WAIT_FOR_CQ_EVENT:
		caller_set_wait(
			(struct wait){ .channel = event->object, .stack = caller_locate() });
		break;
	case WAIT_FOR_ACKNOWLEDGEMENTS:
		caller_set_wait((struct wait){ .destroyed = event->object,
					       .acknowledged = event->acknowledged,
					       .delivered = event->delivered,
					       .stack = caller_stack() });
		break;
	case WAIT_FOR_CM_ACKNOWLEDGEMENTS:
		if (this_caller)
			caller_set_wait((struct wait){ .cm_id = event->cm_id,
						       .thread = gettid(),
						       .stack = caller_stack(),
						       .anchor = this_caller->cache.anchor });
		break;
	case WAIT_ENDED:
		caller_set_wait((struct wait){ 0 });
		calls_return(NULL, 0);
	}
}

static void qp_modified(struct object *object)
{
	const struct qp_info qp = inspect_qp(object);

	if (qp.attr->qp_state == IBV_QPS_RTR) {
		history_qp_connected(&qp);
		refusals_qp_connected(&qp);
		drops_qp_connected(&qp);
	}
	faults_qp_changed(&qp);
	RACES(qp_modified, &qp);
	if (findings_are_pedantic())
		cards_qp_changed(&qp);
}

static void connection_ends(enum object_event event, struct object *object)
{
	const struct qp_info qp = inspect_qp(object);

	faults_abandon(&qp, qp.sq.done);
	drops_connection_ends(&qp);
	ownership_qp_ends(&qp);
	RACES(connection_ends, &qp);
	if (event == OBJECT_RESETTING)
		lifetimes_qp_resetting(&qp);
	else
		buffers_forget(&qp);
}

static void object_destroyed(struct object *object)
{
	if (findings_are_pedantic())
		hazards_object_destroyed(object);
	if (object->kind == OBJECT_QP)
		connection_ends(OBJECT_DESTROYED, object);
	ownership_object_destroyed(object);
	history_object_destroyed(object);
	lifetimes_object_destroyed(object);
}

static void on_object(enum object_event event, struct object *object)
{
	switch (event) {
	case OBJECT_CREATED:
		history_object_created(object);
		if (findings_are_pedantic())
			cards_object_created(object);
		break;
	case OBJECT_MODIFIED:
		history_object_changed(object);
		if (object->kind == OBJECT_QP)
			qp_modified(object);
		break;
	case OBJECT_RESETTING:
		connection_ends(event, object);
		break;
	case OBJECT_OVERRUN:
		faults_cq_overran(object);
		break;
	case OBJECT_DESTROYED:
		object_destroyed(object);
		break;
	case OBJECT_BUSY:
		calls_find_busy(object);
		break;
	case OBJECT_CONCERNED:
		calls_concern(object);
		break;
	case OBJECT_MISSING:
		calls_find_missing(object);
	}
}

static void send_posted(struct object *object)
{
	const struct qp_info qp = inspect_qp(object);

	buffers_send_posted(&qp);
	hazards_send_posted(&qp);
	if (memory_tool_is_present())
		ownership_send_posted(&qp);
	RACES(send_posted, &qp);
	if (findings_are_pedantic()) {
		faults_send_posted(&qp);
		cards_send_posted(&qp);
	}
}

static void receive_posted(struct object *owner)
{
	const struct receive_info receive =
		inspect_receive(owner, inspect_receive_queue(owner).posted - 1);

	*receive.stack = caller_stack();
	if (memory_tool_is_present())
		ownership_receive_posted(owner);
	RACES(receive_posted, owner);
	if (findings_are_pedantic())
		hazards_receive_posted(&receive);
}

static void on_wr_posted(struct object *owner, enum work_queue queue)
{
	if (queue == SEND_QUEUE)
		send_posted(owner);
	else
		receive_posted(owner);
}

static void on_wr_completed(struct object *object, enum work_queue queue, const struct ibv_wc *wc,
			    uint32_t index)
{
	bool has_own_fault = wc->status && wc->status != IBV_WC_WR_FLUSH_ERR;
	struct qp_info qp;

	if (queue == SEND_QUEUE && !wc->status)
		buffers_send_succeeded(object);
	if (likely(!wc->status && !races_are_checked))
		return;
	qp = inspect_qp(object);
	if (wc->status)
		ownership_qp_ends(&qp);
	if (queue == RECEIVE_QUEUE) {
		RACES(receive_completed, &qp, wc);
		if (has_own_fault)
			faults_receive_failed(&qp, wc);
		return;
	}
	RACES(send_completed, &qp, wc, index);
	if (!wc->status)
		return;
	buffers_send_failed(&qp);
	if (has_own_fault)
		faults_send_failed(&qp, wc->status, index);
	faults_abandon(&qp, index);
}

static void on_cq_polled(struct object *cq, uint32_t count)
{
	RACES(cq_polled, cq, count);
	buffers_settle();
	if (memory_tool_is_present())
		ownership_polled(cq, count);
}

static void on_packet(enum packet_event event, struct object *object, const struct packet *packet,
		      const uint8_t *outside_gid)
{
	struct qp_info qp;

	if (event == PACKET_STRAYED) {
		if (outside_gid)
			drops_packet_strayed(packet, outside_gid);
		return;
	}
	if (event == PACKET_ARRIVED && !races_are_checked)
		return;
	qp = inspect_qp(object);
	if (event == PACKET_ARRIVED) {
		races_packet_arrived(&qp, packet);
	} else if (event == PACKET_DELIVERED) {
		buffers_packet_received(&qp);
		if (outside_gid)
			drops_packet_delivered(&qp, packet, outside_gid);
		else
			stale_packet_received(&qp);
	} else if (event == PACKET_DROPPED) {
		faults_packet_dropped(&qp);
	} else if (event == PACKET_REFUSED) {
		faults_request_refused(&qp);
	} else {
		hangs_request_deferred(object);
	}
}

static void on_memory_access(struct memory_event *event)
{
	switch (event->kind) {
	case MEMORY_WILL_BE_WRITTEN:
		buffers_before_write(event->address, event->length);
		break;
	case MEMORY_DISPLACED_ACCESS:
		stale_region_accessed(event);
		break;
	case MEMORY_RELEASED:
		event->stack = stale_locate();
		break;
	case MEMORY_WITHHELD:
		stale_withheld_page_touched(event->address, event->stack);
	}
}

static void on_violation(struct breach breach, const char *text)
{
	if (!breach.qpn) {
		calls_note(breach, text);
	} else if (watched_engine) {
		faults_note(watched_engine, breach, text);
		lifetimes_note(watched_engine, breach);
	}
}

const struct observer checker = {
	.context = on_context,
	.call_enter = on_call_enter,
	.call_return = calls_return,
	.wait = on_wait,
	.events_acked = lifetimes_acknowledges,
	.wr_posted = on_wr_posted,
	.wr_completed = on_wr_completed,
	.cq_polled = on_cq_polled,
	.packet = on_packet,
	.object = on_object,
	.memory_access = on_memory_access,
	.violation = on_violation,
};
