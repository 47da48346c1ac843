/* Turns send requests into entries of the send queue. */
#include <endian.h>

#include "base/log.h"
#include "base/memory_tool.h"
#include "device/memory/mw.h"
#include "device/objects/ah.h"
#include "device/objects/profile_limits.h"
#include "device/progress/wakeup.h"
#include "device/queues/cq.h"
#include "device/queues/post.h"
#include "device/queues/status_export.h"
#include "wire/tally.h"

#define KNOWN_FLAGS (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED)

/* What a driver knows how to post, whatever the QP's type. */
#define COMMON_OPCODES ((1U << (IBV_WR_SEND_WITH_INV + 1)) - 1)

static int oversized(const struct qp *qp)
{
	return -(int)qp->device->profile->oversized_send;
}

__attribute__((cold, noinline)) static int refuse_opcode(const struct qp *qp,
							 enum ibv_wr_opcode opcode)
{
	uint32_t bit = (unsigned int)opcode < 32 ? 1U << opcode : 0;

	return log_refusal(-EINVAL, RULE_WR_OPCODE, "qp 0x%x: this QP type has no opcode %d%s",
			   qp->numbered.number, opcode,
			   limit_blame_opcodes(qp->device->profile, bit).bytes);
}

static bool has_opcode(const struct qp *qp, enum ibv_wr_opcode opcode)
{
	return (unsigned int)opcode < 32 && qp->opcodes >> opcode & 1;
}

int wqe_start(const struct qp *qp, struct send_wqe *wqe, enum ibv_wr_opcode opcode, uint64_t wr_id,
	      unsigned int flags)
{
	if (unlikely(!has_opcode(qp, opcode)))
		return refuse_opcode(qp, opcode);
	if (unlikely(flags & IBV_SEND_IP_CSUM))
		return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED,
				   "the device has no checksum offload");
	*wqe = (struct send_wqe){
		.wr_id = wr_id,
		.opcode = (uint8_t)opcode,
		.flags = (flags & KNOWN_FLAGS) | (qp->signals_all ? IBV_SEND_SIGNALED : 0),
	};
	return 0;
}

static int check_sge_count(const struct qp *qp, size_t count)
{
	if (unlikely(count > qp->cap.max_send_sge))
		return log_refusal(
			oversized(qp), RULE_WR_SGE_COUNT,
			"qp 0x%x: num_sge is %d, but the QP was created with max_send_sge %u",
			qp->numbered.number, (int)count, qp->cap.max_send_sge);
	return 0;
}

int wqe_set_sges(const struct qp *qp, struct send_wqe *wqe, const struct ibv_sge *sges,
		 size_t count)
{
	int error = check_sge_count(qp, count);

	if (error)
		return error;
	wqe->sge_count = (uint8_t)count;
	wqe->length = sges_copy(wqe->sges, sges, (uint32_t)count);
	return 0;
}

int wqe_append_inline(const struct qp *qp, struct send_wqe *wqe, const void *data, size_t length)
{
	uint32_t limit = wqe->opcode == IBV_WR_ATOMIC_WRITE ? ATOMIC_SIZE : qp->cap.max_inline_data;

	if (unlikely(opcode_fetches(wqe->opcode)))
		return log_refusal(-EINVAL, RULE_WR_INLINE,
				   "qp 0x%x: a READ or an atomic cannot be inline",
				   qp->numbered.number);
	if (unlikely(!range_within(wqe->length, length, 0, limit)))
		return log_refusal(oversized(qp), RULE_WR_INLINE,
				   "qp 0x%x: %zu inline bytes exceed max_inline_data, %u",
				   qp->numbered.number, wqe->length + length, limit);
	if (unlikely(memory_tool_is_present()))
		memory_tool_copy((uint8_t *)wqe->sges + wqe->length, data, length);
	else if (length)
		memcpy((uint8_t *)wqe->sges + wqe->length, data, length);
	wqe->length += (uint32_t)length;
	wqe->flags |= IBV_SEND_INLINE;
	return 0;
}

