/* What a host's faults do to its endpoints. Its peers are told nothing. */
#include "agent/cm/internal.h"

static bool is_on_port(const struct endpoint *endpoint, const struct host *port)
{
	return endpoint_port(endpoint) == port &&
	       (endpoint->conn || endpoint->group || endpoint->has_route ||
		!IN6_IS_ADDR_UNSPECIFIED(&endpoint->binding.address));
}

static void remove_endpoint(struct endpoint *endpoint)
{
	if (!endpoint->group && !endpoint->held)
		session_post(endpoint->session, &(struct cm_notice){ .key = endpoint_key(endpoint),
								     .input = CM_NOTICE_REMOVAL });
	endpoint->conn = NULL;
	endpoint_close(endpoint);
}

/*
 * Closing a reported request would report a held one, and closing a listener closes its requests.
 * Hence the order. As on Linux, a listener on the wildcard address stays.
 */
static void remove_endpoints(struct cm_session *session, const struct host *port)
{
	list_for_each_safe(endpoint, &session->endpoints, struct endpoint, node) {
		if (endpoint->held && is_on_port(endpoint, port))
			remove_endpoint(endpoint);
	}
	list_for_each_safe(endpoint, &session->endpoints, struct endpoint, node) {
		if (!endpoint->listener && is_on_port(endpoint, port))
			remove_endpoint(endpoint);
	}
	list_for_each_safe(endpoint, &session->endpoints, struct endpoint, node) {
		if (is_on_port(endpoint, port))
			remove_endpoint(endpoint);
	}
}

static void forget_connections(struct cm_service *service, const struct host *host)
{
	cm_forget_port(&service->cm, cm_service_port(service, host));
	service->now_ns = clock_now_ns();
	cm_service_settle(service);
}

void cm_service_lose_device(struct agent *agent, const struct host *host)
{
	list_for_each(process, &agent->processes, struct process, node) {
		if (process_has_port(process, host) && process->cm_session)
			remove_endpoints(process->cm_session, host);
	}
	forget_connections(agent->cm, host);
}

/*
 * Linux raises ADDR_CHANGE on every id of an interface whose bond fails over, and UNREACHABLE on
 * those whose peer's entry in the neighbour table has failed.
 */
static bool is_struck(const struct endpoint *endpoint, const struct host *port,
		      enum late_event event)
{
	if (endpoint->group || endpoint->parent || endpoint_port(endpoint) != port)
		return false;
	if (event == LATE_UNREACHABLE)
		return endpoint->conn && endpoint->conn->state == CM_ESTABLISHED;
	return is_on_port(endpoint, port);
}

void cm_service_raise(struct agent *agent, const struct host *host, enum late_event event)
{
	struct cm_notice notice = {
		.input = CM_NOTICE_EVENT,
		.event = { event, event == LATE_UNREACHABLE ? -ETIMEDOUT : 0 },
	};

	list_for_each(process, &agent->processes, struct process, node) {
		if (!process_has_port(process, host) || !process->cm_session)
			continue;
		list_for_each(endpoint, &process->cm_session->endpoints, struct endpoint, node) {
			notice.key = endpoint_key(endpoint);
			if (is_struck(endpoint, host, event))
				session_post(process->cm_session, &notice);
		}
	}
	agent->cm->now_ns = clock_now_ns();
	cm_service_settle(agent->cm);
}

void cm_service_lose_host(struct agent *agent, const struct host *host)
{
	list_for_each(process, &agent->processes, struct process, node) {
		if (process->host == host)
			cm_service_release(process);
	}
	forget_connections(agent->cm, host);
}
