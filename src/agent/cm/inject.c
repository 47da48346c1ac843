/*
 * --fault for the connection manager: a MAD meets the faults of the process that owns its
 * connection. What the manager says for an owner that has gone meets none.
 */
#include <stdlib.h>

#include "agent/cm/internal.h"
#include "base/random.h"

/* About 20 MiB. Beyond this, MADs leave at once. */
#define MAX_HELD_MADS 65536
/* Long enough for the owner's next MAD to pass. */
#define REORDER_NS (2 * NS_PER_MS)

struct held_mad {
	struct deadline deadline;
	struct list node;
	struct endpoint *sender;
	const struct cm_port *port;
	struct cm_address to;
	struct fate fate;
	struct mad mad;
};

static void emit(struct cm_service *service, const struct held_mad *held)
{
	for (int copy = 0; copy <= held->fate.is_duplicated; copy++)
		cm_service_transmit(service, held->port, &held->to, &held->mad,
				    held->fate.is_corrupted);
}

static void release(struct cm_service *service, struct held_mad *held)
{
	emit(service, held);
	deadline_cancel(&service->held_mads, &held->deadline);
	list_remove(&held->node);
	service->held_count--;
	free(held);
}

static void set_timer(struct cm_service *service)
{
	if (service->held_count)
		timer_start(&service->agent->loop, &service->release,
			    deadlines_next_ns(&service->held_mads));
	else
		timer_stop(&service->release);
}

void cm_inject_release(struct timer *timer, uint64_t now_ns)
{
	struct cm_service *service = container_of(timer, struct cm_service, release);

	service->now_ns = now_ns;
	while (deadlines_next_ns(&service->held_mads) <= now_ns)
		release(service, container_of(service->held_mads.first, struct held_mad, deadline));
	set_timer(service);
	cm_service_settle(service);
}

void cm_inject_hurry(struct endpoint *endpoint)
{
	struct cm_service *service = endpoint_service(endpoint);
	const struct cm_conn *conn = endpoint->conn;

	/* With --roce, the port may have closed by the time that the peer asks again. */
	if (endpoint->answer_is_lost)
		cm_service_transmit(service, conn->port, &conn->peer, &conn->answer, false);
	if (list_empty(&endpoint->held_mads))
		return;
	list_for_each_safe(held, &endpoint->held_mads, struct held_mad, node)
		release(service, held);
	set_timer(service);
}

/* Returns false if there is no room for it. */
static bool hold(struct cm_service *service, const struct held_mad *draft, uint64_t wait_ns)
{
	struct held_mad *held = service->held_count < MAX_HELD_MADS ? malloc(sizeof(*held)) : NULL;

	if (!held)
		return false;
	*held = *draft;
	list_append(&held->sender->held_mads, &held->node);
	/* No two deadlines may be equal, since the heap would not keep their order. */
	service->last_held_ns = max_u64(service->last_held_ns + 1, service->now_ns);
	deadline_set(&service->held_mads, &held->deadline, service->last_held_ns + wait_ns);
	service->held_count++;
	set_timer(service);
	return true;
}

/* A process numbers its endpoints in the order in which it gets them. */
static struct fate decide(struct endpoint *sender, const struct packet_faults *faults,
			  const struct mad *mad)
{
	uint64_t flow =
		hash_u64(hash_string(endpoint_host(sender)->spec.name) ^ endpoint_key(sender));
	uint64_t *counters = endpoint_port(sender)->counters;
	struct cm_message message = { 0 };
	struct fate fate;

	cm_message_decode(&message, mad);
	fate = fate_of(faults, ~flow, message.type, sender->attempts[message.type]++);
	counters[COUNTER_INJECTED_DROPS] += fate.is_dropped;
	counters[COUNTER_INJECTED_REORDERS] += fate.is_reordered;
	counters[COUNTER_INJECTED_DUPLICATES] += fate.is_duplicated;
	counters[COUNTER_INJECTED_CORRUPTIONS] += fate.is_corrupted;
	counters[COUNTER_INJECTED_DELAYS] += !fate.is_dropped && (faults->delay_ns || faults->rate);
	return fate;
}

bool cm_inject_intercept(struct cm *cm, const struct cm_conn *conn, const struct mad *mad)
{
	struct endpoint *sender = conn->owner;
	struct packet_faults faults;
	struct held_mad draft;
	uint64_t wait_ns;

	if (!sender)
		return false;
	faults = sender->session->process->view->faults;
	if (!packet_faults_exist(&faults))
		return false;
	draft = (struct held_mad){
		.sender = sender,
		.port = conn->port,
		.to = conn->peer,
		.fate = decide(sender, &faults, mad),
		.mad = *mad,
	};
	if (mad == &conn->answer)
		sender->answer_is_lost = draft.fate.is_dropped || draft.fate.is_corrupted;
	wait_ns =
		min_u64(faults.delay_ns + packet_faults_line_ns(&faults, MAD_SIZE), MAX_DELAY_NS) +
		(draft.fate.is_reordered ? REORDER_NS : 0);
	if (!draft.fate.is_dropped && !(wait_ns && hold(endpoint_service(sender), &draft, wait_ns)))
		emit(endpoint_service(sender), &draft);
	return true;
}
