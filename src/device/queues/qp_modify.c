/* Which changes of state and attributes a QP accepts. The table is the one that Linux enforces. */

#include "base/capability.h"
#include "base/log.h"
#include "device/objects/ah.h"
#include "device/objects/profile_limits.h"
#include "device/objects/query.h"
#include "device/queues/cq.h"
#include "device/queues/qp.h"
#include "device/queues/qp_path.h"
#include "device/queues/xrc.h"

enum column {
	UD,
	UC,
	RC,
	XRC_SEND,
	XRC_RECV,
	COLUMNS
};

#define STANDARD_FIELDS (2 * IBV_QP_DEST_QPN - 1)
#define DATAGRAM_KEYS (IBV_QP_PKEY_INDEX | IBV_QP_QKEY)
#define PORT_AND_ACCESS (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define PEER (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define REQUESTER (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define BEFORE_RTR (IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX)
#define IN_RTS (IBV_QP_CUR_STATE | IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MIG_STATE)
#define IN_SQD (BEFORE_RTR | IBV_QP_AV | IBV_QP_PATH_MIG_STATE)

/* clang-format off */
#define CONNECTED(mask) mask, mask, mask, mask
#define TO_INIT { DATAGRAM_KEYS | IBV_QP_PORT, CONNECTED(PORT_AND_ACCESS) }
#define TO_RTS { IBV_QP_CUR_STATE | IBV_QP_QKEY, IN_RTS, IN_RTS | IBV_QP_MIN_RNR_TIMER, IN_RTS, \
		 IN_RTS | IBV_QP_MIN_RNR_TIMER }

/* Every state also leads to RESET, and every state but RESET to ERR, with no attribute. */
static const struct transition {
	enum ibv_qp_state from, to;
	int required[COLUMNS];
	int optional[COLUMNS];
} transitions[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, .required = TO_INIT },
	{ IBV_QPS_INIT, IBV_QPS_INIT, .optional = TO_INIT },
	{ IBV_QPS_INIT, IBV_QPS_RTR,
	  .required = { 0, PEER, PEER | RESPONDER, PEER, PEER | RESPONDER },
	  .optional = { DATAGRAM_KEYS, CONNECTED(BEFORE_RTR) } },
	{ IBV_QPS_RTR, IBV_QPS_RTS,
	  .required = { IBV_QP_SQ_PSN, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN | REQUESTER,
			IBV_QP_SQ_PSN | REQUESTER, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT },
	  .optional = TO_RTS },
	{ IBV_QPS_RTS, IBV_QPS_RTS, .optional = TO_RTS },
	{ IBV_QPS_RTS, IBV_QPS_SQD,
	  .optional = { IBV_QP_EN_SQD_ASYNC_NOTIFY, CONNECTED(IBV_QP_EN_SQD_ASYNC_NOTIFY) } },
	{ IBV_QPS_SQD, IBV_QPS_RTS, .optional = TO_RTS },
	{ IBV_QPS_SQD, IBV_QPS_SQD,
	  .optional = { DATAGRAM_KEYS, IN_SQD, IN_SQD | IBV_QP_PORT | REQUESTER | RESPONDER,
			IN_SQD | IBV_QP_PORT | REQUESTER,
			IN_SQD | IBV_QP_PORT | IBV_QP_TIMEOUT | RESPONDER } },
	{ IBV_QPS_SQE, IBV_QPS_RTS,
	  .optional = { IBV_QP_CUR_STATE | IBV_QP_QKEY, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS } },
};
/* clang-format on */

/* Linux checks none of these, and a driver puts each in a field that keeps the low bits. */
#define NARROW_FIELDS (IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MIN_RNR_TIMER | IBV_QP_DEST_QPN)

#define FIELD(bit, member, min, max)                                                \
	{                                                                           \
		IBV_QP_##bit, "IBV_QP_" #bit, offsetof(struct ibv_qp_attr, member), \
			sizeof(((struct ibv_qp_attr *)0)->member), min, max         \
	}

