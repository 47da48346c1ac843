#include "check/rules/history.h"

#include <inttypes.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/append.h"
#include "check/caller.h"
#include "check/report/probes.h"
#include "check/watched.h"

#define MAX_DESTROYED 4096

/* The latest regions and QPs to have been destroyed. */
static struct destruction {
	uint32_t number;
	enum object_kind kind;
	uint16_t created;
	uint16_t destroyed;
} destroyed[MAX_DESTROYED];
static uint64_t destroyed_count;

static uint64_t pinned_bytes;

static void note_destroyed(const struct object *object, uint32_t number)
{
	destroyed[destroyed_count++ % MAX_DESTROYED] =
		(struct destruction){ number, object->kind, object->history.created,
				      caller_stack() };
}

static const struct destruction *find_destroyed(enum object_kind kind, uint32_t number)
{
	for (uint64_t age = 1; age <= min_u64(destroyed_count, MAX_DESTROYED); age++) {
		const struct destruction *found =
			&destroyed[(destroyed_count - age) % MAX_DESTROYED];

		if (found->kind == kind && found->number == number)
			return found;
	}
	return NULL;
}

bool history_of_key(struct report *report, const struct engine *engine, uint32_t key)
{
	const struct key_info entry = inspect_key(engine, key);
	const struct destruction *found = entry.exists ? NULL : find_destroyed(OBJECT_MR, key);

	if (entry.region)
		stack_describe(report, "registered", entry.region->history.created);
	if (found) {
		stack_describe(report, "deregistered", found->destroyed);
		stack_describe(report, "registered", found->created);
	}
	return found;
}

bool history_knows_lost_qp(uint32_t qpn)
{
	return find_destroyed(OBJECT_QP, qpn);
}

bool history_of_lost_qp(struct report *report, uint32_t qpn)
{
	const struct destruction *found = find_destroyed(OBJECT_QP, qpn);

	if (found)
		stack_describe(report, "QP destroyed", found->destroyed);
	return found;
}

void history_of_qp(struct report *report, const struct qp_info *qp)
{
	stack_describe(report, "QP modified", qp->object->history.changed);
	stack_describe(report, "QP created", qp->object->history.created);
}

const char *history_creation_label(enum object_kind kind)
{
	static const char *const labels[OBJECT_KIND_COUNT] = {
		[OBJECT_AH] = "AH created",   [OBJECT_QP] = "QP created",
		[OBJECT_SRQ] = "SRQ created", [OBJECT_MR] = "registered",
		[OBJECT_CQ] = "CQ created",
	};

	return labels[kind] ? labels[kind] : "created";
}

const struct object *history_find_user(const struct object *object)
{
	for (enum object_kind kind = 0; kind < object->kind; kind++) {
		for_each_object(user, object->context, kind) {
			if (inspect_depends_on(user, object))
				return user;
		}
	}
	return NULL;
}

static void submit_here(struct report *report)
{
	stack_describe(report, "called", caller_stack());
	finding_submit(report, caller_stack());
}

static void count_pinned(struct object *region)
{
	const struct key_info key = inspect_region(region);
	size_t page = (size_t)getpagesize();
	struct report report;
	struct rlimit limit;

	if (!key.is_pinned)
		return;
	region->history.amount = align_up(key.address % page + key.length, page);
	pinned_bytes += region->history.amount;
	if (!findings_are_pedantic() || getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    pinned_bytes <= limit.rlim_cur)
		return;
	finding_begin(&report, RULE_MEMLOCK_LIMIT, "ibv_reg_mr",
		      "%" PRIu64 " KiB are registered now, but ulimit -l is %" PRIu64,
		      pinned_bytes >> 10, (uint64_t)limit.rlim_cur >> 10);
	submit_here(&report);
}

static void count_depths(const struct qp_info *qp, int64_t sign)
{
	if (qp->send_cq)
		qp->send_cq->history.amount += (uint64_t)(sign * qp->cap->max_send_wr);
	if (qp->recv_cq)
		qp->recv_cq->history.amount += (uint64_t)(sign * qp->cap->max_recv_wr);
}

static bool check_cq_size(const struct object *cq)
{
	struct report report;

	if (!cq || cq->history.amount <= inspect_cq(cq).capacity || inspect_cq(cq).ignores_overrun)
		return true;
	finding_begin(&report, RULE_CQ_TOO_SMALL, "ibv_create_qp",
		      "a CQ of %u entries now serves queues that hold %" PRIu64 " requests",
		      inspect_cq(cq).capacity, cq->history.amount);
	stack_describe(&report, "called", caller_stack());
	stack_describe(&report, "CQ created", cq->history.created);
	finding_submit(&report, caller_stack());
	return false;
}

