#include "check/rules/hangs.h"

#include "check/caller.h"
#include "check/rules/faults.h"
#include "check/rules/history.h"
#include "check/threads.h"
#include "check/watched.h"
#include "device/memory/uaccess.h"

#define PATIENCE 4 /* Looks. */
/* More than librdmacm allocates for an id. */
#define CM_ID_SIZE 1024

/* A channel's `mark`. */
enum {
	MAY_GET_EVENT = 1 << 0, /* In this look. */
	IS_REPORTED = 1 << 1,
};

/* A QP's `mark` is a PSN, and this. */
#define WAS_DEFERRED (1U << 31)

/* Counts the looks for which the object has shown @mark. */
static uint32_t count_looks(struct history *history, uint32_t mark)
{
	history->looks = history->mark == mark ? history->looks + 1 : 0;
	history->mark = mark;
	return history->looks;
}

void hangs_request_deferred(struct object *qp)
{
	qp->history.mark |= WAS_DEFERRED;
}

static void look_at_qp(const struct qp_info *qp)
{
	struct history *history = &qp->object->history;
	bool is_deferred = history->mark & WAS_DEFERRED || qp->is_deferred;
	bool is_unanswered = !qp->attr->timeout && !inspect_answer_may_come(qp);

	history->mark &= ~WAS_DEFERRED;
	if (!qp->is_reliable || qp->sq.done == qp->sq.started || !(is_deferred || is_unanswered))
		history->looks = 0;
	else if (count_looks(history, qp->unacked_psn) == PATIENCE)
		(is_deferred ? faults_report_stall : faults_report_silence)(qp);
}

/* Notes on its channel whether the CQ may still give an event, or else is the likeliest cause. */
static void look_at_cq(struct object *object)
{
	const struct cq_info cq = inspect_cq(object);

	if (!cq.channel)
		return;
	if (count_looks(&object->history, cq.polled) < PATIENCE - 1 || cq.has_event ||
	    cq.is_armed_for_solicited || (cq.is_armed && !cq.count))
		cq.channel->history.mark |= MAY_GET_EVENT;
	else if (!cq.channel->history.more || cq.count)
		cq.channel->history.more = object;
}

static bool find_waiter(const struct object *channel, uint16_t *stack)
{
	bool is_found = false;

	lock_acquire(&callers_lock);
	list_for_each(caller, &callers, struct caller, node) {
		if (caller->wait.channel == channel && caller->wait.looks >= PATIENCE) {
			*stack = caller->wait.stack;
			is_found = true;
		}
	}
	lock_release(&callers_lock);
	return is_found;
}

/* Returns false if nobody is waiting in vain. */
static bool report_channel(struct object *channel, const struct object *suspect)
{
	const struct cq_info cq = inspect_cq(suspect);
	uint16_t stack = 0;
	bool is_in_verb = find_waiter(channel, &stack);
	bool is_certain = is_in_verb && !cq.is_armed && threads_program_has_one();
	struct report report;

	if (!is_in_verb) {
		/* That is a dear question, and the answer must hold twice. */
		uint32_t *looks = &channel->history.looks;

		*looks = cq.count && threads_one_waits_for(inspect_channel(channel).fd) ?
				 *looks + 1 :
				 0;
		if (*looks < 2)
			return false;
	}
	/* A thread may well wait before another arms the CQ, for as long as that is empty. */
	if (!cq.count && !is_certain)
		return false;
	finding_begin(
		&report, cq.is_armed ? RULE_CQ_NOT_DRAINED : RULE_CQ_NOT_ARMED,
		is_in_verb ? "ibv_get_cq_event" : "",
		cq.is_armed ?
			"waiting on a CQ that holds %u completion(s) from before it was armed" :
			"waiting on a CQ that is not armed, and holds %u completion(s)",
		cq.count);
	report.is_error = is_certain;
	stack_describe(&report, "waiting", stack);
	stack_describe(&report, "last armed", suspect->history.changed);
	stack_describe(&report, "CQ created", suspect->history.created);
	finding_submit(&report, stack ? stack : suspect->history.created);
	return true;
}

