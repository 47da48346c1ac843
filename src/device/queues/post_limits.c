/* Requests that a particular card takes, and then fails. */
#include "base/log.h"
#include "device/objects/profile_limits.h"
#include "device/queues/post.h"

/* An iWARP READ is answered by a kind of WRITE to its one SGE. */
static bool lacks_sink(const struct qp *qp, const struct send_wqe *wqe)
{
	const struct memory_key *key;

	if (qp->device->profile->transport != IBV_TRANSPORT_IWARP ||
	    wqe->opcode != IBV_WR_RDMA_READ || !wqe->length)
		return false;
	key = keys_find(&qp->engine->keys, wqe->sges[0].lkey);
	return key && key->key == wqe->sges[0].lkey && !(key->access & IBV_ACCESS_REMOTE_WRITE);
}

void limit_check_request(const struct qp *qp, struct send_wqe *wqe)
{
	const struct profile *profile = qp->device->profile;
	uint32_t qpn = qp->numbered.number;

	limit_translate_lkeys(qp->device, wqe->sges, wqe->sge_count);
	if (wqe->status)
		return;
	if (wqe->length > profile->max_msg_sz) {
		log_fault(RULE_WR_LENGTH, qpn, "the request has %u bytes, which is too many%s",
			  wqe->length, profile_blame(profile, KEY_max_msg_sz).bytes);
		wqe->status = IBV_WC_LOC_LEN_ERR;
	} else if (wqe->opcode == IBV_WR_RDMA_READ && wqe->sge_count > profile->max_sge_rd) {
		log_fault(RULE_WR_SGE_COUNT, qpn, "an RDMA READ has %u SGEs, which is too many%s",
			  wqe->sge_count, profile_blame(profile, KEY_max_sge_rd).bytes);
		wqe->status = IBV_WC_LOC_QP_OP_ERR;
	} else if (wqe->opcode == IBV_WR_RDMA_WRITE && !wqe->length && profile->empty_write_fails) {
		log_fault(RULE_EMPTY_WRITE, qpn, "an RDMA WRITE of no bytes fails%s",
			  profile_blame(profile, KEY_empty_write_fails).bytes);
		wqe->status = IBV_WC_LOC_QP_OP_ERR;
	} else if (profile->empty_sge_fails && sges_have_empty(wqe->sges, wqe->sge_count)) {
		log_fault(RULE_EMPTY_SGE, qpn, "an SGE of length 0 stands for 2 GiB%s",
			  profile_blame(profile, KEY_empty_sge_fails).bytes);
		wqe->status = IBV_WC_LOC_LEN_ERR;
	} else if (lacks_sink(qp, wqe)) {
		log_fault(RULE_MR_ACCESS, qpn,
			  "the local buffer of an RDMA READ lacks IBV_ACCESS_REMOTE_WRITE%s",
			  profile_blame(profile, KEY_transport).bytes);
		wqe->status = IBV_WC_LOC_PROT_ERR;
	}
}
