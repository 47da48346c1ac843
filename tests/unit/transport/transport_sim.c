#include "transport_sim.h"

#include "base/clock.h"
#include "unit/unit.h"

#define LID 1
#define SPACING_NS 100

static struct sim_end *end_of(struct transport *transport)
{
	return container_of(transport, struct sim_end, transport);
}

static struct sim_end *peer_of(struct sim_end *end)
{
	return end == &end->sim->a ? &end->sim->b : &end->sim->a;
}

static bool happens(struct sim *sim, unsigned int percent)
{
	return random_next(&sim->random) % 100 < percent;
}

static struct sim_fate decide(struct sim_wire *wire, const struct sim_frame *frame)
{
	struct sim *sim = container_of(wire, struct sim_end, wire)->sim;
	struct sim_fate fate = { .is_lost = happens(sim, sim->drop_percent) };

	if ((int)opcode_operation(frame->packet.opcode) == sim->drop_next) {
		sim->drop_next = -1;
		fate.is_lost = true;
	}
	fate.is_duplicated = happens(sim, sim->duplicate_percent);
	if (happens(sim, sim->reorder_percent))
		fate.late_ns = random_next(&sim->random) % (4 * SPACING_NS);
	return fate;
}

static void deliver(struct sim_wire *wire, const struct sim_frame *frame)
{
	const struct arrival arrival = { .packet = frame->packet,
					 .payload = frame->payload,
					 .slid = LID };

	transport_receive(&peer_of(container_of(wire, struct sim_end, wire))->transport, &arrival);
}

static void complete_send(struct transport *transport, const struct ibv_wc *wc, uint32_t index)
{
	struct sim_end *end = end_of(transport);

	assert_in_range(end->send_count, 0, SIM_DEPTH - 1);
	end->sends[end->send_count++] = *wc;
}

static void complete_receive(struct transport *transport, struct recv_queue *queue,
			     const struct ibv_wc *wc, bool solicited)
{
	struct sim_end *end = end_of(transport);

	assert_in_range(end->receive_count, 0, SIM_DEPTH - 1);
	end->receives[end->receive_count++] = *wc;
}

static void raise_event(struct transport *transport, enum ibv_event_type event)
{
	end_of(transport)->events |= 1U << event;
}

static void count(struct transport *transport, enum incident incident)
{
	end_of(transport)->incidents[incident]++;
}

static const struct transport_ops ops = {
	.complete_send = complete_send,
	.complete_receive = complete_receive,
	.raise_event = raise_event,
	.changed = bare_qp_ignore_change,
	.count = count,
};

static void init_end(struct sim *sim, struct sim_end *end, uint32_t psn, uint32_t max_payload)
{
	const struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTS,
		.path_mtu = IBV_MTU_256,
		.rq_psn = psn,
		.sq_psn = psn,
		.qp_access_flags = REMOTE_ACCESS,
		.ah_attr.dlid = LID,
		.max_rd_atomic = 4,
		.max_dest_rd_atomic = 4,
		.min_rnr_timer = 12,
		.timeout = 10,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	struct transport *transport = &end->transport;

	end->sim = sim;
	end->keys.ids.limit = 1;
	bare_qp_add_region(&end->keys, &end->region, end->memory, SIM_MEMORY,
			   IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS);
	*transport = (struct transport){
		.ops = &ops,
		.keys.table = &end->keys,
		.service = SERVICE_RC,
		.rq = &end->rq,
	};
	end->wire = (struct sim_wire){ .now_ns = &sim->now_ns,
				       .decide = decide,
				       .deliver = deliver,
				       .room = SIM_WIRE_PACKETS };
	sim_wire_init(&end->wire);
	sim_wire_attach(&end->wire, transport, &end->link, max_payload);
	bare_qp_add_queues(transport, SIM_DEPTH, 1);
	transport_modify(transport, &attr, IBV_QP_RQ_PSN | IBV_QP_SQ_PSN);
}

