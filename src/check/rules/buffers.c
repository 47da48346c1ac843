#include "check/rules/buffers.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/shm.h"
#include "check/caller.h"
#include "check/rules/history.h"
#include "device/memory/pin.h"

#define WRITES 256

/* Beside a QP's send queue, from its first request on. */
struct shadow {
	struct list node; /* On `unsettled`, while it has finished requests to settle. */
	struct qp *qp;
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

static size_t shadow_size(const struct qp *qp)
{
	return sizeof(struct shadow) + ((size_t)qp->transport.sq.mask + 1) * sizeof(struct posted);
}

static struct posted *posted_at(const struct qp *qp, uint32_t index)
{
	struct shadow *shadow = qp->object.history.more;

	return shadow ? &shadow->requests[index & qp->transport.sq.mask] : NULL;
}

uint16_t buffers_origin(const struct qp *qp, uint32_t index)
{
	return posted_at(qp, index) ? posted_at(qp, index)->stack : 0;
}

static const char *opcode_name(enum ibv_wr_opcode opcode)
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

void buffers_describe(struct report *report, const struct qp *qp, uint32_t index)
{
	const struct send_wqe *wqe = send_queue_at(&qp->transport.sq, index);

	report->qpn = qp->numbered.number;
	snprintf(report->request, sizeof(report->request),
		 "%s of %u bytes on qp 0x%x, wr_id 0x%" PRIx64, opcode_name(wqe->opcode),
		 wqe->length, report->qpn, wqe->wr_id);
	stack_describe(report, "posted", buffers_origin(qp, index));
}

/* The region that @sge lies in, or NULL. */
static const struct memory_key *region_of(const struct qp *qp, const struct ibv_sge *sge)
{
	const struct memory_key *entry = keys_find(&qp->engine->keys, sge->lkey);

	return entry && entry->key == sge->lkey && entry->valid &&
			       range_within(sge->addr, sge->length, entry->iova, entry->length) ?
		       entry :
		       NULL;
}

static const struct extent *find_released(const struct memory_key *region,
					  const struct ibv_sge *sge)
{
	return pin_find_released(container_of(key_region(region), struct mr, key),
				 key_address(region, sge->addr), sge->length);
}

/* A bijection of either argument, so a change within one word always shows. */
static inline uint64_t mix(uint64_t sum, uint64_t word)
{
	return ((sum << 29 | sum >> 35) + word) * UINT64_C(0x9e3779b97f4a7c15);
}

static bool digest_memory(const struct qp *qp, const struct memory_key *region,
			  const struct ibv_sge *sge, uint64_t *digest)
{
	static uint64_t rows[1024][4]; /* Four sums run side by side. */
	uint64_t a = *digest, b = 0, c = 0, d = 0;

	for (size_t done = 0; done < sge->length; done += sizeof(rows)) {
		size_t piece = min_u64(sge->length - done, sizeof(rows));
		size_t count = (piece - 1) / sizeof(rows[0]) + 1;

		memset(rows[count - 1], 0, sizeof(rows[0]));
		if (!key_peek(&qp->engine->keys, region, sge->addr + done, piece, rows))
			return false;
		for (size_t i = 0; i < count; i++) {
			a = mix(a, rows[i][0]);
			b = mix(b, rows[i][1]);
			c = mix(c, rows[i][2]);
			d = mix(d, rows[i][3]);
		}
	}
	*digest = mix(mix(mix(a, b), c), d);
	return true;
}

/* Returns NULL, or the first entry whose region is not there, or whose pages were given up. */
static const struct ibv_sge *digest_request(const struct qp *qp, const struct send_wqe *wqe,
					    uint64_t *digest)
{
	*digest = 0;
	for (const struct ibv_sge *sge = wqe->sges; sge < wqe->sges + wqe->sge_count; sge++) {
		const struct memory_key *region = region_of(qp, sge);

		if (!sge->length || (region && region->backing == BACKING_NONE))
			continue;
		if (!region || find_released(region, sge) ||
		    !digest_memory(qp, region, sge, digest))
			return sge;
	}
	return NULL;
}

static bool is_worth_watching(const struct qp *qp, const struct send_wqe *wqe)
{
	bool sends_data =
		wqe->opcode <= IBV_WR_SEND_WITH_IMM || wqe->opcode == IBV_WR_SEND_WITH_INV;

	/*
	 * An unreliable request has left when the call returns, and only a completion can be
	 * awaited.
	 */
	return sends_data && wqe->length && !wqe->status && !(wqe->flags & IBV_SEND_INLINE) &&
	       (transport_is_reliable(&qp->transport) || wqe->flags & IBV_SEND_SIGNALED);
}

void buffers_send_posted(struct qp *qp)
{
	uint32_t index = qp->transport.sq.posted - 1;
	const struct send_wqe *wqe = send_queue_at(&qp->transport.sq, index);
	struct shadow *shadow = qp->object.history.more;
	struct posted *posted;

	if (unlikely(!shadow)) {
		shadow = qp->object.history.more = pages_alloc(shadow_size(qp));
		if (!shadow)
			return;
		*shadow = (struct shadow){ .qp = qp, .settled = index };
		list_init(&shadow->node);
	}
	posted = posted_at(qp, index);
	*posted = (struct posted){ .write_count = write_count,
				   .stack = caller_stack(),
				   .msn = (uint8_t)qp->transport.responder.msn };
	posted->is_watched =
		is_worth_watching(qp, wqe) && !digest_request(qp, wqe, &posted->digest);
}

static bool adapter_wrote_to(const struct qp *qp, const struct send_wqe *wqe, uint32_t since)
{
	if (write_count - since > WRITES)
		return true;
	for (const struct ibv_sge *sge = wqe->sges; sge < wqe->sges + wqe->sge_count; sge++) {
		uintptr_t start = sge->length ? key_address(region_of(qp, sge), sge->addr) : 0;

		for (uint32_t i = since; i != write_count; i++) {
			if (writes[i % WRITES].address < start + sge->length &&
			    start < writes[i % WRITES].address + writes[i % WRITES].length)
				return true;
		}
	}
	return false;
}

static bool is_under_faults(const struct qp *qp)
{
	const struct ring_pair *pair = rings_peer_of(qp_rings(qp), qp_flow(qp));

	return qp->engine->injector || (pair && packet_faults_exist(&pair->view->faults));
}

/* Where packets are lost or late, the peer's answer can overtake its acknowledgement. */
static bool may_have_been_answered(const struct qp *qp, const struct posted *posted)
{
	return posted->msn != (uint8_t)qp->transport.responder.msn &&
	       (qp_flow(qp)->remote || is_under_faults(qp) ||
		view_counter(qp->engine->session.view, COUNTER_RETRANSMISSIONS));
}

static void verify(const struct qp *qp, uint32_t index)
{
	const struct send_wqe *wqe = send_queue_at(&qp->transport.sq, index);
	const struct posted *posted = posted_at(qp, index);
	uint64_t digest;
	const struct ibv_sge *missing = digest_request(qp, wqe, &digest);
	const struct memory_key *region = missing ? region_of(qp, missing) : NULL;
	const struct extent *released = region ? find_released(region, missing) : NULL;
	struct report report;

	if (region)
		finding_begin(&report, RULE_MR_UNMAPPED, "ibv_post_send",
			      "the memory at 0x%" PRIx64
			      " was given up before the request completed",
			      missing->addr);
	else if (missing)
		finding_begin(&report, RULE_MR_IN_USE, "ibv_post_send",
			      "lkey 0x%x was deregistered before the request completed",
			      missing->lkey);
	else if (digest != posted->digest && !adapter_wrote_to(qp, wqe, posted->write_count))
		finding_begin(&report, RULE_SEND_BUFFER_CHANGED, "ibv_post_send",
			      "the data at 0x%" PRIx64 "%s changed before the request completed",
			      wqe->sges->addr, wqe->sge_count > 1 ? ", or in a later SGE," : "");
	else
		return;
	buffers_describe(&report, qp, index);
	if (released)
		stack_describe(&report, "given up", released->release.stack);
	history_of_key(&report, qp->engine, (missing ? missing : wqe->sges)->lkey);
	finding_submit(&report, posted->stack);
}

/* Settles the finished requests, but stops at one that has any of @stop_flags. */
static void settle(struct shadow *shadow, unsigned int stop_flags)
{
	const struct send_queue *sq = &shadow->qp->transport.sq;

	/* A reset or an overrun frees slots with no poll. */
	if ((int32_t)(sq->freed - shadow->settled) > 0)
		shadow->settled = sq->freed;
	for (; (int32_t)(sq->done - shadow->settled) > 0; shadow->settled++) {
		const struct posted *posted = posted_at(shadow->qp, shadow->settled);

		if (send_queue_at(sq, shadow->settled)->flags & stop_flags)
			return;
		if (posted->is_watched && !may_have_been_answered(shadow->qp, posted))
			verify(shadow->qp, shadow->settled);
	}
}

/* An unsignaled request has no completion to wait for, so its acknowledgement settles it. */
void buffers_packet_received(struct qp *qp)
{
	if (qp->object.history.more)
		settle(qp->object.history.more, IBV_SEND_SIGNALED);
}

void buffers_send_completed(struct qp *qp, bool has_failed)
{
	struct shadow *shadow = qp->object.history.more;

	if (shadow && has_failed)
		shadow->settled = qp->transport.sq.posted;
	else if (shadow && !list_linked(&shadow->node))
		list_append(&unsettled, &shadow->node);
}

void buffers_settle(void)
{
	struct shadow *shadow;

	while ((shadow = list_first(&unsettled, struct shadow, node))) {
		list_remove(&shadow->node);
		settle(shadow, 0);
	}
}

void buffers_before_write(uint64_t address, size_t length)
{
	buffers_settle();
	writes[write_count % WRITES].address = address;
	writes[write_count++ % WRITES].length = length;
}

void buffers_forget(struct qp *qp)
{
	struct shadow *shadow = qp->object.history.more;

	if (shadow) {
		list_remove(&shadow->node);
		pages_free(shadow, shadow_size(qp));
		qp->object.history.more = NULL;
	}
}

void buffers_start(void)
{
	list_init(&unsettled);
}
