#include "check/rules/stale.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/shm.h"
#include "check/caller.h"
#include "check/report/findings.h"
#include "check/report/reasons.h"
#include "check/rules/buffers.h"
#include "check/watched.h"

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

static bool has_remote_memory(enum ibv_wr_opcode opcode)
{
	return opcode_writes(opcode) || opcode_fetches(opcode) || opcode == IBV_WR_ATOMIC_WRITE;
}

static bool makes_access(struct send_info send, const struct memory_event *access)
{
	if (opcode_fetches(send.opcode) != (access->access == IBV_ACCESS_LOCAL_WRITE))
		return false;
	for (const struct ibv_sge *sge = send.sges; sge < send.sges + send.sge_count; sge++) {
		if (sge->lkey == access->key && access->iova - sge->addr < sge->length)
			return true;
	}
	return false;
}

/* Says which of the QP's own requests makes @access, and returns where that was posted. */
static uint16_t describe_use(struct report *report, const struct qp_info *qp,
			     const struct memory_event *access)
{
	for (uint32_t index = qp->sq.done; index != qp->sq.posted; index++) {
		if (makes_access(inspect_send(qp, index), access)) {
			snprintf(report->call, sizeof(report->call), "ibv_post_send");
			buffers_describe(report, qp, index);
			return buffers_origin(qp, index);
		}
	}
	snprintf(report->call, sizeof(report->call), "%s",
		 qp->receives == qp->object ? "ibv_post_recv" : "ibv_post_srq_recv");
	snprintf(report->request, sizeof(report->request), "receive of %u bytes on qp 0x%x",
		 qp->receive_length, access->qpn);
	stack_describe(report, "posted", qp->receive_stack);
	return qp->receive_stack;
}

void stale_region_accessed(const struct memory_event *access)
{
	const struct release_info release =
		inspect_release(access->region, access->address, access->length);
	struct object *object = release.call && watched_engine ?
					inspect_find_qp(watched_engine, access->qpn) :
					NULL;
	const struct qp_info info = object ? inspect_qp(object) : (struct qp_info){ 0 };
	const struct qp_info *qp = object ? &info : NULL;
	bool is_remote = access->access & ~IBV_ACCESS_LOCAL_WRITE;
	struct report report;
	uint16_t site;

	if (!release.call)
		return;
	finding_begin(&report, RULE_MR_UNMAPPED, "",
		      "qp 0x%x: %s 0x%x still has the pages that %s() took from 0x%" PRIx64
		      ", and the request %s those, not what is there now",
		      access->qpn, is_remote ? "rkey" : "lkey", access->key, release.call,
		      release.address,
		      access->access & ~IBV_ACCESS_REMOTE_READ ? "writes to" : "reads");
	report.qpn = access->qpn;
	site = qp && !is_remote ? describe_use(&report, qp, access) : release.stack;
	stack_describe(&report, "given up", release.stack);
	stack_describe(&report, "registered", access->region->history.created);
	if (qp && is_remote) {
		snprintf(report.request, sizeof(report.request), "one from the peer's qp 0x%x",
			 qp->attr->dest_qp_num);
		reasons_publish(qp->engine, &report, fold(access->key, access->iova));
		reasons_mark_reported(qp);
	}
	finding_submit(&report, site);
}

/* Only the requester knows where such a request was posted. */
void stale_packet_received(const struct qp_info *qp)
{
	struct reason reason;
	struct report report;

	if (likely(!reasons_fetch_new(qp, RULE_MR_UNMAPPED, &reason)))
		return;
	for (uint32_t index = qp->sq.started; index-- != qp->sq.freed;) {
		const struct send_info send = inspect_send(qp, index);

		if (!has_remote_memory(send.opcode) ||
		    reason.value - fold(send.rkey, send.remote_address) >= send.length)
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