/* A driver copies the address, whose port and GID index then mean the QP's device. */
__attribute__((cold, noinline)) static void note_foreign_ah(const struct qp *qp,
							    const struct ah *ah)
{
	const struct ibv_device *own = qp->ibv.qp_base.context->device;
	const struct ibv_device *other = ah->object.context->verbs.context.device;

	if (other != own)
		log_mistake(RULE_BAD_ARGUMENT, "ibv_post_send",
			    "the address handle is of device %s, but qp 0x%x is on %s", other->name,
			    qp->numbered.number, own->name);
}

int wqe_set_destination(const struct qp *qp, struct send_wqe *wqe, struct ibv_ah *ah, uint32_t qpn,
			uint32_t qkey)
{
	if (unlikely(!ah))
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "qp 0x%x: a datagram needs an address handle",
				   qp->numbered.number);
	if (unlikely(to_ah(ah)->object.context != qp->object.context))
		note_foreign_ah(qp, to_ah(ah));
	wqe->datagram.address = to_ah(ah)->attr;
	wqe->ah = to_ah(ah)->object.handle;
	wqe->datagram.qpn = qpn;
	wqe->datagram.qkey = qkey;
	return 0;
}

int wqe_set_binding(const struct qp *qp, struct send_wqe *wqe, struct ibv_mw *mw,
		    enum ibv_mw_type type, uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	int error = mw_describe_binding(&wqe->bind, mw, type, rkey, info);

	if (!error && type == IBV_MW_TYPE_2 && qp->device->profile->bind_updates_rkey)
		mw->rkey = wqe->bind.rkey;
	return error;
}

/* Steps *@list to its end if the driver takes such requests. They never execute. */
__attribute__((cold, noinline)) static int post_early(const struct qp *qp,
						      struct ibv_send_wr **list)
{
	int error = -(int)qp->device->profile->early_send;

	if (error)
		return log_refusal(error, RULE_QP_NOT_READY,
				   "qp 0x%x cannot send before it is in RTS", qp->numbered.number);
	log_mistake(RULE_QP_NOT_READY, "ibv_post_send",
		    "qp 0x%x cannot send before it is in RTS, so the request is lost",
		    qp->numbered.number);
	*list = NULL;
	return 0;
}

int post_check_state(const struct qp *qp)
{
	if (unlikely(transport_state(&qp->transport) < IBV_QPS_RTS))
		return log_refusal(-EINVAL, RULE_QP_NOT_READY,
				   "qp 0x%x cannot send before it is in RTS", qp->numbered.number);
	return 0;
}

static bool will_free_a_slot(const struct qp *qp)
{
	const struct send_queue *sq = &qp->transport.sq;

	for (uint32_t i = sq->posted; i != sq->freed; i--) {
		if (send_queue_at(sq, i - 1)->flags & IBV_SEND_SIGNALED)
			return true;
	}
	return qp->reported != sq->freed;
}

__attribute__((cold, noinline)) int post_refuse_full(const struct qp *qp)
{
	const struct send_queue *sq = &qp->transport.sq;

	status_mark_qp(qp, MARK_REFUSED);
	if (sq->depth && !send_queue_room(sq) && !will_free_a_slot(qp))
		return log_refusal(
			-ENOMEM, RULE_SQ_UNSIGNALED,
			"qp 0x%x: all %u requests in the send queue are unsignaled, so it stays full",
			qp->numbered.number, sq->depth);

	return log_refusal(-ENOMEM, RULE_SQ_FULL,
			   "qp 0x%x: the send queue of depth %u is full; %u of its requests have "
			   "finished, but are freed only when they or later ones are polled",
			   qp->numbered.number, sq->depth, sq->done - sq->freed);
}

