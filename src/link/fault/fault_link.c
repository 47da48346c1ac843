#include "link/fault/fault_link.h"

#include <string.h>

#include "base/deadlines.h"
#include "base/pool.h"
#include "base/random.h"
#include "base/shm.h"
#include "control/hold_queue.h"
#include "link/last_ack.h"
#include "wire/grh.h"

/* 17 MiB. Beyond this, flows wait as they would for a full link. */
#define MAX_HELD 4096
/* A flow may hold this many whatever others hold, so none starves, and each has a timer. */
#define ASSURED_PACKETS 4
/* How far senders may run ahead of the line, which then stays busy though a timer is late. */
#define BACKLOG_NS (2 * NS_PER_MS)
/* How long a packet waits for another to pass it. */
#define REORDER_NS (500 * NS_PER_US)

#define ATTEMPT_SLOTS 512

struct held_packet {
	struct held held;
	struct packet packet;
	struct ibv_ah_attr address;
	uint32_t responder; /* As in struct requester. */
	uint8_t payload[GRH_SIZE + 4096];
};

enum sequence_kind {
	REQUESTS,
	RESPONSES,
	ACKS,
	SEQUENCE_KINDS,
};

/* Names packets by how far their PSN is from the first, and by how often that has been sent. */
struct sequence {
	uint32_t fresh; /* The least such distance that is new. */
	uint16_t attempts[ATTEMPT_SLOTS];
};

struct fault_flow {
	struct flow *flow;
	struct list node;
	struct deadline timer;
	struct list queue;
	uint32_t counts[SEQUENCE_KINDS]; /* Of the packets in the queue. */
	bool ack_is_lost;
	struct sequence sequences[SEQUENCE_KINDS];
};

struct fault_link {
	struct wrapper wrapper;
	struct session *session;
	struct packet_faults faults;
	struct list flows;
	struct deadlines timers;
	uint64_t line_free_ns; /* When all that has been sent will have left, at the set rate. */
	struct pool packets;
};

static struct fault_link *faulty_of(struct link *link)
{
	return container_of(link, struct fault_link, wrapper.link);
}

static enum sequence_kind kind_of(const struct packet *packet)
{
	if (packet_is_ack(packet))
		return ACKS;
	return packet_is_request(packet) ? REQUESTS : RESPONSES;
}

static uint32_t held_count(const struct fault_flow *state)
{
	return state->counts[REQUESTS] + state->counts[RESPONSES] + state->counts[ACKS];
}

static void recount(struct fault_flow *state, const struct packet *packet, int change)
{
	state->counts[kind_of(packet)] += (uint32_t)change;
	state->flow->holds_answer = state->counts[RESPONSES] || state->counts[ACKS];
}

/* A flow that waits for the lower link needs no timer: that resumes it. */
static void set_timer(struct fault_link *faulty, struct fault_flow *state)
{
	uint64_t at_ns = flow_is_waiting(state->flow) ? NEVER : hold_queue_next_ns(&state->queue);

	if (at_ns == NEVER) {
		deadline_cancel(&faulty->timers, &state->timer);
	} else {
		deadline_set(&faulty->timers, &state->timer, at_ns);
		link_wake_by(&faulty->wrapper.link, state->flow->lane, at_ns);
	}
}

/* Returns false if the lower link has no room. */
static bool pass_on(struct link *link, struct flow *flow, const struct held_packet *held)
{
	struct departure out = { .packet = held->packet, .address = &held->address };

	/* An XRC QP turns to another process only when all has arrived, so this is a spare copy. */
	if (held->responder != flow->transport->requester.responder)
		return true;
	/* A link may keep a connection's ACK, and its address, for longer than we do. */
	if (packet_is_ack(&out.packet))
		out.address = &flow->transport->attr.ah_attr;
	if (!wrapper_reserve(link, flow, &out))
		return false;
	memcpy(out.payload, held->payload, held->packet.length);
	wrapper_commit(link, flow, &out);
	return true;
}

static void release(struct fault_link *faulty, struct fault_flow *state, uint64_t now_ns)
{
	for (struct held *due; (due = hold_queue_due(&state->queue, now_ns));) {
		struct held_packet *held = container_of(due, struct held_packet, held);

		if (!pass_on(&faulty->wrapper.link, state->flow, held))
			break;
		if (hold_queue_sent(due)) {
			recount(state, &held->packet, -1);
			pool_give(&faulty->packets, &due->node);
		}
	}
	set_timer(faulty, state);
}

