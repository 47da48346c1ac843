/* Turns what the manager reports into rdma_cm's events. */
#include <string.h>

#include "base/log.h"
#include "preload/ucma/ucma.h"
#include "wire/cm_ip.h"

/* The length is always that of the whole field. */
static uint8_t copy_private_data(uint8_t *to, const struct cm_message *message, size_t offset)
{
	size_t size = cm_private_data_size(message->type) - offset;

	memcpy(to, message->private_data + offset, size);
	return (uint8_t)size;
}

/* The peer's initiator depth is what this side needs in responder resources, and conversely. */
static void describe_peer(struct rdma_ucm_event_resp *event, const struct ucma_id *id,
			  const struct cm_message *message, size_t offset)
{
	struct rdma_ucm_conn_param *param = &event->param.conn;

	param->private_data_len = copy_private_data(param->private_data, message, offset);
	param->qp_num = id->core->view.remote_qpn;
	param->responder_resources = message->initiator_depth;
	param->initiator_depth = message->responder_resources;
	param->flow_control = message->flow_control;
	param->retry_count = message->retry_count;
	param->rnr_retry_count = message->rnr_retry_count;
	param->srq = message->srq;
	event->ece = (struct rdma_ucm_ece){ message->ece_vendor, message->ece_options };
}

static void describe_destination(struct rdma_ucm_ud_param *param, const struct ucma_id *id,
				 const struct path_record *record, uint32_t qpn, uint32_t qkey)
{
	const struct cm_path path = cm_path_from_record(record);

	param->ah_attr = cm_path_ah_attr(&path);
	cm_id_place_address(id->core, &path.local_gid, &param->ah_attr);
	param->qp_num = qpn;
	param->qkey = qkey;
}

static void learn_addresses(struct ucma_id *id, const struct ucma_id *listener,
			    const struct cm_message *request)
{
	struct cm_ip_header header;
	int family;

	if (listener->source.family == AF_IB) {
		id->destination.ib = (struct ib_socket_address){
			.family = AF_IB,
			.pkey = htons(request->pkey),
			.flow_info = htonl(id->path.flow_label),
			.gid = id->path.dgid,
		};
		id->source.ib = id->destination.ib;
		id->source.ib.gid = id->path.sgid;
		id->source.ib.service_id = htobe64(request->service_id);
		id->source.ib.service_mask = UINT64_MAX;
		return;
	}
	cm_ip_header_decode(&header, request->private_data);
	family = header.ip_version == 4 ? AF_INET : AF_INET6;
	id->source = ucma_ip_address(family, &header.destination, (uint16_t)request->service_id);
	id->destination = ucma_ip_address(family, &header.source, header.source_port);
}

static void on_request(struct rdma_ucm_event_resp *event, struct ucma_id *id,
		       const struct cm_delivery *delivery)
{
	const struct ucma_id *listener = delivery->listener_owner;
	const struct cm_message *request = &delivery->message;
	size_t offset = ucma_private_data_offset(listener);

	id->core = delivery->id;
	id->state = UCMA_CONNECTING;
	id->port_space = listener->port_space;
	id->qkey = listener->qkey;
	id->has_device = true;
	id->has_path = request->type == CM_REQ;
	if (id->has_path) {
		id->qp_type = cm_req_qp_type(request);
		id->path = cm_path_to_record(&request->primary, request->pkey, request->mtu);
		id->path.service_id = request->service_id;
		describe_peer(event, id, request, offset);
	} else {
		id->qp_type = IBV_QPT_UD;
		id->path.sgid = ucma_host(id)->gid;
		id->path.dgid = delivery->peer.gid;
		id->path.pkey = request->pkey;
		event->param.ud.private_data_len =
			copy_private_data(event->param.ud.private_data, request, offset);
	}
	learn_addresses(id, listener, request);
	event->event = UCMA_CONNECT_REQUEST;
	event->uid = listener->uid;
}

static void on_sidr_rep(struct rdma_ucm_event_resp *event, struct ucma_id *id,
			const struct cm_message *reply)
{
	struct rdma_ucm_ud_param *param = &event->param.ud;

	param->private_data_len = copy_private_data(param->private_data, reply, 0);
	event->status = reply->status;
	event->event = reply->status ? UCMA_UNREACHABLE : UCMA_ESTABLISHED;
	if (!reply->status)
		describe_destination(param, id, &id->path, reply->qpn, reply->qkey);
}

static void on_rej(struct rdma_ucm_event_resp *event, const struct cm_delivery *delivery)
{
	struct rdma_ucm_conn_param *param = &event->param.conn;

	/*
	 * We do not wait for the agent to send an RTU, so a peer's exit can overtake it, and make
	 * a REJ of what would have been a DREQ.
	 */
	if (delivery->earlier.state == CM_ESTABLISHED || delivery->earlier.state == CM_DREQ_SENT) {
		event->event = UCMA_DISCONNECTED;
		return;
	}
	event->event = UCMA_REJECTED;
	event->status = delivery->message.status;
	param->private_data_len = copy_private_data(param->private_data, &delivery->message, 0);
	delivery->id->is_muted = true;
	cm_id_drop_events(delivery->id);
}