void history_object_created(struct object *object)
{
	object->history.created = caller_stack();
	probes_forget();
	if (object->kind == OBJECT_MR) {
		count_pinned(object);
	} else if (object->kind == OBJECT_QP) {
		const struct qp_info qp = inspect_qp(object);

		count_depths(&qp, 1);
		if (findings_are_pedantic() && check_cq_size(qp.send_cq))
			check_cq_size(qp.recv_cq);
	}
}

static uint32_t count_completions(const struct object *cq, uint32_t qpn)
{
	uint32_t total = cq ? inspect_cq(cq).count : 0, count = 0;

	for (uint32_t i = 0; i < total; i++)
		count += inspect_completion(cq, i)->qp_num == qpn;
	return count;
}

static void check_leftovers(const struct qp_info *qp)
{
	uint32_t count = count_completions(qp->send_cq, qp->number);
	struct report report;

	if (qp->recv_cq != qp->send_cq)
		count += count_completions(qp->recv_cq, qp->number);
	if (!count)
		return;
	finding_begin(&report, RULE_COMPLETIONS_DISCARDED, "ibv_destroy_qp",
		      "qp 0x%x: %u of its completions have not been polled", qp->number, count);
	report.qpn = qp->number;
	submit_here(&report);
}

/* Returns false if no receive of @owner's uses @lkey. */
static bool find_receive(const struct object *owner, uint32_t lkey, uint16_t *stack)
{
	const struct receive_queue_info queue = inspect_receive_queue(owner);

	for (uint32_t index = queue.taken; index != queue.posted; index++) {
		const struct receive_info receive = inspect_receive(owner, index);

		*stack = *receive.stack;
		for (uint32_t i = 0; i < receive.sge_count; i++) {
			if (receive.sges[i].lkey == lkey && receive.sges[i].length)
				return true;
		}
	}
	return false;
}

static void check_receives(struct context *context, uint32_t lkey)
{
	for_each_object(object, context, OBJECT_QP) {
		const struct qp_info qp = inspect_qp(object);
		struct report report;
		uint16_t posted;

		if (!qp.receives || !qp.is_receiving || !find_receive(qp.receives, lkey, &posted))
			continue;
		finding_begin(&report, RULE_MR_UNDER_RECEIVE, "ibv_dereg_mr",
			      "qp 0x%x can still receive into the region of lkey 0x%x", qp.number,
			      lkey);
		report.qpn = qp.number;
		stack_describe(&report, "called", caller_stack());
		stack_describe(&report, "posted", posted);
		finding_submit(&report, caller_stack());
		return;
	}
}

void history_object_destroyed(struct object *object)
{
	if (object->kind == OBJECT_MR) {
		uint32_t key = inspect_region(object).key;

		if (findings_are_pedantic() && key)
			check_receives(object->context, key);
		pinned_bytes -= object->history.amount;
		object->history.amount = 0;
		note_destroyed(object, key);
	} else if (object->kind == OBJECT_QP) {
		const struct qp_info qp = inspect_qp(object);

		if (findings_are_pedantic() && !inspect_context(object->context).is_closing)
			check_leftovers(&qp);
		count_depths(&qp, -1);
		note_destroyed(object, qp.number);
	}
}

void history_object_changed(struct object *object)
{
	object->history.changed = caller_stack();
	object->history.looks = 0;
}

void history_qp_connected(const struct qp_info *qp)
{
	qp->object->history.amount = inspect_peer(qp).process;
	qp->object->history.flags = 0;
}

void history_context_closing(struct context *context)
{
	uint16_t first = 0;
	char text[256] = "";
	struct report report;

	for (int kind = 0; kind < OBJECT_KIND_COUNT; kind++) {
		uint32_t count = 0;

		for_each_object(object, context, kind) {
			first = first ? first : object->history.created;
			count++;
		}
		if (count)
			append_item(text, sizeof(text), "%u %s%s", count, object_kind_name(kind),
				    count == 1 ? "" : "s");
	}
	if (!*text)
		return;
	finding_begin(&report, RULE_LEAK, "ibv_close_device", "the context still has %s", text);
	stack_describe(&report, "called", caller_stack());
	stack_describe(&report, "first created", first);
	finding_submit(&report, caller_stack());
}

void history_reset_in_child(void)
{
	destroyed_count = pinned_bytes = 0;
}
