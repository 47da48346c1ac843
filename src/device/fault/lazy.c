/* --fault lazy: an adapter that takes the liberties which the specification allows. */
#include "base/random.h"
#include "device/fault/internal.h"
#include "wire/roce.h"

#define SHORT_PAUSE_NS (25 * NS_PER_US)
#define LONG_PAUSE_NS NS_PER_MS
#define LONG_PAUSE_ODDS 16
/* Against a pause between two packets, which lets other QPs in and shows half a message. */
#define PAUSE_ODDS 128

/* Beyond this, completions show at once. */
#define MAX_HELD 4096

#define POISON 0xa5

struct held_completion {
	struct list node;
	uint64_t due_ns;
	struct ibv_wc wc;
	uint32_t index; /* Of a send request. */
	bool is_solicited;
};

void lazy_start(struct injector *injector)
{
	pool_init(&injector->completions, sizeof(struct held_completion));
}

void lazy_init(struct injected_qp *state)
{
	const struct injector *injector = state->injector;
	uint64_t name = flow_name(&injector->engine->session, qp_flow(state->qp));

	state->noticed = state->qp->transport.sq.started;
	for (int choice = 0; choice < LAZY_CHOICES; choice++)
		state->random[choice] = hash_u64(hash_u64(injector->seed) + name + choice);
	list_init(&state->completions[LAZY_SENDS]);
	list_init(&state->completions[LAZY_RECEIVES]);
}

static uint64_t first_due_ns(const struct list *list)
{
	const struct held_completion *held = list_first(list, struct held_completion, node);

	return held ? held->due_ns : NEVER;
}

static void set_timer(struct injected_qp *state)
{
	struct injector *injector = state->injector;
	uint64_t at_ns = min_u64(first_due_ns(&state->completions[LAZY_SENDS]),
				 first_due_ns(&state->completions[LAZY_RECEIVES]));

	at_ns = min_u64(at_ns, state->pause_ends_ns ? state->pause_ends_ns : NEVER);
	if (at_ns == NEVER) {
		deadline_cancel(&injector->timers, &state->timer);
	} else {
		deadline_set(&injector->timers, &state->timer, at_ns);
		link_wake_by(&injector->wrapper.link, qp_flow(state->qp)->lane, at_ns);
	}
}

static uint64_t choose_end(struct injected_qp *state, enum lazy_choice choice)
{
	uint64_t *random = &state->random[choice];
	bool is_long = random_next(random) % LONG_PAUSE_ODDS == 0;

	engine_count(state->injector->engine, COUNTER_INJECTED_DELAYS, 1);
	return clock_now_ns() +
	       (is_long ? LONG_PAUSE_NS :
			  SHORT_PAUSE_NS + random_next(random) % (3 * SHORT_PAUSE_NS));
}

bool lazy_puts_off(struct injected_qp *state)
{
	const struct send_queue *sq = &state->qp->transport.sq;

	if (state->pause_ends_ns)
		return true;
	/* Each retry for room would draw again, and one in so many would start a timer. */
	if ((int32_t)(sq->next - state->noticed) < 0 &&
	    (state->lacked_room || random_next(&state->random[LAZY_PAUSES]) % PAUSE_ODDS))
		return false;
	state->awaited = sq->posted;
	state->pause_ends_ns = choose_end(state, LAZY_PAUSES);
	set_timer(state);
	return true;
}

static void release_side(struct injected_qp *state, enum lazy_choice side, uint64_t now_ns)
{
	struct transport *transport = &state->qp->transport;

	list_for_each_safe(held, &state->completions[side], struct held_completion, node) {
		if (held->due_ns > now_ns)
			return;
		if (side == LAZY_SENDS)
			qp_transport_ops.complete_send(transport, &held->wc, held->index);
		else
			qp_transport_ops.complete_receive(transport, transport->rq, &held->wc,
							  held->is_solicited);
		list_remove(&held->node);
		pool_give(&state->injector->completions, &held->node);
	}
}

void lazy_release(struct injected_qp *state, uint64_t now_ns)
{
	release_side(state, LAZY_RECEIVES, now_ns);
	release_side(state, LAZY_SENDS, now_ns);
	/* Only its timer may end a pause, since only then does the QP get a turn. */
	if (state->pause_ends_ns && state->pause_ends_ns <= now_ns && now_ns != NEVER) {
		state->pause_ends_ns = 0;
		state->noticed = state->awaited;
	}
	set_timer(state);
}

