#include "check/rules/buffers.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/shm.h"
#include "check/caller.h"
#include "check/rules/digest.h"
#include "check/rules/history.h"

#define WRITES 256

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

/* The adapter's latest writes, which may change a buffer through no fault of the program's. */
static struct {
	uintptr_t address;
	size_t length;
} writes[WRITES];
static uint32_t write_count;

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

/* Returns NULL, or the first entry whose region is not there, or whose pages were given up. */
static const struct ibv_sge *digest_request(const struct qp_info *qp, const struct send_info *send,
					    uint64_t *digest)
{
	*digest = 0;
	for (uint32_t i = 0; i < send->sge_count; i++) {
		if (!digest_add(qp->engine, &send->sges[i], digest))
			return &send->sges[i];
	}
	return NULL;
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
	posted = posted_at(qp, index);
	*posted = (struct posted){ .write_count = write_count,
				   .stack = caller_stack(),
				   .msn = (uint8_t)qp->msn };
	posted->is_watched =
		is_worth_watching(qp, &send) && !digest_request(qp, &send, &posted->digest);
}

static bool adapter_wrote_to(const struct qp_info *qp, const struct send_info *send, uint32_t since)
{
	if (write_count - since > WRITES)
		return true;
	for (const struct ibv_sge *sge = send->sges; sge < send->sges + send->sge_count; sge++) {
		const struct key_info key = digest_region_of(qp->engine, sge);
		uintptr_t start = sge->length ? digest_address_of(&key, sge) : 0;

		for (uint32_t i = since; i != write_count; i++) {
			if (writes[i % WRITES].address < start + sge->length &&
			    start < writes[i % WRITES].address + writes[i % WRITES].length)
				return true;
		}
	}
	return false;
}

/* Where packets are lost or late, the peer's answer can overtake its acknowledgement. */
static bool may_have_been_answered(const struct qp_info *qp, const struct posted *posted)
{
	return posted->msn != (uint8_t)qp->msn &&
	       (qp->is_outside || inspect_has_faults(qp) ||
		view_counter(inspect_own_view(qp->engine), COUNTER_RETRANSMISSIONS));
}

static void verify(const struct qp_info *qp, uint32_t index)
{
	const struct send_info send = inspect_send(qp, index);
	const struct posted *posted = posted_at(qp, index);
	uint64_t digest;
	const struct ibv_sge *missing = digest_request(qp, &send, &digest);
	const struct key_info key =
		missing ? digest_region_of(qp->engine, missing) : (struct key_info){ 0 };
	struct report report;

	if (key.region)
		finding_begin(&report, RULE_MR_UNMAPPED, "ibv_post_send",
			      "the memory at 0x%" PRIx64
			      " was given up before the request completed",
			      missing->addr);
	else if (missing)
		finding_begin(&report, RULE_MR_IN_USE, "ibv_post_send",
			      "lkey 0x%x was deregistered before the request completed",
			      missing->lkey);
	else if (digest != posted->digest && !adapter_wrote_to(qp, &send, posted->write_count))
		finding_begin(&report, RULE_SEND_BUFFER_CHANGED, "ibv_post_send",
			      "the data at 0x%" PRIx64 "%s changed before the request completed",
			      send.sges->addr, send.sge_count > 1 ? ", or in a later SGE," : "");
	else
		return;
	buffers_describe(&report, qp, index);
	if (key.region)
		stack_describe(&report, "given up",
			       inspect_release(key.region, digest_address_of(&key, missing),
					       missing->length)
				       .stack);
	history_of_key(&report, qp->engine, (missing ? missing : send.sges)->lkey);
	finding_submit(&report, posted->stack);
}

/* Settles the finished requests, but stops at one that has any of @stop_flags. */
static void settle(const struct qp_info *qp, unsigned int stop_flags)
{
	struct shadow *shadow = qp->object->history.more;

	/* A reset or an overrun frees slots with no poll. */
	if ((int32_t)(qp->sq.freed - shadow->settled) > 0)
		shadow->settled = qp->sq.freed;
	for (; (int32_t)(qp->sq.done - shadow->settled) > 0; shadow->settled++) {
		const struct posted *posted = posted_at(qp, shadow->settled);

		if (inspect_send(qp, shadow->settled).flags & stop_flags)
			return;
		if (posted->is_watched && !may_have_been_answered(qp, posted))
			verify(qp, shadow->settled);
	}
}

/* An unsignaled request has no completion to wait for, so its acknowledgement settles it. */
void buffers_packet_received(const struct qp_info *qp)
{
	if (qp->object->history.more)
		settle(qp, IBV_SEND_SIGNALED);
}

void buffers_send_completed(const struct qp_info *qp, bool has_failed)
{
	struct shadow *shadow = qp->object->history.more;

	if (shadow && has_failed)
		shadow->settled = qp->sq.posted;
	else if (shadow && !list_linked(&shadow->node))
		list_append(&unsettled, &shadow->node);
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
	writes[write_count % WRITES].address = address;
	writes[write_count++ % WRITES].length = length;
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
}