struct sim *sim_create(uint32_t psn, uint32_t max_payload)
{
	struct sim *sim = test_calloc(1, sizeof(*sim));

	sim->now_ns = NS_PER_S;
	sim->drop_next = -1;
	init_end(sim, &sim->a, psn, max_payload);
	init_end(sim, &sim->b, psn, max_payload);
	return sim;
}

void sim_pace(struct sim *sim)
{
	congestion_init(&sim->a.path);
	congestion_init(&sim->b.path);
	pacer_set_path(&sim->a.transport, &sim->a.path);
	pacer_set_path(&sim->b.transport, &sim->b.path);
}

void sim_spoil(struct sim *sim, unsigned int drop_percent, unsigned int duplicate_percent,
	       unsigned int reorder_percent)
{
	sim->drop_percent = drop_percent;
	sim->duplicate_percent = duplicate_percent;
	sim->reorder_percent = reorder_percent;
	sim->a.wire.spacing_ns = sim->b.wire.spacing_ns = SPACING_NS;
}

static void destroy_end(struct sim_end *end)
{
	sim_wire_clear(&end->wire);
	idtable_clear(&end->keys.ids);
	bare_qp_free_queues(&end->transport);
}

void sim_destroy(struct sim *sim)
{
	destroy_end(&sim->a);
	destroy_end(&sim->b);
	test_free(sim);
}

struct send_wqe *sim_post_send(struct sim_end *end, enum ibv_wr_opcode opcode, uint32_t offset,
			       uint32_t length, uint32_t remote_offset)
{
	struct send_queue *sq = &end->transport.sq;
	struct send_wqe *wqe = send_queue_at(sq, sq->posted);

	*wqe = (struct send_wqe){
		.wr_id = sq->posted++,
		.opcode = (uint8_t)opcode,
		.flags = IBV_SEND_SIGNALED,
		.sge_count = 1,
		.length = length,
		.remote = { .va = remote_offset, .rkey = peer_of(end)->region.key },
	};
	wqe->sges[0] = (struct ibv_sge){ offset, length, end->region.key };
	return wqe;
}

void sim_post_receive(struct sim_end *end, uint32_t offset, uint32_t length)
{
	struct ibv_sge sge = { offset, length, end->region.key };
	const struct ibv_recv_wr wr = { .wr_id = end->rq.posted, .sg_list = &sge, .num_sge = 1 };

	assert_int_equal(recv_queue_post(&end->rq, &wr), 0);
}

/* Returns false if there was nothing to do. */
static bool step(struct sim *sim)
{
	bool moved = false;

	for (struct sim_end *end = &sim->a; end; end = end == &sim->a ? &sim->b : NULL) {
		if (end->transport.pacer.path)
			congestion_next(&end->path);
		moved |= transport_transmit(&end->transport,
					    1 + random_next(&sim->random) % 4096) == TRANSMIT_MORE;
		for (uint64_t burst = 1 + random_next(&sim->random) % 4;
		     burst && !sim->peer_is_slow; burst--)
			moved |= sim_wire_deliver(&end->wire);
	}
	return moved;
}

void sim_run(struct sim *sim, uint64_t duration_ns)
{
	uint64_t end_ns = sim->now_ns + duration_ns;

	for (;;) {
		uint64_t deadline_ns;

		while (step(sim))
			continue;
		deadline_ns =
			min_u64(transport_tick(&sim->a.transport, sim->now_ns, sim->peer_is_slow),
				transport_tick(&sim->b.transport, sim->now_ns, sim->peer_is_slow));
		if (step(sim))
			continue;
		if (!sim->peer_is_slow)
			deadline_ns = min_u64(deadline_ns, min_u64(sim_wire_next_ns(&sim->a.wire),
								   sim_wire_next_ns(&sim->b.wire)));
		if (deadline_ns > end_ns)
			break;
		sim->now_ns = deadline_ns;
	}
	sim->now_ns = end_ns;
}
