/*
 * A batch is built in the free slots of the send queue, which the engine does not look at, and so
 * without the engine's lock. Its first error spoils it, and ibv_wr_complete() reports that.
 */
#include "device/queues/post_send_ex.h"

#include <endian.h>
#include <inttypes.h>

#include "base/log.h"
#include "device/objects/profile_limits.h"
#include "device/queues/post.h"

uint32_t qp_builder_opcodes(uint64_t send_ops)
{
	/* But for this one, an operation's flag is the bit of its opcode. */
	return ((uint32_t)send_ops & ~(uint32_t)IBV_QP_EX_WITH_ATOMIC_WRITE) |
	       (send_ops & IBV_QP_EX_WITH_ATOMIC_WRITE ? 1U << IBV_WR_ATOMIC_WRITE : 0);
}

int qp_builder_check(const struct profile *profile, uint64_t send_ops, uint32_t opcodes)
{
	bool unknown = send_ops > UINT32_MAX || send_ops & 1U << IBV_WR_ATOMIC_WRITE;
	uint32_t lacking =
		qp_builder_opcodes(send_ops) & ~(opcodes & ~limit_missing_opcodes(profile));

	if (lacking || unknown)
		return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED,
				   "this QP type lacks some of the send_ops_flags 0x%" PRIx64 "%s",
				   send_ops, limit_blame_opcodes(profile, lacking & opcodes).bytes);
	return 0;
}

static struct qp *qp_of(struct ibv_qp_ex *ex)
{
	return to_qp(&ex->qp_base);
}

/* Looks at the send queue again, since completions may have been polled meanwhile. */
static int find_room(struct qp *qp)
{
	struct batch *batch = &qp->batch;
	int error = engine_enter_lane(qp->engine, &qp->lane);

	if (error)
		return error;
	batch->first = qp->transport.sq.posted;
	batch->room = send_queue_room(&qp->transport.sq);
	error = batch->room > batch->count ? 0 : post_refuse_full(qp);
	engine_leave(qp->engine);
	return error;
}

/* The request that is being built, or NULL if the batch is spoilt. */
static struct send_wqe *current(struct qp *qp)
{
	struct batch *batch = &qp->batch;

	if (!batch->count && !batch->error)
		batch->error = log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
					   "an ibv_wr_set_*() call came before any operation");
	return batch->error ? NULL :
			      send_queue_at(&qp->transport.sq, batch->first + batch->count - 1);
}

static struct send_wqe *add(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode)
{
	struct qp *qp = qp_of(ex);
	struct batch *batch = &qp->batch;

	if (!batch->error && batch->count == batch->room)
		batch->error = find_room(qp);
	if (batch->error)
		return NULL;
	batch->count++;
	batch->error = wqe_start(qp, current(qp), opcode, ex->wr_id, ex->wr_flags);
	return current(qp);
}

static void start(struct ibv_qp_ex *ex)
{
	struct qp *qp = qp_of(ex);

	if (!qp->engine->is_inherited)
		lock_acquire(&qp->batch.lock);
	qp->batch.count = qp->batch.room = 0;
	qp->batch.error = 0;
}

static void abort_batch(struct ibv_qp_ex *ex)
{
	lock_release(&qp_of(ex)->batch.lock);
}

static int publish(struct qp *qp)
{
	int error = engine_enter_lane(qp->engine, &qp->lane);

	if (error)
		return error;
	error = post_check_state(qp);
	if (!error) {
		for (uint32_t i = 0; i < qp->batch.count; i++)
			post_publish(qp, send_queue_at(&qp->transport.sq, qp->transport.sq.posted));
		post_ring(qp);
	}
	engine_leave(qp->engine);
	return error;
}

/* The program calls this directly, so it returns a positive errno. */
static int complete(struct ibv_qp_ex *ex)
{
	struct qp *qp = qp_of(ex);
	int error = qp->batch.error;

	if (!error && qp->batch.count) {
		OBSERVE(call_enter);
		error = publish(qp);
	}
	abort_batch(ex);
	OBSERVE(call_return, NULL, 0);
	if (unlikely(error) && observer) {
		observer->object(OBJECT_CONCERNED, &qp->object);
		observer->call_return("ibv_wr_complete", error);
	}
	return -error;
}

static void add_with_word(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t word)
{
	struct send_wqe *wqe = add(ex, opcode);

	if (wqe)
		wqe->immediate = word;
}

static struct send_wqe *add_remote(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey,
				   uint64_t va)
{
	struct send_wqe *wqe = add(ex, opcode);

	if (wqe) {
		wqe->remote.rkey = rkey;
		wqe->remote.va = va;
	}
	return wqe;
}

static void add_send(struct ibv_qp_ex *ex)
{
	add(ex, IBV_WR_SEND);
}

static void add_send_imm(struct ibv_qp_ex *ex, __be32 immediate)
{
	add_with_word(ex, IBV_WR_SEND_WITH_IMM, be32toh(immediate));
}

