#include "cm/view.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "wire/port.h"

/* The exponent that covers the way there and back and @ack_delay. */
static uint8_t ack_timeout(uint8_t packet_life, uint8_t ack_delay)
{
	uint32_t longer = max_u32(packet_life + 1U, ack_delay);
	uint32_t shorter = min_u32(packet_life + 1U, ack_delay);

	return (uint8_t)min_u32(longer + (longer - shorter <= 1), CM_MAX_TIME);
}

struct cm_path cm_path_from_record(const struct path_record *record)
{
	bool is_local = record->hop_limit <= 1;

	return (struct cm_path){
		.local_gid = record->sgid,
		.remote_gid = record->dgid,
		.local_lid = record->slid,
		.remote_lid = record->dlid,
		.flow_label = record->flow_label,
		.rate = record->rate,
		.traffic_class = record->traffic_class,
		.hop_limit = record->hop_limit,
		.sl = record->sl,
		.subnet_local = is_local,
		.ack_timeout = ack_timeout(record->packet_life, CM_ACK_DELAY),
	};
}

static struct cm_path reversed(const struct cm_path *path)
{
	struct cm_path back = *path;

	back.local_gid = path->remote_gid;
	back.remote_gid = path->local_gid;
	back.local_lid = path->remote_lid;
	back.remote_lid = path->local_lid;
	return back;
}

struct path_record cm_path_to_record(const struct cm_path *path, uint16_t pkey, uint8_t mtu)
{
	struct path_record record = {
		.dgid = path->local_gid,
		.sgid = path->remote_gid,
		.dlid = path->local_lid,
		.slid = path->remote_lid,
		.flow_label = path->flow_label,
		.pkey = pkey,
		.hop_limit = path->hop_limit,
		.traffic_class = path->traffic_class,
		.sl = path->sl,
		.mtu = mtu,
		.rate = path->rate,
		.packet_life = (uint8_t)(path->ack_timeout - (path->ack_timeout > 0)),
	};

	path_record_make_exact(&record);
	return record;
}

struct ib_uverbs_ah_attr cm_path_ah_attr(const struct cm_path *path)
{
	struct ib_uverbs_ah_attr ah = {
		.dlid = path->remote_lid,
		.sl = path->sl,
		.src_path_bits = lid_path_bits(path->local_lid, MAX_LMC),
		.static_rate = path->rate,
		.is_global = path->hop_limit > 0 || IN6_IS_ADDR_MULTICAST(&path->remote_gid),
	};

	if (ah.is_global) {
		memcpy(ah.grh.dgid, &path->remote_gid, sizeof(ah.grh.dgid));
		ah.grh.flow_label = path->flow_label;
		ah.grh.hop_limit = path->hop_limit;
		ah.grh.traffic_class = path->traffic_class;
	}
	return ah;
}

int cm_req_set_qp_type(struct cm_message *req, enum ibv_qp_type type)
{
	if (type == IBV_QPT_XRC_SEND) {
		req->transport = CM_TRANSPORT_EXTENDED;
		req->extended_transport = CM_EXTENDED_XRC;
		/* An XRC initiator receives nothing. */
		req->responder_resources = req->rnr_retry_count = req->srq = 0;
	} else if (type == IBV_QPT_RC || type == IBV_QPT_UC) {
		req->transport = type == IBV_QPT_UC ? CM_TRANSPORT_UC : CM_TRANSPORT_RC;
	} else {
		return log_fail(-EINVAL, "REQ: QP type %d is none of RC, UC and XRC_SEND", type);
	}
	return 0;
}

void cm_rep_make_xrc(struct cm_message *rep)
{
	rep->eecn = rep->qpn;
	rep->qpn = rep->initiator_depth = rep->flow_control = 0;
	rep->srq = 1;
}

enum ibv_qp_type cm_req_qp_type(const struct cm_message *req)
{
	if (req->transport == CM_TRANSPORT_EXTENDED)
		return IBV_QPT_XRC_RECV;
	return req->transport == CM_TRANSPORT_UC ? IBV_QPT_UC : IBV_QPT_RC;
}

bool cm_view_allows(const struct cm_view *view, enum cm_type type)
{
	return cm_step(view->state, CM_SEND(type)).effect != CM_INVALID;
}

int cm_view_check(const struct cm_view *view, const struct cm_message *message)
{
	if (!cm_view_allows(view, message->type))
		return log_fail(-EINVAL, "no %s can be sent in the connection's state, %s",
				cm_type_name(message->type), cm_state_name(view->state));
	return cm_message_check(message);
}

