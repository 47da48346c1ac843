#include "sim_wire.h"

#include <assert.h>
#include <string.h>

void sim_wire_init(struct sim_wire *wire)
{
	list_init(&wire->frames);
}

void sim_wire_clear(struct sim_wire *wire)
{
	list_for_each_safe(frame, &wire->frames, struct sim_frame, node)
		free(frame);
	list_init(&wire->frames);
	wire->in_flight = 0;
}

static void launch(struct sim_wire *wire, uint64_t late_ns)
{
	struct sim_frame *frame = malloc(sizeof(*frame));
	struct list *before = wire->frames.prev;

	assert(frame);
	memcpy(frame, &wire->draft,
	       offsetof(struct sim_frame, payload) + wire->draft.packet.length);
	frame->takes_room = !late_ns && !frame->is_mad;
	wire->in_flight += frame->takes_room;
	wire->last_arrival_ns =
		max_u64(wire->last_arrival_ns + wire->spacing_ns, *wire->now_ns + wire->latency_ns);
	frame->arrival_ns = wire->last_arrival_ns + late_ns;
	while (before != &wire->frames &&
	       container_of(before, struct sim_frame, node)->arrival_ns > frame->arrival_ns)
		before = before->prev;
	list_append(before->next, &frame->node);
}

static void send_draft(struct sim_wire *wire)
{
	struct sim_fate fate = wire->decide(wire, &wire->draft);

	if (fate.is_lost)
		return;
	launch(wire, fate.late_ns);
	if (fate.is_duplicated)
		launch(wire, fate.copy_late_ns);
}

static struct sim_wire *wire_of(struct link *link)
{
	return container_of(link, struct sim_link, bare.link)->wire;
}

static bool reserve(struct link *link, struct flow *flow, struct departure *out)
{
	struct sim_wire *wire = wire_of(link);

	assert(out->packet.length <= link->max_payload);
	out->payload = wire->draft.payload;
	return wire->in_flight < wire->room;
}

static void commit(struct link *link, struct flow *flow, const struct departure *out)
{
	struct sim_wire *wire = wire_of(link);

	wire->draft.is_mad = false;
	wire->draft.packet = out->packet;
	send_draft(wire);
}

void sim_wire_attach(struct sim_wire *wire, struct transport *transport, struct sim_link *link,
		     uint32_t max_payload)
{
	static const struct link_ops ops = { .reserve = reserve, .commit = commit };

	assert(max_payload <= SIM_FRAME_SIZE);
	bare_qp_add_link(transport, &link->bare, &ops, max_payload);
	link->wire = wire;
}

void sim_wire_send_mad(struct sim_wire *wire, const struct mad *mad)
{
	wire->draft.is_mad = true;
	wire->draft.packet.length = sizeof(*mad);
	wire->draft.mad = *mad;
	send_draft(wire);
}

bool sim_wire_deliver(struct sim_wire *wire)
{
	struct sim_frame *frame = sim_wire_first(wire);

	if (!frame || frame->arrival_ns > *wire->now_ns)
		return false;
	list_remove(&frame->node);
	wire->in_flight -= frame->takes_room;
	wire->deliver(wire, frame);
	free(frame);
	return true;
}
