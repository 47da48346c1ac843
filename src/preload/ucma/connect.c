/* Listening, connecting and disconnecting. */
#include "base/log.h"
#include "device/objects/profile_limits.h"
#include "preload/ucma/ucma.h"
#include "wire/cm_ip.h"

/* Linux's values. */
#define RESPONSE_TIMEOUT 20
#define MAX_CM_RETRIES 15
#define MAX_BACKLOG 1024

#define MAX_RETRY_COUNT 7
#define LOW_24_BITS 0xffffff

size_t ucma_private_data_offset(const struct ucma_id *id)
{
	return id->source.family == AF_IB ? 0 : CM_IP_HEADER_SIZE;
}

int ucma_listen(struct ucma_call *call)
{
	struct ucma_id *id = call->id;
	uint32_t backlog = call->in.listen.backlog;
	int error = 0;

	if (id->state == UCMA_IDLE)
		error = ucma_bind_to(id, &(union ucma_address){ .ib.family = AF_INET });
	else if (id->state != UCMA_BOUND)
		error = log_refusal(-EINVAL, RULE_CM_CALL_ORDER,
				    "rdma_listen: the id is already in use");
	if (error)
		return error;
	error = cm_id_listen(
		id->core,
		&(struct cm_listen){
			.backlog = backlog && backlog < MAX_BACKLOG ? backlog : MAX_BACKLOG,
			.qp_type = id->qp_type,
			.family_only = id->family_only,
		});
	if (!error)
		id->state = UCMA_LISTENING;
	return error;
}

static void add_ip_header(const struct ucma_id *id, struct cm_message *request)
{
	struct cm_ip_header header = {
		.source_port = ucma_address_port(&id->source),
		.source = ucma_address_host(&id->source),
		.destination = ucma_address_host(&id->destination),
	};

	header.ip_version = IN6_IS_ADDR_V4MAPPED(&header.destination) ? 4 : 6;
	cm_ip_header_encode(&header, request->private_data);
}

/* What a REQ and a REP have in common. Linux cuts what is too large down to size. */
static struct cm_message describe_qp(const struct ucma_id *id, enum cm_type type,
				     const struct rdma_ucm_conn_param *param,
				     const struct rdma_ucm_ece *ece)
{
	return (struct cm_message){
		.type = type,
		.qpn = param->qp_num & LOW_24_BITS,
		.starting_psn = id->psn,
		.responder_resources = param->responder_resources,
		.initiator_depth = param->initiator_depth,
		.flow_control = param->flow_control & 1,
		.retry_count = (uint8_t)min_u32(param->retry_count, MAX_RETRY_COUNT),
		.rnr_retry_count = (uint8_t)min_u32(param->rnr_retry_count, MAX_RETRY_COUNT),
		.srq = param->srq != 0,
		.ece_vendor = ece->vendor_id & LOW_24_BITS,
		.ece_options = ece->attr_mod,
	};
}

static int build_request(const struct ucma_id *id, const struct rdma_ucm_connect *command,
			 struct cm_message *request)
{
	const struct rdma_ucm_conn_param *param = &command->conn_param;
	bool is_datagram = id->qp_type == IBV_QPT_UD;
	int error;

	*request = describe_qp(id, is_datagram ? CM_SIDR_REQ : CM_REQ, param, &command->ece);
	request->service_id = ucma_service_id(id, &id->destination);
	request->pkey = id->path.pkey;
	request->mtu = id->path.mtu;
	request->primary = cm_path_from_record(&id->path);
	request->remote_cm_response_timeout = RESPONSE_TIMEOUT;
	request->local_cm_response_timeout = RESPONSE_TIMEOUT;
	request->max_cm_retries = MAX_CM_RETRIES;
	if (ucma_private_data_offset(id))
		add_ip_header(id, request);
	error = cm_message_set_private_data(request, ucma_private_data_offset(id),
					    param->private_data, param->private_data_len);
	return error || is_datagram ? error : cm_req_set_qp_type(request, id->qp_type);
}

int ucma_connect(struct ucma_call *call)
{
	struct ucma_id *id = call->id;
	const struct cm_send first = {
		.peer = { .gid = id->path.dgid, .lid = id->path.dlid },
		.retry_ms = (uint32_t)(cm_time_ns(RESPONSE_TIMEOUT) / NS_PER_MS),
		.retries = MAX_CM_RETRIES,
	};
	struct cm_message request;
	int error;

	if (id->state != UCMA_HAS_ROUTE || !call->in.connect.conn_param.valid)
		return log_refusal(-EINVAL, RULE_CM_CALL_ORDER,
				   "rdma_connect: this must follow rdma_resolve_route, once");
	error = build_request(id, &call->in.connect, &request);
	if (!error)
		error = cm_id_send(id->core, &request, &first);
	if (!error)
		id->state = UCMA_CONNECTING;
	return error;
}

static int send_with_data(struct ucma_id *id, struct cm_message *message, const void *data,
			  size_t size)
{
	int error = cm_message_set_private_data(message, 0, data, size);

	return error ? error : cm_id_send(id->core, message, NULL);
}

