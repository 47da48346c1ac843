#include "device/fault/injector.h"

#include "base/log.h"
#include "base/shm.h"
#include "device/fault/fail_nth.h"
#include "device/fault/internal.h"

static struct injector *injector_of(struct link *link)
{
	return container_of(link, struct injector, wrapper.link);
}

/* Returns NULL for a QP in RESET, or if memory is short. */
static struct injected_qp *state_of(struct transport *transport)
{
	struct qp *qp = qp_of_transport(transport);

	if (!qp->injected && transport_state(transport) != IBV_QPS_RESET &&
	    (qp->injected = pages_alloc(sizeof(*qp->injected)))) {
		qp->injected->qp = qp;
		qp->injected->injector = qp->engine->injector;
		lazy_init(qp->injected);
	}
	return qp->injected;
}

static void prepare_request(struct transport *transport, struct send_wqe *wqe)
{
	qp_transport_ops.prepare_request(transport, wqe);
	if (state_of(transport))
		fail_nth_judge_request(state_of(transport), wqe);
}

static void complete_send(struct transport *transport, const struct ibv_wc *wc, uint32_t index)
{
	struct injected_qp *state = state_of(transport);
	struct ibv_wc settled = *wc;

	if (state)
		settled.status = fail_nth_settle_send(state, wc->status, index);
	if (state && state->injector->is_lazy)
		lazy_complete_send(state, &settled, index);
	else
		qp_transport_ops.complete_send(transport, &settled, index);
}

static void complete_receive(struct transport *transport, struct recv_queue *queue,
			     const struct ibv_wc *wc, bool solicited)
{
	struct injected_qp *state = state_of(transport);

	if (wc->opcode == IBV_WC_RECV && (!wc->status || wc->status == fail_nth_next_receive()))
		fail_nth_settle_receive(qp_of_transport(transport));
	if (state && state->injector->is_lazy)
		lazy_complete_receive(state, queue, wc, solicited);
	else
		qp_transport_ops.complete_receive(transport, queue, wc, solicited);
}

/* Events such as IBV_EVENT_SQ_DRAINED promise that the completions before them are there. */
static void raise_event(struct transport *transport, enum ibv_event_type event)
{
	struct qp *qp = qp_of_transport(transport);

	if (qp->injected && event != IBV_EVENT_COMM_EST)
		lazy_release(qp->injected, NEVER);
	qp_transport_ops.raise_event(transport, event);
}

/* Returns the packet that asks the peer to refuse the request which @out starts. */
static struct departure *replace(const struct injected_qp *state, struct departure *out)
{
	struct departure *refusal = &state->injector->refusal;

	*refusal = *out;
	refusal->packet.opcode = (uint8_t)state->qp->transport.service | OP_SEND_LAST_IMM;
	refusal->packet.length = 0;
	refusal->packet.immediate = REFUSAL_MARK | state->refusal;
	out->payload = state->injector->discarded;
	return refusal;
}

static bool reserve(struct link *link, struct flow *flow, struct departure *out)
{
	struct injector *injector = injector_of(link);
	struct injected_qp *state =
		packet_is_request(&out->packet) ? state_of(flow->transport) : NULL;

	if (!state)
		return wrapper_reserve(link, flow, out);
	if (injector->is_lazy && lazy_puts_off(state))
		return false;
	state->lacked_room = !wrapper_reserve(
		link, flow, fail_nth_wants_refusal(state) ? replace(state, out) : out);
	return !state->lacked_room;
}

static void commit(struct link *link, struct flow *flow, const struct departure *out)
{
	struct injector *injector = injector_of(link);

	wrapper_commit(link, flow, out->payload == injector->discarded ? &injector->refusal : out);
}

static uint32_t drain(struct link *link, struct flow *flow)
{
	struct injected_qp *state = qp_of_transport(flow->transport)->injected;

	if (state)
		lazy_release(state, NEVER);
	return wrapper_drain(link, flow);
}

static void close_flow(struct link *link, struct flow *flow)
{
	struct qp *qp = qp_of_transport(flow->transport);

	if (qp->injected) {
		lazy_release(qp->injected, NEVER);
		deadline_cancel(&injector_of(link)->timers, &qp->injected->timer);
		pages_free(qp->injected, sizeof(*qp->injected));
		qp->injected = NULL;
	}
	wrapper_close(link, flow);
}

