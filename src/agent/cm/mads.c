/* Carries the connection manager's MADs between hosts, and runs its timers. */
#include <string.h>

#include "agent/cm/internal.h"
#include "agent/fabric/capture.h"
#include "agent/fabric/counters.h"
#include "agent/fabric/udp_port.h"

#define REDELIVERY_NS (5 * NS_PER_MS)
#define LONGEST_POSTPONEMENT_NS (500 * NS_PER_MS)
#define MAX_POSTPONED 4096
/* So that connections can be refused and ended at once when memory has run out. */
#define RESERVED_MADS 8

struct mad_in_flight {
	uint64_t sent_ns;
	struct cm_address from;
	const struct host *to; /* NULL once it has been withdrawn. */
	struct mad mad;
};

static struct cm_service *service_of(struct cm *cm)
{
	return container_of(cm, struct cm_service, cm);
}

const struct cm_port *cm_service_port(struct cm_service *service, const struct host *host)
{
	struct cm_port *port = &service->hosts[host->index].port;

	*port = (struct cm_port){ .ca_guid = host_node_guid(host), .index = host->index };
	return port;
}

/* What @host puts in a MAD for @to, or 0 if it is not in that partition. */
static uint16_t pkey_for(const struct host *host, const struct cm_address *to)
{
	int index = port_find_pkey(host, to->pkey ? to->pkey : DEFAULT_PKEY);

	return index < 0 ? 0 : host->port.pkeys[index];
}

static void count_bad_frame(struct host *host)
{
	host->counters[COUNTER_BAD_FRAMES]++;
	host->counters[COUNTER_RECEIVE_DROPS]++;
}

/* A MAD for nobody, or one that there is no memory for, is lost as on any fabric. */
void cm_service_transmit(struct cm_service *service, const struct cm_port *port,
			 const struct cm_address *to, const struct mad *mad, bool is_corrupt)
{
	struct agent *agent = service->agent;
	struct host *from = agent->hosts[port->index], *target = route_find_host(agent, from, to);
	const struct mad_in_flight flight = {
		.sent_ns = service->now_ns,
		.from = { .gid = host_gid(from),
			  .lid = from->port.lid,
			  .pkey = pkey_for(from, to) },
		.to = target,
		.mad = *mad,
	};
	struct cm_address address = *to;

	if (port_path_breaks(agent, from, target) || !flight.from.pkey) {
		from->counters[COUNTER_SEND_DROPS]++;
		return;
	}
	port_counters_add_mad(from, target);
	address.pkey = flight.from.pkey;
	if (target || !from->roce)
		capture_mad(agent, from, target, &address, mad, is_corrupt);
	if (!target)
		roce_port_send(from, &to->gid, mad, is_corrupt);
	else if (is_corrupt)
		count_bad_frame(target);
	else if (port_admits_pkey(target, flight.from.pkey))
		fifo_push(&service->mads, &flight, sizeof(flight));
	else
		agent->doorbells->bad_pkeys[target->index]++;
}

void cm_mads_transmit(struct cm *cm, const struct cm_port *port, const struct cm_address *to,
		      const struct mad *mad)
{
	cm_service_transmit(service_of(cm), port, to, mad, false);
}

const struct cm_port *cm_mads_local_peer(struct cm *cm, const struct cm_conn *conn)
{
	struct cm_service *service = service_of(cm);
	const struct host *own = service->agent->hosts[conn->port->index];
	const struct host *host = route_find_host(service->agent, own, &conn->peer);

	if (!host || !port_converses(service->agent, own, host) ||
	    !port_admits_pkey(host, pkey_for(own, &conn->peer)))
		return NULL;
	return cm_service_port(service, host);
}

/* Returns 0 for a MAD of another type. */
static uint32_t sender_id(const struct mad_in_flight *flight, enum cm_type type)
{
	struct cm_message message;

	return cm_message_decode(&message, &flight->mad) && message.type == type ?
		       message.local_id :
		       0;
}

/* A postponed REQ has no connection yet, by which its sender's REJ could find it. */
static void withdraw_postponed(struct cm_service *service, const struct mad_in_flight *flight)
{
	struct mad_in_flight *waiting = (void *)fifo_front(&service->postponed);
	size_t count = fifo_size(&service->postponed) / sizeof(*waiting);
	uint32_t id = count ? sender_id(flight, CM_REJ) : 0;

	for (size_t i = 0; id && i < count; i++) {
		if (IN6_ARE_ADDR_EQUAL(&waiting[i].from.gid, &flight->from.gid) &&
		    sender_id(&waiting[i], CM_REQ) == id)
			waiting[i].to = NULL;
	}
}

