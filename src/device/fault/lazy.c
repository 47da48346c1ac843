/* --fault lazy: an adapter that takes the liberties which the specification allows. */
#include "base/random.h"
#include "device/fault/internal.h"

#define SHORT_NAP_NS (25 * NS_PER_US)
#define LONG_NAP_NS NS_PER_MS
#define LONG_NAP_ODDS 16
/* Against a nap between two packets, which lets other QPs in and shows half a message. */
#define PAUSE_ODDS 128

#define POISON 0xa5

enum whim {
	SENDS,
	RECEIVES,
	NAPS,
};

static uint64_t choose_nap_end(uint64_t *whim)
{
	bool is_long = random_next(whim) % LONG_NAP_ODDS == 0;

	return clock_now_ns() +
	       (is_long ? LONG_NAP_NS : SHORT_NAP_NS + random_next(whim) % (3 * SHORT_NAP_NS));
}

bool lazy_puts_off(struct subject *subject)
{
	const struct send_queue *sq = &subject->qp->transport.sq;

	if (subject->nap_ends_ns)
		return true;
	if ((int32_t)(sq->next - subject->noticed) < 0 &&
	    random_next(&subject->whims[NAPS]) % PAUSE_ODDS)
		return false;
	subject->awaited = sq->posted;
	subject->nap_ends_ns = choose_nap_end(&subject->whims[NAPS]);
	engine_count(subject->injector->engine, COUNTER_INJECTED_DELAYS, 1);
	return true;
}

static void show(struct subject *subject, enum whim side, const struct held *held)
{
	const struct transport_ops *usual = subject->injector->usual;
	struct transport *transport = &subject->qp->transport;

	if (side == SENDS)
		usual->complete_send(transport, &held->wc, held->index);
	else
		usual->complete_receive(transport, transport->rq, &held->wc, held->is_solicited);
}

static void release_side(struct subject *subject, enum whim side, uint64_t now_ns)
{
	list_for_each_safe(held, &subject->completions[side], struct held, node) {
		if (held->due_ns > now_ns)
			return;
		show(subject, side, held);
		held_give_back(subject->injector, held);
	}
}

void lazy_release(struct subject *subject, uint64_t now_ns)
{
	release_side(subject, RECEIVES, now_ns);
	release_side(subject, SENDS, now_ns);
}

/*
 * Each work queue keeps its order, and no two keep any between them. Returns NULL if the completion
 * has to show now, and then those before it have.
 */
static struct held *hold(struct subject *subject, enum whim side, const struct ibv_wc *wc)
{
	struct injector *injector = subject->injector;
	bool may_wait = !wc->status && !injector_is_crowded(injector);
	struct held *held = may_wait ? held_take(injector) : NULL;

	if (!held) {
		release_side(subject, side, NEVER);
		return NULL;
	}
	held->wc = *wc;
	held->due_ns = choose_nap_end(&subject->whims[side]);
	list_append(&subject->completions[side], &held->node);
	subject_schedule(subject);
	engine_count(injector->engine, COUNTER_INJECTED_DELAYS, 1);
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

void lazy_complete_send(struct subject *subject, const struct ibv_wc *wc, uint32_t index)
{
	struct ibv_wc poisoned = poison(wc);
	struct held *held;

	if (poisoned.opcode == IBV_WC_RDMA_READ || poisoned.opcode == IBV_WC_COMP_SWAP ||
	    poisoned.opcode == IBV_WC_FETCH_ADD)
		poisoned.byte_len = wc->byte_len;
	held = hold(subject, SENDS, &poisoned);
	if (held)
		held->index = index;
	else
		subject->injector->usual->complete_send(&subject->qp->transport, &poisoned, index);
}

/* Without a GRH, what the first 40 bytes of a datagram's buffer hold is undefined. */
static void poison_grh(const struct transport *transport, const struct recv_queue *queue)
{
	const struct key_user keys = key_user_in(transport->keys, queue->pd);
	const struct ibv_sge *sges = transport->responder.sges;
	uint8_t bytes[GRH_SIZE];

	memset(bytes, POISON, sizeof(bytes));
	sges_scatter(&keys, sges, 0, sizeof(bytes), bytes);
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

void lazy_complete_receive(struct subject *subject, struct recv_queue *queue,
			   const struct ibv_wc *wc, bool solicited)
{
	struct transport *transport = &subject->qp->transport;
	bool is_datagram = transport->service == SERVICE_UD;
	struct ibv_wc poisoned = poison(wc);
	struct held *held;

	if (!wc->status)
		keep_arrival(&poisoned, wc, is_datagram);
	if (!wc->status && is_datagram && !(wc->wc_flags & IBV_WC_GRH))
		poison_grh(transport, queue);
	/* An XRC SRQ may be destroyed at any time, so its completions do not wait. */
	held = transport->rq ? hold(subject, RECEIVES, &poisoned) : NULL;
	if (held)
		held->is_solicited = solicited;
	else
		subject->injector->usual->complete_receive(transport, queue, &poisoned, solicited);
}
