#include "device/queues/xrc.h"

#include "base/log.h"
#include "base/shm.h"
#include "device/objects/xrcd.h"
#include "device/queues/qp_path.h"
#include "device/queues/status_export.h"

static struct ring_pair *reach(struct engine *engine, uint32_t number)
{
	return rings_reach(&engine->links.rings, &engine->lanes[0].link, number);
}

/* What the owner of target @number publishes, or zeroes if there is none on this host. */
static struct view_qp target_view(struct engine *engine, uint32_t number)
{
	const struct ring_pair *pair = reach(engine, number);
	struct view_qp view = { 0 };

	if (pair && pair->host == engine->session.self.host)
		view = rings_peer_qp(&engine->links.rings, pair, number);
	return view.is_xrc_target ? view : (struct view_qp){ 0 };
}

static uint8_t target_rail(struct engine *engine, uint32_t number)
{
	const struct ring_pair *pair = reach(engine, number);

	return pair ? pair->view->qp_rails[rings_view_index(&engine->links.rings, number)] %
			       MAX_RAILS :
		      0;
}

static void free_proxy(struct qp *proxy)
{
	/* This flushes a receive that it has begun, and with no number it reports to nobody. */
	proxy->numbered.number = 0;
	transport_fail(&proxy->transport);
	proxy->owed_events = 0;
	schedule_close(&proxy->schedule);
	qp_show_progress(proxy);
	list_remove(&proxy->xrc_node);
	pages_free(proxy, sizeof(*proxy));
}

void xrc_free_idle_proxies(struct engine *engine)
{
	list_for_each_safe(qp, &engine->xrc_qps, struct qp, xrc_node) {
		if (qp->role == QP_PROXY && !target_view(engine, qp->numbered.number).peer_qpn)
			free_proxy(qp);
	}
}

static struct qp *find_proxy(struct engine *engine, uint32_t number)
{
	list_for_each(qp, &engine->xrc_qps, struct qp, xrc_node) {
		if (qp->role == QP_PROXY && qp->numbered.number == number)
			return qp;
	}
	return NULL;
}

static struct qp *add_proxy(struct engine *engine, uint32_t number, uint8_t rail)
{
	struct qp *proxy = pages_alloc(sizeof(*proxy));

	if (!proxy)
		return NULL;
	xrc_free_idle_proxies(engine);
	qp_init(proxy, engine, &engine->devices[rail_device(rail)], IBV_QPT_XRC_RECV);
	proxy->role = QP_PROXY;
	qp_take_path(proxy, &(struct ibv_qp_attr){ .port_num = rail_port_num(rail) });
	proxy->numbered.number = proxy->transport.keys.qpn = number;
	list_append(&engine->xrc_qps, &proxy->xrc_node);
	return proxy;
}

static void follow_target(struct qp *proxy, struct view_qp view, uint16_t peer_lid)
{
	uint32_t number = proxy->numbered.number;
	const struct ring_pair *pair = reach(proxy->engine, number);
	const struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTS,
		.path_mtu = view.mtu_shift - 7,
		.dest_qp_num = view.peer_qpn,
		.qp_access_flags = view.access,
		.pkey_index = pair ? rings_peer_pkey_index(qp_rings(proxy), pair, number) : 0,
		.port_num = rail_port_num(target_rail(proxy->engine, number)),
		.ah_attr.dlid = peer_lid,
		.max_dest_rd_atomic = MAX_RD_ATOMIC,
		.min_rnr_timer = view.min_rnr_timer,
	};

	proxy->xrc_domain = view.domain;
	qp_take_path(proxy, &attr);
	transport_modify(&proxy->transport, &attr, 0);
}

static struct qp *accept_as_proxy(struct engine *engine, const struct arrival *arrival)
{
	uint32_t number = arrival->packet.dest_qpn;
	struct view_qp view = target_view(engine, number);
	struct qp *proxy = find_proxy(engine, number);
	uint8_t rail = target_rail(engine, number);

	if (!view.peer_qpn || !rails_have(engine->session.devices->rail_set, rail) ||
	    view.mtu_shift < 8 || view.mtu_shift > 12)
		return NULL;
	if (arrival->packet.flags & PACKET_RESUMES) {
		if (!proxy)
			proxy = add_proxy(engine, number, rail);
		else if (!transport_is_receiving(&proxy->transport))
			qp_reset(proxy);
	} else if (proxy && !transport_is_receiving(&proxy->transport)) {
		return NULL;
	}
	if (proxy)
		follow_target(proxy, view, arrival->slid);
	return proxy;
}

