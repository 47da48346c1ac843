#include "check/rules/buffers.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/append.h"
#include "base/shm.h"
#include "check/caller.h"
#include "check/rules/digest.h"
#include "check/rules/history.h"
#include "check/threads.h"

/* Beside a QP's send queue, from its first request on. */
struct shadow {
	struct list node; /* On `unsettled`, while it has finished requests to settle. */
	struct object *qp;
	uint32_t settled;
	struct posted {
		uint64_t digest;
		uint32_t write_count; /* When it was posted. */
		uint16_t stack;
		uint8_t msn; /* How many requests the QP had executed for its peer. */
		bool is_watched;
	} requests[];
};

static struct list unsettled;
static struct thread_sample first_write;

static size_t shadow_size(const struct qp_info *qp)
{
	return sizeof(struct shadow) + qp->sq.slots * sizeof(struct posted);
}

static struct posted *posted_at(const struct qp_info *qp, uint32_t index)
{
	struct shadow *shadow = qp->object->history.more;

	return shadow ? &shadow->requests[index & (qp->sq.slots - 1)] : NULL;
}

uint16_t buffers_origin(const struct qp_info *qp, uint32_t index)
{
	return posted_at(qp, index) ? posted_at(qp, index)->stack : 0;
}

const char *wr_opcode_name(enum ibv_wr_opcode opcode)
{
	static const char *const names[] = {
		[IBV_WR_SEND] = "SEND",
		[IBV_WR_SEND_WITH_IMM] = "SEND_WITH_IMM",
		[IBV_WR_SEND_WITH_INV] = "SEND_WITH_INV",
		[IBV_WR_RDMA_WRITE] = "RDMA_WRITE",
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "RDMA_WRITE_WITH_IMM",
		[IBV_WR_RDMA_READ] = "RDMA_READ",
		[IBV_WR_ATOMIC_CMP_AND_SWP] = "ATOMIC_CMP_AND_SWP",
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = "ATOMIC_FETCH_AND_ADD",
		[IBV_WR_ATOMIC_WRITE] = "ATOMIC_WRITE",
		[IBV_WR_LOCAL_INV] = "LOCAL_INV",
		[IBV_WR_BIND_MW] = "BIND_MW",
	};

	return (size_t)opcode < ARRAY_SIZE(names) && names[opcode] ? names[opcode] : "request";
}

void buffers_describe(struct report *report, const struct qp_info *qp, uint32_t index)
{
	const struct send_info send = inspect_send(qp, index);

	report->qpn = qp->number;
	snprintf(report->request, sizeof(report->request),
		 "%s of %u bytes on qp 0x%x, wr_id 0x%" PRIx64, wr_opcode_name(send.opcode),
		 send.length, report->qpn, send.wr_id);
	stack_describe(report, "posted", buffers_origin(qp, index));
}

static bool is_worth_watching(const struct qp_info *qp, const struct send_info *send)
{
	/*
	 * An unreliable request has left when the call returns, and only a completion can be
	 * awaited.
	 */
	return opcode_sends_data(send->opcode) && send->length && !send->will_fail &&
	       !(send->flags & IBV_SEND_INLINE) &&
	       (qp->is_reliable || send->flags & IBV_SEND_SIGNALED);
}

void buffers_send_posted(const struct qp_info *qp)
{
	uint32_t index = qp->sq.posted - 1;
	const struct send_info send = inspect_send(qp, index);
	struct shadow *shadow = qp->object->history.more;
	struct posted *posted;

	if (unlikely(!shadow)) {
		shadow = qp->object->history.more = pages_alloc(shadow_size(qp));
		if (!shadow)
			return;
		*shadow = (struct shadow){ .qp = qp->object, .settled = index };
		list_init(&shadow->node);
	}
	if (unlikely(!first_write.thread) && opcode_writes(send.opcode))
		threads_sample(&first_write);
	posted = posted_at(qp, index);
	*posted = (struct posted){ .write_count = digest_write_count(),
				   .stack = caller_stack(),
				   .msn = (uint8_t)qp->msn };
	posted->is_watched = is_worth_watching(qp, &send) &&
			     !digest_list(qp->engine, send.sges, send.sge_count, &posted->digest);
}

/* Where packets are lost or late, the peer's answer can overtake its acknowledgement. */
static bool may_have_been_answered(const struct qp_info *qp, const struct posted *posted)
{
	return posted->msn != (uint8_t)qp->msn &&
	       (qp->is_outside || inspect_has_faults(qp) ||
		view_counter(inspect_own_view(qp->engine), COUNTER_RETRANSMISSIONS));
}