/* Returns NULL if memory is short. */
static struct fault_flow *state_of(struct fault_link *faulty, struct flow *flow)
{
	if (!flow->fault && (flow->fault = pages_alloc(sizeof(*flow->fault)))) {
		flow->fault->flow = flow;
		list_init(&flow->fault->queue);
		list_append(&faulty->flows, &flow->fault->node);
	}
	return flow->fault;
}

static bool has_room(const struct fault_link *faulty, const struct fault_flow *state)
{
	if (flow_is_waiting(state->flow) && held_count(state))
		return false;
	return held_count(state) < ASSURED_PACKETS ||
	       (faulty->packets.taken < MAX_HELD &&
		faulty->line_free_ns < clock_now_ns() + BACKLOG_NS);
}

static bool reserve(struct link *link, struct flow *flow, struct departure *out)
{
	struct fault_link *faulty = faulty_of(link);
	struct fault_flow *state = state_of(faulty, flow);
	struct held_packet *draft = pool_peek(&faulty->packets);

	if (state && packet_is_ack(&out->packet)) {
		last_ack_note(faulty->session->view, flow, &out->packet);
		state->ack_is_lost = true;
	}
	/* Without memory there are no faults, but order is kept. */
	if (!state || (!draft && !held_count(state)))
		return wrapper_reserve(link, flow, out);
	if (!draft || !has_room(faulty, state))
		return false;
	flow->transport->keys.copy_to_link = NULL;
	out->place = faulty;
	out->payload = draft->payload;
	return true;
}

static struct fate decide(const struct fault_link *faulty, struct fault_flow *state,
			  const struct packet *packet)
{
	const struct flow *flow = state->flow;
	const struct ibv_qp_attr *attr = &flow->transport->attr;
	enum sequence_kind kind = kind_of(packet);
	struct sequence *sequence = &state->sequences[kind];
	uint32_t number = psn_distance(kind == REQUESTS ? attr->sq_psn : attr->rq_psn, packet->psn);
	uint16_t *attempt = &sequence->attempts[number % ATTEMPT_SLOTS];

	if (psn_distance(sequence->fresh, number) < PSN_WINDOW) {
		sequence->fresh = psn_add(number, 1);
		*attempt = 0;
	} else {
		++*attempt;
	}
	return fate_of(&faulty->faults, flow_name(faulty->session, flow) + kind, number, *attempt);
}

static void count(const struct flow *flow, const struct packet_faults *faults, struct fate fate)
{
	flow_count(flow, COUNTER_INJECTED_DROPS, fate.is_dropped);
	flow_count(flow, COUNTER_INJECTED_REORDERS, fate.is_reordered);
	flow_count(flow, COUNTER_INJECTED_DUPLICATES, fate.is_duplicated);
	flow_count(flow, COUNTER_INJECTED_CORRUPTIONS, fate.is_corrupted);
	flow_count(flow, COUNTER_INJECTED_DELAYS,
		   !fate.is_dropped && (faults->delay_ns || faults->rate));
}

/* Returns when @packet reaches the far end. */
static uint64_t occupy_line(struct fault_link *faulty, const struct packet *packet, uint64_t now_ns)
{
	faulty->line_free_ns = max_u64(faulty->line_free_ns, now_ns) +
			       packet_faults_line_ns(&faulty->faults, packet->length);
	return faulty->line_free_ns + faulty->faults.delay_ns;
}

static void commit(struct link *link, struct flow *flow, const struct departure *out)
{
	struct fault_link *faulty = faulty_of(link);
	struct fault_flow *state = flow->fault;
	uint64_t now_ns = clock_now_ns(), due_ns;
	struct held_packet *held;
	struct fate fate;

	if (out->place != faulty) {
		wrapper_commit(link, flow, out);
		return;
	}
	fate = decide(faulty, state, &out->packet);
	due_ns = occupy_line(faulty, &out->packet, now_ns);
	count(flow, &faulty->faults, fate);
	if (packet_is_ack(&out->packet))
		state->ack_is_lost = fate.is_dropped || fate.is_corrupted;
	if (fate.is_dropped)
		return;
	held = pool_take(&faulty->packets);
	held->packet = out->packet;
	held->packet.flags |= fate.is_corrupted ? PACKET_IS_CORRUPT : 0;
	held->address = *out->address;
	held->responder = flow->transport->requester.responder;
	hold_queue_add(&state->queue, &held->held, fate, due_ns, REORDER_NS);
	recount(state, &held->packet, 1);
	release(faulty, state, now_ns);
}

