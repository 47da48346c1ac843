#include "device/queues/qp.h"

#include "device/objects/profile_limits.h"
#include "device/queues/cq.h"
#include "device/queues/qp_path.h"

#define OPCODE(name) (1U << IBV_WR_##name)
#define UD_OPCODES (OPCODE(SEND) | OPCODE(SEND_WITH_IMM))
#define UC_OPCODES                                                                           \
	(UD_OPCODES | OPCODE(RDMA_WRITE) | OPCODE(RDMA_WRITE_WITH_IMM) | OPCODE(LOCAL_INV) | \
	 OPCODE(BIND_MW))
#define RC_OPCODES                                                     \
	(UC_OPCODES | OPCODE(RDMA_READ) | OPCODE(ATOMIC_CMP_AND_SWP) | \
	 OPCODE(ATOMIC_FETCH_AND_ADD) | OPCODE(SEND_WITH_INV) | OPCODE(ATOMIC_WRITE))

const struct qp_kind qp_kinds[] = {
	[IBV_QPT_RC] = { SERVICE_RC, RC_OPCODES, true, true },
	[IBV_QPT_UC] = { SERVICE_UC, UC_OPCODES, true, true },
	[IBV_QPT_UD] = { SERVICE_UD, UD_OPCODES, true, true },
	[IBV_QPT_XRC_SEND] = { SERVICE_XRC, RC_OPCODES, false, true },
	[IBV_QPT_XRC_RECV] = { SERVICE_XRC, 0, false, true },
};

void qp_init(struct qp *qp, struct engine *engine, const struct device *device,
	     enum ibv_qp_type type)
{
	static const enum ibv_event_type event_types[QP_EVENT_COUNT] = {
		IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR,   IBV_EVENT_QP_ACCESS_ERR,
		IBV_EVENT_COMM_EST, IBV_EVENT_SQ_DRAINED,   IBV_EVENT_QP_LAST_WQE_REACHED,
		IBV_EVENT_PATH_MIG, IBV_EVENT_PATH_MIG_ERR,
	};
	struct ibv_qp *ibv = &qp->ibv.qp_base;

	ibv->qp_type = type;
	pthread_mutex_init(&ibv->mutex, NULL);
	pthread_cond_init(&ibv->cond, NULL);
	qp->engine = engine;
	qp->device = device;
	qp->stats = &engine->handles.unlisted;
	qp->lane = engine->lanes;
	qp->opcodes = qp_kinds[type].opcodes & ~limit_missing_opcodes(device->profile);
	qp->has_quirks = !profile_is_default(device->profile) || device_lkey_mask(device);
	qp->transport.ops = engine->transport_ops;
	qp->transport.keys.table = &engine->keys;
	qp->transport.service = qp_kinds[type].service;
	list_init(&qp->xrc.node);
	schedule_init(&qp->schedule, engine, &qp->transport);
	qp_take_path(qp, &qp->transport.attr);
	qp->schedule.needs_all_lanes = type == IBV_QPT_XRC_RECV;
	for (int i = 0; i < QP_EVENT_COUNT; i++)
		event_source_init(&qp->events[i],
				  (struct ibv_async_event){ .element.qp = ibv,
							    .event_type = event_types[i] });
}

int qp_connect(struct qp *qp, const struct ibv_qp_attr *attr)
{
	struct link *link = qp->engine->links.top;
	struct flow *flow = qp_flow(qp);

	flow->admitted = 0;
	flow->own_lid = directory_lid(qp->engine->session.directory, flow->host);
	return link->ops->connect(link, flow, attr);
}

void qp_move(struct qp *qp, struct lane *lane)
{
	struct process_view *view = qp->engine->session.view;
	_Atomic uint8_t *shown = &view->qp_lanes[qp->numbered.index];
	bool is_datagram_move = qp->transport.service == SERVICE_UD && *shown != lane->link.index;

	qp->lane = lane;
	if (is_datagram_move)
		view->datagram_moves++;
	/* Pairs with the fence in keep_datagram_order(). */
	atomic_store_explicit(shown, lane->link.index, memory_order_release);
	if (is_datagram_move)
		view->datagram_moves++;
	schedule_move(&qp->schedule, lane);
}

void qp_clear_queues(struct qp *qp, bool keeps_completions)
{
	struct transport *transport = &qp->transport;
	struct ibv_qp *ibv = &qp->ibv.qp_base;

	schedule_close(&qp->schedule);
	if (ibv->send_cq)
		cq_release_chain(to_cq(ibv->send_cq), &qp->newest_send, keeps_completions);
	if (ibv->recv_cq)
		cq_release_chain(to_cq(ibv->recv_cq), &qp->newest_receive, keeps_completions);
	transport_modify(transport, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET },
			 IBV_QP_STATE);
	qp_take_path(qp, &transport->attr);
	qp_show_progress(qp);
	qp->reported = transport->sq.posted;
}

void qp_reset(struct qp *qp)
{
	qp_clear_queues(qp, device_keeping(qp->device) >= KEEPS_AFTER_RESET);
}

uint32_t qp_drain(struct qp *qp)
{
	struct link *link = qp->engine->links.top;

	return link->ops->drain(link, qp_flow(qp));
}
