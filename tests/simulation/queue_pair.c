/* An end's QP: what its program posts, and the turns and ticks that a device would give it. */
#include "lib/bare_qp.h"
#include "world.h"

#define WRONG_TAG 0x80
#define QKEY 0x1234

static void complete_send(struct transport *transport, const struct ibv_wc *wc, uint32_t index)
{
	enum sight sight = SIGHT_REFUSAL;

	trace("qp 0x%x completes request %u with status %d", wc->qp_num, index, wc->status);
	model_see_send(&end_of(transport)->model, wc);
	if (wc->status == IBV_WC_SUCCESS)
		sight = SIGHT_SUCCESS;
	else if (wc->status == IBV_WC_WR_FLUSH_ERR)
		sight = SIGHT_FLUSH;
	else if (wc->status == IBV_WC_RETRY_EXC_ERR)
		sight = SIGHT_RETRIES_OUT;
	else if (wc->status == IBV_WC_RNR_RETRY_EXC_ERR)
		sight = SIGHT_RNR_RETRIES_OUT;
	world.sights[sight]++;
}

static void complete_receive(struct transport *transport, struct recv_queue *queue,
			     const struct ibv_wc *wc, bool solicited)
{
	trace("qp 0x%x completes receive %u with status %d", wc->qp_num, (unsigned int)wc->wr_id,
	      wc->status);
	model_see_receive(&end_of(transport)->model, wc);
	world.sights[SIGHT_UC_MESSAGE] += !wc->status && transport->service == SERVICE_UC;
	world.sights[SIGHT_UD_MESSAGE] += !wc->status && transport->service == SERVICE_UD;
}

static void raise_event(struct transport *transport, enum ibv_event_type event)
{
	model_see_event(&end_of(transport)->model, event);
}

static void count(struct transport *transport, enum incident incident)
{
	world.sights[SIGHT_RETRANSMISSION] += incident == INCIDENT_RETRANSMISSION;
	world.sights[SIGHT_RNR_NAK] += incident == INCIDENT_RNR_NAK;
	world.sights[SIGHT_UNRELIABLE_DROP] +=
		incident == INCIDENT_DROP && !transport_is_reliable(transport);
}

void qp_wake(struct end *end)
{
	/* Now and then several packets arrive before the turn comes. */
	if (!end->turn.deadline.link)
		event_after(&end->turn, draw_duration(&world.random, 4 * NS_PER_US));
}

static void transmit(struct end *end)
{
	struct transport *transport = &end->transport;

	if (qp_transmit(transport, 1 + draw_below(&world.random, 8192)) == TRANSMIT_MORE)
		qp_wake(end);
	if (transport->pacer.path)
		pacer_watch(transport, world.now_ns);
	if (transport_needs_ticks(transport) && !end->tick.deadline.link)
		event_after(&end->tick, draw_duration(&world.random, 100 * NS_PER_US));
}

static void take_turn(struct event *event)
{
	struct end *end = container_of(event, struct end, turn);
	struct transport *waiter;

	if (end->transport.responder.established)
		connection_note_data(end);
	/* What has arrived may have ended a timer, or asked for a shorter one. */
	event_at(&end->tick, NEVER);
	transmit(end);
	while ((waiter = congestion_next(&end->machine->path)))
		transmit(end_of(waiter));
}

static void tick(struct event *event)
{
	struct end *end = container_of(event, struct end, tick);
	struct transport *transport = &end->transport;
	const uint32_t next_psn = transport->requester.next_psn;
	uint64_t deadline_ns = transport_tick(transport, world.now_ns, false);

	event_at(event, deadline_ns);
	if (deadline_ns == world.now_ns || transport->requester.next_psn != next_psn)
		qp_wake(end);
}

static void fill_sges(struct ibv_sge sges[2], uint64_t address, uint32_t split, uint32_t length,
		      uint32_t key)
{
	sges[0] = (struct ibv_sge){ address, split, key };
	sges[1] = (struct ibv_sge){ address + split, length - split, key };
}

static void address_datagram(const struct end *end, struct send_wqe *wqe)
{
	wqe->datagram.address =
		(struct ibv_ah_attr){ .dlid = other_machine(end->machine)->address.lid };
	wqe->datagram.qpn = end->peers_message.qpn;
	wqe->datagram.qkey = QKEY;
}

