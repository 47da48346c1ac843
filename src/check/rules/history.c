#include "check/rules/history.h"

#include <inttypes.h>
#include <sys/resource.h>

#include "base/append.h"
#include "check/caller.h"
#include "check/report/probes.h"
#include "check/rules/buffers.h"
#include "check/rules/faults.h"
#include "device/memory/mr.h"
#include "device/objects/ah.h"
#include "device/queues/comp_channel.h"
#include "device/queues/cq.h"
#include "device/queues/srq.h"

#define GRAVES 4096

/* The latest regions and QPs to have been destroyed. */
static struct grave {
	uint32_t number;
	enum object_kind kind;
	uint16_t created;
	uint16_t destroyed;
} graves[GRAVES];
static uint64_t grave_count;

static uint64_t pinned_bytes;

static void bury(const struct object *object, uint32_t number)
{
	graves[grave_count++ % GRAVES] =
		(struct grave){ number, object->kind, object->history.created, caller_stack() };
}

static const struct grave *find_grave(enum object_kind kind, uint32_t number)
{
	for (uint64_t age = 1; age <= min_u64(grave_count, GRAVES); age++) {
		const struct grave *grave = &graves[(grave_count - age) % GRAVES];

		if (grave->kind == kind && grave->number == number)
			return grave;
	}
	return NULL;
}

bool history_of_key(struct report *report, const struct engine *engine, uint32_t key)
{
	const struct memory_key *entry = keys_find(&engine->keys, key);
	const struct grave *grave;

	if (entry && entry->key == key) {
		if (!entry->is_window)
			stack_describe(report, "registered",
				       container_of(entry, struct mr, key)->object.history.created);
		return false;
	}
	grave = find_grave(OBJECT_MR, key);
	if (grave) {
		stack_describe(report, "deregistered", grave->destroyed);
		stack_describe(report, "registered", grave->created);
	}
	return grave;
}

bool history_of_lost_qp(struct report *report, uint32_t qpn)
{
	const struct grave *grave = find_grave(OBJECT_QP, qpn);

	if (grave)
		stack_describe(report, "QP destroyed", grave->destroyed);
	return grave;
}

