#include "device/queues/xrc.h"

#include "base/log.h"
#include "base/shm.h"
#include "device/objects/xrcd.h"

/* An opcode that the specification leaves unused. Its immediate data is the event. */
#define OPCODE_REPORT (SERVICE_XRC | 0x1f)

/* What the owner of target @number publishes, or zeroes if there is none on this host. */
static struct view_qp target_view(struct engine *engine, uint32_t number)
{
	const struct ring_pair *pair = route_link_to(engine, number);
	struct view_qp view = { 0 };

	if (pair && pair->host == engine->session.self.host)
		view = route_peer_view(engine, pair, number);
	return view.is_xrc_target ? view : (struct view_qp){ 0 };
}

static void dismiss(struct qp *guest)
{
	/* This flushes a receive that it has begun, and with no number it reports to nobody. */
	guest->numbered.number = 0;
	transport_fail(&guest->transport);
	progress_remove(guest);
	qp_show_debt(guest);
	list_remove(&guest->xrc_node);
	pages_free(guest, sizeof(*guest));
}

void xrc_dismiss_guests(struct engine *engine)
{
	list_for_each_safe(qp, &engine->xrc_qps, struct qp, xrc_node) {
		if (qp->role == QP_GUEST && !target_view(engine, qp->numbered.number).peer_qpn)
			dismiss(qp);
	}
}

static struct qp *find_guest(struct engine *engine, uint32_t number)
{
	list_for_each(qp, &engine->xrc_qps, struct qp, xrc_node) {
		if (qp->role == QP_GUEST && qp->numbered.number == number)
			return qp;
	}
	return NULL;
}

static struct qp *invite(struct engine *engine, uint32_t number)
{
	struct qp *guest = pages_alloc(sizeof(*guest));

	if (!guest)
		return NULL;
	xrc_dismiss_guests(engine);
	qp_init(guest, engine, IBV_QPT_XRC_RECV);
	guest->role = QP_GUEST;
	guest->numbered.number = guest->transport.keys.qpn = number;
	list_append(&engine->xrc_qps, &guest->xrc_node);
	return guest;
}

static void follow_target(struct qp *guest, struct view_qp view, uint16_t peer_lid)
{
	uint32_t number = guest->numbered.number;
	const struct ring_pair *pair = route_link_to(guest->engine, number);
	const struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTS,
		.path_mtu = view.mtu_shift - 7,
		.dest_qp_num = view.peer_qpn,
		.qp_access_flags = view.access,
		.pkey_index = pair ? route_peer_pkey_index(guest->engine, pair, number) : 0,
		.ah_attr.dlid = peer_lid,
		.max_dest_rd_atomic = MAX_RD_ATOMIC,
		.min_rnr_timer = view.min_rnr_timer,
	};

	guest->xrc_domain = view.domain;
	transport_modify(&guest->transport, &attr, 0);
}

static struct qp *accept_as_guest(struct engine *engine, const struct arrival *arrival)
{
	uint32_t number = arrival->packet.dest_qpn;
	struct view_qp view = target_view(engine, number);
	struct qp *guest = find_guest(engine, number);

	if (!view.peer_qpn || view.mtu_shift < 8 || view.mtu_shift > 12)
		return NULL;
	if (arrival->packet.flags & PACKET_RESUMES) {
		if (!guest)
			guest = invite(engine, number);
		else if (!transport_is_receiving(&guest->transport))
			qp_reset(guest);
	} else if (guest && !transport_is_receiving(&guest->transport)) {
		return NULL;
	}
	if (guest)
		follow_target(guest, view, arrival->slid);
	return guest;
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
		return traits && !(traits & IS_RESPONSE) ? accept_as_guest(engine, arrival) : NULL;
	if (packet->opcode == OPCODE_REPORT && qp->xrc_domain &&
	    arrival->slid == session_lid(&engine->session))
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

void xrc_report(struct qp *guest, enum ibv_event_type event)
{
	struct engine *engine = guest->engine;
	const struct packet packet = {
		.opcode = OPCODE_REPORT,
		.dest_qpn = guest->numbered.number,
		.immediate = event,
	};
	struct ring_pair *pair = route_link_to(engine, packet.dest_qpn);

	if (!pair)
		return;
	if (ring_reserve(&pair->out, &packet))
		pair_commit(pair);
	else
		engine_count(engine, COUNTER_SEND_DROPS, 1);
}

void xrc_lose_srq(struct engine *engine, const struct srq *srq)
{
	list_for_each(qp, &engine->xrc_qps, struct qp, xrc_node) {
		if (qp->transport.responder.source == &srq->queue) {
			transport_fail(&qp->transport);
			qp_show_debt(qp);
		}
	}
}

void xrc_forget_guests(struct engine *engine)
{
	list_for_each_safe(guest, &engine->xrc_qps, struct qp, xrc_node)
		dismiss(guest);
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
		.port_num = PORT_NUMBER,
	};
	if (view.has_failed || view.domain != alias->xrc_domain)
		attr->qp_state = IBV_QPS_ERR;
	attr->cur_qp_state = attr->qp_state;
}

bool xrc_bequeath(struct qp *qp)
{
	list_for_each(heir, &qp->engine->xrc_qps, struct qp, xrc_node) {
		if (heir->role != QP_ALIAS || heir->numbered.number != qp->numbered.number ||
		    heir->xrc_domain != qp->xrc_domain)
			continue;
		heir->role = QP_REAL;
		heir->numbered = qp->numbered;
		heir->transport = qp->transport;
		heir->shows_debt = qp->shows_debt;
		numbers_move(&qp->engine->numbers, &heir->numbered);
		status_show_qp(heir);
		progress_remove(qp);
		progress_send(heir);
		return true;
	}
	return false;
}