/* Hardware finds a wrong length when it executes the request, so this gives a completion. */
static inline void check_length(const struct qp *qp, struct send_wqe *wqe)
{
	const struct transport *transport = &qp->transport;
	uint32_t limit =
		transport->service == SERVICE_UD ? 1U << transport->mtu_shift : MAX_MESSAGE_SIZE;
	bool is_atomic = wqe->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
			 wqe->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
			 wqe->opcode == IBV_WR_ATOMIC_WRITE;

	if (unlikely(is_atomic ? wqe->length != ATOMIC_SIZE : wqe->length > limit) &&
	    !wqe->status) {
		log_fault(RULE_WR_LENGTH, qp->numbered.number,
			  "the request has %u bytes, not %s %u", wqe->length,
			  is_atomic ? "exactly" : "at most", is_atomic ? ATOMIC_SIZE : limit);
		wqe->status = IBV_WC_LOC_LEN_ERR;
	}
}

void post_publish(struct qp *qp, struct send_wqe *wqe)
{
	/* No limit is below the smallest MTU, and only what follows a READ has an exact length. */
	if (wqe->length > SMALLEST_MTU || unlikely(wqe->opcode > IBV_WR_RDMA_READ))
		check_length(qp, wqe);
	if (unlikely(qp->has_quirks))
		limit_check_request(qp, wqe);
	transport_post(&qp->transport, wqe);
	OBSERVE(wr_posted, &qp->object, SEND_QUEUE);
}

void post_ring(struct qp *qp)
{
	qp->stats->posted = (uint16_t)qp->transport.sq.posted;
	progress_send(&qp->schedule);
	/* The ring may only look full: slots are taken back in a pass. */
	if (unlikely(schedule_is_queued(&qp->schedule)))
		progress_run(qp->engine);
	else if (unlikely(wakeup_tick_is_due(qp->engine)))
		wakeup_poll(qp->engine);
}

static int take_data(const struct qp *qp, struct send_wqe *wqe, const struct ibv_send_wr *wr)
{
	int error;

	if (!(wr->send_flags & IBV_SEND_INLINE))
		return wqe_set_sges(qp, wqe, wr->sg_list, (size_t)wr->num_sge);
	error = check_sge_count(qp, (size_t)wr->num_sge);
	for (int i = 0; i < wr->num_sge && !error; i++)
		error = wqe_append_inline(qp, wqe, u64_to_ptr(wr->sg_list[i].addr),
					  wr->sg_list[i].length);
	return error;
}

static bool is_for_another_type(const struct qp *qp, enum ibv_wr_opcode opcode)
{
	return (unsigned int)opcode < 32 && qp->opcodes &&
	       (COMMON_OPCODES & ~limit_missing_opcodes(qp->device->profile)) >> opcode & 1;
}

/* No driver holds an opcode against the QP's type. The adapter does, when it gets that far. */
__attribute__((cold, noinline)) static int
build_misplaced(const struct qp *qp, struct send_wqe *wqe, const struct ibv_send_wr *wr)
{
	if (!is_for_another_type(qp, wr->opcode))
		return refuse_opcode(qp, wr->opcode);
	log_fault(RULE_WR_OPCODE, qp->numbered.number, "this QP type has no opcode %d", wr->opcode);
	*wqe = (struct send_wqe){
		.wr_id = wr->wr_id,
		.opcode = (uint8_t)wr->opcode,
		.flags = IBV_SEND_SIGNALED,
		.status = IBV_WC_LOC_QP_OP_ERR,
	};
	return 0;
}

/* A request's unions hold whatever the program left there, so only its opcode's fields are read. */
static int build(const struct qp *qp, struct send_wqe *wqe, const struct ibv_send_wr *wr,
		 enum ibv_mw_type window_type)
{
	int error;