static bool receive(struct link *link, struct link_lane *lane)
{
	struct injector *injector = injector_of(link);
	uint64_t now_ns = injector->timers.first ? clock_now_ns() : 0;
	bool has_moved = false;

	for (; deadlines_next_ns(&injector->timers) <= now_ns; has_moved = true) {
		struct injected_qp *state =
			container_of(injector->timers.first, struct injected_qp, timer);

		lazy_release(state, now_ns);
		progress_send(&state->qp->schedule);
	}
	return wrapper_receive(link, lane) || has_moved;
}

static void tick(struct link *link, struct link_lane *lane, uint64_t now_ns)
{
	const struct deadlines *timers = &injector_of(link)->timers;

	wrapper_tick(link, lane, now_ns);
	if (timers->first)
		link_wake_by(link, lane, deadlines_next_ns(timers));
}

static bool deliver(struct link_user *user, struct arrival *arrival)
{
	const struct injector *injector = injector_of(&wrapper_of_user(user)->link);
	unsigned int traits = operation_traits[opcode_operation(arrival->packet.opcode)];

	if (traits & IS_SEND && traits & IS_LAST)
		arrival->error = fail_nth_next_receive();
	/* The requester may look as soon as it has the NAK, which leaves before the completion. */
	if (arrival->error)
		injector->engine->session.view->spoilt_qpn = arrival->packet.dest_qpn;
	return wrapper_deliver(user, arrival);
}

static void install(struct injector *injector, struct engine *engine)
{
	static const struct link_ops link_ops = {
		.reserve = reserve,
		.commit = commit,
		.connect = wrapper_connect,
		.answer_may_come = wrapper_answer_may_come,
		.drain = drain,
		.close = close_flow,
		.receive = receive,
		.flush = wrapper_flush,
		.tick = tick,
	};
	static const struct link_user_ops user_ops = {
		.deliver = deliver,
		.follow_up = wrapper_follow_up,
		.resume = wrapper_resume,
		.wake_by = wrapper_wake_by,
		.find_flow = wrapper_find_flow,
	};

	link_stack_wrap(&engine->links, &injector->wrapper, &link_ops, &user_ops);
	injector->wrapper.link.max_payload = 0;
	injector->ops = qp_transport_ops;
	injector->ops.prepare_request = prepare_request;
	injector->ops.complete_send = complete_send;
	injector->ops.complete_receive = complete_receive;
	injector->ops.raise_event = raise_event;
	engine->transport_ops = &injector->ops;
	engine->injector = injector;
}

static uint64_t prefer(uint64_t value, uint64_t fallback)
{
	return value ? value : fallback;
}

int injector_apply_packet_faults(struct engine *engine)
{
	struct session *session = &engine->session;
	const struct packet_faults *own = &session->settings.injection.packets;
	/* Pairs with the increment in the agent's set_packet_faults(). */
	uint32_t changes = session_host(session)->fault_changes;
	const struct packet_faults set = session_host(session)->faults;
	const struct packet_faults faults = {
		.seed = packet_faults_use_chance(&set) ? set.seed : own->seed,
		.drop = prefer(set.drop, own->drop),
		.reorder = prefer(set.reorder, own->reorder),
		.duplicate = prefer(set.duplicate, own->duplicate),
		.corrupt = prefer(set.corrupt, own->corrupt),
		.delay_ns = prefer(set.delay_ns, own->delay_ns),
		.rate = prefer(set.rate, own->rate),
	};
	int error = link_stack_set_faults(&engine->links, &faults);

	session->view->fault_changes_seen = changes;
	return error;
}

int injector_start(struct engine *engine)
{
	struct injection *injection = &engine->session.settings.injection;
	struct injector *injector;

	fail_nth_start();
	if (injection_lacks_seed(injection))
		injection->packets.seed = injection_choose_seed();
	if (injection->is_lazy || fail_nth_aims_at(TARGET_SEND) || fail_nth_aims_at(TARGET_RECV)) {
		injector = pages_alloc(sizeof(*injector));
		if (!injector)
			return log_fail(-ENOMEM, "no memory for --fault");
		injector->engine = engine;
		injector->is_lazy = injection->is_lazy;
		injector->seed = injection->packets.seed;
		lazy_start(injector);
		install(injector, engine);
	}
	return injector_apply_packet_faults(engine);
}

void injector_stop(struct engine *engine)
{
	if (!engine->injector)
		return;
	pool_destroy(&engine->injector->completions);
	pages_free(engine->injector, sizeof(*engine->injector));
}