/* A field of one, two or four bytes must lie within its range. */
static const struct field {
	int bit;
	const char *name;
	size_t offset, size;
	uint32_t min, max;
} fields[] = {
	FIELD(CUR_STATE, cur_qp_state, 0, IBV_QPS_ERR),
	FIELD(EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify, 0, UINT8_MAX),
	FIELD(ACCESS_FLAGS, qp_access_flags, 0, UINT32_MAX),
	FIELD(PKEY_INDEX, pkey_index, 0, UINT16_MAX),
	FIELD(PORT, port_num, 0, UINT8_MAX),
	FIELD(QKEY, qkey, 0, UINT32_MAX),
	FIELD(AV, ah_attr, 0, 0),
	FIELD(PATH_MTU, path_mtu, IBV_MTU_256, IBV_MTU_4096),
	FIELD(TIMEOUT, timeout, 0, 31),
	FIELD(RETRY_CNT, retry_cnt, 0, 7),
	FIELD(RNR_RETRY, rnr_retry, 0, 7),
	FIELD(RQ_PSN, rq_psn, 0, UINT32_MAX),
	FIELD(MAX_QP_RD_ATOMIC, max_rd_atomic, 0, UINT8_MAX),
	FIELD(ALT_PATH, alt_ah_attr, 0, 0),
	FIELD(MIN_RNR_TIMER, min_rnr_timer, 0, 31),
	FIELD(SQ_PSN, sq_psn, 0, UINT32_MAX),
	FIELD(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0, UINT8_MAX),
	FIELD(PATH_MIG_STATE, path_mig_state, 0, IBV_MIG_ARMED),
	FIELD(CAP, cap, 0, 0),
	FIELD(DEST_QPN, dest_qp_num, 0, QPN_MASK),
};

static const char *first_name(int mask)
{
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		if (mask & fields[i].bit)
			return fields[i].name;
	}
	return "unknown bits";
}

static enum column column_of(enum ibv_qp_type type)
{
	static const enum column columns[] = {
		[IBV_QPT_UD] = UD,
		[IBV_QPT_UC] = UC,
		[IBV_QPT_RC] = RC,
		[IBV_QPT_XRC_SEND] = XRC_SEND,
		[IBV_QPT_XRC_RECV] = XRC_RECV,
	};

	return columns[type];
}

static const struct transition *find_transition(enum ibv_qp_state from, enum ibv_qp_state to)
{
	static const struct transition bare;

	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
		return &bare;
	for (size_t i = 0; i < ARRAY_SIZE(transitions); i++) {
		if (transitions[i].from == from && transitions[i].to == to)
			return &transitions[i];
	}
	return NULL;
}

static int check_mask(const struct qp *qp, enum ibv_qp_state to, int mask)
{
	enum ibv_qp_state from = transport_state(&qp->transport);
	const struct transition *transition = find_transition(from, to);
	enum column column = column_of(qp->ibv.qp_base.qp_type);
	int missing, surplus;

	if (!transition)
		return log_refusal(-EINVAL, RULE_QP_TRANSITION, "qp 0x%x cannot go from %s to %s",
				   qp->numbered.number, qp_state_name(from), qp_state_name(to));
	missing = transition->required[column] & ~mask;
	surplus = mask &
		  ~(IBV_QP_STATE | transition->required[column] | transition->optional[column]);
	if (missing || surplus)
		return log_refusal(-EINVAL, RULE_QP_ATTR_MASK,
				   "qp 0x%x: for this QP type, going from %s to %s %s %s",
				   qp->numbered.number, qp_state_name(from), qp_state_name(to),
				   missing ? "needs" : "does not take",
				   first_name(missing ? missing : surplus));
	return 0;
}

static uint32_t field_value(const struct field *field, const uint8_t *bytes)
{
	uint16_t half;
	uint32_t word;

	switch (field->size) {
	case sizeof(uint8_t):
		return *bytes;
	case sizeof(half):
		memcpy(&half, bytes, sizeof(half));
		return half;
	case sizeof(word):
		memcpy(&word, bytes, sizeof(word));
		return word;
	default:
		return 0;
	}
}

static int check_read_depth(const struct qp *qp, const char *name, uint8_t depth,
			    enum profile_key_index key)
{
	const struct profile *profile = qp->device->profile;
	uint32_t most = key == KEY_max_qp_init_rd_atom ?
				engine_max_rd_atomic(qp->engine, profile) :
				(uint32_t)profile_get(profile, &profile_keys[key]);

	if (depth > most)
		return log_refusal(-EINVAL, RULE_QP_ATTR_RANGE,
				   "qp 0x%x: %s is %u, but its range is 0 to %u%s",
				   qp->numbered.number, name, depth, most,
				   profile_blame(profile, key).bytes);
	return 0;
}

static int check_qkey(const struct qp *qp, uint32_t qkey)
{
	const struct profile *profile = qp->device->profile;

	if (!(qkey & CONTROLLED_QKEY) || !profile->needs_privilege || has_capability(CAP_NET_RAW))
		return 0;
	return log_refusal(-EPERM, RULE_NEEDS_PRIVILEGE,
			   "qp 0x%x: qkey 0x%x has its top bit set, which needs CAP_NET_RAW%s",
			   qp->numbered.number, qkey,
			   profile_blame(profile, KEY_needs_privilege).bytes);
}

