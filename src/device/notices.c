#include "device/notices.h"

#include <signal.h>

#include "base/log.h"
#include "device/fault/injector.h"
#include "device/queues/comp_channel.h"
#include "device/queues/qp.h"
#include "device/queues/qp_path.h"

void notices_init(struct engine *engine)
{
	const struct session *session = &engine->session;

	list_init(&engine->subscriptions);
	for_each_rail(rail, session->devices->rail_set) {
		for (int event = 0; event < PORT_EVENT_COUNT; event++)
			session->view->events_seen[rail][event] =
				session_port(session, rail)->events[event];
	}
	session->view->takes_notices = true;
}

static void fail_qp(struct qp *qp)
{
	transport_fail(&qp->transport);
	progress_send(&qp->schedule);
}

static void lose_device(struct context *context)
{
	context->subscription.is_fatal = true;
	list_for_each(qp, &context->objects[OBJECT_QP], struct qp, object.node) {
		if (transport_state(&qp->transport) != IBV_QPS_RESET)
			fail_qp(qp);
	}
	list_for_each(channel, &context->objects[OBJECT_CHANNEL], struct channel, object.node)
		event_queue_end(channel->events);
	event_queue_end(context->async_events);
}

static void use_new_tables(struct engine *engine, uint32_t rail)
{
	port_copy_tables(engine_port(engine, rail), engine->session.directory);
	list_for_each(context, &engine->subscriptions, struct context, subscription.node) {
		list_for_each(qp, &context->objects[OBJECT_QP], struct qp, object.node)
			qp_follow_tables(qp);
	}
}

static void tell(struct engine *engine, uint32_t rail, enum port_event event)
{
	/* Both ports count a fatal error of their device. */
	if (event == PORT_EVENT_FATAL && rail != rail_first(rail))
		return;
	if (event == PORT_EVENT_GID || event == PORT_EVENT_PKEY)
		use_new_tables(engine, rail);
	list_for_each(context, &engine->subscriptions, struct context, subscription.node) {
		if (context->subscription.is_fatal || context->device != rail_device(rail))
			continue;
		event_raise(context->async_events,
			    &context->subscription.events[rail_port_num(rail) - 1][event]);
		if (event == PORT_EVENT_FATAL)
			lose_device(context);
	}
}

/* PORT_ACTIVE and PORT_ERR take turns, and a port's first is PORT_ACTIVE. */
static bool is_due(const struct session *session, uint32_t rail, enum port_event event)
{
	const _Atomic uint32_t *seen = session->view->events_seen[rail];
	bool seems_active = (int32_t)(seen[PORT_EVENT_ACTIVE] - seen[PORT_EVENT_ERR]) > 0;

	return seen[event] != session_port(session, rail)->events[event] &&
	       event != (seems_active ? PORT_EVENT_ACTIVE : PORT_EVENT_ERR);
}

/* Tells one event of each kind that is due. Returns false if there was none. */
static bool tell_round(struct engine *engine, uint32_t rail)
{
	bool has_told = false;

	for (int event = 0; event < PORT_EVENT_COUNT; event++) {
		if (is_due(&engine->session, rail, event)) {
			tell(engine, rail, event);
			engine->session.view->events_seen[rail][event]++;
			has_told = true;
		}
	}
	return has_told;
}

static void obey_orders(struct engine *engine)
{
	const struct session *session = &engine->session;
	const struct qp_orders *orders =
		&session->directory->orders[process_slot(session->self.process)];
	_Atomic uint32_t *obeyed = &session->view->orders_obeyed;

	for (; *obeyed != orders->issued; ++*obeyed) {
		struct qp *qp = qp_find(engine, orders->numbers[*obeyed % MAX_ORDERS]);

		if (qp && transport_state(&qp->transport) != IBV_QPS_ERR) {
			log_reason("qp 0x%x: `verbena fault` has forced it into error",
				   qp->numbered.number);
			qp_raise(qp, IBV_EVENT_QP_FATAL);
			fail_qp(qp);
		}
	}
}

void notices_take(struct engine *engine)
{
	/* The agent cannot kill a process in a PID namespace that it does not see. */
	if (session_host(&engine->session)->outages & OUTAGE_POWER) {
		sys_call(kill, getpid(), SIGKILL);
		_exit(128 + SIGKILL); /* The first process of a namespace ignores its own signal. */
	}
	for_each_rail(rail, engine->session.devices->rail_set) {
		while (tell_round(engine, rail))
			continue;
	}
	obey_orders(engine);
	if (engine->session.view->fault_changes_seen !=
	    session_host(&engine->session)->fault_changes)
		injector_apply_packet_faults(engine);
}
