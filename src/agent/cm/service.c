/* Starts and stops the agent's connection manager. */
#include <stdlib.h>

#include "agent/cm/internal.h"

int cm_service_start(struct agent *agent)
{
	static const struct cm_ops ops = {
		.transmit = cm_mads_transmit,
		.intercept = cm_inject_intercept,
		.request = listener_take_request,
		.report = endpoint_report,
		.local_peer = cm_mads_local_peer,
	};
	struct cm_service *service = calloc(1, sizeof(*service));

	if (!service || cm_mads_init(service)) {
		free(service);
		return -ENOMEM;
	}
	service->agent = agent;
	cm_init(&service->cm, &ops, (uint32_t)agent->instance);
	timer_init(&service->release, cm_inject_release);
	timer_init(&service->leftovers, sessions_run_leftovers);
	list_init(&service->unflushed);
	list_init(&service->masked_listeners);
	list_init(&service->listeners);
	agent->cm = service;
	return 0;
}

void cm_service_stop(struct agent *agent)
{
	struct cm_service *service = agent->cm;

	if (!service)
		return;
	/* All sessions fall silent first, so that no program is told of a disconnect. */
	list_for_each(process, &agent->processes, struct process, node) {
		if (process->cm_session)
			shutdown(process->cm_session->notices.fd, SHUT_WR);
	}
	list_for_each(process, &agent->processes, struct process, node)
		cm_service_release(process);
	timer_stop(&service->timer);
	timer_stop(&service->redelivery);
	timer_stop(&service->leftovers);
	cm_destroy(&service->cm);
	fifo_clear(&service->mads);
	fifo_clear(&service->postponed);
	fifo_clear(&service->closed_records);
	hashmap_clear(&service->former_ports);
	hashmap_clear(&service->bindings);
	hashmap_clear(&service->listeners_by_service);
	free(service);
}
