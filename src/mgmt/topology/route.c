/* How a packet crosses the subnet: by the forwarding tables, or along a directed route. */
#include "base/bytes.h"
#include "mgmt/topology/topology.h"
#include "wire/frame.h"

/* From the LRH up to and with the ICRC. */
#define MAD_WORDS ((LRH_SIZE + BTH_SIZE + DETH_SIZE + MAD_SIZE + ICRC_SIZE) / 4)

/* A host's adapter counts for both ends of its own cable. */
static void count_mad(struct subnet_port *port)
{
	if (!port->node->forwarding || !port->peer->node->forwarding)
		return;
	for (int is_receiver = 0; is_receiver <= 1; is_receiver++) {
		uint64_t *values = (is_receiver ? port->peer : port)->counted.values;

		values[LINK_WORDS_SENT + is_receiver] += MAD_WORDS;
		values[LINK_PACKETS_SENT + is_receiver]++;
		values[LINK_UNICASTS_SENT + is_receiver]++;
	}
}

/* Returns the far end of the cable, or NULL. */
static struct subnet_port *cross(struct walk *walk, struct subnet_port *port)
{
	bool can_send = walk->is_smp ? port->info.state != IBV_PORT_DOWN :
				       port->info.state == IBV_PORT_ACTIVE;

	if (!port->peer || !can_send) {
		port->counted.values[LINK_DISCARDS] += walk->is_real && port->node->forwarding;
		return NULL;
	}
	if (!walk->is_smp && !port_takes_data(port->peer))
		return NULL;
	if (walk->is_real)
		count_mad(port);
	if (walk->visit)
		walk->visit(walk, port);
	return port->peer;
}

/* Returns NULL if the table has no usable entry. */
static struct subnet_port *look_up(struct subnet_node *node, uint16_t dlid)
{
	const struct forwarding *forwarding = node->forwarding;

	if (dlid > forwarding->info.linear_top || forwarding->linear[dlid] > SWITCH_PORTS)
		return NULL;
	return &node->ports[forwarding->linear[dlid]];
}

/* Takes a packet that has come in at @port on, until it stops, or is about to enter a host. */
static struct subnet_port *forward(struct walk *walk, struct subnet_port *port, uint16_t dlid)
{
	/* Tables may make a loop. */
	for (int hops = 0; port && hops <= MAX_SWITCHES; hops++) {
		struct subnet_port *out = look_up(port->node, dlid);

		if (!out)
			port->counted.values[LINK_RELAY_ERRORS] += walk->is_real;
		if (!out || !out->number)
			return out && node_has_lid(port->node, dlid) ? port : NULL;
		if (out->peer && !out->peer->node->forwarding)
			return node_has_lid(out->peer->node, dlid) ? out : NULL;
		port = cross(walk, out);
	}
	return NULL;
}

struct subnet_port *route_by_lid(struct walk *walk, const struct subnet_node *from, uint16_t dlid)
{
	struct subnet_port *port = from->end;

	if (!dlid || node_has_lid(from, dlid))
		return dlid ? port : NULL;
	port = forward(walk, from->forwarding ? port : cross(walk, port), dlid);
	return port && !node_has_lid(port->node, dlid) ? cross(walk, port) : port;
}

/* The state of the host's own port is for its owner to apply. */
bool subnet_reaches(const struct subnet_node *from, const struct subnet_node *to)
{
	struct walk walk = { 0 };
	const struct subnet_port *last = forward(&walk, from->end, node_lid(to));

	return last == to->end->peer && last->info.state == IBV_PORT_ACTIVE;
}

/* An SMP's directed route, as seen in the direction in which it travels (IBA 14.2.2). */
struct directions {
	bool is_returning;
	uint8_t hop_count;
	const uint8_t *path;
	uint16_t start_lid; /* Each is permissive, unless that part of the way is routed by LID. */
	uint16_t end_lid;
};

static struct directions directions_of(const struct mad *smp)
{
	const struct smp_header ends = smp_header_decode(smp->bytes + MAD_HEADER_SIZE);
	struct mad_header header;
	bool is_returning;

	mad_header_decode(&header, smp);
	is_returning = header.status & STATUS_RETURNING;
	return (struct directions){
		.is_returning = is_returning,
		.hop_count = smp->bytes[SMP_HOP_COUNT_OFFSET],
		.path = smp->bytes +
			(is_returning ? SMP_RETURN_PATH_OFFSET : SMP_INITIAL_PATH_OFFSET),
		.start_lid = is_returning ? ends.dr_dlid : ends.dr_slid,
		.end_lid = is_returning ? ends.dr_slid : ends.dr_dlid,
	};
}

/* Where in the path the port for hop number @step, from 0, is. */
static unsigned int path_index(const struct directions *way, unsigned int step)
{
	return way->is_returning ? way->hop_count - step : step + 1;
}

bool route_can_start(const struct subnet_node *from, const struct mad *smp)
{
	const struct directions way = directions_of(smp);

	if (way.hop_count > SMP_MAX_HOPS ||
	    smp->bytes[SMP_HOP_POINTER_OFFSET] != (way.is_returning ? way.hop_count + 1 : 0))
		return false;
	return !way.hop_count || way.start_lid != PERMISSIVE_LID || from->forwarding ||
	       way.path[path_index(&way, 0)] == from->end->number;
}

static struct subnet_port *follow_path(struct walk *walk, const struct subnet_node *from,
				       struct subnet_port *port, const struct directions *way,
				       struct mad *smp)
{
	for (unsigned int step = 0; port && step < way->hop_count; step++) {
		struct subnet_node *node = port->node;
		uint8_t out = way->path[path_index(way, step)];

		/* Only a switch passes an SMP on. */
		if (!out || out > node->info.port_count ||
		    (!node->forwarding && (step || node != from)))
			return NULL;
		port = cross(walk, &node->ports[out]);
		if (port && !way->is_returning)
			smp->bytes[SMP_RETURN_PATH_OFFSET + step + 1] = port->number;
	}
	return port;
}

struct subnet_port *route_directed(struct walk *walk, const struct subnet_node *from,
				   struct mad_packet *packet)
{
	const struct directions way = directions_of(&packet->mad);
	struct subnet_port *port = from->end;

	if (way.start_lid != PERMISSIVE_LID && packet->dlid != PERMISSIVE_LID)
		port = route_by_lid(walk, from, packet->dlid);
	port = follow_path(walk, from, port, &way, &packet->mad);
	if (!port)
		return NULL;
	packet->mad.bytes[SMP_HOP_POINTER_OFFSET] = way.is_returning ? 0 : way.hop_count + 1;
	if (way.hop_count || way.start_lid == PERMISSIVE_LID)
		packet->slid = packet->dlid = PERMISSIVE_LID;
	if (way.end_lid == PERMISSIVE_LID || node_has_lid(port->node, way.end_lid))
		return port;
	if (!port->node->forwarding && way.hop_count)
		return NULL;
	packet->slid = node_lid(port->node);
	packet->dlid = way.end_lid;
	return route_by_lid(walk, port->node, way.end_lid);
}