static void add_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	add_with_word(ex, IBV_WR_SEND_WITH_INV, rkey);
}

static void add_local_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	add_with_word(ex, IBV_WR_LOCAL_INV, rkey);
}

static void add_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t va)
{
	add_remote(ex, IBV_WR_RDMA_READ, rkey, va);
}

static void add_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t va)
{
	add_remote(ex, IBV_WR_RDMA_WRITE, rkey, va);
}

static void add_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t va, __be32 immediate)
{
	struct send_wqe *wqe = add_remote(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, va);

	if (wqe)
		wqe->immediate = be32toh(immediate);
}

static void add_compare_swap(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t va, uint64_t compare,
			     uint64_t swap)
{
	struct send_wqe *wqe = add_remote(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, va);

	if (wqe) {
		wqe->remote.compare = compare;
		wqe->remote.swap_or_add = swap;
	}
}

static void add_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t va, uint64_t addend)
{
	struct send_wqe *wqe = add_remote(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, va);

	if (wqe)
		wqe->remote.swap_or_add = addend;
}

static void add_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t va, const void *value)
{
	struct send_wqe *wqe = add_remote(ex, IBV_WR_ATOMIC_WRITE, rkey, va);

	if (wqe)
		qp_of(ex)->batch.error = wqe_append_inline(qp_of(ex), wqe, value, ATOMIC_SIZE);
}

static void add_bind(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
		     const struct ibv_mw_bind_info *info)
{
	struct send_wqe *wqe = add(ex, IBV_WR_BIND_MW);

	if (wqe)
		qp_of(ex)->batch.error =
			wqe_set_binding(qp_of(ex), wqe, mw, IBV_MW_TYPE_2, rkey, info);
}

static void add_tso(struct ibv_qp_ex *ex, void *header, uint16_t header_size, uint16_t mss)
{
	qp_of(ex)->batch.error = log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED,
					     "the device has no segmentation offload");
}

static void set_destination(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct qp *qp = qp_of(ex);
	struct send_wqe *wqe = current(qp);

	if (wqe && qp->transport.service == SERVICE_UD)
		qp->batch.error = wqe_set_destination(qp, wqe, ah, qpn, qkey);
}

static void set_srqn(struct ibv_qp_ex *ex, uint32_t srqn)
{
	struct send_wqe *wqe = current(qp_of(ex));

	if (wqe)
		wqe->srqn = srqn;
}

/* The request that is to get data, or NULL. An atomic write has had its own. */
static struct send_wqe *current_without_data(struct qp *qp)
{
	struct send_wqe *wqe = current(qp);

	if (!wqe || wqe->opcode == IBV_WR_ATOMIC_WRITE)
		return NULL;
	wqe->flags &= ~IBV_SEND_INLINE;
	wqe->length = 0;
	return wqe;
}

static void set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sges)
{
	struct qp *qp = qp_of(ex);
	struct send_wqe *wqe = current_without_data(qp);

	if (wqe)
		qp->batch.error = wqe_set_sges(qp, wqe, sges, count);
}

static void set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	set_sge_list(ex, 1, &(struct ibv_sge){ address, length, lkey });
}

static void set_inline_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *parts)
{
	struct qp *qp = qp_of(ex);
	struct send_wqe *wqe = current_without_data(qp);

	for (size_t i = 0; wqe && i < count && !qp->batch.error; i++)
		qp->batch.error = wqe_append_inline(qp, wqe, parts[i].addr, parts[i].length);
}

static void set_inline(struct ibv_qp_ex *ex, void *data, size_t length)
{
	set_inline_list(ex, 1, &(struct ibv_data_buf){ data, length });
}

void qp_builder_install(struct qp *qp)
{
	struct ibv_qp_ex *ex = &qp->ibv;

	qp->is_extended = true;
	ex->wr_start = start;
	ex->wr_complete = complete;
	ex->wr_abort = abort_batch;
	ex->wr_send = add_send;
	ex->wr_send_imm = add_send_imm;
	ex->wr_send_inv = add_send_inv;
	ex->wr_send_tso = add_tso;
	ex->wr_local_inv = add_local_inv;
	ex->wr_bind_mw = add_bind;
	ex->wr_rdma_read = add_read;
	ex->wr_rdma_write = add_write;
	ex->wr_rdma_write_imm = add_write_imm;
	ex->wr_atomic_cmp_swp = add_compare_swap;
	ex->wr_atomic_fetch_add = add_fetch_add;
	ex->wr_atomic_write = add_atomic_write;
	ex->wr_set_ud_addr = set_destination;
	ex->wr_set_xrc_srqn = set_srqn;
	ex->wr_set_sge = set_sge;
	ex->wr_set_sge_list = set_sge_list;
	ex->wr_set_inline_data = set_inline;
	ex->wr_set_inline_data_list = set_inline_list;
}
