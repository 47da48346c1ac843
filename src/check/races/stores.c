#include "check/races/stores.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/shm.h"
#include "check/races/ipc.h"
#include "check/rules/buffers.h"
#include "check/rules/digest.h"

#define WATCHES 16384
/* Of a buffer that the adapter fills, only the start is watched. */
#define WATCHED_SGES 4
#define WATCHED_BYTES (64 * 1024)
/*
 * A pool may post more than any message needs, so that a receive's end lies over whatever comes
 * next. A store into this tail, which is at most half, counts only if the message fills it.
 */
#define MAX_TAIL 512

/* What a watch's `owner` and `number` are. */
enum stage {
	RECEIVE_POSTED = 1, /* A QP or an SRQ, and the request's index. */
	RECEIVE_FILLING, /* The QP, and 0. */
	RECEIVE_COMPLETED, /* The CQ, and the completion's place among all that it gives. */
	FETCH, /* The QP, and the request's index. */
};

struct watch {
	const struct object *owner;
	uint32_t number;
	enum stage stage; /* 0 if the place is free. */

	uint64_t wr_id;
	uint64_t message_ns;
	uint64_t digest;
	uint32_t write_count;
	uint32_t removals; /* When it completed. */
	bool is_shared; /* It is a receive of an SRQ. */
	uint16_t stack;
	uint16_t sge_count; /* 0 if there is nothing to compare. */
	struct ibv_sge sges[WATCHED_SGES];

	/* Of a receive that has yet to complete. The tail follows the last of `sges`. */
	uint64_t tail_digest;
	uint32_t tail_length;
	uint32_t capacity;
	uint32_t sends; /* Its queue's `race_count` when the digests were taken. */
	bool has_tail_changed;
};

/* A watch that finds its place taken ends the older one. */
static struct watch *watches;
/* Counts the ends of connections, which may remove completions and so move the others. */
static uint32_t removals;
/* The QPs that have sends from `verified` on. */
static struct list unverified;

static struct watch *place_of(const struct object *owner, enum stage stage, uint32_t number)
{
	return &watches[(hash_u64((uintptr_t)owner + stage) + number) % WATCHES];
}

static void put(const struct object *owner, enum stage stage, uint32_t number, struct watch *watch)
{
	watch->owner = owner;
	watch->stage = stage;
	watch->number = number;
	if (watches)
		*place_of(owner, stage, number) = *watch;
}

static bool take(const struct object *owner, enum stage stage, uint32_t number, struct watch *watch)
{
	struct watch *place = watches ? place_of(owner, stage, number) : NULL;

	if (!place || place->owner != owner || place->stage != stage || place->number != number)
		return false;
	*watch = *place;
	place->stage = 0;
	return true;
}

static void choose_bytes(const struct engine *engine, struct watch *watch,
			 const struct ibv_sge *sges, uint32_t count)
{
	uint32_t room = WATCHED_BYTES;

	for (uint32_t i = 0; i < min_u32(count, WATCHED_SGES) && room; i++) {
		struct ibv_sge sge = sges[i];

		/* Reading such a region would fault its pages in. */
		if (!sge.length || inspect_key(engine, sge.lkey).is_on_demand)
			continue;
		sge.length = min_u32(sge.length, room);
		room -= sge.length;
		watch->sges[watch->sge_count++] = sge;
	}
}

static void take_digest(const struct engine *engine, struct watch *watch)
{
	watch->write_count = digest_write_count();
	if (digest_list(engine, watch->sges, watch->sge_count, &watch->digest))
		watch->sge_count = 0;
}

static bool has_changed(const struct engine *engine, const struct watch *watch)
{
	uint64_t digest;

	return watch->sge_count && !digest_list(engine, watch->sges, watch->sge_count, &digest) &&
	       digest != watch->digest &&
	       !digest_adapter_wrote_to(engine, watch->sges, watch->sge_count, watch->write_count);
}

/* The tail, as a watch of its own. */
static struct watch tail_of(const struct watch *watch)
{
	struct watch tail = { .digest = watch->tail_digest, .write_count = watch->write_count };

	if (watch->sge_count && watch->tail_length) {
		const struct ibv_sge *last = &watch->sges[watch->sge_count - 1];

		tail.sges[tail.sge_count++] = (struct ibv_sge){ last->addr + last->length,
								watch->tail_length, last->lkey };
	}
	return tail;
}

