#include "check/races/requests.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/shm.h"
#include "check/caller.h"
#include "check/races/ipc.h"
#include "check/rules/buffers.h"
#include "wire/packet.h"

static pid_t own_pid;

static size_t tracked_size(uint32_t slots)
{
	return sizeof(struct tracked_qp) + slots * sizeof(struct tracked_request);
}

struct tracked_qp *requests_track(const struct qp_info *qp)
{
	struct tracked_qp *tracked = qp->object->history.races;

	if (likely(tracked))
		return tracked;
	tracked = pages_alloc(tracked_size(qp->sq.slots));
	if (!tracked)
		return NULL;
	*tracked = (struct tracked_qp){ .object = qp->object,
					.slots = qp->sq.slots,
					.finished = qp->sq.posted,
					.verified = qp->sq.posted,
					.arrived_psn = UINT32_MAX };
	list_init(&tracked->unverified);
	return qp->object->history.races = tracked;
}

void requests_untrack(struct tracked_qp *tracked)
{
	tracked->object->history.races = NULL;
	pages_free(tracked, tracked_size(tracked->slots));
}

static uint32_t place_in_log(uint32_t qpn, uint32_t psn)
{
	return (uint32_t)((qpn * UINT64_C(1021) + psn) % RACE_REQUESTS);
}

static struct race_entry *own_entry(const struct qp_info *qp, uint32_t psn)
{
	return &inspect_own_view(qp->engine)->races.entries[place_in_log(qp->number, psn)];
}

static void publish(const struct tracked_request *request, const struct qp_info *qp,
		    const struct send_info *send)
{
	struct race_entry *entry = own_entry(qp, request->psn);
	uint32_t sequence = atomic_load_explicit(&entry->sequence, memory_order_relaxed);

	stack_export(&inspect_own_view(qp->engine)->races.stacks, caller_stack());
	atomic_store_explicit(&entry->sequence, sequence + 1, memory_order_relaxed);
	/* This and the last store pair with the two loads of the sequence in requests_fetch(). */
	atomic_thread_fence(memory_order_release);
	atomic_store_explicit(&entry->finished_ns, 0, memory_order_relaxed);
	entry->request = (struct race_request){
		.qpn = qp->number,
		.psn = request->psn,
		.pid = own_pid,
		.thread = request->thread,
		.remote_address = send->remote_address,
		.length = send->length,
		.stack = caller_stack(),
		.opcode = (uint8_t)send->opcode,
		.posted_ns = request->posted_ns,
		.clock = ipc_read_clock(request->posted_ns),
	};
	atomic_store_explicit(&entry->sequence, sequence + 2, memory_order_release);
}

struct tracked_request *requests_add(struct tracked_qp *tracked, const struct qp_info *qp,
				     const struct send_info *send)
{
	uint32_t index = qp->sq.posted - 1;
	struct tracked_request *request = request_at(tracked, index);
	bool has_packets = send->opcode != IBV_WR_BIND_MW && send->opcode != IBV_WR_LOCAL_INV;

	/* The requester gives a request its PSN only when it comes to it. */
	if (qp->sq.next == index)
		tracked->next_psn = qp->fresh_psn;
	*request = (struct tracked_request){ .qp = tracked,
					     .index = index,
					     .psn = UINT32_MAX,
					     .thread = lock_tag(),
					     .posted_ns = clock_now_ns() };
	list_init(&request->fetching);
	if (qp->type == IBV_QPT_RC && has_packets && !qp->is_outside) {
		request->psn = tracked->next_psn;
		tracked->next_psn =
			psn_add(request->psn, psn_count(send->length, 7 + qp->attr->path_mtu));
		publish(request, qp, send);
	}
	return request;
}

void requests_finish(const struct tracked_request *request, const struct qp_info *qp,
		     uint64_t now_ns)
{
	struct race_entry *entry = own_entry(qp, request->psn);

	if (entry->request.qpn == qp->number && entry->request.psn == request->psn &&
	    !entry->finished_ns)
		atomic_store_explicit(&entry->finished_ns, now_ns, memory_order_release);
}

struct access request_access(const struct tracked_request *request, const struct qp_info *qp,
			     const struct send_info *send)
{
	return (struct access){
		.address = opcode_is_send(send->opcode) ? 0 : send->remote_address,
		.length = send->length,
		.qpn = qp->number,
		.pid = own_pid,
		.thread = request->thread,
		.stack = buffers_origin(qp, request->index),
		.opcode = (uint8_t)send->opcode,
	};
}

bool requests_fetch(const struct process_view *view, uint32_t qpn, uint32_t psn,
		    struct race_request *request, uint64_t *finished_ns)
{
	const struct race_entry *entry = &view->races.entries[place_in_log(qpn, psn)];
	uint32_t sequence = atomic_load_explicit(&entry->sequence, memory_order_acquire);

	*request = entry->request;
	*finished_ns = entry->finished_ns;
	atomic_thread_fence(memory_order_acquire);
	return sequence % 2 == 0 && sequence == entry->sequence && request->qpn == qpn &&
	       request->psn == psn;
}

void requests_start(void)
{
	own_pid = getpid();
}