static int refuse_request(struct ucma_id *id, uint8_t reason, const void *data, size_t size)
{
	struct cm_message refusal = { .type = CM_REJ, .status = reason };
	int error;

	if (id->qp_type == IBV_QPT_UD)
		refusal = (struct cm_message){ .type = CM_SIDR_REP, .status = CM_SIDR_REJECT };
	error = send_with_data(id, &refusal, data, size);
	if (!error)
		id->core->is_muted = true;
	return error;
}

static struct cm_message build_reply(struct ucma_id *id, const struct rdma_ucm_accept *command)
{
	const struct rdma_ucm_conn_param *param = &command->conn_param;
	struct cm_message reply = describe_qp(id, CM_REP, param, &command->ece);

	reply.target_ack_delay = CM_ACK_DELAY;
	if (id->qp_type == IBV_QPT_UD) {
		reply.type = CM_SIDR_REP;
		reply.qkey = id->source.family == AF_IB && param->qkey ? param->qkey : id->qkey;
	} else if (id->qp_type == IBV_QPT_XRC_RECV) {
		cm_rep_make_xrc(&reply);
	}
	return reply;
}

/* With parameters this answers a request, and without them a reply. */
int ucma_accept(struct ucma_call *call)
{
	const struct rdma_ucm_accept *command = &call->in.accept;
	const struct rdma_ucm_conn_param *param = &command->conn_param;
	struct ucma_id *id = call->id;
	struct cm_message answer = { .type = CM_RTU };
	int error;

	if (id->state != UCMA_CONNECTING)
		return log_refusal(-EINVAL, RULE_CM_CALL_ORDER,
				   "rdma_accept: the id has no request");
	if (param->valid)
		answer = build_reply(id, command);
	error = send_with_data(id, &answer, param->private_data, param->private_data_len);
	if (!error && param->valid) {
		id->uid = command->uid;
		cm_id_unmute(id->core);
	}
	/* As on Linux, a request whose acceptance fails is rejected. */
	if (error && cm_view_allows(&id->core->view, answer.type))
		refuse_request(id, CM_REJ_CONSUMER, NULL, 0);
	return error;
}

int ucma_reject(struct ucma_call *call)
{
	const struct rdma_ucm_reject *command = &call->in.reject;
	uint8_t reason = command->reason ? command->reason : CM_REJ_CONSUMER;

	if (reason != CM_REJ_CONSUMER && reason != CM_REJ_VENDOR_OPTION)
		return log_fail(-EINVAL, "rdma_reject: a program may not give reason %u", reason);
	return refuse_request(call->id, reason, command->private_data, command->private_data_len);
}

/* The manager makes a DREP of the DREQ if the peer was first. */
int ucma_disconnect(struct ucma_call *call)
{
	struct ucma_id *id = call->id;

	if (id->state != UCMA_CONNECTING && !(id->state == UCMA_LISTENING && id->has_device))
		return log_fail(-EINVAL, "rdma_disconnect: the id was never connected");
	if (!cm_view_allows(&id->core->view, CM_DREQ))
		return 0;
	return cm_id_send(id->core, &(struct cm_message){ .type = CM_DREQ }, NULL);
}

int ucma_notify(struct ucma_call *call)
{
	return cm_id_notify(call->id->core, (enum ibv_event_type)call->in.notify.event);
}

/* Before there is a connection, there is only enough for INIT. */
static int unconnected_attr(const struct ucma_id *id, struct ib_uverbs_qp_attr *attr)
{
	int index = cm_client_pkey_index(id->core->channel->client, cm_id_rail(id->core),
					 ucma_pkey(id));

	if (index < 0)
		return index;
	attr->pkey_index = (uint16_t)index;
	attr->qp_attr_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	attr->port_num = ucma_port_num(id);
	if (id->qp_type == IBV_QPT_UD) {
		attr->qp_attr_mask |= IBV_QP_QKEY;
		attr->qkey = id->qkey;
	} else {
		attr->qp_attr_mask |= IBV_QP_ACCESS_FLAGS;
	}
	return 0;
}

int ucma_init_qp_attr(struct ucma_call *call)
{
	const struct ucma_id *id = call->id;
	struct ib_uverbs_qp_attr attr = { .qp_state = call->in.init_qp_attr.qp_state };
	int error;

	if (!id->has_device || attr.qp_state > IBV_QPS_ERR)
		return log_fail(-EINVAL, "rdma_init_qp_attr: no device yet, or no such QP state");
	if (id->state != UCMA_CONNECTING || id->qp_type == IBV_QPT_UD)
		error = unconnected_attr(id, &attr);
	else
		error = cm_id_qp_attr(id->core, attr.qp_state, &attr);
	if (attr.qp_state == IBV_QPS_RTR)
		attr.rq_psn = id->psn;
	if (attr.qp_attr_mask & IBV_QP_TIMEOUT && id->has_ack_timeout)
		attr.timeout = id->ack_timeout;
	if (ucma_profile(id)->transport == IBV_TRANSPORT_IWARP)
		attr.ah_attr.dlid = IWARP_CM_DLID;
	if (!error)
		ucma_respond(call, &attr, sizeof(attr));
	return error;
}