static void build_request(struct end *end, unsigned int index, struct send_wqe *wqe)
{
	const struct request *request = &end->program->requests[index];

	*wqe = (struct send_wqe){
		.wr_id = index,
		.opcode = (uint8_t)request->opcode,
		.flags = (request->is_signaled ? IBV_SEND_SIGNALED : 0) |
			 (request->is_fenced ? IBV_SEND_FENCE : 0),
		.sge_count = 2,
		.length = request->length,
		.immediate = request->source,
		.remote = { .va = request->target,
			    .swap_or_add = request->source,
			    .compare = model_compare_operand(&end->model, index),
			    .rkey = other_end(end)->region.key },
	};
	if (end->program->type == IBV_QPT_UD)
		address_datagram(end, wqe);
	if (request_has_result(request))
		fill_sges(wqe->sges, offsetof(struct memory, results) + (size_t)index * SLOT_SIZE,
			  request->split, request->length, end->region.key);
	else
		fill_sges(wqe->sges, request->source, request->split, request->length,
			  end->machine->pool_region.key);
	if (request->flaw == FLAW_RKEY && end->program->type == IBV_QPT_UD)
		wqe->datagram.qkey ^= WRONG_TAG;
	else if (request->flaw == FLAW_RKEY)
		wqe->remote.rkey ^= WRONG_TAG;
	/* In the second SGE, so that a part of the message may have left by then. */
	if (request->flaw == FLAW_LKEY)
		wqe->sges[request->split < request->length].lkey ^= WRONG_TAG;
}

static void post_send(struct event *event)
{
	struct end *end = container_of(event, struct end, post_send);
	struct send_queue *sq = &end->transport.sq;
	unsigned int index = end->model.sends_posted;
	const struct request *request = &end->program->requests[index];

	if (end->is_dead || index == end->program->request_count)
		return;
	trace("qp 0x%x posts request %u: opcode %d, %u bytes at %u, flaw %d",
	      end->transport.keys.qpn, index, request->opcode, request->length, request->target,
	      request->flaw);
	build_request(end, index, send_queue_at(sq, sq->posted++));
	end->model.sends_posted++;
	qp_wake(end);
	event_after(event, request->pause_ns);
}

static void post_receive(struct event *event)
{
	struct end *end = container_of(event, struct end, post_receive);
	const struct program *sender = other_end(end)->program;

	while (!end->is_dead && end->model.receives_posted < sender->request_count) {
		unsigned int index = end->model.receives_posted++;
		const struct request *request = &sender->requests[index];
		uint32_t length = receive_length(sender, index);
		struct ibv_sge sges[2];
		const struct ibv_recv_wr wr = { .wr_id = index, .sg_list = sges, .num_sge = 2 };

		if (!request_takes_receive(request))
			continue;
		fill_sges(sges, offsetof(struct memory, inbox) + (size_t)index * SLOT_SIZE,
			  length / 3, length, end->region.key);
		require(!recv_queue_post(&end->rq, &wr), "receive %u was refused", index);
		if (transport_state(&end->transport) == IBV_QPS_ERR)
			transport_fail(&end->transport);
		if (sender->has_prompt_receiver)
			continue;
		event_after(event, request->receive_pause_ns);
		return;
	}
}

void qp_open(struct end *end)
{
	static const enum service services[] = {
		[IBV_QPT_RC] = SERVICE_RC, [IBV_QPT_UC] = SERVICE_UC, [IBV_QPT_UD] = SERVICE_UD
	};
	static const struct transport_ops ops = {
		.complete_send = complete_send,
		.complete_receive = complete_receive,
		.raise_event = raise_event,
		.changed = bare_qp_ignore_change,
		.count = count,
	};

	end->transport = (struct transport){
		.ops = &ops,
		.keys = { .table = &end->machine->keys,
			  .qpn = 0xa0 + 0x10 * end->machine->side + end->connection },
		.service = services[end->program->type],
		.port_mtu = world.plan.network.mtu,
		.rq = &end->rq,
	};
	sim_wire_attach(&end->machine->wire, &end->transport, &end->link,
			world.plan.network.max_payload);
	bare_qp_add_queues(&end->transport, MAX_REQUESTS, 2);
	end->turn.happen = take_turn;
	end->tick.happen = tick;
	end->post_send.happen = post_send;
	end->post_receive.happen = post_receive;
	event_after(&end->post_receive, 0);
}

void qp_connect(struct end *end)
{
	const struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTS,
		.qp_access_flags = REMOTE_ACCESS,
		.qkey = QKEY,
		.path_mtu = world.plan.network.mtu,
		.ah_attr.dlid = end->conn->peer.lid,
		.dest_qp_num = end->peers_message.qpn,
		.rq_psn = end->peers_message.starting_psn,
		.sq_psn = end->program->psn,
		.max_dest_rd_atomic = end->peers_message.initiator_depth,
		.max_rd_atomic = end->program->depth,
		.min_rnr_timer = end->program->rnr_timer,
		.timeout = end->program->timeout,
		.retry_cnt = end->program->retry_count,
		.rnr_retry = end->peers_message.rnr_retry_count,
	};

	if (transport_state(&end->transport) == IBV_QPS_ERR)
		return;
	transport_modify(&end->transport, &attr, IBV_QP_RQ_PSN | IBV_QP_SQ_PSN);
	if (world.plan.network.is_paced && end->program->type == IBV_QPT_RC)
		pacer_set_path(&end->transport, &end->machine->path);
}

void qp_start_sending(struct end *end)
{
	event_after(&end->post_send, 0);
}

void qp_break(struct end *end)
{
	end->model.is_broken = true;
	transport_fail(&end->transport);
	qp_wake(end);
}
