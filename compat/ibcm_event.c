/* From what the manager reports to the program's events. */
#include <stdlib.h>

#include "base/log.h"
#include "ibcm.h"
#include "wire/port.h"

struct ibcm_event {
	struct ib_cm_event public;
	struct ibcm_id *counted_on; /* For a request, its listener. */
	uint8_t port;
	struct cm_message message;
	struct ibv_sa_path_rec primary;
	struct ibv_sa_path_rec alternate;
};

static const enum ib_cm_event_type event_types[CM_INPUT_COUNT] = {
	[CM_GOT(CM_REQ)] = IB_CM_REQ_RECEIVED,
	[CM_GOT(CM_MRA)] = IB_CM_MRA_RECEIVED,
	[CM_GOT(CM_REJ)] = IB_CM_REJ_RECEIVED,
	[CM_GOT(CM_REP)] = IB_CM_REP_RECEIVED,
	[CM_GOT(CM_RTU)] = IB_CM_RTU_RECEIVED,
	[CM_GOT(CM_DREQ)] = IB_CM_DREQ_RECEIVED,
	[CM_GOT(CM_DREP)] = IB_CM_DREP_RECEIVED,
	[CM_GOT(CM_SIDR_REQ)] = IB_CM_SIDR_REQ_RECEIVED,
	[CM_GOT(CM_SIDR_REP)] = IB_CM_SIDR_REP_RECEIVED,
	[CM_GOT(CM_LAP)] = IB_CM_LAP_RECEIVED,
	[CM_GOT(CM_APR)] = IB_CM_APR_RECEIVED,
	[CM_DATA_ARRIVED] = IB_CM_USER_ESTABLISHED,
	[CM_TIMEWAIT_ENDED] = IB_CM_TIMEWAIT_EXIT,
};

static const enum ib_cm_event_type error_types[CM_TYPE_COUNT] = {
	[CM_REQ] = IB_CM_REQ_ERROR,	      [CM_REP] = IB_CM_REP_ERROR,
	[CM_DREQ] = IB_CM_DREQ_ERROR,	      [CM_LAP] = IB_CM_LAP_ERROR,
	[CM_SIDR_REQ] = IB_CM_SIDR_REQ_ERROR,
};

static struct ibv_sa_path_rec *store_path(struct ibv_sa_path_rec *room, const struct cm_path *path,
					  uint16_t pkey, uint8_t mtu)
{
	const struct path_record record = cm_path_to_record(path, pkey, mtu);

	*room = path_to_user(&record);
	return room;
}

static struct ib_cm_req_event_param describe_req(struct ibcm_event *event)
{
	const struct cm_message *req = &event->message;
	struct ib_cm_req_event_param param = {
		.listen_id = &event->counted_on->public,
		.port = event->port,
		.primary_path = store_path(&event->primary, &req->primary, req->pkey, req->mtu),
		.remote_ca_guid = htobe64(req->ca_guid),
		.remote_qkey = req->qkey,
		.remote_qpn = req->qpn,
		.qp_type = cm_req_qp_type(req),
		.starting_psn = req->starting_psn,
		.responder_resources = req->initiator_depth,
		.initiator_depth = req->responder_resources,
		.local_cm_response_timeout = req->remote_cm_response_timeout,
		.remote_cm_response_timeout = req->local_cm_response_timeout,
		.flow_control = req->flow_control,
		.retry_count = req->retry_count,
		.rnr_retry_count = req->rnr_retry_count,
		.srq = req->srq,
	};

	if (cm_path_is_present(&req->alternate))
		param.alternate_path =
			store_path(&event->alternate, &req->alternate, req->pkey, req->mtu);
	return param;
}

static struct ib_cm_rep_event_param describe_rep(const struct cm_message *rep,
						 const struct cm_view *view)
{
	return (struct ib_cm_rep_event_param){
		.remote_ca_guid = htobe64(rep->ca_guid),
		.remote_qkey = rep->qkey,
		.remote_qpn = view->qp_type == IBV_QPT_XRC_SEND ? rep->eecn : rep->qpn,
		.starting_psn = rep->starting_psn,
		.responder_resources = rep->initiator_depth,
		.initiator_depth = rep->responder_resources,
		.target_ack_delay = rep->target_ack_delay,
		.failover_accepted = rep->failover_accepted,
		.flow_control = rep->flow_control,
		.rnr_retry_count = rep->rnr_retry_count,
		.srq = rep->srq,
	};
}

