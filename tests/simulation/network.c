/* A wire each way between the machines, which loses, repeats and delays as the plan says. */
#include <string.h>

#include "world.h"

#define LONGEST_DELAY_NS (20 * NS_PER_MS)

static struct machine *sender_on(struct sim_wire *wire)
{
	return container_of(wire, struct machine, wire);
}

static void receive_packet(struct machine *from, const struct sim_frame *frame)
{
	const struct packet *packet = &frame->packet;
	const struct arrival arrival = { .packet = *packet,
					 .payload = frame->payload,
					 .slid = from->address.lid };

	for (unsigned int i = 0; i < world.plan.connection_count; i++) {
		struct end *end = &other_machine(from)->ends[i];

		if (end->transport.keys.qpn != packet->dest_qpn)
			continue;
		trace("qp 0x%x gets opcode 0x%02x, PSN 0x%06x, %u bytes, AETH 0x%x",
		      packet->dest_qpn, packet->opcode, packet->psn, packet->length, packet->aeth);
		qp_receive(&end->transport, &arrival);
		qp_wake(end);
		return;
	}
	violation("a packet went to qp 0x%x, which does not exist", packet->dest_qpn);
}

static void deliver(struct sim_wire *wire, const struct sim_frame *frame)
{
	struct machine *from = sender_on(wire), *to = other_machine(from);

	if (frame->is_mad)
		cm_receive(&to->cm, &to->port, &from->address, &frame->mad, world.now_ns);
	else
		receive_packet(from, frame);
	if (frame->takes_room && wire->in_flight + 1 == wire->room) {
		for (unsigned int i = 0; i < world.plan.connection_count; i++)
			qp_wake(&from->ends[i]);
	}
}

static bool strikes(unsigned int permille)
{
	if (world.faults >= world.plan.network.max_faults ||
	    draw_below(&world.random, 1000) >= permille)
		return false;
	world.faults++;
	return true;
}

/* The model checks the payloads. */
static void add_to_digest(const struct packet *packet)
{
	uint64_t words[sizeof(*packet) / sizeof(uint64_t)];

	memcpy(words, packet, sizeof(words));
	world.digest += world.now_ns;
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		world.digest = hash_u64(world.digest ^ words[i]);
}

static struct sim_fate decide(struct sim_wire *wire, const struct sim_frame *frame)
{
	const struct network *network = &world.plan.network;
	uint64_t time_ns = world.now_ns - START_NS;
	struct sim_fate fate = { 0 };

	if (!frame->is_mad)
		add_to_digest(&frame->packet);
	if ((time_ns >= network->outage_start_ns && time_ns < network->outage_end_ns) ||
	    strikes(network->drop_permille)) {
		trace("side %d loses %s", sender_on(wire)->side,
		      frame->is_mad ? "a MAD" : "a packet");
		return (struct sim_fate){ .is_lost = true };
	}
	if (strikes(network->delay_permille))
		fate.late_ns = 1 + draw_duration(&world.random, LONGEST_DELAY_NS);
	fate.is_duplicated = strikes(network->duplicate_permille);
	if (fate.is_duplicated)
		fate.copy_late_ns = 1 + draw_duration(&world.random, LONGEST_DELAY_NS);
	return fate;
}

static void arrive(struct event *event)
{
	sim_wire_deliver(&container_of(event, struct machine, arrival)->wire);
}

void network_open(struct machine *machine)
{
	machine->wire = (struct sim_wire){ .now_ns = &world.now_ns,
					   .decide = decide,
					   .deliver = deliver,
					   .latency_ns = world.plan.network.latency_ns,
					   .spacing_ns = 100,
					   .room = world.plan.network.room };
	sim_wire_init(&machine->wire);
	machine->arrival.happen = arrive;
}

void network_send_mad(struct cm *cm, const struct cm_port *port, const struct cm_address *to,
		      const struct mad *mad)
{
	struct machine *from = container_of(cm, struct machine, cm);

	require(to->lid == other_machine(from)->address.lid, "a MAD went to LID %u", to->lid);
	sim_wire_send_mad(&from->wire, mad);
}