static void report_change(const struct qp_info *qp, uint32_t index, const struct send_info *send)
{
	struct report report;

	finding_begin(&report, RULE_SEND_BUFFER_CHANGED, "ibv_post_send",
		      "the data at 0x%" PRIx64 "%s changed before the request completed",
		      send->sges->addr, send->sge_count > 1 ? ", or in a later SGE," : "");
	/* A live migration writes pages out while other threads go on changing them. */
	if (opcode_writes(send->opcode) && threads_others_have_run(&first_write)) {
		append_text(report.message, sizeof(report.message), ", perhaps by another thread");
		finding_may_be_meant(&report);
	}
	buffers_describe(&report, qp, index);
	history_of_key(&report, qp->engine, send->sges->lkey);
	finding_submit(&report, buffers_origin(qp, index));
}

static void report_missing(const struct qp_info *qp, uint32_t index, const struct ibv_sge *missing)
{
	const struct key_info key = digest_region_of(qp->engine, missing);
	struct report report;

	if (key.region)
		finding_begin(&report, RULE_MR_UNMAPPED, "ibv_post_send",
			      "the memory at 0x%" PRIx64
			      " was given up before the request completed",
			      missing->addr);
	else
		finding_begin(&report, RULE_MR_IN_USE, "ibv_post_send",
			      "lkey 0x%x was deregistered before the request completed",
			      missing->lkey);
	buffers_describe(&report, qp, index);
	if (key.region)
		stack_describe(&report, "given up",
			       inspect_release(key.region, digest_address_of(&key, missing),
					       missing->length)
				       .stack);
	history_of_key(&report, qp->engine, missing->lkey);
	finding_submit(&report, buffers_origin(qp, index));
}

/* Returns NULL, or as digest_list() does. */
static const struct ibv_sge *verify(const struct qp_info *qp, uint32_t index,
				    const struct send_info *send)
{
	struct posted *posted = posted_at(qp, index);
	const struct ibv_sge *missing;
	uint64_t digest;

	if (!posted->is_watched || may_have_been_answered(qp, posted))
		return NULL;
	missing = digest_list(qp->engine, send->sges, send->sge_count, &digest);
	posted->is_watched = !missing && digest == posted->digest;
	if (!missing && !posted->is_watched &&
	    !digest_adapter_wrote_to(qp->engine, send->sges, send->sge_count, posted->write_count))
		report_change(qp, index, send);
	return missing;
}

void buffers_verify_again(const struct qp_info *qp, uint32_t index)
{
	const struct shadow *shadow = qp->object->history.more;

	if (shadow && (int32_t)(shadow->settled - index) > 0) {
		const struct send_info send = inspect_send(qp, index);

		verify(qp, index, &send);
	}
}

/* Settles the finished requests, but stops at one that has any of @stop_flags. */
static void settle(const struct qp_info *qp, unsigned int stop_flags)
{
	struct shadow *shadow = qp->object->history.more;

	/* A reset or an overrun frees slots with no poll. */
	if ((int32_t)(qp->sq.freed - shadow->settled) > 0)
		shadow->settled = qp->sq.freed;
	for (; (int32_t)(qp->sq.done - shadow->settled) > 0; shadow->settled++) {
		const struct send_info send = inspect_send(qp, shadow->settled);
		const struct ibv_sge *missing;

		if (send.flags & stop_flags)
			return;
		missing = verify(qp, shadow->settled, &send);
		if (missing)
			report_missing(qp, shadow->settled, missing);
	}
}

/* An unsignaled request has no completion to wait for, so its acknowledgement settles it. */
void buffers_packet_received(const struct qp_info *qp)
{
	if (qp->object->history.more)
		settle(qp, IBV_SEND_SIGNALED);
}

void buffers_send_succeeded(struct object *qp)
{
	struct shadow *shadow = qp->history.more;

	if (shadow && !list_linked(&shadow->node))
		list_append(&unsettled, &shadow->node);
}

void buffers_send_failed(const struct qp_info *qp)
{
	struct shadow *shadow = qp->object->history.more;

	if (shadow)
		shadow->settled = qp->sq.posted;
}

void buffers_settle(void)
{
	struct shadow *shadow;

	while ((shadow = list_first(&unsettled, struct shadow, node))) {
		const struct qp_info qp = inspect_qp(shadow->qp);

		list_remove(&shadow->node);
		settle(&qp, 0);
	}
}

void buffers_before_write(uint64_t address, size_t length)
{
	buffers_settle();
	digest_note_write(address, length);
}

void buffers_forget(const struct qp_info *qp)
{
	struct shadow *shadow = qp->object->history.more;

	if (shadow) {
		list_remove(&shadow->node);
		pages_free(shadow, shadow_size(qp));
		qp->object->history.more = NULL;
	}
}

void buffers_start(void)
{
	list_init(&unsettled);
	first_write = (struct thread_sample){ 0 };
}