/* As on Linux, the starting PSN in a message is the first that its sender will receive. */
void cm_view_sent(struct cm_view *view, const struct cm_message *message)
{
	view->state = cm_step(view->state, CM_SEND(message->type)).next;
	if (cm_type_needs_answer(message->type))
		view->last_request = message->type;
	switch (message->type) {
	case CM_REQ:
		view->qp_type = cm_req_qp_type(message);
		if (view->qp_type == IBV_QPT_XRC_RECV)
			view->qp_type = IBV_QPT_XRC_SEND;
		view->primary = message->primary;
		view->alternate = message->alternate;
		view->pkey = message->pkey;
		view->mtu = message->mtu;
		view->retry_count = message->retry_count;
		__attribute__((fallthrough));
	case CM_REP:
		view->rq_psn = message->starting_psn;
		view->responder_resources = message->responder_resources;
		view->initiator_depth = message->initiator_depth;
		break;
	case CM_LAP:
		view->alternate = message->alternate;
		view->alternate_came_later = true;
		break;
	default:
		break;
	}
}

static void learn_peer(struct cm_view *view, const struct cm_message *message)
{
	view->remote_qpn = view->qp_type == IBV_QPT_XRC_SEND ? message->eecn : message->qpn;
	view->sq_psn = message->starting_psn;
	view->responder_resources = message->initiator_depth;
	view->initiator_depth = message->responder_resources;
	view->rnr_retry_count = message->rnr_retry_count;
}

void cm_view_told(struct cm_view *view, unsigned int input, const struct cm_message *message)
{
	struct cm_step step = cm_step(view->state, input);

	if (step.effect == CM_INVALID || step.effect == CM_REPEAT_ANSWER)
		return;
	view->state = step.next;
	if (input == CM_GOT(CM_REQ)) {
		view->qp_type = cm_req_qp_type(message);
		view->primary = reversed(&message->primary);
		view->alternate = reversed(&message->alternate);
		view->pkey = message->pkey;
		view->mtu = message->mtu;
		view->retry_count = message->retry_count;
		learn_peer(view, message);
	} else if (input == CM_GOT(CM_REP)) {
		view->primary.ack_timeout =
			ack_timeout(view->primary.ack_timeout - 1, message->target_ack_delay);
		learn_peer(view, message);
	} else if (input == CM_GOT(CM_LAP)) {
		view->alternate = reversed(&message->alternate);
		view->alternate_came_later = true;
	}
}

static void init_attr(const struct cm_view *view, struct ib_uverbs_qp_attr *attr)
{
	attr->qp_attr_mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	if (view->responder_resources)
		attr->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
}

static void add_alternate(const struct cm_view *view, struct ib_uverbs_qp_attr *attr)
{
	attr->qp_attr_mask |= IBV_QP_ALT_PATH;
	attr->alt_ah_attr = cm_path_ah_attr(&view->alternate);
	attr->alt_timeout = view->alternate.ack_timeout;
}

static void rtr_attr(const struct cm_view *view, struct ib_uverbs_qp_attr *attr)
{
	attr->qp_attr_mask =
		IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	attr->ah_attr = cm_path_ah_attr(&view->primary);
	attr->path_mtu = view->mtu;
	attr->dest_qp_num = view->remote_qpn;
	attr->rq_psn = view->rq_psn;
	if (view->qp_type == IBV_QPT_RC || view->qp_type == IBV_QPT_XRC_RECV) {
		attr->qp_attr_mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		attr->max_dest_rd_atomic = view->responder_resources;
	}
	if (cm_path_is_present(&view->alternate))
		add_alternate(view, attr);
}

static void rts_attr(const struct cm_view *view, struct ib_uverbs_qp_attr *attr)
{
	if (cm_path_is_present(&view->alternate)) {
		attr->qp_attr_mask = IBV_QP_PATH_MIG_STATE;
		attr->path_mig_state = IBV_MIG_REARM;
	}
	if (view->alternate_came_later) {
		add_alternate(view, attr);
		return;
	}
	attr->qp_attr_mask |= IBV_QP_STATE | IBV_QP_SQ_PSN;
	attr->sq_psn = view->sq_psn;
	if (view->qp_type == IBV_QPT_UC)
		return;
	attr->qp_attr_mask |= IBV_QP_TIMEOUT;
	attr->timeout = view->primary.ack_timeout;
	if (view->qp_type == IBV_QPT_XRC_RECV)
		return;
	attr->qp_attr_mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	attr->retry_cnt = view->retry_count;
	attr->rnr_retry = view->rnr_retry_count;
	attr->max_rd_atomic = view->initiator_depth;
}

int cm_view_qp_attr(const struct cm_view *view, uint32_t state, struct ib_uverbs_qp_attr *attr)
{
	*attr = (struct ib_uverbs_qp_attr){ .qp_state = state };
	if (state != IBV_QPS_INIT && state != IBV_QPS_RTR && state != IBV_QPS_RTS)
		return log_fail(-EINVAL, "QP state %u is none of INIT, RTR and RTS", state);
	if (!cm_state_is_open(view->state) || (view->state == CM_REQ_SENT && state != IBV_QPS_INIT))
		return log_fail(-EINVAL, "no attributes for QP state %u: the connection's is %s",
				state, cm_state_name(view->state));
	if (state == IBV_QPS_INIT)
		init_attr(view, attr);
	else if (state == IBV_QPS_RTR)
		rtr_attr(view, attr);
	else
		rts_attr(view, attr);
	return 0;
}
