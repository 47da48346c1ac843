/* A program's handles on XRC target QPs. */
#include "base/log.h"
#include "device/queues/qp_path.h"
#include "device/queues/xrc.h"

int xrc_hold(struct qp *handle, const uint32_t *number)
{
	const struct xrc_request request = {
		.name = (uintptr_t)handle,
		.domain = handle->xrc.domain,
		.adapter = handle->device->index,
		.creates = !number,
		.number = number ? *number : 0,
	};
	struct engine *engine = handle->engine;
	struct xrc_target *target;
	struct message message;
	uint32_t held;
	int error;

	message_init(&message, REQUEST_XRC_HOLD, &request, sizeof(request));
	error = engine_call_agent(engine, &message, sizeof(held));
	if (error)
		return error;
	memcpy(&held, message.body, sizeof(held));
	target = xrc_table_find(engine->session.xrc_table, held);
	if (!target)
		return log_fail(-EIO, "the table of XRC QPs has been overwritten");
	handle->numbered.number = held;
	handle->xrc.target = target;
	for (int event = 0; event < XRC_EVENT_COUNT; event++)
		handle->xrc.events[event] = target->events[event];
	list_append(&engine->xrc_qps, &handle->xrc.node);
	xrc_follow(handle);
	return 0;
}

void xrc_release(struct qp *handle)
{
	const uint64_t name = (uintptr_t)handle;
	struct message message;

	/* If the agent has gone, so has its record. */
	message_init(&message, REQUEST_XRC_RELEASE, &name, sizeof(name));
	session_call(&handle->engine->session, &message, 0, 0);
}

struct ibv_qp_attr xrc_attributes(const struct qp *qp, struct xrc_phase phase)
{
	struct ibv_qp_attr attr = qp->xrc.target->attr;

	attr.qp_state = min_u32(phase.state, IBV_QPS_ERR);
	attr.path_mtu = min_u32(attr.path_mtu, IBV_MTU_4096);
	attr.path_mig_state = IBV_MIG_MIGRATED;
	attr.port_num = (uint8_t)min_u32(attr.port_num, qp->device->port_count);
	attr.pkey_index %= MAX_PKEYS;
	attr.ah_attr.grh.sgid_index %= MAX_GIDS;
	attr.max_dest_rd_atomic = (uint8_t)min_u32(attr.max_dest_rd_atomic, MAX_RD_ATOMIC);
	return attr;
}

void xrc_follow(struct qp *handle)
{
	const struct xrc_target *target = handle->xrc.target;
	struct transport *transport = &handle->transport;

	handle->xrc.phase = atomic_load(&target->phase);
	transport->attr = xrc_attributes(handle, handle->xrc.phase);
	transport->responder.expected_psn = target->position & PSN_MASK;
	qp_take_path(handle, &transport->attr);
	qp_show(handle);
	for (int event = 0; event < XRC_EVENT_COUNT; event++) {
		for (; handle->xrc.events[event] != target->events[event];
		     handle->xrc.events[event]++)
			qp_raise(handle, xrc_event_types[event]);
	}
}

void xrc_publish(struct qp *handle, int mask)
{
	const struct session *session = &handle->engine->session;
	const struct ibv_qp_attr *attr = &handle->transport.attr;
	struct xrc_target *target = handle->xrc.target;
	bool resets = attr->qp_state == IBV_QPS_RESET;
	struct xrc_phase old = handle->xrc.phase;
	const struct xrc_phase new = { (uint16_t)attr->qp_state, old.resets + resets };

	if (resets)
		atomic_store(&target->phase, new);
	target->attr = *attr;
	if (resets || mask & IBV_QP_RQ_PSN)
		target->position = attr->rq_psn;
	target->changes++;
	/* A target that has failed meanwhile stays in ERR. */
	if (resets || atomic_compare_exchange_strong(&target->phase, &old, new))
		handle->xrc.phase = new;
	if (resets || target->handles > 1)
		xrc_table_notify(session->xrc_table, session->doorbells, target->host);
}