static const char *group_failure(int error)
{
	switch (error) {
	case -ENOMEM:
		return "the subnet has no room for a group";
	case -ETIMEDOUT:
		return "the subnet administrator does not answer";
	case -ENETRESET:
		return "the group did not survive a change of subnet manager";
	default:
		return "the GID is no multicast GID, or the group has another Q_Key or partition";
	}
}

static void on_local(struct rdma_ucm_event_resp *event, const struct ucma_id *id,
		     const struct cm_local_event *local)
{
	event->event = local->code;
	event->status = (uint32_t)local->status;
	if (id->state != UCMA_MEMBERSHIP) {
		memcpy(&event->param, &local->argument, sizeof(local->argument));
		return;
	}
	id->member->core->events_reported++;
	event->event = local->status ? UCMA_MULTICAST_ERROR : UCMA_MULTICAST_JOIN;
	if (local->status)
		log_reason("rdma_join_multicast: %s", group_failure(local->status));
	else
		describe_destination(&event->param.ud, id, &id->core->group, 0xffffff, id->qkey);
}

static void on_address(struct rdma_ucm_event_resp *event, struct ucma_id *id,
		       const struct cm_reply *reply)
{
	/* The id may have failed before, and be at its next attempt. */
	if (id->state == UCMA_RESOLVING && !id->core->awaits_address &&
	    !cm_id_peek_resolution(id->core))
		ucma_finish_resolve(id, reply);
	event->event = reply->status ? UCMA_ADDR_ERROR : UCMA_ADDR_RESOLVED;
	event->status = (uint32_t)ucma_resolution_status(reply);
}

static void translate(struct rdma_ucm_event_resp *event, struct ucma_id *id,
		      const struct cm_delivery *delivery)
{
	switch (delivery->input) {
	case CM_GOT(CM_REQ):
	case CM_GOT(CM_SIDR_REQ):
		on_request(event, id, delivery);
		break;
	case CM_GOT(CM_REP):
		event->event = UCMA_CONNECT_RESPONSE;
		describe_peer(event, id, &delivery->message, 0);
		break;
	case CM_GOT(CM_RTU):
	case CM_DATA_ARRIVED:
		event->event = UCMA_ESTABLISHED;
		break;
	case CM_GOT(CM_SIDR_REP):
		on_sidr_rep(event, id, &delivery->message);
		break;
	case CM_GOT(CM_REJ):
		on_rej(event, delivery);
		break;
	case CM_GOT(CM_DREQ):
	case CM_GOT(CM_DREP):
		event->event = UCMA_DISCONNECTED;
		break;
	case CM_TIMED_OUT:
		event->event =
			delivery->message.type == CM_DREQ ? UCMA_DISCONNECTED : UCMA_UNREACHABLE;
		event->status = (uint32_t)-ETIMEDOUT;
		break;
	case CM_TIMEWAIT_ENDED:
		event->event = UCMA_TIMEWAIT_EXIT;
		break;
	case CM_INPUT_ADDRESS:
		on_address(event, id, &delivery->resolution);
		break;
	case CM_INPUT_DEVICE_LOST:
		event->event = UCMA_DEVICE_REMOVAL;
		break;
	default:
		on_local(event, id, &delivery->local);
	}
}

int ucma_get_event(struct ucma_call *call)
{
	struct rdma_ucm_event_resp event;
	struct cm_delivery delivery;
	struct ucma_id *id = NULL;
	int request = cm_channel_wait(call->channel);

	if (request < 0)
		return request;
	if (request) {
		id = ucma_id_allocate();
		if (!id)
			return log_fail(-ENOMEM, "rdma_get_cm_event: no memory for a new id");
	}
	cm_channel_take(call->channel, id, &delivery);
	id = delivery.owner;
	memset(&event, 0, sizeof(event));
	event.uid = id->uid;
	event.id = id->handle;
	translate(&event, id, &delivery);
	ucma_respond(call, &event, sizeof(event));
	return 0;
}

int ucma_write_event(struct ucma_call *call)
{
	const struct ucma_write_event *command = &call->in.write_event;
	const struct cm_local_event event = { command->event, (int32_t)command->status,
					      command->argument };

	if (event.code != UCMA_USER && event.code != UCMA_INTERNAL)
		return log_fail(-EINVAL, "rdma_write_cm_event: event %u is not a user's",
				event.code);
	return cm_id_raise(call->id->core, event) ? 0 : -ENOMEM;
}
