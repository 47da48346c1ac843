/* The injector's life, its memory and timers, and the ops that it gives to transports. */
#include "base/log.h"
#include "base/random.h"
#include "base/shm.h"
#include "device/fault/internal.h"
#include "device/tap.h"

/* 17 MiB. Beyond this, QPs wait as they would for a full link. */
#define MAX_HELD 4096
#define SLAB_ENTRIES 32

/* How long a QP that is going waits for a peer that takes none of its packets. */
#define LINGER_NS (500 * NS_PER_MS)
#define LINGER_STEP_NS (100 * NS_PER_US)

struct slab {
	struct list node;
	struct held entries[SLAB_ENTRIES];
};

static atomic_bool has_started;

struct held *held_take(struct injector *injector)
{
	struct slab *slab = list_empty(&injector->spare) ? pages_alloc(sizeof(*slab)) : NULL;
	struct held *held;

	if (slab) {
		list_append(&injector->slabs, &slab->node);
		for (int i = 0; i < SLAB_ENTRIES; i++)
			list_append(&injector->spare, &slab->entries[i].node);
	}
	held = list_first(&injector->spare, struct held, node);
	if (held) {
		list_remove(&held->node);
		injector->held_count++;
	}
	return held;
}

void held_give_back(struct injector *injector, struct held *held)
{
	list_remove(&held->node);
	list_append(injector->spare.next, &held->node);
	injector->held_count--;
}

bool injector_is_crowded(const struct injector *injector)
{
	return injector->held_count >= MAX_HELD;
}

/* QP numbers differ from run to run, but the order in which a program sets its QPs up does not. */
static void init_subject(struct subject *subject, struct injector *injector, struct qp *qp)
{
	subject->qp = qp;
	subject->injector = injector;
	subject->name = hash_u64(hash_string(qp->engine->session.settings.host.name) +
				 injector->subject_count++);
	subject->noticed = qp->transport.sq.posted;
	for (size_t i = 0; i < ARRAY_SIZE(subject->whims); i++)
		subject->whims[i] = hash_u64(hash_u64(injector->faults.seed) + subject->name + i);
	list_init(&subject->packets);
	list_init(&subject->completions[0]);
	list_init(&subject->completions[1]);
	list_append(&injector->subjects, &subject->node);
}

struct subject *subject_of(struct qp *qp)
{
	if (!qp->subject && transport_state(&qp->transport) != IBV_QPS_RESET &&
	    (qp->subject = pages_alloc(sizeof(*qp->subject))))
		init_subject(qp->subject, qp->engine->injector, qp);
	return qp->subject;
}

static uint64_t first_due_ns(const struct list *list)
{
	const struct held *held = list_first(list, struct held, node);

	return held ? held->due_ns : NEVER;
}

void subject_schedule(struct subject *subject)
{
	struct injector *injector = subject->injector;
	uint64_t at_ns = min_u64(first_due_ns(&subject->completions[0]),
				 first_due_ns(&subject->completions[1]));

	/* A QP that is in line for a turn needs no timer to get one. */
	if (!list_linked(&subject->qp->schedule.turn)) {
		at_ns = min_u64(at_ns, first_due_ns(&subject->packets));
		at_ns = min_u64(at_ns, subject->nap_ends_ns ? subject->nap_ends_ns : NEVER);
	}
	if (at_ns == NEVER) {
		deadline_cancel(&injector->timers, &subject->timer);
	} else {
		deadline_set(&injector->timers, &subject->timer, at_ns);
		progress_tick_by(subject->qp, at_ns);
	}
}

uint64_t inject_deadline_ns(const struct engine *engine)
{
	return deadlines_next_ns(&engine->injector->timers);
}

bool inject_run(struct engine *engine)
{
	struct deadlines *timers = &engine->injector->timers;
	uint64_t now_ns = timers->first ? clock_now_ns() : 0;
	bool moved = false;

	for (; deadlines_next_ns(timers) <= now_ns; moved = true) {
		struct subject *subject = container_of(timers->first, struct subject, timer);

		lazy_release(subject, now_ns);
		progress_send(subject->qp);
		subject_schedule(subject);
	}
	return moved;
}

