/* Where an XRC request goes, and the proxies that execute it there. */
#include "device/queues/xrc.h"

#include "base/shm.h"
#include "device/objects/xrcd.h"
#include "device/queues/qp_path.h"

uint32_t xrc_find_responder(const struct qp *qp, uint32_t srqn)
{
	const struct session *session = &qp->engine->session;
	struct xrc_table *table = session->xrc_table;
	const struct xrc_target *target = xrc_table_find(table, qp->transport.attr.dest_qp_num);
	uint32_t process = directory_owner(session->directory, srqn).process;

	if (!target)
		return 0;
	/* Any process that knows the target can say that its domain has no such SRQ. */
	if (!process || table->members[process_slot(process)] != target->host + 1)
		return target->holder;
	return srqn - srqn % BLOCK_NUMBERS;
}

static void free_proxy(struct qp *proxy)
{
	/* This flushes a receive that it has begun, and with no target it reports to nobody. */
	proxy->xrc.target = NULL;
	transport_fail(&proxy->transport);
	schedule_close(&proxy->schedule);
	qp_show_progress(proxy);
	list_remove(&proxy->xrc.node);
	hashmap_remove(&proxy->engine->xrc_proxies, &proxy->xrc.by_number);
	pages_free(proxy, sizeof(*proxy));
}

static struct hashmap_key key_of(uint32_t number)
{
	return (struct hashmap_key){ .low = number };
}

static struct qp *add_proxy(struct engine *engine, uint32_t number, struct xrc_target *target)
{
	uint32_t adapter = target->adapter;
	struct qp *proxy =
		adapter < engine->session.devices->count ? pages_alloc(sizeof(*proxy)) : NULL;

	if (!proxy)
		return NULL;
	qp_init(proxy, engine, &engine->devices[adapter], IBV_QPT_XRC_RECV);
	proxy->role = QP_PROXY;
	proxy->numbered.number = proxy->transport.keys.qpn = number;
	proxy->transport.position = &target->position;
	proxy->xrc.target = target;
	proxy->xrc.domain = target->domain;
	proxy->xrc.changes = target->changes - 1;
	list_append(&engine->xrc_qps, &proxy->xrc.node);
	hashmap_add(&engine->xrc_proxies, &proxy->xrc.by_number, key_of(number));
	return proxy;
}

static void follow_target(struct qp *proxy, struct xrc_phase phase)
{
	uint32_t changes = proxy->xrc.target->changes;
	struct ibv_qp_attr attr;

	proxy->xrc.phase = phase;
	if (changes == proxy->xrc.changes && phase.state == transport_state(&proxy->transport))
		return;
	proxy->xrc.changes = changes;
	attr = xrc_attributes(proxy, phase);
	qp_take_path(proxy, &attr);
	transport_modify(&proxy->transport, &attr, 0);
}

struct qp *xrc_accept(struct engine *engine, const struct arrival *arrival)
{
	const struct session *session = &engine->session;
	uint32_t number = arrival->packet.dest_qpn;
	struct xrc_target *target = xrc_table_find(session->xrc_table, number);
	struct xrc_phase phase;
	struct qp *proxy;

	if (!target || target->host != session->self.host || !packet_is_request(&arrival->packet))
		return NULL;
	phase = atomic_load(&target->phase);
	proxy = hashmap_find(&engine->xrc_proxies, key_of(number), struct qp, xrc.by_number);
	if (proxy && proxy->xrc.phase.resets != phase.resets) {
		free_proxy(proxy);
		proxy = NULL;
	}
	if (!proxy && !(proxy = add_proxy(engine, number, target)))
		return NULL;
	follow_target(proxy, phase);
	if (xrc_is_receiving(phase) &&
	    !directory_has_lid(session->directory, qp_flow(proxy)->host, arrival->packet.dlid))
		return NULL;
	return proxy;
}

struct recv_queue *xrc_find_srq(struct transport *transport, uint32_t srqn)
{
	const struct qp *qp = qp_of_transport(transport);
	struct numbered *found = numbers_find(&qp->engine->numbers, &qp->engine->session, srqn);
	struct srq *srq = found && found->is_srq ? container_of(found, struct srq, numbered) : NULL;

	return srq && to_xrcd(srq->xrcd)->domain == qp->xrc.domain ? &srq->queue : NULL;
}

void xrc_lose_srq(struct engine *engine, const struct srq *srq)
{
	list_for_each(qp, &engine->xrc_qps, struct qp, xrc.node) {
		if (qp->transport.responder.source == &srq->queue) {
			transport_fail(&qp->transport);
			qp_show_progress(qp);
		}
	}
}

static bool is_needed(const struct qp *proxy)
{
	struct xrc_phase phase = atomic_load(&proxy->xrc.target->phase);

	return proxy->xrc.target->domain && phase.resets == proxy->xrc.phase.resets &&
	       xrc_is_receiving(phase);
}

void xrc_take_notice(struct engine *engine)
{
	list_for_each_safe(qp, &engine->xrc_qps, struct qp, xrc.node) {
		if (qp->role == QP_HANDLE)
			xrc_follow(qp);
		else if (is_needed(qp))
			qp_follow_tables(qp);
		else
			free_proxy(qp);
	}
}

void xrc_forget_proxies(struct engine *engine)
{
	list_for_each_safe(proxy, &engine->xrc_qps, struct qp, xrc.node)
		free_proxy(proxy);
	hashmap_clear(&engine->xrc_proxies);
}
