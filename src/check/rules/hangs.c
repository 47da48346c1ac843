#include "check/rules/hangs.h"

#include "check/caller.h"
#include "check/rules/faults.h"
#include "check/rules/history.h"
#include "check/threads.h"
#include "device/memory/uaccess.h"
#include "device/queues/comp_channel.h"
#include "device/queues/cq.h"

#define PATIENCE 4 /* Looks. */
/* More than librdmacm allocates for an id. */
#define CM_ID_SIZE 1024

/* A channel's `mark`. */
enum {
	HAS_HOPE = 1 << 0, /* In this look. */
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

void hangs_request_deferred(struct qp *qp)
{
	qp->object.history.mark |= WAS_DEFERRED;
}

static void look_at_qp(struct qp *qp)
{
	const struct transport *transport = &qp->transport;
	struct history *history = &qp->object.history;
	bool is_deferred = history->mark & WAS_DEFERRED || transport->requester.rnr_wait_ns;
	bool is_unanswered = !transport->attr.timeout && !qp_answer_may_come(qp);

	history->mark &= ~WAS_DEFERRED;
	if (!transport_is_reliable(transport) || transport->sq.done == transport->sq.started ||
	    !(is_deferred || is_unanswered))
		history->looks = 0;
	else if (count_looks(history, transport->requester.unacked_psn) == PATIENCE)
		(is_deferred ? faults_report_stall : faults_report_silence)(qp);
}

/* Notes on its channel whether the CQ may still give an event, or else is the likeliest culprit. */
static void look_at_cq(struct cq *cq)
{
	struct history *channel = &to_channel(cq->ibv.channel)->object.history;
	bool is_still = count_looks(&cq->object.history, cq->head) >= PATIENCE - 1;

	if (!is_still || cq->completion_event.pending || cq->arming == ARMED_FOR_SOLICITED ||
	    (cq->arming == ARMED_FOR_ANY && !cq->count))
		channel->mark |= HAS_HOPE;
	else if (!channel->more || cq->count)
		channel->more = cq;
}

static bool find_waiter(const struct ibv_comp_channel *channel, uint16_t *stack)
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
static bool report_channel(struct channel *channel, const struct cq *cq)
{
	uint16_t stack = 0;
	bool is_in_verb = find_waiter(&channel->ibv, &stack);
	bool is_certain = is_in_verb && !cq->arming && threads_program_has_one();
	struct report report;

	if (!is_in_verb) {
		/* That is a dear question, and the answer must hold twice. */
		uint32_t *looks = &channel->object.history.looks;

		*looks = cq->count && threads_one_waits_for(channel->ibv.fd) ? *looks + 1 : 0;
		if (*looks < 2)
			return false;
	}
	/* A thread may well wait before another arms the CQ, for as long as that is empty. */
	if (!cq->count && !is_certain)
		return false;
	finding_begin(
		&report, cq->arming ? RULE_CQ_NOT_DRAINED : RULE_CQ_NOT_ARMED,
		is_in_verb ? "ibv_get_cq_event" : "",
		cq->arming ?
			"waiting on a CQ that holds %u completion(s) from before it was armed" :
			"waiting on a CQ that is not armed, and holds %u completion(s)",
		cq->count);
	report.is_error = is_certain;
	stack_describe(&report, "waiting", stack);
	stack_describe(&report, "last armed", cq->object.history.changed);
	stack_describe(&report, "CQ created", cq->object.history.created);
	finding_submit(&report, stack ? stack : cq->object.history.created);
	return true;
}

/* An edge that has not been reported yet would end the wait, so this one has been used up. */
static void look_at_events(struct event_queue *queue, const char *call, uint16_t created)
{
	struct report report;

	if (list_empty(&queue->sources) || queue->has_ended || ++queue->looks < PATIENCE ||
	    queue->looks > 4 * PATIENCE || !threads_one_waits_for_edge(queue->notifier.fd.fd))
		return;
	queue->looks = 4 * PATIENCE;
	finding_begin(&report, RULE_EVENT_STRANDED, call,
		      "an event is waiting on descriptor %d, but epoll_wait() watches that with "
		      "EPOLLET, and sleeps until the next",
		      queue->notifier.fd.fd);
	stack_describe(&report, "created", created);
	finding_submit(&report, created);
}

static void look_at_channel(struct channel *channel)
{
	struct history *history = &channel->object.history;
	const struct cq *suspect = history->more;

	if (history->mark & HAS_HOPE || !suspect)
		history->mark = history->looks = 0;
	else if (!history->mark && report_channel(channel, suspect))
		history->mark = IS_REPORTED;
	history->more = NULL;
	look_at_events(channel->events, "ibv_get_cq_event", history->created);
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

void hangs_look(const struct list *contexts)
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

	list_for_each(context, contexts, struct context, watched) {
		look_at_events(context->async_events, "ibv_get_async_event", 0);
		list_for_each(qp, &context->objects[OBJECT_QP], struct qp, object.node)
			look_at_qp(qp);
		list_for_each(cq, &context->objects[OBJECT_CQ], struct cq, object.node) {
			if (cq->ibv.channel)
				look_at_cq(cq);
		}
		list_for_each(channel, &context->objects[OBJECT_CHANNEL], struct channel,
			      object.node)
			look_at_channel(channel);
	}
}
