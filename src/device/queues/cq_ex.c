#include "device/queues/cq_ex.h"

#include "base/clock.h"
#include "base/log.h"

/* The program calls all of these directly, so they return a positive errno. */

static struct cq *cq_of(struct ibv_cq_ex *ex)
{
	return container_of(ex, struct cq, ex);
}

static int next_poll(struct ibv_cq_ex *ex)
{
	struct cq *cq = cq_of(ex);
	int polled = cq_poll_current(cq);

	if (polled <= 0)
		return polled ? -polled : ENOENT;
	ex->wr_id = cq->current.wc.wr_id;
	ex->status = cq->current.wc.status;
	return 0;
}

static void end_poll(struct ibv_cq_ex *ex)
{
	lock_release(&cq_of(ex)->reader);
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	int error;

	if (attr && attr->comp_mask)
		error = log_refusal(-EINVAL, RULE_BAD_ARGUMENT, "comp_mask must be 0");
	else
		error = unlikely(lock_is_held(&cq_of(ex)->reader)) ?
				cq_check_batch(&cq_of(ex)->ibv) :
				0;
	if (error) {
		OBSERVE(call_return, "ibv_start_poll", error);
		return -error;
	}
	lock_acquire(&cq_of(ex)->reader);
	error = next_poll(ex);
	if (error)
		end_poll(ex);
	return error;
}

#define READER(type, name, field)                     \
	static type read_##name(struct ibv_cq_ex *ex) \
	{                                             \
		return cq_of(ex)->current.field;      \
	}

READER(enum ibv_wc_opcode, opcode, wc.opcode)
READER(uint32_t, vendor_err, wc.vendor_err)
READER(uint32_t, byte_len, wc.byte_len)
READER(__be32, imm_data, wc.imm_data)
READER(uint32_t, qp_num, wc.qp_num)
READER(uint32_t, src_qp, wc.src_qp)
READER(unsigned int, wc_flags, wc.wc_flags)
READER(uint32_t, slid, wc.slid)
READER(uint8_t, sl, wc.sl)
READER(uint8_t, dlid_path_bits, wc.dlid_path_bits)
READER(uint64_t, completion_ts, time_ns)

static uint64_t read_wallclock_ns(struct ibv_cq_ex *ex)
{
	uint64_t now_ns = clock_read_ns(CLOCK_REALTIME);

	return now_ns - (clock_now_ns() - read_completion_ts(ex));
}

static void check_status(struct ibv_cq_ex *ex, const char *function)
{
	if (ex->status) {
		log_breach((struct breach){ .rule = RULE_WC_UNDEFINED_FIELD },
			   "the completion has failed, so this field means nothing");
		observer->call_return(function, 0);
	}
}

static enum ibv_wc_opcode check_opcode(struct ibv_cq_ex *ex)
{
	check_status(ex, "ibv_wc_read_opcode");
	return read_opcode(ex);
}

static uint32_t check_byte_len(struct ibv_cq_ex *ex)
{
	check_status(ex, "ibv_wc_read_byte_len");
	return read_byte_len(ex);
}

void cq_reader_install(struct cq *cq)
{
	cq->ex.start_poll = start_poll;
	cq->ex.next_poll = next_poll;
	cq->ex.end_poll = end_poll;
	cq->ex.read_opcode = observer ? check_opcode : read_opcode;
	cq->ex.read_vendor_err = read_vendor_err;
	cq->ex.read_byte_len = observer ? check_byte_len : read_byte_len;
	cq->ex.read_imm_data = read_imm_data;
	cq->ex.read_qp_num = read_qp_num;
	cq->ex.read_src_qp = read_src_qp;
	cq->ex.read_wc_flags = read_wc_flags;
	cq->ex.read_slid = read_slid;
	cq->ex.read_sl = read_sl;
	cq->ex.read_dlid_path_bits = read_dlid_path_bits;
	cq->ex.read_completion_ts = read_completion_ts;
	cq->ex.read_completion_wallclock_ns = read_wallclock_ns;
}
