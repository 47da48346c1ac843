/* The process at the other end of a QP: finding it, admitting its packets, and reading its view. */
#include "base/log.h"
#include "device/barrier.h"
#include "device/route_internal.h"

uint32_t route_srq_owner(const struct qp *qp, uint32_t srqn)
{
	const struct directory *directory = qp->engine->session.directory;
	const struct ibv_qp_attr *attr = &qp->transport.attr;
	struct block_owner owner = directory_owner(directory, srqn);

	if (obstacle(qp->engine, owner, &attr->ah_attr) ||
	    owner.process == directory_owner(directory, attr->dest_qp_num).process)
		return 0;
	return owner.process;
}

int route_prepare(struct qp *qp, const struct ibv_qp_attr *attr)
{
	struct engine *engine = qp->engine;
	struct block_owner owner = directory_owner(engine->session.directory, attr->dest_qp_num);
	struct ring_pair *pair;
	int error;

	qp->admitted_peer = 0;
	qp->trail.track.pair = NULL;
	qp->own_lid = session_lid(&engine->session);
	if (engine->roce && leaves_fabric(engine, attr->dest_qp_num, &attr->ah_attr)) {
		qp->trail = (struct trail){ 0 };
		return roce_connect(qp, &attr->ah_attr.grh.dgid, attr->path_mtu);
	}
	error = obstacle(engine, owner, &attr->ah_attr) ?
			0 :
			obtain_main_link(engine, owner.process, &pair);
	if (error && error != -ENOENT)
		return error;
	roce_disconnect(qp);
	return 0;
}

/*
 * A connected packet does not name its source QP, but its ring does name the process. So one with a
 * spoilt header cannot reach another's connection. A UC QP that only receives may name any peer.
 */
static bool is_intruder(const struct qp *qp, const struct ring_pair *pair)
{
	const struct transport *transport = &qp->transport;
	struct block_owner peer =
		directory_owner(qp->engine->session.directory, transport->attr.dest_qp_num);

	if (!peer.process || peer.process == pair->peer || peer.host != pair->host)
		return false;
	return transport->service == SERVICE_RC ||
	       (transport->service == SERVICE_UC && qp->admitted_peer == peer.process);
}

bool route_admit(struct qp *qp, const struct ring_pair *pair)
{
	const struct directory_host *host = &qp->engine->session.directory->hosts[pair->host];
	const struct ibv_qp_attr *attr = &qp->transport.attr;

	if (qp->transport.service != SERVICE_UD) {
		/* The transport has a better reason to give for a QP that is not ready. */
		if (!transport_is_receiving(&qp->transport))
			return true;
		if (qp->engine->port.is_ethernet &&
		    (qp->remote || !host_has_gid(host, &attr->ah_attr.grh.dgid))) {
			log_fault(RULE_ADDRESS_MISMATCH, qp->numbered.number,
				  "dropped a packet: the QP is not connected to its sender's GID");
			return false;
		}
		if (is_intruder(qp, pair)) {
			log_fault(RULE_QPN_MISMATCH, qp->numbered.number,
				  "dropped a packet: the QP is connected to qp 0x%x, which its "
				  "sender does not have",
				  attr->dest_qp_num);
			return false;
		}
	}
	qp->admitted_peer = pair->peer;
	return true;
}

struct ring_pair *route_peer_pair(const struct qp *qp)
{
	const struct engine *engine = qp->engine;

	if (unlikely(qp->remote))
		return NULL;
	return rings_find(
		&engine->rings,
		directory_owner(engine->session.directory, qp->transport.attr.dest_qp_num).process);
}

struct ring_pair *route_link_to(struct engine *engine, uint32_t number)
{
	uint32_t peer = directory_owner(engine->session.directory, number).process;
	struct ring_pair *pair = NULL;

	if (peer)
		obtain_main_link(engine, peer, &pair);
	return pair;
}

struct view_qp route_peer_view(const struct engine *engine, const struct ring_pair *pair,
			       uint32_t number)
{
	return atomic_load(&pair->view->qps[view_index(engine, number)]);
}

uint16_t route_peer_pkey_index(const struct engine *engine, const struct ring_pair *pair,
			       uint32_t number)
{
	return pair->view->pkey_indexes[view_index(engine, number)] % MAX_PKEYS;
}

bool route_answer_may_come(const struct qp *qp)
{
	const struct ring_pair *pair = side_at(&qp->engine->rings, qp->trail.request);

	if (!pair || path_break_find_to_peer(qp))
		return false;
	/* A peer marks its debt before it releases the slot, so this order cannot miss both. */
	if (ring_holds(pair->out.ring, qp->trail.request.position))
		return true;
	if (qp->trail.to_guest)
		return atomic_load(&pair->view->guest_debts);
	return route_peer_view(qp->engine, pair, qp->transport.attr.dest_qp_num).owes_reply;
}
