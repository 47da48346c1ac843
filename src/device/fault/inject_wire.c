/* The faulty wire: gives each packet its fate, and holds it until it is due. */
#include "device/fault/internal.h"

/*
 * A QP may hold this many whatever others hold, so none starves, and each has a timer to wait on.
 */
#define ASSURED_PACKETS 4
/* How far senders may run ahead of the line, which then stays busy though a timer is late. */
#define BACKLOG_NS (2 * NS_PER_MS)
/* How long a packet waits for another to pass it. */
#define REORDER_NS (500 * NS_PER_US)

static enum flow_kind flow_kind_of(const struct packet *packet)
{
	if (packet_is_ack(packet))
		return FLOW_ACKS;
	return operation_traits[opcode_operation(packet->opcode)] & IS_RESPONSE ? FLOW_RESPONSES :
										  FLOW_REQUESTS;
}

static struct fate decide(struct subject *subject, const struct packet *packet)
{
	const struct ibv_qp_attr *attr = &subject->qp->transport.attr;
	enum flow_kind kind = flow_kind_of(packet);
	struct flow *flow = &subject->flows[kind];
	uint32_t first_psn = kind == FLOW_REQUESTS ? attr->sq_psn : attr->rq_psn;
	uint32_t number = psn_distance(first_psn, packet->psn);
	uint16_t *attempt = &flow->attempts[number % ATTEMPT_SLOTS];

	if (psn_distance(flow->fresh, number) < PSN_WINDOW) {
		flow->fresh = psn_add(number, 1);
		*attempt = 0;
	} else {
		++*attempt;
	}
	return fate_of(&subject->injector->faults, subject->name + kind, number, *attempt);
}

static void count(struct engine *engine, struct fate fate)
{
	engine_count(engine, COUNTER_INJECTED_DROPS, fate.is_dropped);
	engine_count(engine, COUNTER_INJECTED_REORDERS, fate.is_reordered);
	engine_count(engine, COUNTER_INJECTED_DUPLICATES, fate.is_duplicated);
	engine_count(engine, COUNTER_INJECTED_CORRUPTIONS, fate.is_corrupted);
}

/* A ring's timer starts once a packet has been consumed, and so must not while we have one. */
static void recount(struct subject *subject, const struct held *held, int change)
{
	struct qp *qp = subject->qp;

	subject->packet_count += (uint32_t)change;
	if (flow_kind_of(&held->packet) != FLOW_REQUESTS)
		subject->answer_count += (uint32_t)change;
	qp->holds_answer = subject->answer_count;
	qp->holds_request = subject->packet_count != subject->answer_count;
}

static struct view_ack *shown_ack(const struct qp *qp)
{
	return &qp->engine->session.view->last_acks[qp->transport.keys.qpn % VIEW_LAST_ACKS];
}

/*
 * Once a QP has gone, its peer would ask again in vain, and fail a request that has succeeded. No
 * program can guard against that, so the last ACK is not left to chance: a QP repeats it as it
 * goes, and shows it in case its process has no time for that.
 */
void wire_note_ack(struct subject *subject, const struct packet *ack)
{
	struct view_ack *shown = shown_ack(subject->qp);

	subject->last_ack = *ack;
	subject->ack_is_lost = true;
	if (subject->qp->remote)
		return;
	shown->owner = 0;
	shown->dest_qpn = ack->dest_qpn;
	shown->psn = ack->psn;
	shown->aeth = ack->aeth;
	shown->pkey = ack->pkey;
	shown->owner = subject->qp->transport.keys.qpn;
}

static void withdraw_ack(const struct qp *qp)
{
	if (shown_ack(qp)->owner == qp->transport.keys.qpn)
		shown_ack(qp)->owner = 0;
}

static void take_ack(struct engine *engine, const struct ring_pair *pair,
		     const struct view_ack *shown)
{
	struct qp *qp = qp_find(engine, shown->dest_qpn);
	struct arrival arrival = { .slid = directory_lid(engine->session.directory, pair->host) };

	if (!qp || qp->trail.request.peer != pair->peer)
		return;
	arrival.packet = (struct packet){
		.opcode = (uint8_t)qp->transport.service | OP_ACKNOWLEDGE,
		.pkey = shown->pkey,
		.dest_qpn = qp->numbered.number,
		.psn = shown->psn,
		.aeth = shown->aeth,
	};
	progress_deliver(qp, &arrival);
}

void inject_take_last_acks(struct engine *engine, const struct ring_pair *pair)
{
	if (!packet_faults_exist(&pair->view->faults))
		return;
	for (int i = 0; i < VIEW_LAST_ACKS; i++) {
		if (pair->view->last_acks[i].owner)
			take_ack(engine, pair, &pair->view->last_acks[i]);
	}
	progress_follow_up(engine);
}