/* An edge that has not been reported yet would end the wait, so this one has been used up. */
static void look_at_events(struct events_info events, const char *call, uint16_t created)
{
	struct report report;

	if (!events.has_event || ++*events.looks < PATIENCE || *events.looks > 4 * PATIENCE ||
	    !threads_one_waits_for_edge(events.fd))
		return;
	*events.looks = 4 * PATIENCE;
	finding_begin(&report, RULE_EVENT_STRANDED, call,
		      "an event is waiting on descriptor %d, but epoll_wait() watches that with "
		      "EPOLLET, and sleeps until the next",
		      events.fd);
	stack_describe(&report, "created", created);
	finding_submit(&report, created);
}

static void look_at_channel(struct object *channel)
{
	struct history *history = &channel->history;
	const struct object *suspect = history->more;

	if (history->mark & MAY_GET_EVENT || !suspect)
		history->mark = history->looks = 0;
	else if (!history->mark && report_channel(channel, suspect))
		history->mark = IS_REPORTED;
	history->more = NULL;
	look_at_events(inspect_channel(channel), "ibv_get_cq_event", history->created);
}

static void look_at_destroyer(const struct wait *wait)
{
	const struct object *object = wait->destroyed;
	uint32_t missing = wait->delivered - __atomic_load_n(wait->acknowledged, __ATOMIC_RELAXED);
	struct report report;

	if ((int32_t)missing <= 0)
		return;
	finding_begin(&report, RULE_EVENT_NOT_ACKED,
		      object->kind == OBJECT_CQ ? "ibv_destroy_cq" :
		      object->kind == OBJECT_QP ? "ibv_destroy_qp" :
						  "ibv_destroy_srq",
		      "waiting for %u of the %s's %u event(s) to be acknowledged", missing,
		      object_kind_name(object->kind), wait->delivered);
	report.is_error = threads_program_has_one();
	stack_describe(&report, "waiting", wait->stack);
	stack_describe(&report, history_creation_label(object->kind), object->history.created);
	finding_submit(&report, wait->stack);
}

/* The thread is still in the same call, and asleep on the condition variable inside the id. */
static void look_at_cm_destroyer(const struct wait *wait)
{
	uintptr_t address;
	struct report report;

	if (!threads_sleeps_within(wait->thread, wait->cm_id, CM_ID_SIZE) ||
	    !memory_copy_safely(&address, wait->anchor.place, sizeof(address)) ||
	    address != wait->anchor.address)
		return;
	finding_begin(&report, RULE_EVENT_NOT_ACKED, "rdma_destroy_id",
		      "waiting for an event of the id to be acknowledged");
	report.is_error = threads_program_has_one();
	stack_describe(&report, "waiting", wait->stack);
	finding_submit(&report, wait->stack);
}

void hangs_look(void)
{
	lock_acquire(&callers_lock);
	list_for_each(caller, &callers, struct caller, node) {
		if (++caller->wait.looks != PATIENCE + 1)
			continue;
		if (caller->wait.destroyed)
			look_at_destroyer(&caller->wait);
		else if (caller->wait.cm_id)
			look_at_cm_destroyer(&caller->wait);
	}
	lock_release(&callers_lock);

	for_each_watched_context(context) {
		look_at_events(inspect_async_events(context), "ibv_get_async_event", 0);
		for_each_object(object, context, OBJECT_QP) {
			const struct qp_info qp = inspect_qp(object);

			look_at_qp(&qp);
		}
		for_each_object(cq, context, OBJECT_CQ)
			look_at_cq(cq);
		for_each_object(channel, context, OBJECT_CHANNEL)
			look_at_channel(channel);
	}
}