/*
 * Each work queue keeps its order, and no two keep any between them. Returns NULL if the completion
 * has to show now, and then those before it have.
 */
static struct held_completion *hold(struct injected_qp *state, enum lazy_choice side,
				    const struct ibv_wc *wc)
{
	struct pool *pool = &state->injector->completions;
	struct held_completion *held =
		!wc->status && pool->taken < MAX_HELD ? pool_take(pool) : NULL;

	if (!held) {
		release_side(state, side, NEVER);
		return NULL;
	}
	held->wc = *wc;
	held->due_ns = choose_end(state, side);
	list_append(&state->completions[side], &held->node);
	set_timer(state);
	return held;
}

/* Keeps the fields that ibv_poll_cq(3) promises for any completion, and for any that succeeded. */
static struct ibv_wc poison(const struct ibv_wc *wc)
{
	struct ibv_wc poisoned;

	memset(&poisoned, POISON, sizeof(poisoned));
	poisoned.wr_id = wc->wr_id;
	poisoned.status = wc->status;
	poisoned.qp_num = wc->qp_num;
	poisoned.vendor_err = wc->vendor_err;
	if (!wc->status) {
		poisoned.opcode = wc->opcode;
		poisoned.wc_flags = wc->wc_flags;
	}
	return poisoned;
}

void lazy_complete_send(struct injected_qp *state, const struct ibv_wc *wc, uint32_t index)
{
	struct ibv_wc poisoned = poison(wc);
	struct held_completion *held;

	if (poisoned.opcode == IBV_WC_RDMA_READ || poisoned.opcode == IBV_WC_COMP_SWAP ||
	    poisoned.opcode == IBV_WC_FETCH_ADD)
		poisoned.byte_len = wc->byte_len;
	held = hold(state, LAZY_SENDS, &poisoned);
	if (held)
		held->index = index;
	else
		qp_transport_ops.complete_send(&state->qp->transport, &poisoned, index);
}

/*
 * Without a GRH, what the first 40 bytes of a datagram's buffer hold is undefined. So are the 20 in
 * front of an IPv4 header, which are made to look like the start of an IPv6 one.
 */
static void poison_grh(const struct transport *transport, const struct recv_queue *queue,
		       bool has_grh)
{
	const struct key_user keys = key_user_in(transport->keys, queue->pd);
	const struct ibv_sge *sges = transport->responder.sges;
	uint8_t bytes[GRH_SIZE], first;

	if (has_grh && (!sges_gather(&keys, sges, 0, 1, &first) || first))
		return;
	memset(bytes, has_grh ? 0x66 : POISON, sizeof(bytes));
	sges_scatter(&keys, sges, 0, has_grh ? GRH_SIZE - IPV4_HEADER_SIZE : GRH_SIZE, bytes);
}

static void keep_arrival(struct ibv_wc *poisoned, const struct ibv_wc *wc, bool is_datagram)
{
	poisoned->byte_len = wc->byte_len;
	if (wc->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV))
		poisoned->imm_data = wc->imm_data;
	if (is_datagram) {
		poisoned->src_qp = wc->src_qp;
		poisoned->slid = wc->slid;
		poisoned->sl = wc->sl;
		poisoned->dlid_path_bits = wc->dlid_path_bits;
	}
}

void lazy_complete_receive(struct injected_qp *state, struct recv_queue *queue,
			   const struct ibv_wc *wc, bool solicited)
{
	struct transport *transport = &state->qp->transport;
	bool is_datagram = transport->service == SERVICE_UD;
	struct ibv_wc poisoned = poison(wc);
	struct held_completion *held;

	if (!wc->status)
		keep_arrival(&poisoned, wc, is_datagram);
	if (!wc->status && is_datagram)
		poison_grh(transport, queue, wc->wc_flags & IBV_WC_GRH);
	/* An XRC SRQ may be destroyed at any time, so its completions do not wait. */
	held = transport->rq ? hold(state, LAZY_RECEIVES, &poisoned) : NULL;
	if (held)
		held->is_solicited = solicited;
	else
		qp_transport_ops.complete_receive(transport, queue, &poisoned, solicited);
}
