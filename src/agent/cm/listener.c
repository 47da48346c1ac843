/* Listeners: which one a request is for, and its backlog. */
#include <stdlib.h>

#include "agent/cm/internal.h"
#include "cm/view.h"
#include "wire/cm_ip.h"

/* Service IDs that the manager assigns start here. */
#define ASSIGNED_SERVICES UINT64_C(0x0200000000000000)

struct listener {
	struct endpoint *endpoint;
	struct list node;
	struct hashmap_node by_service; /* With a full mask, */
	struct list masked_node; /* or with another. */
	uint64_t service_id;
	uint64_t service_mask;
	uint8_t qp_type;

	uint32_t backlog;
	uint32_t reported_count;
	uint32_t held_count;
	struct list reported; /* Requests that the program has been told of, and has not taken. */
	struct list held; /* Those that wait for room among them. */
};

/* Only rdma_cm's listeners have a port and an address. */
static const struct cm_bind *binding_of(const struct listener *listener)
{
	return hashmap_linked(&listener->endpoint->by_port) ? &listener->endpoint->binding : NULL;
}

static struct hashmap_key key_of(const struct host *host, uint64_t service_id)
{
	return (struct hashmap_key){ host->first->index, service_id };
}

static bool overlaps(const struct listener *listener, const struct host *host, uint64_t service_id,
		     uint64_t mask)
{
	return endpoint_host(listener->endpoint) == host->first &&
	       !((listener->service_id ^ service_id) & listener->service_mask & mask);
}

static struct listener *find_masked(struct cm_service *service, const struct host *host,
				    uint64_t service_id)
{
	list_for_each(listener, &service->masked_listeners, struct listener, masked_node) {
		if (overlaps(listener, host, service_id, UINT64_MAX))
			return listener;
	}
	return NULL;
}

/* Any listener on @host for some service in the range, or NULL. */
static struct listener *find_overlap(struct cm_service *service, const struct host *host,
				     uint64_t service_id, uint64_t mask)
{
	if (mask == UINT64_MAX) {
		struct listener *exact =
			hashmap_find(&service->listeners_by_service, key_of(host, service_id),
				     struct listener, by_service);

		return exact ? exact : find_masked(service, host, service_id);
	}
	list_for_each(listener, &service->listeners, struct listener, node) {
		if (overlaps(listener, host, service_id, mask))
			return listener;
	}
	return NULL;
}

bool listener_exists(struct cm_service *service, const struct host *host, uint64_t service_id)
{
	return find_overlap(service, host, service_id, service_id ? UINT64_MAX : 0);
}

/* Fills in the service ID and the mask of @listener, if they are free. */
static int claim_service(struct listener *listener, const struct cm_listen *request)
{
	struct endpoint *endpoint = listener->endpoint;
	struct cm_service *service = endpoint_service(endpoint);
	const struct cm_bind *binding = binding_of(listener);
	const struct listener *rival;

	listener->service_mask = UINT64_MAX;
	if (binding) {
		listener->service_id = cm_ip_service_id(binding->port_space, binding->port);
	} else if (request->assigns_service_id) {
		listener->service_id =
			ASSIGNED_SERVICES + ++agent_counts(service->agent)->last_service;
	} else {
		listener->service_mask = request->service_mask;
		listener->service_id = request->service_id & request->service_mask;
	}
	rival = find_overlap(service, endpoint_host(endpoint), listener->service_id,
			     listener->service_mask);
	if (!binding)
		return rival ? -EBUSY : 0;
	endpoint->binding.family_only = request->family_only;
	return rival && !binding_of(rival) ? -EADDRINUSE : port_make_exclusive(endpoint);
}

int listener_open(struct endpoint *endpoint, const struct cm_listen *request)
{
	struct cm_service *service = endpoint_service(endpoint);
	struct listener draft = {
		.endpoint = endpoint,
		.qp_type = request->qp_type,
		.backlog = max_u32(request->backlog, 1),
	};
	struct listener *listener;
	int error;

	if (endpoint->listener || endpoint->conn)
		return -EINVAL;
	if (service->listener_count == MAX_LISTENERS)
		return -ENOSPC;
	error = claim_service(&draft, request);
	if (error)
		return error;
	listener = malloc(sizeof(*listener));
	if (!listener)
		return -ENOMEM;
	*listener = draft;
	list_init(&listener->reported);
	list_init(&listener->held);
	list_init(&listener->masked_node);
	list_append(&service->listeners, &listener->node);
	if (listener->service_mask == UINT64_MAX)
		hashmap_add(&service->listeners_by_service, &listener->by_service,
			    key_of(endpoint_host(endpoint), listener->service_id));
	else
		list_append(&service->masked_listeners, &listener->masked_node);
	service->listener_count++;
	endpoint->listener = listener;
	endpoint->listen = *request;
	endpoint->listen.service_id = listener->service_id;
	endpoint->listen.service_mask = listener->service_mask;
	endpoint->listen.assigns_service_id = false;
	return 0;
}

