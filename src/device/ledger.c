#include "device/ledger.h"

#include "base/log.h"
#include "device/cq.h"
#include "device/qp.h"
#include "device/srq.h"

void ledger_handles_init(struct ledger_handles *handles)
{
	*handles = (struct ledger_handles){ .cqs.limit = MAX_CQ, .srqs.limit = MAX_SRQ };
}

void ledger_handles_destroy(struct ledger_handles *handles)
{
	idtable_clear(&handles->cqs);
	idtable_clear(&handles->srqs);
}

static void show_receives(struct ledger_receives *entry, struct recv_queue *queue)
{
	*entry = (struct ledger_receives){ (uint16_t)queue->depth, (uint16_t)queue->posted,
					   (uint16_t)queue->taken };
	queue->ledger = entry;
}

static void show_peer(struct ledger_qp *entry, const struct qp *qp)
{
	const struct ibv_qp_attr *attr = &qp->transport.attr;

	entry->peer_qpn = qp->transport.service == SERVICE_UD ? 0 : attr->dest_qp_num;
	entry->peer_lid = attr->ah_attr.dlid;
	memcpy(&entry->peer_gid, attr->ah_attr.grh.dgid.raw, sizeof(entry->peer_gid));
	entry->is_remote = qp->remote != NULL;
}

void ledger_show_qp(struct qp *qp)
{
	struct ledger *ledger = qp->engine->session.ledger;
	const struct ibv_qp *ibv = &qp->ibv.qp_base;
	const struct send_queue *sq = &qp->transport.sq;
	struct ledger_qp *entry = qp->ledger = &ledger->qps[qp->numbered.index];

	if (ledger->extent.qps <= qp->numbered.index)
		ledger->extent.qps = qp->numbered.index + 1;
	entry->type = (uint8_t)ibv->qp_type;
	entry->state = (uint8_t)transport_state(&qp->transport);
	if (entry->state == IBV_QPS_RESET)
		entry->failure = entry->marks = 0;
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

void ledger_remove_qp(struct qp *qp)
{
	qp->ledger->number = 0;
}

void ledger_mark_qp(const struct qp *qp, enum ledger_mark mark)
{
	const struct transport *transport = &qp->transport;
	struct ledger_qp *entry = qp->ledger;

	if (mark == MARK_REFUSED) {
		entry->refused_at = (uint16_t)transport->sq.posted;
	} else if (mark == MARK_DEFERRED) {
		entry->deferred_at = (uint16_t)transport->sq.done;
	} else {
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

int ledger_add_cq(struct cq *cq)
{
	struct ledger *ledger = cq->engine->session.ledger;
	int error = take_handle(&cq->engine->handles.cqs, cq, &cq->ibv.handle, &ledger->extent.cqs);

	if (error)
		return error;
	cq->ledger = &ledger->cqs[cq->ibv.handle];
	*cq->ledger = (struct ledger_cq){ .has_channel = cq->ibv.channel != NULL };
	return 0;
}

void ledger_remove_cq(struct cq *cq)
{
	cq->ledger->depth = 0;
	idtable_remove(&cq->engine->handles.cqs, cq->ibv.handle);
}

/* The CQ stays until the event has been acknowledged. */
void ledger_take_event(const struct cq *cq)
{
	__atomic_fetch_add(&cq->ledger->events_taken, 1, __ATOMIC_RELAXED);
}

int ledger_add_srq(struct srq *srq)
{
	struct engine *engine = engine_of(srq->ibv.context);
	int error = take_handle(&engine->handles.srqs, srq, &srq->ibv.handle,
				&engine->session.ledger->extent.srqs);

	if (!error)
		ledger_show_srq(srq);
	return error;
}

void ledger_show_srq(struct srq *srq)
{
	struct ledger *ledger = engine_of(srq->ibv.context)->session.ledger;

	show_receives(&ledger->srqs[srq->ibv.handle].receives, &srq->queue);
}

void ledger_remove_srq(struct srq *srq)
{
	srq->queue.ledger->depth = 0;
	idtable_remove(&engine_of(srq->ibv.context)->handles.srqs, srq->ibv.handle);
}
