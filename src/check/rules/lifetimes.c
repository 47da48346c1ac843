#include "check/rules/lifetimes.h"

#include "check/caller.h"
#include "check/report/findings.h"
#include "check/rules/history.h"
#include "device/queues/cq.h"
#include "device/queues/srq.h"

#define RECENT 1024

/* The latest objects to have been destroyed. Read without a lock, for the stacks alone. */
static struct {
	const struct object *_Atomic object;
	_Atomic struct lifetime lifetime;
} recent[RECENT];
static _Atomic uint32_t recent_count;

struct lifetime lifetimes_recall(const struct object *object)
{
	uint32_t count = recent_count;

	for (uint32_t age = 1; age <= RECENT; age++) {
		if (recent[(count - age) % RECENT].object == object)
			return recent[(count - age) % RECENT].lifetime;
	}
	return (struct lifetime){ 0 };
}

void lifetimes_object_destroyed(struct object *object)
{
	uint32_t place = recent_count++ % RECENT;

	recent[place].lifetime =
		(struct lifetime){ object->kind, object->history.created, caller_stack() };
	recent[place].object = object;
}

static uint32_t events_taken(const struct object *object, const uint32_t *acknowledged)
{
	const struct cq *cq = container_of(object, struct cq, object);
	uint32_t count = 0;

	if (object->kind == OBJECT_SRQ)
		return container_of(object, struct srq, object)->limit_event.delivered;
	if (object->kind == OBJECT_CQ)
		return acknowledged == &cq->ibv.comp_events_completed ?
			       cq->completion_event.delivered :
			       cq->error_event.delivered;
	for (int i = 0; i < QP_EVENT_COUNT; i++)
		count += container_of(object, struct qp, object)->events[i].delivered;
	return count;
}

void lifetimes_acknowledges(struct ibv_context *context, const struct object *object,
			    const uint32_t *acknowledged, uint32_t count)
{
	const struct cq *cq = container_of(object, struct cq, object);
	bool is_completion =
		object->kind == OBJECT_CQ && acknowledged == &cq->ibv.comp_events_completed;
	/* Read first: what is acknowledged by now has been taken by the time that we count. */
	uint32_t total = __atomic_load_n(acknowledged, __ATOMIC_ACQUIRE) + count, taken;
	struct engine *engine = engine_of(context);
	struct report report;
	uint16_t stack;

	if (engine->is_inherited || engine_enter(engine))
		return;
	taken = events_taken(object, acknowledged);
	engine_leave(engine);
	if ((int32_t)(total - taken) <= 0)
		return;
	stack = caller_locate();
	finding_begin(&report, RULE_EVENT_ACKED_TWICE,
		      is_completion ? "ibv_ack_cq_events" : "ibv_ack_async_event",
		      "%u event(s) of the %s are now acknowledged, but only %u were taken", total,
		      object_kind_name(object->kind), taken);
	stack_describe(&report, "called", stack);
	stack_describe(&report, history_creation_label(object->kind), object->history.created);
	finding_submit(&report, stack);
	findings_flush_urgent();
}

void lifetimes_receives_discarded(struct qp *qp)
{
	qp->object.history.reset = caller_stack();
	qp->object.history.posted_at_reset = qp->rq.posted;
}

void lifetimes_note(struct engine *engine, struct breach breach)
{
	struct qp *qp = qp_find(engine, breach.qpn);
	struct history *history = qp ? &qp->object.history : NULL;
	struct report report;

	if (!qp || !history->reset || qp->rq.posted != history->posted_at_reset ||
	    !transport_is_receiving(&qp->transport) ||
	    (breach.rule != RULE_RNR_STALL && breach.rule != RULE_MESSAGE_DROPPED))
		return;
	finding_begin(
		&report, RULE_RECEIVES_DISCARDED, "ibv_modify_qp",
		"qp 0x%x: a message finds no receive; a move to RESET discarded them, and none "
		"has been posted since",
		breach.qpn);
	report.qpn = breach.qpn;
	stack_describe(&report, "reset", history->reset);
	stack_describe(&report, "QP created", history->created);
	finding_submit(&report, history->reset);
	history->reset = 0;
}
