/* How the handles on a target, and its other proxies, hear of what has happened to it. */
#include "device/queues/xrc.h"

const enum ibv_event_type xrc_event_types[] = {
	[XRC_EVENT_COMM_EST] = IBV_EVENT_COMM_EST,
	[XRC_EVENT_REQ_ERR] = IBV_EVENT_QP_REQ_ERR,
	[XRC_EVENT_ACCESS_ERR] = IBV_EVENT_QP_ACCESS_ERR,
	[XRC_EVENT_FATAL] = IBV_EVENT_QP_FATAL,
};

void xrc_report_event(const struct qp *proxy, enum ibv_event_type type)
{
	const struct session *session = &proxy->engine->session;
	struct xrc_target *target = proxy->xrc.target;

	if (!target)
		return;
	for (int event = 0; event < XRC_EVENT_COUNT; event++)
		target->events[event] += xrc_event_types[event] == type;
	if (target->handles > 1)
		xrc_table_notify(session->xrc_table, session->doorbells, target->host);
	else
		doorbell_give_notice(session_doorbell(
			session, directory_owner(session->directory, target->holder).process));
}

void xrc_report_failure(const struct qp *qp)
{
	const struct session *session = &qp->engine->session;

	if (qp->xrc.target && xrc_target_fail(qp->xrc.target, qp->xrc.phase.resets))
		xrc_table_notify(session->xrc_table, session->doorbells, qp->xrc.target->host);
}