static void enqueue(struct subject *subject, struct held *held)
{
	struct list *place = &subject->packets;
	struct held *last = container_of(place->prev, struct held, node);

	if (!list_empty(place) && last->gives_way) {
		last->gives_way = held->gives_way = false;
		last->due_ns = held->due_ns;
		place = &last->node;
	} else if (held->gives_way) {
		held->due_ns += REORDER_NS;
	}
	held->responder = subject->qp->transport.requester.responder;
	list_append(place, &held->node);
	recount(subject, held, 1);
}

static void dequeue(struct subject *subject, struct held *held)
{
	recount(subject, held, -1);
	held_give_back(subject->injector, held);
}

bool wire_has_room(const struct subject *subject)
{
	const struct injector *injector = subject->injector;

	if (subject->link_is_full)
		return false;
	return subject->packet_count < ASSURED_PACKETS ||
	       (!injector_is_crowded(injector) &&
		injector->line_free_ns < clock_now_ns() + BACKLOG_NS);
}

/* Returns when @packet reaches the far end. */
static uint64_t occupy_line(struct injector *injector, const struct packet *packet, uint64_t now_ns)
{
	injector->line_free_ns = max_u64(injector->line_free_ns, now_ns) +
				 packet_faults_line_ns(&injector->faults, packet->length);
	return injector->line_free_ns + injector->faults.delay_ns;
}

void wire_send(struct subject *subject, struct held *held)
{
	struct injector *injector = subject->injector;
	struct fate fate = { 0 };
	uint64_t now_ns = clock_now_ns();

	held->due_ns = now_ns;
	if (!injector->is_exiting) {
		fate = decide(subject, &held->packet);
		held->due_ns = occupy_line(injector, &held->packet, now_ns);
	}
	count(injector->engine, fate);
	if (packet_is_ack(&held->packet))
		subject->ack_is_lost = fate.is_dropped || fate.is_corrupted;
	if (fate.is_dropped) {
		held_give_back(injector, held);
		return;
	}
	held->packet.flags |= fate.is_corrupted ? PACKET_IS_CORRUPT : 0;
	held->copies = 1 + fate.is_duplicated;
	held->gives_way = fate.is_reordered;
	enqueue(subject, held);
	wire_release(subject, now_ns);
	if (subject->packet_count) {
		engine_count(injector->engine, COUNTER_INJECTED_DELAYS,
			     injector->faults.delay_ns || injector->faults.rate);
		subject_schedule(subject);
	}
}

/* Returns false if the link has no room. */
static bool pass_on(struct subject *subject, const struct held *held)
{
	const struct transport_ops *usual = subject->injector->usual;
	struct transport *transport = &subject->qp->transport;
	void *payload;

	/* An XRC QP turns to another process only when all has arrived, so this is a spare copy. */
	if (held->responder != transport->requester.responder)
		return true;
	payload = usual->begin_packet(transport, &held->packet, &held->destination);
	if (payload) {
		memcpy(payload, held->payload, held->packet.length);
		usual->end_packet(transport);
	}
	return payload;
}

void wire_release(struct subject *subject, uint64_t now_ns)
{
	struct held *held;

	subject->link_is_full = false;
	while ((held = list_first(&subject->packets, struct held, node)) &&
	       held->due_ns <= now_ns) {
		subject->link_is_full = !pass_on(subject, held);
		if (subject->link_is_full)
			return;
		if (!--held->copies)
			dequeue(subject, held);
	}
	if (!subject->ack_is_lost && !subject->answer_count)
		withdraw_ack(subject->qp);
}

static void repeat_lost_ack(struct subject *subject)
{
	struct held *held = subject->ack_is_lost ? held_take(subject->injector) : NULL;

	if (!held)
		return;
	subject->ack_is_lost = false;
	held->packet = subject->last_ack;
	held->destination = subject->qp->transport.attr.ah_attr;
	held->copies = 1;
	held->gives_way = false;
	enqueue(subject, held);
}

void wire_hurry(struct subject *subject)
{
	repeat_lost_ack(subject);
	list_for_each(held, &subject->packets, struct held, node)
		held->due_ns = 0;
	wire_release(subject, 0);
	qp_show_debt(subject->qp);
	subject_schedule(subject);
}

void wire_discard(struct subject *subject)
{
	withdraw_ack(subject->qp);
	engine_count(subject->injector->engine, COUNTER_SEND_DROPS, subject->packet_count);
	list_for_each_safe(held, &subject->packets, struct held, node)
		dequeue(subject, held);
}
