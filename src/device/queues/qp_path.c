#include "device/queues/qp_path.h"

#include "base/log.h"
#include "device/objects/ah.h"

static void show_rail(const struct qp *qp, uint8_t rail)
{
	_Atomic uint8_t *shown = &qp->engine->session.view->qp_rails[qp->numbered.index];

	if (qp->role == QP_REAL && qp->numbered.number && *shown != rail)
		*shown = rail;
}

void qp_take_path(struct qp *qp, const struct ibv_qp_attr *attr)
{
	const struct port *port = &qp->device->ports[attr->port_num == 2];
	bool has_alternate = attr->path_mig_state != IBV_MIG_MIGRATED;
	struct flow *flow = qp_flow(qp);

	qp->transport.gid = port->gids;
	qp->transport.pkeys = port->pkeys;
	qp->transport.lmc = &qp->engine->session.directory->hosts[port->host].lmc;
	qp->transport.is_ethernet = port->is_ethernet;
	qp->transport.port_mtu = port->mtu;
	flow->host = port->host;
	flow_place(flow, flow->lane, port->rail);
	flow->origin =
		port->rail | (has_alternate ? ORIGIN_REARMED : 0) |
		(attr->ah_attr.is_global && port->v1_gids >> attr->ah_attr.grh.sgid_index & 1 ?
			 ORIGIN_ROCE_V1 :
			 0);
	flow_forget_path(flow);
	show_rail(qp, port->rail | (has_alternate && attr->alt_port_num != attr->port_num ?
					    QP_HAS_ALTERNATE :
					    0));
}

void qp_follow_tables(struct qp *qp)
{
	transport_take_pkey(&qp->transport);
	qp_take_path(qp, &qp->transport.attr);
}

static int check_alternate(const struct qp *qp, struct ibv_qp_attr *merged,
			   const struct ibv_qp_attr *given)
{
	const struct port *port = device_port(qp->device, given->alt_port_num);

	if (!port || port_check_index(given->alt_pkey_index, port->pkey_count, "alternate P_Key"))
		return -EINVAL;
	if (port->is_ethernet)
		return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED,
				   "an Ethernet port has no automatic path migration");
	if (given->alt_ah_attr.port_num != given->alt_port_num)
		return log_refusal(-EINVAL, RULE_PORT_INDEX,
				   "qp 0x%x: alt_port_num is %u, but alt_ah_attr.port_num is %u",
				   qp->numbered.number, given->alt_port_num,
				   given->alt_ah_attr.port_num);
	if (given->alt_timeout > 31)
		return log_refusal(-EINVAL, RULE_QP_ATTR_RANGE,
				   "qp 0x%x: alt_timeout is %u, but its range is 0 to 31",
				   qp->numbered.number, given->alt_timeout);
	merged->alt_port_num = given->alt_port_num;
	merged->alt_pkey_index = given->alt_pkey_index;
	merged->alt_timeout = given->alt_timeout;
	return address_resolve(qp->device, &merged->alt_ah_attr);
}

/* Only the adapter arms a path. To ask an armed QP for MIGRATED is to have it migrate. */
static int check_migration(const struct qp *qp, struct ibv_qp_attr *merged,
			   const struct ibv_qp_attr *given, int mask)
{
	bool rearms = mask & IBV_QP_PATH_MIG_STATE && given->path_mig_state != IBV_MIG_MIGRATED;
	int error;

	if (!rearms && !(mask & IBV_QP_ALT_PATH))
		return 0;
	if (qp->transport.is_ethernet || qp->transport.service == SERVICE_XRC)
		return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED,
				   "%s has no automatic path migration",
				   qp->transport.is_ethernet ? "an Ethernet port" : "an XRC QP");
	error = mask & IBV_QP_ALT_PATH ? check_alternate(qp, merged, given) : 0;
	if (!error && rearms && !merged->alt_port_num)
		return log_refusal(
			-EINVAL, RULE_QP_ATTR_MASK,
			"qp 0x%x: to rearm needs an IBV_QP_ALT_PATH, and each serves one migration",
			qp->numbered.number);
	if (rearms)
		merged->path_mig_state = IBV_MIG_REARM;
	return error;
}

int qp_check_paths(const struct qp *qp, struct ibv_qp_attr *merged, const struct ibv_qp_attr *given,
		   int mask)
{
	int error = mask & IBV_QP_AV ? address_resolve(qp->device, &merged->ah_attr) : 0;

	if (error)
		return error;
	if (mask & (IBV_QP_AV | IBV_QP_PORT) && merged->ah_attr.port_num &&
	    merged->ah_attr.port_num != merged->port_num)
		return log_refusal(-EINVAL, RULE_PORT_INDEX,
				   "qp 0x%x is on port %u, but ah_attr.port_num is %u",
				   qp->numbered.number, merged->port_num, merged->ah_attr.port_num);
	return check_migration(qp, merged, given, mask);
}

void qp_migrate(struct transport *transport)
{
	struct qp *qp = qp_of_transport(transport);
	struct ibv_qp_attr *attr = &transport->attr;

	attr->ah_attr = attr->alt_ah_attr;
	attr->port_num = attr->alt_port_num;
	attr->pkey_index = attr->alt_pkey_index;
	attr->timeout = attr->alt_timeout;
	attr->alt_port_num = 0;
	attr->path_mig_state = IBV_MIG_MIGRATED;
	transport->requester.retries = 0;
	/* The peer learns of it from a packet, and so no direct copy may come first. */
	transport->requester.acknowledged = false;
	qp_take_path(qp, attr);
	transport_take_pkey(transport);
	qp_flow(qp)->own_lid = directory_lid(qp->engine->session.directory, qp_flow(qp)->host);
	qp_show(qp);
	qp_raise(qp, IBV_EVENT_PATH_MIG);
}

bool qp_follow_peer(struct qp *qp, const struct arrival *arrival)
{
	struct ibv_qp_attr *attr = &qp->transport.attr;
	bool peer_is_rearmed = arrival->packet.origin & ORIGIN_REARMED;

	if (attr->path_mig_state == IBV_MIG_REARM && peer_is_rearmed &&
	    arrival->slid == attr->ah_attr.dlid)
		attr->path_mig_state = IBV_MIG_ARMED;
	else if (attr->path_mig_state != IBV_MIG_ARMED || peer_is_rearmed)
		return true;
	else if (arrival->slid == attr->alt_ah_attr.dlid)
		qp_migrate(&qp->transport);
	else {
		log_fault(
			RULE_ADDRESS_MISMATCH, qp->numbered.number,
			"dropped a packet: the peer has migrated to LID %u, but the alternate path leads to LID %u",
			arrival->slid, attr->alt_ah_attr.dlid);
		qp_flow(qp)->admitted = 0;
		qp_raise(qp, IBV_EVENT_PATH_MIG_ERR);
		return false;
	}
	return true;
}
