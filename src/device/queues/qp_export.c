/* What a QP shows to its peers, to `verbena status`, and in async events. */
#include "device/queues/qp.h"
#include "device/queues/status_export.h"
#include "device/queues/xrc.h"
#include "link/direct/export.h"

static _Atomic struct view_qp *view_entry(const struct qp *qp)
{
	return &qp->engine->session.view->qps[qp->numbered.index];
}

static void show_to_peers(struct qp *qp)
{
	const struct transport *transport = &qp->transport;
	const struct ibv_qp_attr *attr = &transport->attr;
	uint32_t access = attr->qp_access_flags & REMOTE_ACCESS;
	_Atomic uint8_t *pkey_index = &qp->engine->session.view->pkey_indexes[qp->numbered.index];

	if (qp->role != QP_REAL)
		return;
	if (!attr->max_dest_rd_atomic)
		access &= IBV_ACCESS_REMOTE_WRITE;
	if (*pkey_index != attr->pkey_index)
		*pkey_index = (uint8_t)attr->pkey_index;
	atomic_store(view_entry(qp),
		     ((struct view_qp){
			     .peer_qpn = transport_is_receiving(transport) && !qp_flow(qp)->remote ?
						 attr->dest_qp_num :
						 0,
			     .domain = transport->keys.pd,
			     .access = access,
			     .mtu_shift = transport->mtu_shift,
			     .min_rnr_timer = attr->min_rnr_timer,
			     .is_established = transport->responder.established,
			     .owes_reply = qp->shows_answer_owed,
			     .has_failed = attr->qp_state == IBV_QPS_ERR,
			     .exists = list_linked(&qp->object.node),
		     }));
}

void qp_show(struct qp *qp)
{
	show_to_peers(qp);
	if (qp->role != QP_PROXY)
		status_show_qp(qp);
}

void qp_hide(struct qp *qp)
{
	struct view_qp shown = atomic_load(view_entry(qp));
	struct ring_pair *pair;

	if (!shown.is_established)
		return;
	shown.is_established = false;
	atomic_store(view_entry(qp), shown);
	pair = rings_peer_of(qp_rings(qp), qp_flow(qp));
	if (pair)
		direct_export_revoke(pair);
}

static void toggle_answer_owed(struct qp *qp)
{
	qp->shows_answer_owed = !qp->shows_answer_owed;
	if (qp->role == QP_PROXY)
		qp->engine->session.view->proxy_answers_owed += qp->shows_answer_owed ? 1 : -1;
	else
		show_to_peers(qp);
}

void qp_show_progress(struct qp *qp)
{
	qp->stats->done = (uint16_t)qp->transport.sq.done;
	if (unlikely(qp->shows_answer_owed !=
		     (transport_owes_answer(&qp->transport) | qp->schedule.flow.holds_answer)))
		toggle_answer_owed(qp);
}

void qp_show_schedule(struct schedule *schedule)
{
	qp_show_progress(container_of(schedule, struct qp, schedule));
}

void qp_raise(struct qp *qp, enum ibv_event_type type)
{
	if (qp->role == QP_PROXY) {
		xrc_report_event(qp, type);
		return;
	}
	for (int i = 0; i < QP_EVENT_COUNT; i++) {
		if (qp->events[i].event.event_type == type)
			event_raise(to_context(qp->ibv.qp_base.context)->async_events,
				    &qp->events[i]);
	}
}
