#include "device/objects/profile_limits.h"

#include "base/log.h"
#include "device/queues/qp.h"

static const struct {
	enum profile_key_index key;
	uint32_t opcodes;
} optional_opcodes[] = {
	{ KEY_atomics, 1U << IBV_WR_ATOMIC_CMP_AND_SWP | 1U << IBV_WR_ATOMIC_FETCH_AND_ADD },
	{ KEY_atomic_write, 1U << IBV_WR_ATOMIC_WRITE },
	{ KEY_send_with_imm, 1U << IBV_WR_SEND_WITH_IMM },
	{ KEY_invalidation, 1U << IBV_WR_LOCAL_INV | 1U << IBV_WR_SEND_WITH_INV },
	{ KEY_max_mw, 1U << IBV_WR_BIND_MW },
};

static uint64_t value_of(const struct profile *profile, enum profile_key_index key)
{
	return profile_get(profile, &profile_keys[key]);
}

int limit_refuse(const struct profile *profile, const struct misfit *misfit)
{
	return log_refusal(-EINVAL, RULE_DEVICE_LIMIT, "%s%s", misfit->text,
			   profile_blame(profile, misfit->key).bytes);
}

int limit_check(struct ibv_context *context, const char *name, uint64_t value,
		enum profile_key_index key)
{
	struct misfit misfit;

	return size_fits(profile_of(context), name, value, key, &misfit) ?
		       0 :
		       limit_refuse(profile_of(context), &misfit);
}

int limit_check_room(const struct engine *engine, const char *things, uint32_t count,
		     enum profile_key_index key)
{
	const struct profile *profile = engine_profile(engine);

	if (count < value_of(profile, key))
		return 0;
	return log_refusal(-ENOMEM, RULE_DEVICE_LIMIT,
			   "cannot create another %s: the device's limit is %u%s", things, count,
			   profile_blame(profile, key).bytes);
}

int feature_check(struct ibv_context *context, const char *feature, enum profile_key_index key)
{
	const struct profile *profile = profile_of(context);

	if (value_of(profile, key))
		return 0;
	return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED, "the device has no %s%s", feature,
			   profile_blame(profile, key).bytes);
}

uint32_t limit_missing_opcodes(const struct profile *profile)
{
	uint32_t missing = 0;

	for (size_t i = 0; i < ARRAY_SIZE(optional_opcodes); i++) {
		if (!value_of(profile, optional_opcodes[i].key))
			missing |= optional_opcodes[i].opcodes;
	}
	return missing;
}

enum profile_key_index limit_key_of_opcodes(const struct profile *profile, uint32_t opcodes)
{
	for (size_t i = 0; i < ARRAY_SIZE(optional_opcodes); i++) {
		if (optional_opcodes[i].opcodes & opcodes &&
		    !value_of(profile, optional_opcodes[i].key))
			return optional_opcodes[i].key;
	}
	return PROFILE_KEY_COUNT;
}

struct profile_text limit_blame_opcodes(const struct profile *profile, uint32_t opcodes)
{
	enum profile_key_index key = limit_key_of_opcodes(profile, opcodes);

	return key == PROFILE_KEY_COUNT ? (struct profile_text){ "" } : profile_blame(profile, key);
}

void limit_translate_lkeys(const struct engine *engine, struct ibv_sge *sges, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		sges[i].lkey ^= engine_lkey_mask(engine);
}

bool sges_have_empty(const struct ibv_sge *sges, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		if (!sges[i].length)
			return true;
	}
	return false;
}

/* An iWARP READ is answered by a kind of WRITE to its one SGE. */
static bool lacks_sink(const struct qp *qp, const struct send_wqe *wqe)
{
	const struct memory_key *key;

	if (engine_profile(qp->engine)->transport != IBV_TRANSPORT_IWARP ||
	    wqe->opcode != IBV_WR_RDMA_READ || !wqe->length)
		return false;
	key = keys_find(&qp->engine->keys, wqe->sges[0].lkey);
	return key && key->key == wqe->sges[0].lkey && !(key->access & IBV_ACCESS_REMOTE_WRITE);
}

void limit_check_request(const struct qp *qp, struct send_wqe *wqe)
{
	const struct profile *profile = engine_profile(qp->engine);
	uint32_t qpn = qp->numbered.number;

	limit_translate_lkeys(qp->engine, wqe->sges, wqe->sge_count);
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
