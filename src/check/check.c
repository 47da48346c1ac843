#include "check/check.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/append.h"
#include "check/caller.h"
#include "check/report/call_log.h"
#include "check/report/watchdog.h"
#include "check/rules/buffers.h"
#include "check/rules/cards.h"
#include "check/rules/faults.h"
#include "check/rules/hangs.h"
#include "check/rules/hazards.h"
#include "check/rules/history.h"
#include "check/rules/lifetimes.h"
#include "check/rules/stale.h"
#include "device/queues/cq.h"

/* Why the thread's call is going to fail. A thread needs no `struct caller` to be told. */
static _Thread_local struct {
	enum rule rule;
	char text[248]; /* Empty if nothing has said why. */
	enum object_kind kind; /* Of the object that the stacks are about. */
	uint16_t created;
	uint16_t changed;
	uint16_t destroyed;
} refusal __attribute__((tls_model("initial-exec")));

static void call_concerns(const struct object *object)
{
	refusal.kind = object->kind;
	refusal.created = object->history.created;
	refusal.changed = object->kind == OBJECT_QP ? object->history.changed : 0;
}

static void object_busy(const struct context *context, struct object *object)
{
	const struct object *user = context->is_closing ? NULL : history_find_user(context, object);

	if (user) {
		append_text(refusal.text, sizeof(refusal.text), ", such as this %s",
			    object_kind_name(user->kind));
		call_concerns(user);
	}
}

static void object_missing(const struct object *object)
{
	struct lifetime lifetime = lifetimes_recall(object);

	refusal.kind = lifetime.kind;
	refusal.created = lifetime.created;
	refusal.destroyed = lifetime.destroyed;
}

static void object_created(struct object *object)
{
	history_object_created(object);
	if (findings_are_pedantic())
		cards_object_created(object);
}

static void object_changed(struct object *object)
{
	history_object_changed(object);
	if (findings_are_pedantic() && object->kind == OBJECT_QP)
		cards_qp_changed(container_of(object, struct qp, object));
}

static void object_destroyed(struct object *object)
{
	if (findings_are_pedantic())
		hazards_object_destroyed(object);
	history_object_destroyed(object);
	lifetimes_object_destroyed(object);
}

static void report_mistake(struct breach breach, const char *text)
{
	int length = (int)strcspn(text, ":");
	struct report report;

	finding_begin(&report, breach.rule, "", "%s", text + length + strlen(": "));
	snprintf(report.call, sizeof(report.call), "%.*s", length, text);
	stack_describe(&report, "called", caller_stack());
	finding_submit(&report, caller_stack());
}

static void listen_to_log(struct breach breach, const char *text)
{
	if (!breach.qpn && breach.value == BREACH_IS_TOLERATED) {
		report_mistake(breach, text);
	} else if (!breach.qpn) {
		refusal.rule = breach.rule;
		snprintf(refusal.text, sizeof(refusal.text), "%s", text);
	} else if (watched_engine) {
		faults_note(watched_engine, breach, text);
		lifetimes_note(watched_engine, breach);
	}
}

/* Turns the name of an entry point into that of the verb which the program called. */
static void name_verb(char *name, size_t size, const char *function)
{
	if (!strncmp(function, "op_", 3))
		snprintf(name, size, "ibv_%s", function + 3);
	else if (!strcmp(function, "ibv_reg_mr_iova2"))
		snprintf(name, size, "ibv_reg_mr");
	else
		snprintf(name, size, "%s", function + (*function == '_'));
}

static void report_call(const char *function, int error)
{
	const char *text = refusal.text;
	size_t prefix = strcspn(text, ": ");
	uint16_t stack = caller_locate();
	struct report report;
	char call[sizeof(report.call)];

	name_verb(call, sizeof(call), function);
	/* One entry point serves all of rdma_cm, whose reasons start with the call's name. */
	if (!strncmp(text, "rdma_", 5) && text[prefix] == ':') {
		snprintf(call, sizeof(call), "%.*s", (int)prefix, text);
		text += prefix + 2;
	}
	if (error && *text)
		finding_begin(&report, refusal.rule, call, "%s (%s)", text,
			      strerrorname_np(-error));
	else if (error)
		finding_begin(&report, RULE_CALL_FAILED, call, "%s", strerrordesc_np(-error));
	else
		finding_begin(&report, refusal.rule, call, "%s", text);
	if (report.rule == RULE_PORT_INDEX && (strstr(call, "_query_") || strstr(call, "_get_")))
		report.is_error = false;
	stack_describe(&report, "called", stack);
	stack_describe(&report, "QP modified", refusal.changed);
	stack_describe(&report, "destroyed", refusal.destroyed);
	stack_describe(&report, history_creation_label(refusal.kind), refusal.created);
	memset(&refusal, 0, sizeof(refusal));
	finding_submit(&report, stack);
	findings_flush_urgent();
}

static void call_failed(const char *function, int error)
{
	int saved_errno = errno;

	if ((error != -EAGAIN && error != -EINTR) || refusal.rule == RULE_INJECTED)
		report_call(function, error);
	errno = saved_errno;
}