enum transmit_result inject_transmit(struct qp *qp, uint32_t budget)
{
	struct transport *transport = &qp->transport;
	struct subject *subject = subject_of(qp);
	uint64_t now_ns = clock_now_ns();
	enum transmit_result result;

	transport->max_payload = 1U << transport->mtu_shift;
	if (!subject)
		return transport_transmit(transport, budget);
	if (subject->nap_ends_ns && now_ns >= subject->nap_ends_ns) {
		subject->nap_ends_ns = 0;
		subject->noticed = subject->awaited;
	}
	wire_release(subject, now_ns);
	result = transport_transmit(transport, budget);
	subject_schedule(subject);
	if (subject->link_is_full)
		return TRANSMIT_BLOCKED;
	if (result != TRANSMIT_BLOCKED)
		return result;
	/* It was we who refused a packet. A timer ends the wait, unless memory was the cause. */
	return subject->packet_count || subject->nap_ends_ns ? TRANSMIT_DONE : TRANSMIT_MORE;
}

/* The transport abandons a packet whose data it cannot read. */
static void drop_draft(struct injector *injector)
{
	if (injector->draft)
		held_give_back(injector, injector->draft);
	injector->draft = NULL;
}

static void *begin_packet(struct transport *transport, const struct packet *packet,
			  const struct ibv_ah_attr *destination)
{
	struct qp *qp = qp_of_transport(transport);
	struct injector *injector = qp->engine->injector;
	struct subject *subject = subject_of(qp);
	bool is_request = !(operation_traits[opcode_operation(packet->opcode)] & IS_RESPONSE);
	struct held *held;

	drop_draft(injector);
	if (!subject)
		return injector->usual->begin_packet(transport, packet, destination);
	if (packet_is_ack(packet))
		wire_note_ack(subject, packet);
	if (!wire_has_room(subject) || (is_request && injector->is_lazy && lazy_puts_off(subject)))
		return NULL;
	held = injector->draft = held_take(injector);
	if (!held)
		return NULL;
	held->packet = *packet;
	held->destination = *destination;
	if (is_request)
		exact_spoil_packet(subject, &held->packet);
	transport->keys.copy_to_link = NULL;
	return held->payload;
}

static void end_packet(struct transport *transport)
{
	struct qp *qp = qp_of_transport(transport);
	struct injector *injector = qp->engine->injector;
	struct held *held = injector->draft;

	injector->draft = NULL;
	if (held)
		wire_send(qp->subject, held);
	else
		injector->usual->end_packet(transport);
}

static void complete_send(struct transport *transport, const struct ibv_wc *wc, uint32_t index)
{
	struct qp *qp = qp_of_transport(transport);
	struct injector *injector = qp->engine->injector;
	struct subject *subject = subject_of(qp);
	struct ibv_wc settled = *wc;

	if (subject)
		settled.status = exact_settle_send(subject, wc->status, index);
	if (subject && injector->is_lazy)
		lazy_complete_send(subject, &settled, index);
	else
		injector->usual->complete_send(transport, &settled, index);
}

static void complete_receive(struct transport *transport, struct recv_queue *queue,
			     const struct ibv_wc *wc, bool solicited)
{
	struct qp *qp = qp_of_transport(transport);
	struct injector *injector = qp->engine->injector;

	if (injector->is_lazy && subject_of(qp))
		lazy_complete_receive(qp->subject, queue, wc, solicited);
	else
		injector->usual->complete_receive(transport, queue, wc, solicited);
}

/* Events such as IBV_EVENT_SQ_DRAINED promise that the completions before them are there. */
static void raise_event(struct transport *transport, enum ibv_event_type event)
{
	struct qp *qp = qp_of_transport(transport);

	if (qp->subject && event != IBV_EVENT_COMM_EST)
		lazy_release(qp->subject, NEVER);
	qp->engine->injector->usual->raise_event(transport, event);
}

static void let_go(struct subject *subject)
{
	lazy_release(subject, NEVER);
	wire_hurry(subject);
}

static void changed(struct transport *transport)
{
	struct qp *qp = qp_of_transport(transport);

	if (qp->subject && transport_state(transport) == IBV_QPS_ERR)
		let_go(qp->subject);
	qp->engine->injector->usual->changed(transport);
}