static void take_report(struct qp *target, enum ibv_event_type event)
{
	if (!transport_is_receiving(&target->transport))
		return;
	if (event == IBV_EVENT_QP_FATAL)
		transport_fail(&target->transport);
	else
		qp_raise(target, event);
}

struct qp *xrc_accept(struct engine *engine, struct qp *qp, const struct arrival *arrival)
{
	const struct packet *packet = &arrival->packet;
	unsigned int traits = opcode_traits(packet->opcode, SERVICE_XRC);

	if (!qp)
		return traits && !(traits & IS_RESPONSE) ? accept_as_proxy(engine, arrival) : NULL;
	if (packet->opcode == OPCODE_REPORT && qp->xrc_domain && arrival->host == qp_flow(qp)->host)
		take_report(qp, (enum ibv_event_type)packet->immediate);
	return qp;
}

struct recv_queue *xrc_find_srq(struct transport *transport, uint32_t srqn)
{
	const struct qp *qp = qp_of_transport(transport);
	struct numbered *found = numbers_find(&qp->engine->numbers, &qp->engine->session, srqn);
	struct srq *srq = found && found->is_srq ? container_of(found, struct srq, numbered) : NULL;

	return srq && to_xrcd(srq->xrcd)->domain == qp->xrc_domain ? &srq->queue : NULL;
}

uint32_t xrc_find_responder(const struct qp *qp, uint32_t srqn)
{
	const struct directory *directory = qp->engine->session.directory;
	const struct ibv_qp_attr *attr = &qp->transport.attr;
	struct block_owner owner = path_owner(directory, qp_flow(qp), srqn, &attr->ah_attr);

	if (path_misaddressed(directory, qp_flow(qp), owner, &attr->ah_attr) ||
	    owner.process == directory_owner(directory, attr->dest_qp_num).process)
		return 0;
	return owner.process;
}

void xrc_lose_srq(struct engine *engine, const struct srq *srq)
{
	list_for_each(qp, &engine->xrc_qps, struct qp, xrc_node) {
		if (qp->transport.responder.source == &srq->queue) {
			transport_fail(&qp->transport);
			qp_show_progress(qp);
		}
	}
}

void xrc_forget_proxies(struct engine *engine)
{
	list_for_each_safe(proxy, &engine->xrc_qps, struct qp, xrc_node)
		free_proxy(proxy);
}

int xrc_check_alias(const struct qp *alias)
{
	if (target_view(alias->engine, alias->numbered.number).domain != alias->xrc_domain)
		return log_fail(-EINVAL, "that XRC domain has no QP 0x%x", alias->numbered.number);
	return 0;
}

struct qp *xrc_resolve(struct qp *handle)
{
	struct qp *qp =
		handle->role == QP_REAL ? handle : qp_find(handle->engine, handle->numbered.number);

	return qp && qp->xrc_domain == handle->xrc_domain ? qp : NULL;
}

void xrc_query_foreign(const struct qp *alias, struct ibv_qp_attr *attr)
{
	struct view_qp view = target_view(alias->engine, alias->numbered.number);

	*attr = (struct ibv_qp_attr){
		.qp_state = view.peer_qpn ? IBV_QPS_RTR : IBV_QPS_RESET,
		.path_mtu = view.peer_qpn ? view.mtu_shift - 7 : 0,
		.dest_qp_num = view.peer_qpn,
		.qp_access_flags = view.access,
		.min_rnr_timer = view.min_rnr_timer,
		.port_num = rail_port_num(target_rail(alias->engine, alias->numbered.number)),
	};
	if (view.has_failed || view.domain != alias->xrc_domain)
		attr->qp_state = IBV_QPS_ERR;
	attr->cur_qp_state = attr->qp_state;
}

bool xrc_pass_to_alias(struct qp *qp)
{
	list_for_each(heir, &qp->engine->xrc_qps, struct qp, xrc_node) {
		if (heir->role != QP_ALIAS || heir->numbered.number != qp->numbered.number ||
		    heir->xrc_domain != qp->xrc_domain)
			continue;
		heir->role = QP_REAL;
		heir->numbered = qp->numbered;
		schedule_close(&qp->schedule);
		heir->transport = qp->transport;
		heir->transport.flow = &heir->schedule.flow;
		heir->shows_answer_owed = qp->shows_answer_owed;
		numbers_move(&qp->engine->numbers, &heir->numbered);
		qp_take_path(heir, &heir->transport.attr);
		status_show_qp(heir);
		progress_send(&heir->schedule);
		return true;
	}
	return false;
}