static bool answer_may_come(struct link *link, const struct flow *flow)
{
	return (flow->fault && flow->fault->counts[REQUESTS]) ||
	       wrapper_answer_may_come(link, flow);
}

static uint32_t drain(struct link *link, struct flow *flow)
{
	struct fault_flow *state = flow->fault;

	if (!state)
		return wrapper_drain(link, flow);
	hold_queue_hurry(&state->queue);
	release(faulty_of(link), state, 0);
	if (!held_count(state) && state->ack_is_lost)
		state->ack_is_lost = !last_ack_repeat(wrapper_of(link)->lower, flow);
	return held_count(state) + state->ack_is_lost + wrapper_drain(link, flow);
}

static void forget(struct fault_link *faulty, struct fault_flow *state)
{
	struct flow *flow = state->flow;

	flow_count(flow, COUNTER_SEND_DROPS, held_count(state));
	list_for_each_safe(held, &state->queue, struct held, node)
		pool_give(&faulty->packets, &held->node);
	deadline_cancel(&faulty->timers, &state->timer);
	list_remove(&state->node);
	pages_free(state, sizeof(*state));
	flow->fault = NULL;
	flow->holds_answer = false;
	/* UDP has its own use for that. */
	if (!flow->remote)
		last_ack_forget(faulty->session->view, flow);
}

static void close_flow(struct link *link, struct flow *flow)
{
	drain(link, flow);
	if (flow->fault)
		forget(faulty_of(link), flow->fault);
	wrapper_close(link, flow);
}

static void resume(struct link_user *user, struct flow *flow)
{
	if (flow->fault)
		release(faulty_of(&wrapper_of_user(user)->link), flow->fault, clock_now_ns());
	wrapper_resume(user, flow);
}

static bool receive(struct link *link, struct link_lane *lane)
{
	struct fault_link *faulty = faulty_of(link);
	uint64_t now_ns = faulty->timers.first ? clock_now_ns() : 0;
	bool has_moved = false;

	for (; deadlines_next_ns(&faulty->timers) <= now_ns; has_moved = true)
		resume(&faulty->wrapper.user,
		       container_of(faulty->timers.first, struct fault_flow, timer)->flow);
	return wrapper_receive(link, lane) || has_moved;
}

static void tick(struct link *link, struct link_lane *lane, uint64_t now_ns)
{
	const struct deadlines *timers = &faulty_of(link)->timers;

	wrapper_tick(link, lane, now_ns);
	if (timers->first)
		link_wake_by(link, lane, deadlines_next_ns(timers));
}

struct fault_link *fault_link_put_on(struct link **slot, struct session *session)
{
	static const struct link_ops ops = {
		.reserve = reserve,
		.commit = commit,
		.connect = wrapper_connect,
		.answer_may_come = answer_may_come,
		.drain = drain,
		.close = close_flow,
		.receive = receive,
		.flush = wrapper_flush,
		.tick = tick,
	};
	static const struct link_user_ops user_ops = {
		.deliver = wrapper_deliver,
		.follow_up = wrapper_follow_up,
		.resume = resume,
		.wake_by = wrapper_wake_by,
		.find_flow = wrapper_find_flow,
	};
	struct fault_link *faulty = pages_alloc(sizeof(*faulty));

	if (!faulty)
		return NULL;
	wrapper_put_on(&faulty->wrapper, slot, &ops, &user_ops);
	faulty->wrapper.link.max_payload = 0;
	faulty->session = session;
	list_init(&faulty->flows);
	pool_init(&faulty->packets, sizeof(struct held_packet));
	return faulty;
}

void fault_link_set(struct fault_link *faulty, const struct packet_faults *faults)
{
	faulty->faults = *faults;
	faulty->line_free_ns = 0;
	if (packet_faults_exist(faults))
		return;
	list_for_each(state, &faulty->flows, struct fault_flow, node) {
		hold_queue_hurry(&state->queue);
		set_timer(faulty, state);
	}
}

bool fault_link_is_idle(const struct fault_link *faulty)
{
	return !packet_faults_exist(&faulty->faults) && !faulty->packets.taken;
}

void fault_link_take_off(struct link **slot)
{
	struct fault_link *faulty = faulty_of(*slot);

	list_for_each_safe(state, &faulty->flows, struct fault_flow, node)
		forget(faulty, state);
	wrapper_take_off(slot);
	pool_destroy(&faulty->packets);
	pages_free(faulty, sizeof(*faulty));
}
