#include "check/rules/stale.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/shm.h"
#include "check/caller.h"
#include "check/report/findings.h"
#include "check/report/reasons.h"
#include "check/report/watchdog.h"
#include "check/rules/buffers.h"
#include "device/memory/pin.h"

/* This may be inside a verb, whose stack must stay, or in a thread that has no `struct caller`. */
uint16_t stale_locate(void)
{
	struct stack_cache *cache = pages_alloc(sizeof(*cache));
	uint16_t stack = cache ? stack_capture(cache) : 0;

	pages_free(cache, sizeof(*cache));
	return stack;
}

void stale_withheld_page_touched(uint64_t address, uint16_t registered)
{
	uint16_t stack = stale_locate();
	struct report report;
	struct report_stack *touched = report.stacks;

	finding_begin(&report, RULE_FORK_WITHHELD_PAGE, "fork",
		      "the child touches 0x%" PRIx64
		      ", in a page that a region of its parent's has and ibv_fork_init() withholds",
		      address);
	stack_describe(&report, "touched", stack);
	/* The first frame is the return from the signal handler. */
	if (report.stack_count && touched->depth > 1)
		memmove(touched->frames, touched->frames + 1,
			--touched->depth * sizeof(*touched->frames));
	stack_describe(&report, "registered", registered);
	finding_submit(&report, stack);
	findings_flush();
}

/* A key and an address in the one word that a reason has for them. */
static uint32_t fold(uint32_t key, uint64_t iova)
{
	return key * 0x9e3779b9 + (uint32_t)iova;
}

static bool has_remote_memory(const struct send_wqe *wqe)
{
	return wqe->opcode == IBV_WR_RDMA_WRITE || wqe->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ||
	       wqe->opcode == IBV_WR_ATOMIC_WRITE ||
	       (wqe->opcode >= IBV_WR_RDMA_READ && wqe->opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD);
}

static bool makes_access(const struct send_wqe *wqe, const struct memory_access *access)
{
	bool writes = wqe->opcode >= IBV_WR_RDMA_READ && wqe->opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD;

	if (wqe->flags & IBV_SEND_INLINE || writes != (access->access == IBV_ACCESS_LOCAL_WRITE))
		return false;
	for (const struct ibv_sge *sge = wqe->sges; sge < wqe->sges + wqe->sge_count; sge++) {
		if (sge->lkey == access->key && access->iova - sge->addr < sge->length)
			return true;
	}
	return false;
}

/* Says which of the QP's own requests makes @access, and returns where that was posted. */
static uint16_t describe_use(struct report *report, const struct qp *qp,
			     const struct memory_access *access)
{
	const struct send_queue *sq = &qp->transport.sq;

	for (uint32_t index = sq->done; index != sq->posted; index++) {
		if (makes_access(send_queue_at(sq, index), access)) {
			snprintf(report->call, sizeof(report->call), "ibv_post_send");
			buffers_describe(report, qp, index);
			return buffers_origin(qp, index);
		}
	}
	snprintf(report->call, sizeof(report->call), "%s",
		 qp->transport.rq == &qp->rq ? "ibv_post_recv" : "ibv_post_srq_recv");
	snprintf(report->request, sizeof(report->request), "receive of %u bytes on qp 0x%x",
		 qp->transport.responder.capacity, access->qpn);
	stack_describe(report, "posted", qp->transport.responder.origin);
	return qp->transport.responder.origin;
}

void stale_region_accessed(const struct memory_access *access)
{
	const struct mr *mr = container_of(access->region, struct mr, key);
	const struct extent *extent = pin_find_released(mr, access->address, access->length);
	const struct qp *qp =
		extent && watched_engine ? qp_find(watched_engine, access->qpn) : NULL;
	bool is_remote = access->access & REMOTE_ACCESS;
	struct report report;
	uint16_t site;

	if (!extent)
		return;
	finding_begin(&report, RULE_MR_UNMAPPED, "",
		      "qp 0x%x: %s 0x%x still has the pages that %s() took from 0x%" PRIx64
		      ", and the request %s those, not what is there now",
		      access->qpn, is_remote ? "rkey" : "lkey", access->key, extent->release.call,
		      max_u64(access->address, extent->address),
		      access->access & ~IBV_ACCESS_REMOTE_READ ? "writes to" : "reads");
	report.qpn = access->qpn;
	site = qp && !is_remote ? describe_use(&report, qp, access) : extent->release.stack;
	stack_describe(&report, "given up", extent->release.stack);
	stack_describe(&report, "registered", mr->object.history.created);
	if (qp && is_remote) {
		snprintf(report.request, sizeof(report.request), "one from the peer's qp 0x%x",
			 qp->transport.attr.dest_qp_num);
		reasons_publish(qp->engine, &report, fold(access->key, access->iova));
		reasons_spend(qp);
	}
	finding_submit(&report, site);
}

/* Only the requester knows where such a request was posted. */
void stale_packet_received(const struct qp *qp)
{
	const struct send_queue *sq = &qp->transport.sq;
	struct reason reason;
	struct report report;

	if (likely(!reasons_fetch_new(qp, RULE_MR_UNMAPPED, &reason)) || !*reason.report.request)
		return;
	for (uint32_t index = sq->started; index-- != sq->freed;) {
		const struct send_wqe *wqe = send_queue_at(sq, index);

		if (!has_remote_memory(wqe) ||
		    reason.value - fold(wqe->remote.rkey, wqe->remote.va) >= wqe->length)
			continue;
		finding_begin(&report, RULE_MR_UNMAPPED, "ibv_post_send", "%s",
			      reason.report.message);
		buffers_describe(&report, qp, index);
		for (uint32_t i = 0; i < reason.report.stack_count; i++)
			stack_copy(&report, &reason.report, i);
		finding_submit(&report, buffers_origin(qp, index));
		return;
	}
}
