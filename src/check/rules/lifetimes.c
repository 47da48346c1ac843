#include "check/rules/lifetimes.h"

#include "check/caller.h"
#include "check/report/findings.h"
#include "check/rules/history.h"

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

void lifetimes_acknowledges(const struct object *object, const uint32_t *acknowledged,
			    uint32_t count)
{
	/* Read first: what is acknowledged by now has been taken by the time that we count. */
	uint32_t total = __atomic_load_n(acknowledged, __ATOMIC_ACQUIRE) + count;
	struct engine *engine = inspect_context(object->context).engine;
	struct taken_events taken;
	struct report report;
	uint16_t stack;

	if (!inspect_try_lock(engine))
		return;
	taken = inspect_taken_events(object, acknowledged);
	inspect_unlock(engine);
	if ((int32_t)(total - taken.count) <= 0)
		return;
	stack = caller_locate();
	finding_begin(&report, RULE_EVENT_ACKED_TWICE,
		      taken.are_completion_events ? "ibv_ack_cq_events" : "ibv_ack_async_event",
		      "%u event(s) of the %s are now acknowledged, but only %u were taken", total,
		      object_kind_name(object->kind), taken.count);
	stack_describe(&report, "called", stack);
	stack_describe(&report, history_creation_label(object->kind), object->history.created);
	finding_submit(&report, stack);
	findings_flush_urgent();
}

void lifetimes_qp_resetting(const struct qp_info *qp)
{
	const struct receive_queue_info queue = inspect_receive_queue(qp->object);

	if (queue.taken != queue.posted) {
		qp->object->history.reset = caller_stack();
		qp->object->history.posted_at_reset = queue.posted;
	}
}

void lifetimes_note(struct engine *engine, struct breach breach)
{
	struct object *qp = inspect_find_qp(engine, breach.qpn);
	struct history *history = qp ? &qp->history : NULL;
	struct report report;

	if (!qp || !history->reset ||
	    inspect_receive_queue(qp).posted != history->posted_at_reset ||
	    !inspect_qp(qp).is_receiving ||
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
