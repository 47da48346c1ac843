/* From the program's parameters to messages. */
#include <string.h>

#include "base/log.h"
#include "ibcm.h"

#define MAX_CM_RETRIES 15

static int send_message(struct ib_cm_id *id, struct cm_message *message, const void *data,
			size_t size, const struct cm_send *first)
{
	int error = cm_message_set_private_data(message, 0, data, data ? size : 0);

	return ibcm_result(error ? error : CM_EXPORT.send(id_of(id)->core, message, first));
}

/* For the three messages that have a status and additional information. */
static int send_verdict(struct ib_cm_id *id, struct cm_message *message, unsigned int status,
			const void *info, uint8_t info_length, const void *data, size_t size)
{
	if (status > UINT16_MAX || (info && info_length > CM_MAX_INFO))
		return ibcm_result(log_fail(-EINVAL, "%s: status %u, or %u bytes of information",
					    cm_type_name(message->type), status, info_length));
	message->status = (uint16_t)status;
	if (info) {
		message->info_length = info_length;
		memcpy(message->info, info, info_length);
	}
	return send_message(id, message, data, size, NULL);
}

static int take_path(struct ib_cm_id *id, const struct ibv_sa_path_rec *user, struct cm_path *path)
{
	struct path_record record;

	if (!user)
		return log_fail(-EINVAL, "libibcm: the path is NULL");
	record = path_from_user(user);
	if (!ibcm_port_with_gid(id->device, &record.sgid))
		return log_fail(-EINVAL, "libibcm: the path's sgid is not this port's GID");
	if (record.packet_life > CM_MAX_TIME)
		return log_fail(-EINVAL, "libibcm: the path's packet_life_time is %u, not 0-%d",
				record.packet_life, CM_MAX_TIME);
	*path = cm_path_from_record(&record);
	return 0;
}

static struct cm_address peer_of(const struct cm_path *path)
{
	return (struct cm_address){ .gid = path->remote_gid, .lid = path->remote_lid };
}

static int build_req(struct ib_cm_id *id, const struct ib_cm_req_param *param,
		     struct cm_message *req)
{
	int error;

	if (!param || param->peer_to_peer)
		return log_fail(-EINVAL, "ib_cm_send_req: no parameters, or peer_to_peer");
	*req = (struct cm_message){
		.type = CM_REQ,
		.service_id = be64toh(param->service_id),
		.qpn = param->qp_num,
		.starting_psn = param->starting_psn,
		.responder_resources = param->responder_resources,
		.initiator_depth = param->initiator_depth,
		.remote_cm_response_timeout = param->remote_cm_response_timeout,
		.local_cm_response_timeout = param->local_cm_response_timeout,
		.flow_control = param->flow_control != 0,
		.retry_count = param->retry_count,
		.rnr_retry_count = param->rnr_retry_count,
		.max_cm_retries = param->max_cm_retries,
		.srq = param->srq != 0,
	};
	error = take_path(id, param->primary_path, &req->primary);
	if (!error && param->alternate_path)
		error = take_path(id, param->alternate_path, &req->alternate);
	if (error)
		return error;
	req->pkey = be16toh(param->primary_path->pkey);
	req->mtu = param->primary_path->mtu;
	if (param->alternate_path && param->alternate_path->mtu != req->mtu)
		return log_fail(-EINVAL, "ib_cm_send_req: the two paths differ in MTU");
	return cm_req_set_qp_type(req, param->qp_type);
}

EXPORT int ib_cm_send_req(struct ib_cm_id *cm_id, struct ib_cm_req_param *param)
{
	struct cm_message req;

	if (ibcm_result(build_req(cm_id, param, &req)))
		return -1;
	return send_message(cm_id, &req, param->private_data, param->private_data_len,
			    &(struct cm_send){ .peer = peer_of(&req.primary) });
}

