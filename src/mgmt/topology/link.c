/* The states of links, and the traps that tell a subnet manager of changes. */
#include "mgmt/topology/topology.h"

#define FIRST_TRAP_INTERVAL_NS NS_PER_S
#define LONGEST_TRAP_INTERVAL_NS (8 * NS_PER_S)

enum {
	TRAP_LINK_STATE = 128,
	TRAP_CAPABILITIES = 144,
};

enum {
	NOTICE_URGENT = 1,
	NOTICE_INFORMATIONAL = 4,
};

static struct notice notice_of(const struct subnet_node *node)
{
	struct notice notice = { .is_generic = true,
				 .producer = node->info.type,
				 .issuer_lid = node_lid(node) };

	if (node->forwarding) {
		notice.type = NOTICE_URGENT;
		notice.trap = TRAP_LINK_STATE;
		notice.switch_lid = node_lid(node);
		/* A manager takes ten equal traps for a flapping link, which new hosts are not. */
		notice.switch_port = node->trap.port;
	} else {
		notice.type = NOTICE_INFORMATIONAL;
		notice.trap = TRAP_CAPABILITIES;
		notice.port_lid = node_lid(node);
		notice.capabilities = node->end->info.capabilities;
	}
	return notice;
}

static void send_trap(struct subnet *subnet, struct subnet_timer *timer)
{
	struct subnet_node *node = container_of(timer, struct subnet_node, trap.timer);
	const struct notice notice = notice_of(node);
	const struct mad_header header = {
		.base_version = MAD_BASE_VERSION,
		.mgmt_class = CLASS_SMP,
		.class_version = SMP_CLASS_VERSION,
		.method = METHOD_TRAP,
		.tid = node->trap.tid,
		.attribute = ATTRIBUTE_NOTICE,
	};
	struct mad_packet packet = { .slid = node_lid(node),
				     .dlid = node->end->info.sm_lid,
				     .pkey = DEFAULT_PKEY };

	if (!subnet->other_managers) {
		node->trap.tid = 0;
		return;
	}
	mad_header_encode(&header, &packet.mad);
	notice_encode(&notice, packet.mad.bytes + MAD_DATA_OFFSET);
	subnet_transmit(node, &packet);
	subnet_timer_start(subnet, timer, node->trap.interval_ns);
	node->trap.interval_ns = min_u64(2 * node->trap.interval_ns, LONGEST_TRAP_INTERVAL_NS);
}

void trap_hurry(struct subnet_node *node)
{
	if (!node->trap.tid)
		return;
	node->trap.timer.fire = send_trap;
	node->trap.interval_ns = FIRST_TRAP_INTERVAL_NS;
	subnet_timer_start(node->subnet, &node->trap.timer, 0);
}

/* The built-in manager needs no telling. */
void trap_raise(struct subnet_node *node)
{
	if (!node->subnet->other_managers)
		return;
	node->trap.tid = ++node->subnet->last_trap;
	trap_hurry(node);
}

void trap_repress(struct subnet_node *node, uint64_t tid)
{
	if (tid != node->trap.tid)
		return;
	node->trap.tid = 0;
	subnet_timer_stop(node->subnet, &node->trap.timer);
}

void port_publish(struct subnet_port *port)
{
	struct subnet_node *node = port->node;

	if (!node->forwarding)
		node->subnet->ops->port_changed(node->subnet, node);
}

void port_set_state(struct subnet_port *port, enum ibv_port_state state)
{
	if (port->info.state == state)
		return;
	port->info.state = state;
	port->node->subnet->routes_changed |= port->node->forwarding != NULL;
	port_publish(port);
}

static void move_end(struct subnet_port *port, enum ibv_port_state state)
{
	struct subnet_node *node = port->node;
	bool was_down = port->info.state == IBV_PORT_DOWN, is_down = state == IBV_PORT_DOWN;

	if (port->info.physical_state != PHYSICAL_DISABLED)
		port->info.physical_state = is_down ? PHYSICAL_POLLING : PHYSICAL_LINK_UP;
	port->info.state = state;
	if (node->forwarding && was_down != is_down) {
		port->counted.values[LINK_DOWNS] += is_down;
		node->forwarding->info.port_state_change = true;
		node->trap.port = port->number;
		trap_raise(node);
	}
}

static void move_link(struct subnet_port *port, enum ibv_port_state state)
{
	struct subnet *subnet = port->node->subnet;

	move_end(port, state);
	if (port->peer)
		move_end(port->peer, state);
	subnet->routes_changed = subnet->needs_sweep = true;
	port_publish(port);
	if (port->peer)
		port_publish(port->peer);
}

static bool can_train(const struct subnet_port *port)
{
	const struct subnet_node *node = port->node;

	return port->info.physical_state != PHYSICAL_DISABLED &&
	       (node->forwarding || !node->subnet->ops->is_unplugged(node->subnet, node));
}

void subnet_train_link(struct subnet_port *port)
{
	bool comes_up = port->peer && can_train(port) && can_train(port->peer);

	if (port->info.state != IBV_PORT_DOWN || !comes_up)
		move_link(port, IBV_PORT_DOWN);
	if (comes_up)
		move_link(port, IBV_PORT_INIT);
}
