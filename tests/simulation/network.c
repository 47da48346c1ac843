/* Carries packets and MADs, and loses, repeats and delays them as the plan says. */
#include <string.h>

#include "world.h"

#define MAX_FLIGHTS 4096
#define LONGEST_DELAY_NS (20 * NS_PER_MS)

struct flight {
	struct event arrival;
	struct flight *next_free;
	struct machine *from;
	bool is_mad;
	bool takes_room;
	struct packet packet;
	union {
		uint8_t payload[MAX_PAYLOAD];
		struct mad mad;
	};
};

static struct flight *free_flights;
static struct flight draft;

static void release(struct flight *flight)
{
	flight->next_free = free_flights;
	free_flights = flight;
}

static void receive_packet(struct machine *to, const struct flight *flight)
{
	const struct arrival arrival = { .packet = flight->packet,
					 .payload = flight->payload,
					 .slid = flight->from->address.lid };

	for (unsigned int i = 0; i < world.plan.connection_count; i++) {
		struct end *end = &to->ends[i];

		if (end->transport.keys.qpn != flight->packet.dest_qpn)
			continue;
		trace("qp 0x%x gets opcode 0x%02x, PSN 0x%06x, %u bytes, AETH 0x%x",
		      flight->packet.dest_qpn, flight->packet.opcode, flight->packet.psn,
		      flight->packet.length, flight->packet.aeth);
		transport_receive(&end->transport, &arrival);
		qp_wake(end);
		return;
	}
	violation("a packet went to qp 0x%x, which does not exist", flight->packet.dest_qpn);
}

static void arrive(struct event *event)
{
	struct flight *flight = container_of(event, struct flight, arrival);
	struct machine *from = flight->from, *to = other_machine(from);

	if (flight->is_mad)
		cm_receive(&to->cm, &to->port, &from->address, &flight->mad, world.now_ns);
	else
		receive_packet(to, flight);
	if (flight->takes_room && from->in_flight-- == world.plan.network.room) {
		for (unsigned int i = 0; i < world.plan.connection_count; i++)
			qp_wake(&from->ends[i]);
	}
	release(flight);
}

void network_init(void)
{
	static struct flight flights[MAX_FLIGHTS];

	for (size_t i = 0; i < MAX_FLIGHTS; i++) {
		flights[i].arrival.happen = arrive;
		release(&flights[i]);
	}
}

static void launch(struct machine *from, bool is_late)
{
	const struct network *network = &world.plan.network;
	struct flight *flight = free_flights;

	require(flight, "the network is flooded");
	free_flights = flight->next_free;
	flight->from = from;
	flight->is_mad = draft.is_mad;
	flight->packet = draft.packet;
	memcpy(flight->payload, draft.payload, draft.packet.length);
	flight->takes_room = !is_late && !draft.is_mad;
	from->in_flight += flight->takes_room;
	from->last_arrival_ns =
		max_u64(from->last_arrival_ns + 100, world.now_ns + network->latency_ns);
	event_at(&flight->arrival,
		 from->last_arrival_ns +
			 (is_late ? draw_duration(&world.random, LONGEST_DELAY_NS) : 0));
}

static bool strikes(unsigned int permille)
{
	if (world.faults >= world.plan.network.max_faults ||
	    draw_below(&world.random, 1000) >= permille)
		return false;
	world.faults++;
	return true;
}

static void send_draft(struct machine *from)
{
	const struct network *network = &world.plan.network;
	uint64_t time_ns = world.now_ns - START_NS;

	if ((time_ns >= network->outage_start_ns && time_ns < network->outage_end_ns) ||
	    strikes(network->drop_permille)) {
		trace("side %d loses %s", from->side, draft.is_mad ? "a MAD" : "a packet");
		return;
	}
	launch(from, strikes(network->delay_permille));
	if (strikes(network->duplicate_permille))
		launch(from, true);
}

static bool reserve(struct link *link, struct flow *flow, struct departure *out)
{
	require(out->packet.length <= link->max_payload, "a packet has %u bytes",
		out->packet.length);
	out->payload = draft.payload;
	return end_of(flow->transport)->machine->in_flight != world.plan.network.room;
}

static void commit(struct link *link, struct flow *flow, const struct departure *out)
{
	draft.is_mad = false;
	draft.packet = out->packet;
	send_draft(end_of(flow->transport)->machine);
}

const struct link_ops network_link_ops = { .reserve = reserve, .commit = commit };

void network_send_mad(struct cm *cm, const struct cm_port *port, const struct cm_address *to,
		      const struct mad *mad)
{
	struct machine *from = container_of(cm, struct machine, cm);

	require(to->lid == other_machine(from)->address.lid, "a MAD went to LID %u", to->lid);
	draft.is_mad = true;
	draft.packet.length = sizeof(*mad);
	draft.mad = *mad;
	send_draft(from);
}
