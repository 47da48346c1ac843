/* The performance agent of a node (IBA 16.1.3). */
#include <string.h>

#include "mgmt/agents/agents.h"

#define ALL_PORTS 0xff
#define PAIRED_COUNTERS (LINK_MULTICASTS_RECEIVED + 1)

enum {
	CAN_SELECT_ALL_PORTS = 1 << 8,
	HAS_EXTENDED_COUNTERS = 1 << 9,
};

/* Each counter's bit in the CounterSelect of PortCounters. The extended one has them in order. */
static const uint16_t select_bits[LINK_COUNTER_COUNT] = {
	[LINK_DOWNS] = 1 << 2,	       [LINK_RECEIVE_ERRORS] = 1 << 3,
	[LINK_RELAY_ERRORS] = 1 << 5,  [LINK_DISCARDS] = 1 << 6,
	[LINK_WORDS_SENT] = 1 << 12,   [LINK_WORDS_RECEIVED] = 1 << 13,
	[LINK_PACKETS_SENT] = 1 << 14, [LINK_PACKETS_RECEIVED] = 1 << 15,
};

struct link_counters port_totals(const struct subnet_port *port)
{
	struct subnet *subnet = port->node->subnet;
	struct link_counters totals = port->counted, host = { 0 };

	if (!port->node->forwarding) {
		subnet->ops->add_counters(subnet, port->node, &totals);
	} else if (port->peer && !port->peer->node->forwarding) {
		subnet->ops->add_counters(subnet, port->peer->node, &host);
		for (int i = 0; i < PAIRED_COUNTERS; i++)
			totals.values[i] += host.values[i ^ 1];
	}
	return totals;
}

static void read_port(struct subnet_port *port, uint32_t to_clear,
		      uint64_t sums[LINK_COUNTER_COUNT])
{
	struct subnet *subnet = port->node->subnet;
	const struct link_counters totals = port_totals(port);
	uint64_t *cleared = port->cleared.values;

	for (int i = 0; i < LINK_COUNTER_COUNT; i++) {
		if (to_clear & 1U << i)
			cleared[i] = totals.values[i];
		sums[i] += totals.values[i] - min_u64(totals.values[i], cleared[i]);
	}
	if (to_clear && !port->node->forwarding)
		subnet->ops->counters_cleared(subnet, port->node, to_clear);
}

/* Clears first, so that the response to a Set shows the result. */
static uint16_t read_ports(struct subnet_node *node, uint8_t number, uint32_t to_clear,
			   uint64_t sums[LINK_COUNTER_COUNT])
{
	if (number != ALL_PORTS && number > node->info.port_count)
		return STATUS_BAD_VALUE;
	if (!node->forwarding)
		read_port(host_port(node, number), to_clear, sums);
	else if (number != ALL_PORTS)
		read_port(&node->ports[number], to_clear, sums);
	else
		for (int i = 1; i <= node->info.port_count; i++)
			read_port(&node->ports[i], to_clear, sums);
	return 0;
}

/* These stop at their largest values. */
static uint16_t serve_counters(struct subnet_node *node, bool is_set, uint8_t *data)
{
	const struct pma_counters query = pma_counters_decode(data);
	uint64_t sums[LINK_COUNTER_COUNT] = { 0 };
	uint32_t to_clear = 0;
	uint16_t status;

	for (int i = 0; i < LINK_COUNTER_COUNT && is_set; i++)
		to_clear |= query.select & select_bits[i] ? 1U << i : 0;
	status = read_ports(node, query.port, to_clear, sums);
	pma_counters_encode(
		&(struct pma_counters){
			.port = query.port,
			.select = query.select,
			.select2 = query.select2,
			.link_downed = (uint8_t)min_u64(sums[LINK_DOWNS], UINT8_MAX),
			.receive_errors = (uint16_t)min_u64(sums[LINK_RECEIVE_ERRORS], UINT16_MAX),
			.relay_errors = (uint16_t)min_u64(sums[LINK_RELAY_ERRORS], UINT16_MAX),
			.transmit_discards = (uint16_t)min_u64(sums[LINK_DISCARDS], UINT16_MAX),
			.transmit_words = (uint32_t)min_u64(sums[LINK_WORDS_SENT], UINT32_MAX),
			.receive_words = (uint32_t)min_u64(sums[LINK_WORDS_RECEIVED], UINT32_MAX),
			.transmit_packets = (uint32_t)min_u64(sums[LINK_PACKETS_SENT], UINT32_MAX),
			.receive_packets =
				(uint32_t)min_u64(sums[LINK_PACKETS_RECEIVED], UINT32_MAX),
		},
		data);
	return status;
}

static uint16_t serve_extended_counters(struct subnet_node *node, bool is_set, uint8_t *data)
{
	const struct pma_extended_counters query = pma_extended_counters_decode(data);
	uint32_t to_clear = is_set ? query.select & ((1U << PAIRED_COUNTERS) - 1) : 0;
	uint64_t sums[LINK_COUNTER_COUNT] = { 0 };
	uint16_t status = read_ports(node, query.port, to_clear, sums);

	pma_extended_counters_encode(
		&(struct pma_extended_counters){
			.port = query.port,
			.select = query.select,
			.transmit_words = sums[LINK_WORDS_SENT],
			.receive_words = sums[LINK_WORDS_RECEIVED],
			.transmit_packets = sums[LINK_PACKETS_SENT],
			.receive_packets = sums[LINK_PACKETS_RECEIVED],
			.unicast_transmit_packets = sums[LINK_UNICASTS_SENT],
			.unicast_receive_packets = sums[LINK_UNICASTS_RECEIVED],
			.multicast_transmit_packets = sums[LINK_MULTICASTS_SENT],
			.multicast_receive_packets = sums[LINK_MULTICASTS_RECEIVED],
		},
		data);
	return status;
}

static uint16_t execute(struct subnet_node *node, const struct mad_header *header, uint8_t *data)
{
	static const struct class_port_info class = {
		.base_version = MAD_BASE_VERSION,
		.class_version = PERFORMANCE_CLASS_VERSION,
		.capabilities = CAN_SELECT_ALL_PORTS | HAS_EXTENDED_COUNTERS,
		.response_time = RESPONSE_TIME,
	};
	bool is_set = header->method == METHOD_SET;

	if (header->class_version != PERFORMANCE_CLASS_VERSION)
		return STATUS_BAD_VERSION;
	if (header->attribute == PMA_COUNTERS)
		return serve_counters(node, is_set, data);
	if (header->attribute == PMA_EXTENDED_COUNTERS)
		return serve_extended_counters(node, is_set, data);
	if (header->attribute != ATTRIBUTE_CLASS_PORT_INFO || is_set)
		return STATUS_UNSUPPORTED;
	memset(data, 0, MAD_SIZE - MAD_DATA_OFFSET);
	class_port_info_encode(&class, data);
	return 0;
}

bool pma_receive(struct subnet_port *port, const struct mad_header *header,
		 struct mad_packet *packet)
{
	if (header->mgmt_class != CLASS_PERFORMANCE ||
	    (header->method != METHOD_GET && header->method != METHOD_SET))
		return false;
	mad_make_response(&packet->mad,
			  execute(port->node, header, packet->mad.bytes + MAD_DATA_OFFSET));
	subnet_respond(port->node, packet);
	return true;
}