static void begin_report(struct report *report, enum rule rule, const char *call,
			 const struct watch *watch, bool is_filled)
{
	finding_begin(report, rule, call,
		      "the program has stored into [0x%" PRIx64 ", 0x%" PRIx64 ")%s %s",
		      watch->sges->addr,
		      watch->sges->addr + watch->sges->length +
			      (watch->sge_count == 1 ? watch->tail_length : 0),
		      watch->sge_count > 1 ? ", or a later SGE," : "",
		      is_filled ? "before it polled the request's completion" :
				  "after it posted the request, and before the data came");
}

static void report_receive(const struct watch *watch, uint32_t qpn)
{
	struct report report;

	begin_report(&report, RULE_RECV_BUFFER_CHANGED,
		     watch->is_shared ? "ibv_post_srq_recv" : "ibv_post_recv", watch,
		     watch->stage == RECEIVE_COMPLETED);
	report.qpn = qpn;
	snprintf(report.request, sizeof(report.request), "receive on qp 0x%x, wr_id 0x%" PRIx64,
		 qpn, watch->wr_id);
	stack_describe(&report, "posted", watch->stack);
	finding_submit(&report, watch->stack);
}

static void watch_receive(const struct object *owner, const struct engine *engine, uint32_t index)
{
	const struct receive_info receive = inspect_receive(owner, index);
	struct watch watch = { .wr_id = receive.wr_id,
			       .is_shared = owner->kind == OBJECT_SRQ,
			       .stack = *receive.stack,
			       .sends = owner->history.race_count };

	for (uint32_t i = 0; i < receive.sge_count; i++)
		watch.capacity += receive.sges[i].length;
	choose_bytes(engine, &watch, receive.sges, receive.sge_count);
	if (watch.sge_count) {
		struct ibv_sge *last = &watch.sges[watch.sge_count - 1];
		struct watch tail;

		watch.tail_length = min_u32(last->length / 2, MAX_TAIL);
		last->length -= watch.tail_length;
		tail = tail_of(&watch);
		take_digest(engine, &tail);
		watch.tail_digest = tail.digest;
	}
	take_digest(engine, &watch);
	put(owner, RECEIVE_POSTED, index, &watch);
}

void stores_receive_posted(const struct object *owner, const struct engine *engine)
{
	watch_receive(owner, engine, inspect_receive_queue(owner).posted - 1);
}

/*
 * A peer may send only when it is asked, or given credit. So what the program has stored until now
 * may be in order. The next receive is watched afresh, and the others no longer.
 */
static void peer_may_be_invited(const struct qp_info *qp)
{
	const struct receive_queue_info queue = inspect_receive_queue(qp->receives);

	qp->receives->history.race_count++;
	if (queue.taken != queue.posted)
		watch_receive(qp->receives, qp->engine, queue.taken);
}

void stores_receive_begins(const struct qp_info *qp)
{
	struct receive_queue_info queue;
	struct watch watch;

	if (!qp->receives)
		return;
	queue = inspect_receive_queue(qp->receives);
	if (queue.taken == queue.posted || !take(qp->receives, RECEIVE_POSTED, queue.taken, &watch))
		return;
	if (watch.sends == qp->receives->history.race_count) {
		const struct watch tail = tail_of(&watch);

		if (has_changed(qp->engine, &watch))
			report_receive(&watch, qp->number);
		else
			watch.has_tail_changed = has_changed(qp->engine, &tail);
	}
	put(qp->object, RECEIVE_FILLING, 0, &watch);
}

void stores_receive_completed(const struct qp_info *qp, const struct ibv_wc *wc,
			      uint64_t message_ns)
{
	struct watch watch;
	struct cq_info cq;

	if (!take(qp->object, RECEIVE_FILLING, 0, &watch) || watch.wr_id != wc->wr_id ||
	    wc->status || wc->opcode != IBV_WC_RECV)
		watch = (struct watch){ .wr_id = wc->wr_id };
	if (watch.sge_count && wc->byte_len == watch.capacity) {
		watch.sges[watch.sge_count - 1].length += watch.tail_length;
		watch.tail_length = 0;
		if (watch.has_tail_changed)
			report_receive(&watch, qp->number);
	}
	if (!qp->recv_cq)
		return;
	cq = inspect_cq(qp->recv_cq);
	if (cq.ignores_overrun)
		return;
	watch.message_ns = message_ns;
	watch.removals = removals;
	take_digest(qp->engine, &watch);
	put(qp->recv_cq, RECEIVE_COMPLETED, qp->recv_cq->history.race_count + cq.count, &watch);
}

