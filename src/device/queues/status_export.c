#include "device/queues/status_export.h"

#include "base/log.h"
#include "device/queues/cq.h"
#include "device/queues/qp.h"
#include "device/queues/srq.h"

void status_handles_init(struct status_handles *handles)
{
	*handles = (struct status_handles){ .cqs.limit = MAX_CQ, .srqs.limit = MAX_SRQ };
}

void status_handles_destroy(struct status_handles *handles)
{
	idtable_clear(&handles->cqs);
	idtable_clear(&handles->srqs);
}

static void show_receives(struct receive_status *entry, struct recv_queue *queue)
{
	*entry = (struct receive_status){ (uint16_t)queue->depth, (uint16_t)queue->posted,
					  (uint16_t)queue->taken };
	queue->stats = entry;
}

static void show_peer(struct qp_status *entry, const struct qp *qp)
{
	const struct ibv_qp_attr *attr = &qp->transport.attr;

	entry->peer_qpn = qp->transport.service == SERVICE_UD ? 0 : attr->dest_qp_num;
	entry->peer_lid = attr->ah_attr.dlid;
	memcpy(&entry->peer_gid, attr->ah_attr.grh.dgid.raw, sizeof(entry->peer_gid));
	entry->is_remote = qp_flow(qp)->remote != NULL;
}

void status_show_qp(struct qp *qp)
{
	struct status_table *stats = qp->engine->session.stats;
	const struct ibv_qp *ibv = &qp->ibv.qp_base;
	const struct send_queue *sq = &qp->transport.sq;
	struct qp_status *entry = qp->stats = &stats->qps[qp->numbered.index];

	if (stats->extent.qps <= qp->numbered.index)
		stats->extent.qps = qp->numbered.index + 1;
	entry->type = (uint8_t)ibv->qp_type;
	entry->state = (uint8_t)transport_state(&qp->transport);
	if (entry->state == IBV_QPS_RESET)
		entry->failure = entry->marks = 0;
	entry->rail = qp_flow(qp)->rail;
	show_peer(entry, qp);

	entry->send_cq = ibv->send_cq ? ibv->send_cq->handle + 1 : 0;
	entry->recv_cq = ibv->recv_cq ? ibv->recv_cq->handle + 1 : 0;
	entry->srq = ibv->srq ? (uint16_t)(ibv->srq->handle + 1) : 0;
	entry->send_depth = (uint16_t)sq->depth;
	entry->posted = (uint16_t)sq->posted;
	entry->done = (uint16_t)sq->done;
	entry->reported = (uint16_t)qp->reported;
	show_receives(&entry->receives, &qp->rq);
	entry->number = qp->numbered.number;
}

void status_remove_qp(struct qp *qp)
{
	qp->stats->number = 0;
}

void status_mark_qp(const struct qp *qp, enum status_mark mark)
{
	const struct transport *transport = &qp->transport;
	struct qp_status *entry = qp->stats;

	if (mark == MARK_REFUSED) {
		entry->refused_at = (uint16_t)transport->sq.posted;
	} else if (mark == MARK_DEFERRED) {
		entry->deferred_at = (uint16_t)transport->sq.done;
	} else if (mark != MARK_FLUSH_KEY) {
		entry->missed_at = transport->rq ? (uint16_t)transport->rq->taken : 0;
		entry->marks &= ~(MARK_NO_RECEIVE | MARK_WRONG_QKEY);
	}
	entry->marks |= mark;
}

static int take_handle(struct idtable *table, void *object, uint32_t *handle, uint32_t *extent)
{
	int id = idtable_add(table, object);

	if (id < 0)
		return log_fail(id, "no memory for another queue's handle");
	*handle = (uint32_t)id;
	*extent = max_u32(*extent, *handle + 1);
	return 0;
}

int status_add_cq(struct cq *cq)
{
	struct status_table *stats = cq->engine->session.stats;
	int error =
		take_handle(&cq->engine->handles.cqs, cq, &cq->object.handle, &stats->extent.cqs);

	if (error)
		return error;
	cq->stats = &stats->cqs[cq->object.handle];
	*cq->stats = (struct cq_status){ .has_channel = cq->ibv.channel != NULL };
	return 0;
}

void status_remove_cq(struct cq *cq)
{
	cq->stats->depth = 0;
	idtable_remove(&cq->engine->handles.cqs, cq->object.handle);
}

/* The CQ stays until the event has been acknowledged. */
void status_take_event(const struct cq *cq)
{
	__atomic_fetch_add(&cq->stats->events_taken, 1, __ATOMIC_RELAXED);
}

int status_add_srq(struct srq *srq)
{
	struct engine *engine = engine_of(srq->ibv.context);
	int error = take_handle(&engine->handles.srqs, srq, &srq->object.handle,
				&engine->session.stats->extent.srqs);

	if (!error)
		status_show_srq(srq);
	return error;
}

void status_show_srq(struct srq *srq)
{
	struct status_table *stats = engine_of(srq->ibv.context)->session.stats;

	show_receives(&stats->srqs[srq->object.handle].receives, &srq->queue);
}

void status_remove_srq(struct srq *srq)
{
	srq->queue.stats->depth = 0;
	idtable_remove(&engine_of(srq->ibv.context)->handles.srqs, srq->object.handle);
}