EXPORT int ib_cm_send_rep(struct ib_cm_id *cm_id, struct ib_cm_rep_param *param)
{
	struct cm_message rep;

	if (!param)
		return ibcm_result(-EINVAL);
	rep = (struct cm_message){
		.type = CM_REP,
		.qpn = param->qp_num,
		.starting_psn = param->starting_psn,
		.responder_resources = param->responder_resources,
		.initiator_depth = param->initiator_depth,
		.target_ack_delay = param->target_ack_delay,
		.failover_accepted = param->failover_accepted,
		.flow_control = param->flow_control != 0,
		.rnr_retry_count = param->rnr_retry_count,
		.srq = param->srq != 0,
	};
	return send_message(cm_id, &rep, param->private_data, param->private_data_len, NULL);
}

EXPORT int ib_cm_send_rtu(struct ib_cm_id *cm_id, void *private_data, uint8_t private_data_len)
{
	struct cm_message rtu = { .type = CM_RTU };

	return send_message(cm_id, &rtu, private_data, private_data_len, NULL);
}

EXPORT int ib_cm_send_dreq(struct ib_cm_id *cm_id, void *private_data, uint8_t private_data_len)
{
	struct cm_message dreq = { .type = CM_DREQ };

	return send_message(cm_id, &dreq, private_data, private_data_len, NULL);
}

EXPORT int ib_cm_send_drep(struct ib_cm_id *cm_id, void *private_data, uint8_t private_data_len)
{
	struct cm_message drep = { .type = CM_DREP };

	return send_message(cm_id, &drep, private_data, private_data_len, NULL);
}

EXPORT int ib_cm_send_mra(struct ib_cm_id *cm_id, uint8_t service_timeout, void *private_data,
			  uint8_t private_data_len)
{
	struct cm_message mra = { .type = CM_MRA, .service_timeout = service_timeout };

	return send_message(cm_id, &mra, private_data, private_data_len, NULL);
}

EXPORT int ib_cm_send_rej(struct ib_cm_id *cm_id, enum ib_cm_rej_reason reason, void *ari,
			  uint8_t ari_length, void *private_data, uint8_t private_data_len)
{
	struct cm_message rej = { .type = CM_REJ };

	return send_verdict(cm_id, &rej, reason, ari, ari_length, private_data, private_data_len);
}

EXPORT int ib_cm_send_lap(struct ib_cm_id *cm_id, struct ibv_sa_path_rec *alternate_path,
			  void *private_data, uint8_t private_data_len)
{
	struct cm_message lap = { .type = CM_LAP };

	if (ibcm_result(take_path(cm_id, alternate_path, &lap.alternate)))
		return -1;
	return send_message(cm_id, &lap, private_data, private_data_len, NULL);
}

EXPORT int ib_cm_send_apr(struct ib_cm_id *cm_id, enum ib_cm_apr_status status, void *info,
			  uint8_t info_length, void *private_data, uint8_t private_data_len)
{
	struct cm_message apr = { .type = CM_APR };

	return send_verdict(cm_id, &apr, status, info, info_length, private_data, private_data_len);
}

EXPORT int ib_cm_send_sidr_req(struct ib_cm_id *cm_id, struct ib_cm_sidr_req_param *param)
{
	struct cm_message request = { .type = CM_SIDR_REQ };
	struct cm_path path;

	if (!param || param->timeout_ms < 0 || param->max_cm_retries > MAX_CM_RETRIES)
		return ibcm_result(log_fail(-EINVAL,
					    "ib_cm_send_sidr_req: timeout_ms is negative, or "
					    "max_cm_retries is not 0-%d",
					    MAX_CM_RETRIES));
	if (ibcm_result(take_path(cm_id, param->path, &path)))
		return -1;
	request.service_id = be64toh(param->service_id);
	request.pkey = be16toh(param->path->pkey);
	return send_message(cm_id, &request, param->private_data, param->private_data_len,
			    &(struct cm_send){ .peer = peer_of(&path),
					       .retry_ms = (uint32_t)param->timeout_ms,
					       .retries = param->max_cm_retries });
}

EXPORT int ib_cm_send_sidr_rep(struct ib_cm_id *cm_id, struct ib_cm_sidr_rep_param *param)
{
	struct cm_message reply = { .type = CM_SIDR_REP };

	if (!param)
		return ibcm_result(-EINVAL);
	reply.qpn = param->qp_num;
	reply.qkey = param->qkey;
	return send_verdict(cm_id, &reply, param->status, param->info, param->info_length,
			    param->private_data, param->private_data_len);
}