const struct transport_ops *inject_transport_ops(const struct engine *engine)
{
	return &engine->injector->ops;
}

void inject_forget(struct qp *qp)
{
	struct subject *subject = qp->subject;

	if (!subject)
		return;
	let_go(subject);
	wire_discard(subject);
	qp_show_debt(qp);
	deadline_cancel(&subject->injector->timers, &subject->timer);
	list_remove(&subject->node);
	pages_free(subject, sizeof(*subject));
	qp->subject = NULL;
}

/* Returns how much is still to leave. */
static uint32_t hurry(struct subject *subject)
{
	wire_hurry(subject);
	/* The timer that was to make room for the rest has gone with the packets. */
	if (transport_owes_answer(&subject->qp->transport))
		progress_send(subject->qp);
	return subject->packet_count + transport_owes_answer(&subject->qp->transport);
}

static uint32_t hurry_all(struct injector *injector)
{
	uint32_t left = 0;

	injector->is_exiting = true;
	list_for_each(subject, &injector->subjects, struct subject, node)
		left += hurry(subject);
	return left;
}

/* For all QPs, if @only is NULL. */
static void linger(struct engine *engine, const struct qp *only)
{
	uint32_t least = UINT32_MAX;
	uint64_t deadline_ns = NEVER;

	while (clock_now_ns() < deadline_ns && !engine_enter(engine)) {
		uint32_t left = 0;

		progress_run(engine);
		if (!only)
			left = hurry_all(engine->injector);
		else if (only->subject)
			left = hurry(only->subject);
		engine_leave(engine);
		if (!left)
			return;
		if (left < least) {
			least = left;
			deadline_ns = clock_now_ns() + LINGER_NS;
		}
		sys_sleep(LINGER_STEP_NS);
	}
}

void inject_linger(struct qp *qp)
{
	if (qp->engine->injector && !qp->engine->is_inherited)
		linger(qp->engine, qp);
}

static void linger_for_all(struct engine *engine)
{
	if (engine->injector)
		linger(engine, NULL);
}

/* What is held is on the wire, for all that the program knows, and so must outlive it. */
__attribute__((destructor)) static void linger_at_exit(void)
{
	if (has_started)
		engine_visit(linger_for_all);
}

static void install_ops(struct injector *injector)
{
	injector->usual = injector->engine->is_tapped ? tap_transport_ops() : &qp_transport_ops;
	injector->ops = *injector->usual;
	injector->ops.begin_packet = begin_packet;
	injector->ops.end_packet = end_packet;
	injector->ops.complete_send = complete_send;
	injector->ops.complete_receive = complete_receive;
	injector->ops.raise_event = raise_event;
	injector->ops.changed = changed;
	injector->ops.take_shortcut = NULL;
	injector->ops.judge_receive = exact_aims_at(TARGET_RECV) ? exact_judge_receive : NULL;
}

int inject_start(struct engine *engine)
{
	const struct injection *injection = &engine->session.settings.injection;
	struct injector *injector;

	exact_start();
	if (!packet_faults_exist(&injection->packets) && !injection->is_lazy &&
	    !exact_aims_at(TARGET_SEND) && !exact_aims_at(TARGET_RECV))
		return 0;
	injector = pages_alloc(sizeof(*injector));
	if (!injector)
		return log_fail(-ENOMEM, "no memory for --fault");
	injector->engine = engine;
	injector->faults = injection->packets;
	injector->is_lazy = injection->is_lazy;
	if (injection_lacks_seed(injection))
		injector->faults.seed = injection_choose_seed();
	list_init(&injector->subjects);
	list_init(&injector->spare);
	list_init(&injector->slabs);
	install_ops(injector);
	engine->session.view->faults = injector->faults;
	engine->session.view->pid_namespace = 0; /* A direct copy would make no packet. */
	engine->injector = injector;
	has_started = true;
	return 0;
}

void inject_stop(struct engine *engine)
{
	list_for_each_safe(slab, &engine->injector->slabs, struct slab, node)
		pages_free(slab, sizeof(*slab));
	pages_free(engine->injector, sizeof(*engine->injector));
	engine->injector = NULL;
}