uint64_t stores_receive_polled(const struct engine *engine, const struct object *cq,
			       uint32_t position)
{
	const struct ibv_wc *wc = inspect_completion(cq, position);
	struct watch watch;

	if (!take(cq, RECEIVE_COMPLETED, cq->history.race_count + position, &watch) ||
	    watch.removals != removals || watch.wr_id != wc->wr_id)
		return NEVER;
	if (has_changed(engine, &watch))
		report_receive(&watch, wc->qp_num);
	return watch.message_ns;
}

static void watch_fetch(const struct qp_info *qp, uint32_t index, const struct send_info *send)
{
	struct watch watch = { 0 };

	choose_bytes(qp->engine, &watch, send->sges, send->sge_count);
	take_digest(qp->engine, &watch);
	put(qp->object, FETCH, index, &watch);
}

static void verify_fetch(const struct qp_info *qp, uint32_t index, bool is_filled)
{
	struct report report;
	struct watch watch;

	if (!take(qp->object, FETCH, index, &watch) || !has_changed(qp->engine, &watch))
		return;
	begin_report(&report, RULE_READ_BUFFER_CHANGED, "ibv_post_send", &watch, is_filled);
	buffers_describe(&report, qp, index);
	finding_submit(&report, buffers_origin(qp, index));
}

void stores_request_posted(const struct tracked_request *request, const struct qp_info *qp,
			   const struct send_info *send)
{
	if (opcode_fetches(send->opcode))
		watch_fetch(qp, request->index, send);
	if (qp->receives && send->opcode != IBV_WR_RDMA_READ)
		peer_may_be_invited(qp);
	if (!list_linked(&request->qp->unverified))
		list_append(&unverified, &request->qp->unverified);
}

void stores_fetch_begins(const struct qp_info *qp, uint32_t index)
{
	verify_fetch(qp, index, false);
}

void stores_fetch_completed(const struct qp_info *qp, uint32_t index)
{
	const struct send_info send = inspect_send(qp, index);

	if (opcode_fetches(send.opcode))
		watch_fetch(qp, index, &send);
}

/* Verifies the sends before @end that were posted until @time_ns. */
static void verify_sends(struct tracked_qp *tracked, const struct qp_info *qp, uint32_t end,
			 uint64_t time_ns)
{
	for (; (int32_t)(end - tracked->verified) > 0; tracked->verified++) {
		uint64_t posted_ns = request_at(tracked, tracked->verified)->posted_ns;

		if (posted_ns > time_ns)
			return;
		/* The peer may have said by other means that it has the data. */
		if (!ipc_has_received_since(posted_ns))
			buffers_verify_again(qp, tracked->verified);
	}
	if (tracked->verified == qp->sq.posted)
		list_remove(&tracked->unverified);
}

void stores_requests_polled(struct tracked_qp *tracked, const struct qp_info *qp, uint32_t end)
{
	if (opcode_fetches(inspect_send(qp, end - 1).opcode))
		verify_fetch(qp, end - 1, true);
	verify_sends(tracked, qp, end, NEVER);
}

void stores_answered(uint64_t time_ns)
{
	for (struct list *node = unverified.next, *next; node != &unverified; node = next) {
		struct tracked_qp *tracked = container_of(node, struct tracked_qp, unverified);
		const struct qp_info qp = inspect_qp(tracked->object);

		next = node->next;
		verify_sends(tracked, &qp, qp.sq.posted, time_ns);
	}
}

void stores_forget(struct tracked_qp *tracked, const struct qp_info *qp)
{
	tracked->verified = qp->sq.posted;
	list_remove(&tracked->unverified);
}

void stores_connection_ends(void)
{
	removals++;
}

void stores_start(void)
{
	pages_free(watches, WATCHES * sizeof(*watches));
	watches = pages_alloc(WATCHES * sizeof(*watches));
	list_init(&unverified);
}