void history_of_qp(struct report *report, const struct qp *qp)
{
	stack_describe(report, "QP modified", qp->object.history.changed);
	stack_describe(report, "QP created", qp->object.history.created);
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

/* @used is a pointer that the program holds. */
static bool depends_on(struct object *user, const void *used)
{
	const struct ibv_qp *qp;

	switch (user->kind) {
	case OBJECT_QP:
		qp = &container_of(user, struct qp, object)->ibv.qp_base;
		return used == qp->pd || used == qp->send_cq || used == qp->recv_cq ||
		       used == qp->srq;
	case OBJECT_AH:
		return used == container_of(user, struct ah, object)->ibv.pd;
	case OBJECT_SRQ:
		return used == container_of(user, struct srq, object)->ibv.pd;
	case OBJECT_MR:
		return used == container_of(user, struct mr, object)->ibv.pd;
	case OBJECT_CQ:
		return used == container_of(user, struct cq, object)->ibv.channel;
	default:
		return false;
	}
}

static const void *handle_of(struct object *object)
{
	switch (object->kind) {
	case OBJECT_PD:
		return &container_of(object, struct pd, object)->ibv;
	case OBJECT_CQ:
		return &container_of(object, struct cq, object)->ibv;
	case OBJECT_SRQ:
		return &container_of(object, struct srq, object)->ibv;
	case OBJECT_CHANNEL:
		return &container_of(object, struct channel, object)->ibv;
	default:
		return object;
	}
}

const struct object *history_find_user(const struct context *context, struct object *object)
{
	for (enum object_kind kind = 0; kind < object->kind; kind++) {
		list_for_each(user, &context->objects[kind], struct object, node) {
			if (depends_on(user, handle_of(object)))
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

static void count_pinned(struct mr *mr)
{
	size_t page = (size_t)getpagesize();
	struct report report;
	struct rlimit limit;

	if (mr->dm || mr->key.backing == BACKING_NONE || mr->key.access & IBV_ACCESS_ON_DEMAND)
		return;
	mr->object.history.amount = align_up(mr->key.address % page + mr->key.length, page);
	pinned_bytes += mr->object.history.amount;
	if (!findings_are_pedantic() || getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    pinned_bytes <= limit.rlim_cur)
		return;
	finding_begin(&report, RULE_MEMLOCK_LIMIT, "ibv_reg_mr",
		      "%" PRIu64 " KiB are registered now, but ulimit -l is %" PRIu64,
		      pinned_bytes >> 10, (uint64_t)limit.rlim_cur >> 10);
	submit_here(&report);
}

static void count_depths(struct qp *qp, int64_t sign)
{
	struct ibv_qp *ibv = &qp->ibv.qp_base;

	if (ibv->send_cq)
		to_cq(ibv->send_cq)->object.history.amount +=
			(uint64_t)(sign * qp->cap.max_send_wr);
	if (ibv->recv_cq)
		to_cq(ibv->recv_cq)->object.history.amount +=
			(uint64_t)(sign * qp->cap.max_recv_wr);
}

static bool check_cq_size(struct ibv_cq *ibv)
{
	const struct cq *cq = ibv ? to_cq(ibv) : NULL;
	struct report report;

	if (!cq || cq->object.history.amount <= cq->capacity || cq->ignores_overrun)
		return true;
	finding_begin(&report, RULE_CQ_TOO_SMALL, "ibv_create_qp",
		      "a CQ of %u entries now serves queues that hold %" PRIu64 " requests",
		      cq->capacity, cq->object.history.amount);
	stack_describe(&report, "called", caller_stack());
	stack_describe(&report, "CQ created", cq->object.history.created);
	finding_submit(&report, caller_stack());
	return false;
}

void history_object_created(struct object *object)
{
	object->history.created = caller_stack();
	probes_forget();
	if (object->kind == OBJECT_MR) {
		count_pinned(container_of(object, struct mr, object));
	} else if (object->kind == OBJECT_QP) {
		struct qp *qp = container_of(object, struct qp, object);

		count_depths(qp, 1);
		if (findings_are_pedantic() && check_cq_size(qp->ibv.qp_base.send_cq))
			check_cq_size(qp->ibv.qp_base.recv_cq);
	}
}

static uint32_t count_completions(struct ibv_cq *ibv, uint32_t qpn)
{
	const struct cq *cq = ibv ? to_cq(ibv) : NULL;
	uint32_t count = 0;

	for (uint32_t i = 0; cq && i < cq->count; i++)
		count += cq->entries[(cq->head + i) & cq->mask].wc.qp_num == qpn;
	return count;
}

static void check_leftovers(const struct qp *qp)
{
	const struct ibv_qp *ibv = &qp->ibv.qp_base;
	uint32_t count = count_completions(ibv->send_cq, ibv->qp_num);
	struct report report;

	if (ibv->recv_cq != ibv->send_cq)
		count += count_completions(ibv->recv_cq, ibv->qp_num);
	if (!count)
		return;
	finding_begin(&report, RULE_COMPLETIONS_DISCARDED, "ibv_destroy_qp",
		      "qp 0x%x: %u of its completions have not been polled", ibv->qp_num, count);
	report.qpn = ibv->qp_num;
	submit_here(&report);
}

static const struct recv_wqe *find_receive(const struct recv_queue *queue, uint32_t lkey)
{
	for (uint32_t index = queue->taken; index != queue->posted; index++) {
		const struct recv_wqe *wqe = recv_queue_at(queue, index);

		for (uint32_t i = 0; i < wqe->sge_count; i++) {
			if (wqe->sges[i].lkey == lkey && wqe->sges[i].length)
				return wqe;
		}
	}
	return NULL;
}

static void check_receives(const struct mr *mr)
{
	const struct context *context = to_context(mr->ibv.context);

	list_for_each(qp, &context->objects[OBJECT_QP], struct qp, object.node) {
		const struct recv_wqe *wqe =
			qp->transport.rq && transport_is_receiving(&qp->transport) ?
				find_receive(qp->transport.rq, mr->key.key) :
				NULL;
		struct report report;

		if (!wqe)
			continue;
		finding_begin(&report, RULE_MR_UNDER_RECEIVE, "ibv_dereg_mr",
			      "qp 0x%x can still receive into the region of lkey 0x%x",
			      qp->numbered.number, mr->key.key);
		report.qpn = qp->numbered.number;
		stack_describe(&report, "called", caller_stack());
		stack_describe(&report, "posted", wqe->origin);
		finding_submit(&report, caller_stack());
		return;
	}
}

void history_object_destroyed(struct object *object)
{
	if (object->kind == OBJECT_MR) {
		const struct mr *mr = container_of(object, struct mr, object);

		if (findings_are_pedantic() && mr->key.key)
			check_receives(mr);
		pinned_bytes -= object->history.amount;
		object->history.amount = 0;
		bury(object, mr->key.key);
	} else if (object->kind == OBJECT_QP) {
		struct qp *qp = container_of(object, struct qp, object);

		if (findings_are_pedantic() && !to_context(qp->ibv.qp_base.context)->is_closing)
			check_leftovers(qp);
		count_depths(qp, -1);
		buffers_forget(qp);
		bury(object, qp->numbered.number);
	}
}

void history_object_changed(struct object *object)
{
	struct qp *qp = container_of(object, struct qp, object);

	object->history.changed = caller_stack();
	object->history.looks = 0;
	if (object->kind != OBJECT_QP)
		return;
	if (transport_state(&qp->transport) == IBV_QPS_RTR) {
		const struct ring_pair *pair = rings_peer_of(qp_rings(qp), qp_flow(qp));

		object->history.amount = pair ? pair->peer : 0;
	}
	faults_qp_changed(qp);
}

void history_context_closing(struct context *context)
{
	uint16_t first = 0;
	char text[256] = "";
	struct report report;

	for (int kind = 0; kind < OBJECT_KIND_COUNT; kind++) {
		uint32_t count = 0;

		list_for_each(object, &context->objects[kind], struct object, node) {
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
	grave_count = pinned_bytes = 0;
}
