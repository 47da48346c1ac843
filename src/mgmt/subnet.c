/* Runs the subnet: hands each MAD that has arrived to whoever answers it, and fires the timers. */
#include <stdlib.h>
#include <string.h>

#include "mgmt/agents/agents.h"
#include "mgmt/joiner.h"
#include "mgmt/mad/client.h"
#include "mgmt/manager.h"
#include "mgmt/sa/sa.h"
#include "wire/packet.h"

int subnet_init(struct subnet *subnet, const struct subnet_ops *ops, uint32_t vendor_id)
{
	int error;

	*subnet = (struct subnet){ .ops = ops, .vendor_id = vendor_id, .needs_sweep = true };
	list_init(&subnet->arrivals);
	error = topology_init(subnet);
	if (!error)
		error = manager_start(subnet);
	return error ? error : sa_start(subnet);
}

void subnet_destroy(struct subnet *subnet)
{
	list_for_each_safe(arrival, &subnet->arrivals, struct arrival, node)
		free(arrival);
	sa_stop(subnet);
	manager_stop(subnet);
	for (uint32_t i = 0; i < subnet->host_count; i++)
		joiner_destroy(subnet->hosts[i]);
	topology_destroy(subnet);
	hashmap_clear(&subnet->sends);
	hashmap_clear(&subnet->receptions);
}

static bool is_addressed_to(struct subnet_node *node, const struct mad_header *header,
			    const struct mad_packet *packet)
{
	uint32_t qpn = mad_class_is_smp(header->mgmt_class) ? SMI_QPN : GSI_QPN;
	struct in6_addr gid;

	if (header->base_version != MAD_BASE_VERSION || packet->dest_qpn != qpn ||
	    packet->source_qpn != qpn)
		return false;
	if (qpn == SMI_QPN)
		return true;
	memcpy(&gid, packet->grh.dgid, sizeof(gid));
	if (packet->has_grh && node_by_gid(node->subnet, &gid) != node)
		return false;
	if (node_match_pkey(node, packet->pkey) >= 0)
		return true;
	node->end->counted.pkey_violations++;
	return false;
}

/* As on Linux, the adapter's own agents come first, and a Get or Set for nobody is refused. */
static bool receive(struct subnet_port *port, struct mad_packet *packet)
{
	struct mad_header header;

	mad_header_decode(&header, &packet->mad);
	if (!is_addressed_to(port->node, &header, packet))
		return false;
	if (sma_receive(port, &header, packet) || pma_receive(port, &header, packet) ||
	    clients_receive(port->node, &header, packet))
		return true;
	if (header.method == METHOD_GET || header.method == METHOD_SET) {
		mad_make_response(&packet->mad, STATUS_UNSUPPORTED);
		subnet_respond(port->node, packet);
	}
	return false;
}

static void sweep_if_needed(struct subnet *subnet)
{
	if (subnet->needs_sweep && !subnet->other_managers)
		manager_sweep(subnet);
}

/* What these cause waits for the next call. Returns false if there was none. */
static bool deliver_arrivals(struct subnet *subnet)
{
	bool has_any = !list_empty(&subnet->arrivals);
	struct list batch;

	list_init(&batch);
	list_splice(&batch, &subnet->arrivals);
	list_for_each_safe(arrival, &batch, struct arrival, node) {
		if (!receive(arrival->port, &arrival->packet))
			subnet->ops->dropped(subnet, arrival->port->node);
		free(arrival);
	}
	return has_any;
}

static bool fire_one(struct subnet *subnet)
{
	struct subnet_timer *timer;

	if (subnet_deadline_ns(subnet) > subnet->now_ns)
		return false;
	timer = container_of(subnet->deadlines.first, struct subnet_timer, deadline);
	subnet_timer_stop(subnet, timer);
	timer->fire(subnet, timer);
	return true;
}

void subnet_run(struct subnet *subnet)
{
	do
		sweep_if_needed(subnet);
	while (deliver_arrivals(subnet) || fire_one(subnet));
}