	if (unlikely(!has_opcode(qp, wr->opcode)))
		return build_misplaced(qp, wqe, wr);
	error = wqe_start(qp, wqe, wr->opcode, wr->wr_id, wr->send_flags);
	if (unlikely(error))
		return error;
	if (wr->opcode == IBV_WR_SEND && qp->transport.service == SERVICE_RC)
		return take_data(qp, wqe, wr);
	if (wr->opcode == IBV_WR_SEND_WITH_IMM || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		wqe->immediate = be32toh(wr->imm_data);
	switch (wr->opcode) {
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
	case IBV_WR_RDMA_READ:
	case IBV_WR_ATOMIC_WRITE:
		wqe->remote.va = wr->wr.rdma.remote_addr;
		wqe->remote.rkey = wr->wr.rdma.rkey;
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		wqe->remote.va = wr->wr.atomic.remote_addr;
		wqe->remote.rkey = wr->wr.atomic.rkey;
		wqe->remote.swap_or_add = wr->wr.atomic.compare_add;
		if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
			wqe->remote.swap_or_add = wr->wr.atomic.swap;
			wqe->remote.compare = wr->wr.atomic.compare_add;
		}
		break;
	case IBV_WR_SEND_WITH_INV:
		wqe->immediate = wr->invalidate_rkey;
		break;
	case IBV_WR_LOCAL_INV:
		wqe->immediate = wr->invalidate_rkey;
		return 0;
	case IBV_WR_BIND_MW:
		return wqe_set_binding(qp, wqe, wr->bind_mw.mw, window_type, wr->bind_mw.rkey,
				       &wr->bind_mw.bind_info);
	default:
		break;
	}
	if (qp->transport.service == SERVICE_UD)
		error = wqe_set_destination(qp, wqe, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
					    wr->wr.ud.remote_qkey);
	else if (qp->transport.service == SERVICE_XRC)
		wqe->srqn = wr->qp_type.xrc.remote_srqn;
	return error ? error : take_data(qp, wqe, wr);
}

/* Steps *@list past the requests that it posts. */
static inline int post_list(struct qp *qp, struct ibv_send_wr **list, enum ibv_mw_type window_type)
{
	struct send_queue *sq = &qp->transport.sq;
	int error = engine_enter_lane(qp->engine, &qp->lane);

	if (unlikely(error))
		return error;
	rings_expect(qp_rings(qp), &qp->schedule.flow);
	if (unlikely(transport_state(&qp->transport) < IBV_QPS_RTS) && *list)
		error = post_early(qp, list);
	while (*list && !error) {
		struct send_wqe *wqe = send_queue_at(sq, sq->posted);

		error = likely(send_queue_room(sq)) ? build(qp, wqe, *list, window_type) :
						      post_refuse_full(qp);
		if (likely(!error)) {
			post_publish(qp, wqe);
			*list = (*list)->next;
		}
	}
	post_ring(qp);
	engine_leave(qp->engine);
	return error;
}

__attribute__((flatten)) static int post(struct qp *qp, struct ibv_send_wr *wr,
					 struct ibv_send_wr **bad_wr, enum ibv_mw_type window_type)
{
	bool has_batches = qp->is_extended && !qp->engine->is_inherited;
	int error;

	OBSERVE(call_enter);
	if (has_batches)
		lock_acquire(&qp->batch.lock);
	error = post_list(qp, &wr, window_type);
	if (has_batches)
		lock_release(&qp->batch.lock);
	OBSERVE(call_return, NULL, 0);
	if (likely(!error))
		return 0;
	OBSERVE(object, OBJECT_CONCERNED, &qp->object);
	if (bad_wr)
		*bad_wr = wr;
	return error;
}

int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	return post(to_qp(qp), wr, bad_wr, IBV_MW_TYPE_2);
}

int post_bind(struct ibv_qp *qp, struct ibv_mw *mw, const struct ibv_mw_bind *bind)
{
	struct ibv_send_wr wr = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.bind_mw = { mw, ibv_inc_rkey(mw->rkey), bind->bind_info },
	};
	int error = post(to_qp(qp), &wr, NULL, IBV_MW_TYPE_1);

	if (!error)
		mw->rkey = wr.bind_mw.rkey;
	return error;
}