/* @bytes is the field in the merged attributes. */
static int check_range(const struct qp *qp, const struct field *field, uint8_t *bytes)
{
	int narrow = NARROW_FIELDS | (qp->device->profile->truncates_timeout ? IBV_QP_TIMEOUT : 0);
	uint32_t value = field_value(field, bytes), kept = value & field->max;

	if (value >= field->min && value <= field->max)
		return 0;
	if (!(field->bit & narrow))
		return log_refusal(-EINVAL, RULE_QP_ATTR_RANGE,
				   "qp 0x%x: %s is %u, but its range is %u to %u",
				   qp->numbered.number, field->name, value, field->min, field->max);
	log_mistake(RULE_QP_ATTR_RANGE, "ibv_modify_qp",
		    "qp 0x%x: %s is %u, but its range is %u to %u, so it becomes %u",
		    qp->numbered.number, field->name, value, field->min, field->max, kept);
	if (field->size == sizeof(kept))
		memcpy(bytes, &kept, sizeof(kept));
	else
		*bytes = (uint8_t)kept;
	return 0;
}

static uint8_t round_read_depth(uint8_t depth, uint64_t most)
{
	return depth ? (uint8_t)min_u64(round_up_pow2(depth), most) : 0;
}

/* Checks the fields of @given that @mask names, and copies them to @merged. */
static int merge_fields(const struct qp *qp, struct ibv_qp_attr *merged,
			const struct ibv_qp_attr *given, int mask)
{
	const struct profile *profile = qp->device->profile;
	const struct port *port;

	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
		uint8_t *bytes = (uint8_t *)merged + field->offset;

		if (!(mask & field->bit))
			continue;
		memcpy(bytes, (const uint8_t *)given + field->offset, field->size);
		if (check_range(qp, field, bytes))
			return -EINVAL;
	}
	if (mask & IBV_QP_QKEY && check_qkey(qp, merged->qkey))
		return -EPERM;
	port = device_port(qp->device,
			   merged->port_num || mask & IBV_QP_PORT ? merged->port_num : 1);
	if (!port || port_check_index(merged->pkey_index, port->pkey_count, "P_Key") ||
	    check_read_depth(qp, "IBV_QP_MAX_QP_RD_ATOMIC", merged->max_rd_atomic,
			     KEY_max_qp_init_rd_atom) ||
	    check_read_depth(qp, "IBV_QP_MAX_DEST_RD_ATOMIC", merged->max_dest_rd_atomic,
			     KEY_max_qp_rd_atom))
		return -EINVAL;
	if (profile->rounds_rd_atomic) {
		merged->max_rd_atomic =
			round_read_depth(merged->max_rd_atomic, profile->max_qp_init_rd_atom);
		merged->max_dest_rd_atomic =
			round_read_depth(merged->max_dest_rd_atomic, profile->max_qp_rd_atom);
	}
	/* Programs pass random numbers, and Linux keeps the low bits. */
	merged->rq_psn &= PSN_MASK;
	merged->sq_psn &= PSN_MASK;
	if (mask & IBV_QP_PATH_MTU && merged->path_mtu > port->mtu)
		return log_refusal(
			-EINVAL, RULE_QP_ATTR_RANGE,
			"qp 0x%x: path_mtu is %u bytes, but the port's active_mtu is %u%s",
			qp->numbered.number, 128U << merged->path_mtu, 128U << port->mtu,
			profile_blame(port->profile, KEY_active_mtu).bytes);
	return qp_check_paths(qp, merged, given, mask);
}

static int check_change(struct qp *qp, struct ibv_qp_attr *merged, const struct ibv_qp_attr *given,
			int mask)
{
	const struct profile *profile = qp->device->profile;
	int error = check_mask(qp, merged->qp_state, mask);

	if (error)
		return error;
	if (merged->qp_state == IBV_QPS_INIT && qp->has_been_reset && profile->reset_is_final)
		return log_refusal(-EINVAL, RULE_QP_TRANSITION,
				   "qp 0x%x has been reset, and cannot be used again%s",
				   qp->numbered.number,
				   profile_blame(profile, KEY_reset_is_final).bytes);
	if (mask & IBV_QP_CUR_STATE && given->cur_qp_state != transport_state(&qp->transport))
		return log_refusal(-EINVAL, RULE_QP_TRANSITION, "qp 0x%x is in %s, not in %s",
				   qp->numbered.number,
				   qp_state_name(transport_state(&qp->transport)),
				   qp_state_name(given->cur_qp_state));
	error = merge_fields(qp, merged, given, mask);
	if (error || !(mask & IBV_QP_AV))
		return error;
	qp_take_path(qp, merged);
	error = qp_connect(qp, merged);
	if (error)
		qp_take_path(qp, &qp->transport.attr);
	return error;
}

/* Linux ignores what an XRC QP has no use for, so programs set up both halves as they would RC. */
static int relevant_mask(const struct qp *qp, int mask)
{
	switch (qp->ibv.qp_base.qp_type) {
	case IBV_QPT_XRC_SEND:
		return mask & ~RESPONDER;
	case IBV_QPT_XRC_RECV:
		return mask & ~(REQUESTER & ~IBV_QP_TIMEOUT);
	default:
		return mask;
	}
}