/* The only way into the manager, so that any MAD can be postponed. */
static void deliver(struct cm_service *service, const struct mad_in_flight *flight)
{
	withdraw_postponed(service, flight);
	service->delivering = flight;
	cm_receive(&service->cm, cm_service_port(service, flight->to), &flight->from, &flight->mad,
		   service->now_ns);
	service->delivering = NULL;
}

static void deliver_first(struct cm_service *service, struct fifo *fifo)
{
	struct mad_in_flight flight;

	memcpy(&flight, fifo_front(fifo), sizeof(flight));
	fifo_drop(fifo, sizeof(flight));
	if (flight.to)
		deliver(service, &flight);
}

void cm_service_deliver(struct cm_service *service)
{
	while (fifo_size(&service->mads))
		deliver_first(service, &service->mads);
	endpoints_remove_records(service);
}

bool cm_service_postpone(struct cm_service *service)
{
	const struct mad_in_flight *flight = service->delivering;

	if (service->now_ns >= flight->sent_ns + LONGEST_POSTPONEMENT_NS ||
	    fifo_size(&service->postponed) >= MAX_POSTPONED * sizeof(*flight) ||
	    !fifo_push(&service->postponed, flight, sizeof(*flight)))
		return false;
	if (!timer_running(&service->redelivery))
		timer_start(&service->agent->loop, &service->redelivery,
			    service->now_ns + REDELIVERY_NS);
	return true;
}

void cm_service_redeliver(struct cm_service *service)
{
	struct fifo postponed = service->postponed;

	service->postponed = (struct fifo){ 0 };
	while (fifo_size(&postponed))
		deliver_first(service, &postponed);
	fifo_clear(&postponed);
}

static void redeliver(struct timer *timer, uint64_t now_ns)
{
	struct cm_service *service = container_of(timer, struct cm_service, redelivery);

	service->now_ns = now_ns;
	cm_service_redeliver(service);
	cm_service_settle(service);
}

void cm_service_settle(struct cm_service *service)
{
	cm_service_deliver(service);
	list_for_each_safe(session, &service->unflushed, struct cm_session, unflushed_node)
		session_flush(session);
	if (cm_deadline_ns(&service->cm) == NEVER)
		timer_stop(&service->timer);
	else
		timer_start(&service->agent->loop, &service->timer, cm_deadline_ns(&service->cm));
}

bool cm_service_receive(struct agent *agent, const struct host *host, const struct in6_addr *source,
			const struct mad *mad)
{
	struct cm_service *service = agent->cm;
	const struct mad_in_flight flight = {
		.sent_ns = clock_now_ns(),
		.from.gid = *source,
		.to = host,
		.mad = *mad,
	};
	size_t postponed = fifo_size(&service->postponed);
	uint64_t drops = service->cm.drops;

	service->now_ns = flight.sent_ns;
	deliver(service, &flight);
	cm_service_settle(service);
	return service->cm.drops == drops || fifo_size(&service->postponed) > postponed;
}

bool cm_service_repeat_dreqs(struct agent *agent, const struct host *host)
{
	bool has_repeated = false;

	list_for_each(conn, &agent->cm->cm.conns, struct cm_conn, node) {
		if (conn->port->index == host->index && conn->state == CM_DREQ_SENT) {
			roce_port_send(host, &conn->peer.gid, &conn->request, false);
			has_repeated = true;
		}
	}
	return has_repeated;
}

static void run_timers(struct timer *timer, uint64_t now_ns)
{
	struct cm_service *service = container_of(timer, struct cm_service, timer);

	service->now_ns = now_ns;
	while (cm_run_timer(&service->cm, now_ns))
		cm_service_deliver(service);
	cm_service_settle(service);
}

int cm_mads_init(struct cm_service *service)
{
	timer_init(&service->timer, run_timers);
	timer_init(&service->redelivery, redeliver);
	return fifo_reserve(&service->mads, RESERVED_MADS * sizeof(struct mad_in_flight)) ? 0 :
											    -ENOMEM;
}