static void call_begins(void)
{
	refusal.text[0] = '\0';
	caller_locate();
}

static void call_ends(void)
{
	int saved_errno = errno;

	findings_flush_urgent();
	errno = saved_errno;
}

static void context_closing(struct context *context)
{
	caller_locate();
	if (!findings_are_pedantic() || context->engine->is_inherited)
		return;
	engine_lock(context->engine);
	history_context_closing(context);
	engine_leave(context->engine);
}

static void context_closed(struct context *context)
{
	if (!context->engine->is_inherited)
		watchdog_remove(context);
	findings_flush();
}

static void awaits_event(const struct ibv_comp_channel *channel)
{
	caller_set_wait((struct wait){ .channel = channel, .stack = caller_locate() });
}

static void awaits_acknowledgements(const struct object *object,
				    const struct acknowledgements *acknowledgements,
				    uint32_t delivered)
{
	caller_set_wait((struct wait){ .destroyed = object,
				       .acknowledged = acknowledgements->count,
				       .delivered = delivered,
				       .stack = caller_stack() });
}

static void may_await_cm_events(uint64_t address)
{
	if (this_caller)
		caller_set_wait((struct wait){ .cm_id = address,
					       .thread = gettid(),
					       .stack = caller_stack(),
					       .anchor = this_caller->cache.anchor });
}

static void wait_ends(void)
{
	caller_set_wait((struct wait){ 0 });
	call_ends();
}

static void send_posted(struct qp *qp)
{
	buffers_send_posted(qp);
	hazards_send_posted(qp);
	if (findings_are_pedantic()) {
		faults_send_posted(qp);
		cards_send_posted(qp);
	}
}

static void receive_posted(struct recv_wqe *wqe)
{
	wqe->origin = caller_stack();
	if (findings_are_pedantic())
		hazards_receive_posted(wqe);
}

static void packet_received(struct qp *qp)
{
	buffers_packet_received(qp);
	stale_packet_received(qp);
}

static void send_completed(struct qp *qp, const struct ibv_wc *wc, uint32_t index)
{
	buffers_send_completed(qp, wc->status);
	if (wc->status && wc->status != IBV_WC_WR_FLUSH_ERR)
		faults_send_failed(qp, wc->status, index);
}

static void cq_overran(struct object *object)
{
	struct report report;

	finding_begin(
		&report, RULE_CQ_OVERRUN, "",
		"a completion found all %u entries of its CQ in use; the CQ and its QPs are dead",
		container_of(object, struct cq, object)->capacity);
	stack_describe(&report, "CQ created", object->history.created);
	finding_submit(&report, object->history.created);
}

static const struct observer checker = {
	.context_opened = watchdog_add,
	.context_closing = context_closing,
	.context_closed = context_closed,
	.call_begins = call_begins,
	.call_ends = call_ends,
	.call_failed = call_failed,
	.call_concerns = call_concerns,
	.awaits_event = awaits_event,
	.awaits_acknowledgements = awaits_acknowledgements,
	.wait_ends = wait_ends,
	.may_await_cm_events = may_await_cm_events,
	.pages_released = stale_locate,
	.withheld_page_touched = stale_withheld_page_touched,
	.object_created = object_created,
	.object_destroyed = object_destroyed,
	.object_missing = object_missing,
	.acknowledges = lifetimes_acknowledges,
	.receives_discarded = lifetimes_receives_discarded,
	.object_busy = object_busy,
	.object_changed = object_changed,
	.send_posted = send_posted,
	.receive_posted = receive_posted,
	.packet_received = packet_received,
	.packet_dropped = faults_packet_dropped,
	.request_deferred = hangs_request_deferred,
	.request_refused = faults_request_refused,
	.send_completed = send_completed,
	.receive_failed = faults_receive_failed,
	.memory_will_change = buffers_before_write,
	.displaced_region_accessed = stale_region_accessed,
	.cq_overran = cq_overran,
	.completions_ready = buffers_settle,
};

static void reset_in_child(void)
{
	stack_reset_in_child();
	callers_reset_in_child();
	findings_reset_in_child();
	history_reset_in_child();
	watchdog_reset_in_child();
}

static void start(void)
{
	const char *value = getenv(ENV_CHECK);
	struct settings settings = { .check = CHECK_OFF };

	/* A bad value gets its message when the program looks for a device. */
	if (!value || settings_set_check(&settings, value) || settings.check == CHECK_OFF)
		return;
	callers_start();
	findings_start(settings.check == CHECK_PEDANTIC);
	call_log_start();
	if (findings_are_pedantic())
		cards_start();
	pthread_atfork(NULL, NULL, reset_in_child);
	log_listener = listen_to_log;
	observer = &checker;
}

/* Another library's constructor may use the device before this has run, and so calls it too. */
__attribute__((constructor)) void check_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start);
}

__attribute__((destructor)) static void conclude(void)
{
	if (observer)
		findings_conclude();
}