static void describe_message(struct ibcm_event *event, const struct cm_view *view)
{
	struct cm_message *message = &event->message;
	void *info = message->info_length ? message->info : NULL;
	struct ib_cm_event *out = &event->public;

	out->private_data = message->private_data;
	switch (message->type) {
	case CM_REQ:
		out->param.req_rcvd = describe_req(event);
		break;
	case CM_REP:
		out->param.rep_rcvd = describe_rep(message, view);
		break;
	case CM_MRA:
		out->param.mra_rcvd.service_timeout = message->service_timeout;
		break;
	case CM_REJ:
		out->param.rej_rcvd = (struct ib_cm_rej_event_param){ message->status, info,
								      message->info_length };
		break;
	case CM_LAP:
		out->param.lap_rcvd.alternate_path =
			store_path(&event->alternate, &message->alternate, DEFAULT_PKEY, view->mtu);
		break;
	case CM_APR:
		out->param.apr_rcvd = (struct ib_cm_apr_event_param){ message->status, info,
								      message->info_length };
		break;
	case CM_SIDR_REQ:
		out->param.sidr_req_rcvd =
			(struct ib_cm_sidr_req_event_param){ &event->counted_on->public,
							     event->port, message->pkey };
		break;
	case CM_SIDR_REP:
		out->param.sidr_rep_rcvd = (struct ib_cm_sidr_rep_event_param){
			message->status, message->qkey, message->qpn, info, message->info_length
		};
		break;
	default:
		break;
	}
}

static struct ib_cm_event *make_event(const struct cm_delivery *delivery, struct ibcm_event *event)
{
	struct ibcm_id *id = delivery->owner;

	event->public.cm_id = &id->public;
	event->counted_on = delivery->listener_owner ? delivery->listener_owner : id;
	event->message = delivery->message;
	if (delivery->listener_owner) {
		id->core = delivery->id;
		event->port = rail_port_num(delivery->id->rail);
		id->public.context = event->counted_on->public.context;
		id->public.device = event->counted_on->public.device;
	}
	if (delivery->input == CM_TIMED_OUT) {
		event->public.event = error_types[delivery->message.type];
		event->public.param.send_status = IBV_WC_RESP_TIMEOUT_ERR;
		return &event->public;
	}
	event->public.event = event_types[delivery->input];
	if (delivery->input == CM_GOT(delivery->message.type))
		describe_message(event, &delivery->earlier);
	return &event->public;
}

static int take_event(struct ib_cm_device *device, struct ibcm_event *room,
		      struct ib_cm_event **event)
{
	struct cm_delivery delivery;
	int error = CM_EXPORT.get_event(device_of(device)->channel, ibcm_id_allocate, &delivery);

	if (error)
		return error;
	if (delivery.input == CM_INPUT_DEVICE_LOST) {
		ibcm_id_count_ack(delivery.owner);
		return log_fail(
			-EIO, "ib_cm_get_event: an id has gone with the agent, or with the device");
	}
	*event = make_event(&delivery, room);
	return 0;
}

EXPORT int ib_cm_get_event(struct ib_cm_device *device, struct ib_cm_event **event)
{
	struct ibcm_event *room;
	volatile int error;

	if (!device || !event)
		return ibcm_result(-EINVAL);
	room = calloc(1, sizeof(*room));
	if (!room)
		return -1;
	pthread_cleanup_push(free, room);
	error = take_event(device, room, event);
	pthread_cleanup_pop(error);
	return ibcm_result(error);
}

EXPORT int ib_cm_ack_event(struct ib_cm_event *event)
{
	struct ibcm_event *own;

	if (!event)
		return ibcm_result(-EINVAL);
	own = container_of(event, struct ibcm_event, public);
	ibcm_id_count_ack(own->counted_on);
	free(own);
	return 0;
}
