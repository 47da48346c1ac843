/* Devices and ids. */
#include <stdlib.h>

#include "base/log.h"
#include "ibcm.h"

/* The kernel's interface had no backlog. This bounds what a stopped program has been told. */
#define BACKLOG 65536

/* libibverbs exports this, but installs no header for it. */
void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to, struct ib_uverbs_qp_attr *from);

static pthread_mutex_t ack_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t acked = PTHREAD_COND_INITIALIZER;

EXPORT struct ib_cm_device *ib_cm_open_device(struct ibv_context *device_context)
{
	const struct cm_export *manager = compat_manager("libibcm");
	struct ibcm_device *device;

	if (!manager)
		return NULL;
	if (!device_context) {
		errno = EINVAL;
		return NULL;
	}
	device = calloc(1, sizeof(*device));
	if (!device)
		return NULL;
	device->public.device_context = device_context;
	device->public.fd = manager->open_channel(device_context, &device->channel, device->ports);
	if (ibcm_result(device->public.fd)) {
		free(device);
		return NULL;
	}
	return &device->public;
}

EXPORT void ib_cm_close_device(struct ib_cm_device *device)
{
	CM_EXPORT.close_channel(device_of(device)->channel);
	free(device_of(device));
}

void *ibcm_id_allocate(void)
{
	static _Atomic uint32_t next_handle;
	struct ibcm_id *id = calloc(1, sizeof(*id));

	if (id)
		id->public.handle = next_handle++;
	return id;
}

EXPORT int ib_cm_create_id(struct ib_cm_device *device, struct ib_cm_id **cm_id, void *context)
{
	struct ibcm_id *id;

	if (!device || !cm_id)
		return ibcm_result(-EINVAL);
	id = ibcm_id_allocate();
	if (!id)
		return -1;
	id->public.context = context;
	id->public.device = device;
	if (ibcm_result(CM_EXPORT.create_id(device_of(device)->channel, id, &id->core))) {
		free(id);
		return -1;
	}
	*cm_id = &id->public;
	return 0;
}

void ibcm_id_count_ack(struct ibcm_id *id)
{
	pthread_mutex_lock(&ack_lock);
	id->events_acked++;
	pthread_cond_broadcast(&acked);
	pthread_mutex_unlock(&ack_lock);
}

EXPORT int ib_cm_destroy_id(struct ib_cm_id *cm_id)
{
	struct ibcm_id *id = id_of(cm_id);
	int reported = CM_EXPORT.destroy_id(id->core);
	int cancel_state;

	if (ibcm_result(reported))
		return -1;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&ack_lock);
	while ((id->events_acked & INT32_MAX) != (uint32_t)reported)
		pthread_cond_wait(&acked, &ack_lock);
	pthread_mutex_unlock(&ack_lock);
	pthread_setcancelstate(cancel_state, NULL);
	free(id);
	return 0;
}

EXPORT int ib_cm_attr_id(struct ib_cm_id *cm_id, struct ib_cm_attr_param *param)
{
	struct cm_reply reply;

	if (ibcm_result(param ? CM_EXPORT.query(id_of(cm_id)->core, &reply) : -EINVAL))
		return -1;
	*param = (struct ib_cm_attr_param){
		.service_id = htobe64(reply.service_id),
		.service_mask = htobe64(reply.service_mask),
		.local_id = htobe32(reply.local_id),
		.remote_id = htobe32(reply.remote_id),
	};
	return 0;
}

EXPORT int ib_cm_listen(struct ib_cm_id *cm_id, __be64 service_id, __be64 service_mask)
{
	const struct cm_listen request = {
		.service_id = be64toh(service_id),
		.service_mask = service_mask ? be64toh(service_mask) : UINT64_MAX,
		.backlog = BACKLOG,
		.assigns_service_id = service_id == IB_CM_ASSIGN_SERVICE_ID,
	};

	if ((service_id & IB_CM_ASSIGN_SERVICE_ID_MASK) == IB_CM_ASSIGN_SERVICE_ID &&
	    !request.assigns_service_id)
		return ibcm_result(log_fail(-EINVAL, "ib_cm_listen: service IDs that begin with "
						     "0x02 are for the manager to assign"));
	return ibcm_result(CM_EXPORT.listen(id_of(cm_id)->core, &request));
}

EXPORT int ib_cm_notify(struct ib_cm_id *cm_id, enum ibv_event_type event)
{
	return ibcm_result(CM_EXPORT.notify(id_of(cm_id)->core, event));
}

EXPORT int ib_cm_init_qp_attr(struct ib_cm_id *cm_id, struct ibv_qp_attr *qp_attr,
			      int *qp_attr_mask)
{
	struct ib_uverbs_qp_attr attr;

	if (!qp_attr || !qp_attr_mask)
		return ibcm_result(-EINVAL);
	if (ibcm_result(CM_EXPORT.qp_attr(id_of(cm_id)->core, qp_attr->qp_state, &attr)))
		return -1;
	ibv_copy_qp_attr_from_kern(qp_attr, &attr);
	*qp_attr_mask = (int)attr.qp_attr_mask;
	return 0;
}
