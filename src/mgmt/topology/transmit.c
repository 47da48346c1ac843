/* Puts a MAD on its way, and keeps the timers. subnet_run() does what comes of both. */
#include <stdlib.h>
#include <string.h>

#include "mgmt/topology/topology.h"
#include "wire/packet.h"

void subnet_timer_start(struct subnet *subnet, struct subnet_timer *timer, uint64_t delay_ns)
{
	deadline_set(&subnet->deadlines, &timer->deadline, subnet->now_ns + delay_ns);
}

void subnet_timer_stop(struct subnet *subnet, struct subnet_timer *timer)
{
	deadline_cancel(&subnet->deadlines, &timer->deadline);
}

int subnet_transmit(struct subnet_node *node, const struct mad_packet *packet)
{
	struct subnet *subnet = node->subnet;
	struct walk walk = { .is_smp = packet->source_qpn == SMI_QPN, .is_real = true };
	struct arrival draft = { .packet = *packet };
	struct mad_header header;
	struct arrival *arrival;

	mad_header_decode(&header, &packet->mad);
	if (header.mgmt_class != CLASS_DIRECTED_SMP || !walk.is_smp)
		draft.port = route_by_lid(&walk, node, packet->dlid);
	else if (route_can_start(node, &packet->mad))
		draft.port = route_directed(&walk, node, &draft.packet);
	else
		return -EINVAL;
	if (!subnet->ops->carry(subnet, node, draft.port ? draft.port->node : NULL, &draft.packet))
		draft.port = NULL;
	arrival = draft.port ? malloc(sizeof(*arrival)) : NULL;
	if (!arrival)
		return 0;
	*arrival = draft;
	list_append(&subnet->arrivals, &arrival->node);
	return 0;
}

void subnet_respond(struct subnet_node *node, const struct mad_packet *packet)
{
	struct mad_packet response = *packet;

	response.slid = packet->dlid;
	response.dlid = packet->slid;
	if (packet->source_qpn != SMI_QPN)
		response.pkey = node->pkeys[node_match_pkey(node, packet->pkey)];
	memcpy(response.grh.sgid, packet->grh.dgid, GID_SIZE);
	memcpy(response.grh.dgid, packet->grh.sgid, GID_SIZE);
	subnet_transmit(node, &response);
}