static void remember_port(struct cm_session *session, uint16_t port)
{
	struct hashmap *former_ports = &session->service->former_ports;

	hashmap_remove(former_ports, &session->by_former_port);
	hashmap_add(former_ports, &session->by_former_port, key_of(session->process->host, port));
}

/*
 * A server that has bound a port, or has closed its listener there, may be about to listen, and may
 * already have told its client so. On a real fabric it wins that race, because resolving a route
 * takes the client longer. The next listener may be in another port space: a connection for
 * control, and then datagrams.
 */
static bool may_listen_soon(struct cm_service *service, const struct host *host,
			    uint64_t service_id)
{
	return service_id <= UINT32_MAX &&
	       (port_may_listen_soon(service, host, service_id) ||
		hashmap_first(&service->former_ports, key_of(host, (uint16_t)service_id)));
}

static void refuse_request(struct endpoint *request)
{
	listener_forget_request(request);
	endpoint_free(request);
}

void listener_close(struct listener *listener)
{
	struct cm_service *service = endpoint_service(listener->endpoint);

	if (binding_of(listener))
		remember_port(listener->endpoint->session, binding_of(listener)->port);
	list_for_each_safe(request, &listener->held, struct endpoint, sibling)
		refuse_request(request);
	list_for_each_safe(request, &listener->reported, struct endpoint, sibling)
		refuse_request(request);
	hashmap_remove(&service->listeners_by_service, &listener->by_service);
	list_remove(&listener->masked_node);
	list_remove(&listener->node);
	service->listener_count--;
	free(listener);
}

void listener_query(const struct listener *listener, struct cm_reply *reply)
{
	reply->service_id = listener->service_id;
	reply->service_mask = listener->service_mask;
}

static bool takes_address(const struct cm_bind *binding, const struct cm_message *request)
{
	struct cm_ip_header header;

	if (!binding || binding->family == AF_IB)
		return true;
	if (!cm_ip_header_decode(&header, request->private_data))
		return false;
	if (IN6_IS_ADDR_UNSPECIFIED(&binding->address))
		return !binding->family_only ||
		       binding->family == (header.ip_version == 4 ? AF_INET : AF_INET6);
	return IN6_ARE_ADDR_EQUAL(&binding->address, &header.destination);
}

/* One on the wildcard address hears every port that its process has. */
static bool hears(const struct listener *listener, const struct host *port)
{
	const struct endpoint *endpoint = listener->endpoint;

	return process_has_port(endpoint->session->process, port) &&
	       (!endpoint->port ||
		rail_device(endpoint->port->spec.rail) == rail_device(port->spec.rail));
}

static struct listener *find_listener(struct cm_service *service, const struct host *host,
				      const struct cm_message *request)
{
	enum ibv_qp_type qp_type = request->type == CM_REQ ? cm_req_qp_type(request) : IBV_QPT_UD;
	struct listener *masked = find_masked(service, host, request->service_id);

	hashmap_for_each(listener, &service->listeners_by_service,
			 key_of(host, request->service_id), struct listener, by_service) {
		if ((!listener->qp_type || listener->qp_type == qp_type) &&
		    takes_address(binding_of(listener), request) && hears(listener, host))
			return listener;
	}
	return masked && hears(masked, host) ? masked : NULL;
}

/* Linux tells a service that nobody has from one that is not for this address or QP type. */
static int refusal(struct cm_service *service, const struct host *host,
		   const struct cm_message *request)
{
	bool is_known = find_overlap(service, host, request->service_id, UINT64_MAX);

	if (!is_known && may_listen_soon(service, host, request->service_id) &&
	    cm_service_postpone(service))
		return -EAGAIN;
	if (request->type == CM_SIDR_REQ)
		return is_known ? CM_SIDR_REJECT : CM_SIDR_UNSUPPORTED;
	return is_known ? CM_REJ_CONSUMER : CM_REJ_INVALID_SERVICE_ID;
}

void listener_add_request(struct listener *listener, struct endpoint *request)
{
	request->parent = listener;
	request->parent_key = endpoint_key(listener->endpoint);
	list_append(&listener->reported, &request->sibling);
	listener->reported_count++;
}

static void report_request(struct listener *listener, struct endpoint *request,
			   const struct cm_notice *notice)
{
	listener_add_request(listener, request);
	endpoint_post(request, notice);
}

