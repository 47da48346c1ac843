#include "check/rules/calls.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/append.h"
#include "check/caller.h"
#include "check/rules/history.h"
#include "check/rules/lifetimes.h"

/* Why the thread's call is going to fail. A thread needs no `struct caller` to be told. */
static _Thread_local struct {
	enum rule rule;
	char text[248]; /* Empty if nothing has said why. */
	enum object_kind kind; /* Of the object that the stacks are about. */
	uint16_t created;
	uint16_t changed;
	uint16_t destroyed;
} refusal __attribute__((tls_model("initial-exec")));

void calls_enter(void)
{
	refusal.text[0] = '\0';
	caller_locate();
}

void calls_concern(const struct object *object)
{
	refusal.kind = object->kind;
	refusal.created = object->history.created;
	refusal.changed = object->kind == OBJECT_QP ? object->history.changed : 0;
}

void calls_find_busy(const struct object *object)
{
	const struct object *user =
		inspect_context(object->context).is_closing ? NULL : history_find_user(object);

	if (user) {
		append_text(refusal.text, sizeof(refusal.text), ", such as this %s",
			    object_kind_name(user->kind));
		calls_concern(user);
	}
}

void calls_find_missing(const struct object *object)
{
	struct lifetime lifetime = lifetimes_recall(object);

	refusal.kind = lifetime.kind;
	refusal.created = lifetime.created;
	refusal.destroyed = lifetime.destroyed;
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

void calls_note(struct breach breach, const char *text)
{
	if (breach.value == BREACH_IS_TOLERATED) {
		report_mistake(breach, text);
	} else {
		refusal.rule = breach.rule;
		snprintf(refusal.text, sizeof(refusal.text), "%s", text);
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

void calls_return(const char *function, int error)
{
	int saved_errno = errno;

	if (!function)
		findings_flush_urgent();
	else if ((error != -EAGAIN && error != -EINTR) || refusal.rule == RULE_INJECTED)
		report_call(function, error);
	errno = saved_errno;
}