/* iWARP has no RNR NAK, and no way to connect a QP but the CM. To drain a QP is to close it. */
static int adapt_to_iwarp(const struct qp *qp, struct ibv_qp_attr *attr, int mask)
{
	const struct profile *profile = qp->device->profile;

	if (mask & IBV_QP_AV && attr->ah_attr.dlid != IWARP_CM_DLID)
		return log_refusal(-EINVAL, RULE_QP_TRANSITION,
				   "qp 0x%x can be connected only through rdma_cm%s",
				   qp->numbered.number,
				   profile_blame(profile, KEY_transport).bytes);
	attr->rnr_retry = 0;
	if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_SQD)
		attr->qp_state = IBV_QPS_ERR;
	return 0;
}

static int modify(struct qp *qp, const struct ibv_qp_attr *given, int mask)
{
	struct ibv_qp_attr merged = qp->transport.attr;
	bool migrates;
	int error;

	if (mask & IBV_QP_RATE_LIMIT)
		return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED,
				   "the device has no packet pacing");
	if (mask & ~STANDARD_FIELDS)
		return log_refusal(-EOPNOTSUPP, RULE_QP_ATTR_MASK,
				   "attr_mask 0x%x has unknown bits", mask);
	if (mask & IBV_QP_STATE)
		merged.qp_state = given->qp_state;
	error = check_change(qp, &merged, given, mask);
	if (error)
		return error;
	migrates = mask & IBV_QP_PATH_MIG_STATE && merged.path_mig_state == IBV_MIG_MIGRATED &&
		   qp->transport.attr.path_mig_state == IBV_MIG_ARMED;
	qp_hide(qp);
	if (mask & (IBV_QP_PORT | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE))
		qp_take_path(qp, &merged);
	if (merged.qp_state == IBV_QPS_RESET) {
		OBSERVE(object, OBJECT_RESETTING, &qp->object);
		qp->has_been_reset |= transport_state(&qp->transport) != IBV_QPS_RESET;
		qp_reset(qp);
	} else {
		transport_modify(&qp->transport, &merged, mask);
	}
	if (migrates)
		qp_migrate(&qp->transport);
	qp_show(qp);
	OBSERVE(object, OBJECT_MODIFIED, &qp->object);
	progress_send(&qp->schedule);
	if (transport_state(&qp->transport) == IBV_QPS_RTS)
		progress_expect(&qp->schedule);
	return 0;
}

int qp_modify(struct ibv_qp *ibv, const struct ibv_qp_attr *given, int mask)
{
	struct qp *qp = to_qp(ibv);
	struct engine *engine = qp->engine;
	struct ibv_qp_attr attr = *given;
	int error;

	OBSERVE(call_enter);
	if (profile_of(ibv->context)->transport == IBV_TRANSPORT_IWARP &&
	    adapt_to_iwarp(qp, &attr, mask))
		return -EINVAL;
	if (mask & IBV_QP_STATE && attr.qp_state == IBV_QPS_RESET) {
		if (cq_check_batch(ibv->send_cq) || cq_check_batch(ibv->recv_cq))
			return -EDEADLK;
		qp_linger(qp);
	}
	error = context_enter(ibv->context);
	if (error)
		return error;
	/* On hardware, what peers have sent by now would have arrived before this call. */
	if (transport_is_receiving(&qp->transport))
		progress_run(engine);
	if (qp->role == QP_HANDLE)
		xrc_follow(qp);
	error = modify(qp, &attr, relevant_mask(qp, mask));
	if (!error && qp->role == QP_HANDLE)
		xrc_publish(qp, mask);
	if (!error && mask & IBV_QP_STATE)
		ibv->state = attr.qp_state;
	engine_leave(engine);
	if (error)
		OBSERVE(object, OBJECT_CONCERNED, &qp->object);
	return error;
}

int qp_query(struct ibv_qp *ibv, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init_attr)
{
	struct qp *qp = to_qp(ibv);
	int error = context_enter(ibv->context);

	if (error)
		return error;
	progress_run(qp->engine);
	if (qp->role == QP_HANDLE)
		xrc_follow(qp);
	transport_query(&qp->transport, attr);
	attr->cap = qp->cap;
	ibv->state = attr->qp_state;
	engine_leave(qp->engine);
	*init_attr = (struct ibv_qp_init_attr){
		.qp_context = ibv->qp_context,
		.send_cq = ibv->send_cq,
		.recv_cq = ibv->recv_cq,
		.srq = ibv->srq,
		.cap = qp->cap,
		.qp_type = ibv->qp_type,
		.sq_sig_all = qp->signals_all,
	};
	return 0;
}