static bool hold(struct listener *listener, struct endpoint *request,
		 const struct cm_notice *notice)
{
	request->held = malloc(sizeof(*notice));
	if (!request->held)
		return false;
	*request->held = *notice;
	list_append(&listener->held, &request->sibling);
	listener->held_count++;
	return true;
}

static int enqueue(struct listener *listener, struct cm_conn *conn,
		   const struct cm_message *message)
{
	struct cm_session *session = listener->endpoint->session;
	uint64_t key = ++session_progress(session)->last_key;
	struct endpoint *request = endpoint_create(session, key);
	struct host *port = session->service->agent->hosts[conn->port->index];
	struct cm_message mra = { .type = CM_MRA, .service_timeout = CM_SERVICE_TIMEOUT };
	struct cm_notice notice = {
		.key = key,
		.listener = endpoint_key(listener->endpoint),
		.input = CM_GOT(message->type),
		.rail = port->spec.rail,
		.peer = conn->peer,
	};

	if (!request)
		return -ENOMEM;
	cm_message_encode(message, &notice.mad);
	if (listener->reported_count >= listener->backlog && !hold(listener, request, &notice)) {
		endpoint_free(request);
		return -ENOMEM;
	}
	if (request->held && message->type == CM_REQ)
		cm_send(&session->service->cm, conn, &mra, session->service->now_ns);
	request->parent = listener;
	request->port = port;
	request->conn = conn;
	conn->owner = request;
	conn->answers_for_owner = binding_of(listener);
	if (!request->held)
		report_request(listener, request, &notice);
	return 0;
}

/* The path must lead back to the sender, and has no use for LIDs. */
static int enqueue_on_ethernet(struct listener *listener, const struct host *host,
			       struct cm_conn *conn, const struct cm_message *message)
{
	struct cm_message req = *message;

	if (!IN6_ARE_ADDR_EQUAL(&req.primary.local_gid, &conn->peer.gid))
		return CM_REJ_INVALID_GID;
	if (req.mtu > host->spec.netdev.mtu)
		return CM_REJ_INVALID_MTU;
	req.primary.local_lid = req.primary.remote_lid = 0;
	req.primary.hop_limit += !req.primary.hop_limit;
	return enqueue(listener, conn, &req);
}

int listener_take_request(struct cm *cm, struct cm_conn *conn, const struct cm_message *message)
{
	struct cm_service *service = container_of(cm, struct cm_service, cm);
	const struct host *host = service->agent->hosts[conn->port->index];
	const struct in6_addr gid = host_gid(host);
	struct listener *listener = find_listener(service, host, message);

	if (!listener)
		return refusal(service, host, message);
	if (message->type == CM_REQ && !IN6_ARE_ADDR_EQUAL(&message->primary.remote_gid, &gid))
		return CM_REJ_INVALID_GID;
	if (message->type == CM_REQ && host->spec.is_ethernet)
		return enqueue_on_ethernet(listener, host, conn, message);
	return enqueue(listener, conn, message);
}

/* Returns the notice that was held, for the caller to free. */
static struct cm_notice *release(struct listener *listener, struct endpoint *request)
{
	struct cm_notice *notice = request->held;

	request->held = NULL;
	list_remove(&request->sibling);
	listener->held_count--;
	return notice;
}

void listener_forget_request(struct endpoint *request)
{
	struct listener *listener = request->parent;
	struct endpoint *next;

	if (!listener)
		return;
	request->parent = NULL;
	if (request->held) {
		free(release(listener, request));
		return;
	}
	list_remove(&request->sibling);
	listener->reported_count--;
	next = list_first(&listener->held, struct endpoint, sibling);
	if (next) {
		struct cm_notice *notice = release(listener, next);

		report_request(listener, next, notice);
		free(notice);
	}
}

void cm_service_describe(const struct agent *agent, struct fabric_status *status)
{
	list_for_each(listener, &agent->cm->listeners, struct listener, node) {
		const struct process *process = listener->endpoint->session->process;
		const struct cm_bind *binding = &listener->endpoint->binding;
		const struct endpoint *oldest =
			list_first(&listener->reported, struct endpoint, sibling);

		status->listeners[status->listener_count++] = (struct listener_status){
			.service_id = listener->service_id,
			.service_mask = listener->service_mask,
			.address = binding->address,
			.family = binding->family,
			.port_space = binding->port_space,
			.port = binding->port,
			.pid = process->pid,
			.host = process->host->index,
			.backlog = listener->backlog,
			.waiting = listener->reported_count + listener->held_count,
			.process = process->id,
			.oldest_waiting = oldest ? endpoint_key(oldest) : 0,
		};
	}
}
