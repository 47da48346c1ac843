#include "agent/fault.h"

#include <signal.h>
#include <string.h>

#include "agent/cm/service.h"
#include "agent/fabric/addresses.h"
#include "agent/fabric/gids.h"
#include "agent/fabric/xrc_target.h"
#include "base/bitmap.h"
#include "base/shm.h"
#include "base/task.h"
#include "control/protocol/fault.h"
#include "wire/packet.h"

static struct qp_orders *orders_of(const struct agent *agent, const struct process *process)
{
	return &agent->directory->orders[process_slot(process->id)];
}

static bool has_heard(const struct agent *agent, const struct process *process)
{
	if (!process->view->takes_notices)
		return true;
	for_each_rail(rail, process->rail_set) {
		const struct directory_host *entry =
			&agent->directory->hosts[process_port(agent, process, rail)->index];

		for (int event = 0; event < PORT_EVENT_COUNT; event++) {
			if (process->view->events_seen[rail][event] != entry->events[event])
				return false;
		}
	}
	return process->view->orders_obeyed == orders_of(agent, process)->issued &&
	       process->view->fault_changes_seen ==
		       agent->directory->hosts[process->host->index].fault_changes;
}

static void set_both_ways(struct agent *agent, const struct host *a, const struct host *b,
			  enum path_break path_break, bool stands)
{
	port_set_path_break(agent, a, b, path_break, stands);
	port_set_path_break(agent, b, a, path_break, stands);
}

static bool has_orders(const struct agent *agent, const struct host *host)
{
	return directory_path_breaks(agent->directory, host->index, OUTSIDE_FABRIC) &
	       PATH_BREAK_ORDERS;
}

static void show_orders(struct agent *agent, const struct host *host, bool are_out)
{
	set_both_ways(agent, host, NULL, PATH_BREAK_ORDERS, are_out);
	for (uint32_t i = 0; i < agent->host_count; i++)
		set_both_ways(agent, host, agent->hosts[i], PATH_BREAK_ORDERS,
			      are_out || has_orders(agent, agent->hosts[i]));
}

static bool all_have_heard(const struct agent *agent, const struct host *host)
{
	list_for_each(process, &agent->processes, struct process, node) {
		if (process_has_port(process, host) && !has_heard(agent, process))
			return false;
	}
	return true;
}

void faults_sweep(struct agent *agent)
{
	for (uint32_t i = 0; i < agent->host_count; i++) {
		if (has_orders(agent, agent->hosts[i]) && all_have_heard(agent, agent->hosts[i]))
			show_orders(agent, agent->hosts[i], false);
	}
}

static int fail_qp(struct call *call, uint32_t qpn)
{
	struct agent *agent = call->agent;
	struct block_owner owner = directory_owner(agent->directory, qpn);
	struct process *process = qpn <= QPN_MASK ? process_by_id(agent, owner.process) : NULL;
	struct view_qp shown = { 0 };
	struct qp_orders *orders;

	if (xrc_targets_fail(agent, qpn))
		return 0;
	if (process)
		shown = atomic_load(&process->view->qps[number_index(owner, qpn)]);
	if (!shown.exists)
		return refuse(call, -ENOENT,
			      "there is no QP %u (0x%x); `verbena status` lists them", qpn, qpn);
	orders = orders_of(agent, process);
	if (orders->issued - process->view->orders_obeyed >= MAX_ORDERS)
		return refuse(call, -EBUSY,
			      "process %d has yet to fail %d QPs; let it run before naming more",
			      process->pid, MAX_ORDERS);
	for_each_rail(rail, process->rail_set)
		show_orders(agent, process_port(agent, process, rail), true);
	orders->numbers[orders->issued % MAX_ORDERS] = qpn;
	orders->issued++;
	process_notify(agent, process);
	return 0;
}

static void fail_device(struct agent *agent, struct host *host)
{
	show_orders(agent, host, true);
	port_announce(agent, host, PORT_EVENT_FATAL);
	cm_service_lose_device(agent, host);
}

static void notify_host(struct agent *agent, const struct host *host)
{
	list_for_each(process, &agent->processes, struct process, node) {
		if (process->host == host)
			process_notify(agent, process);
	}
}

static void set_packet_faults(struct agent *agent, const struct host *host,
			      const struct packet_faults *faults)
{
	struct directory_host *entry = &agent->directory->hosts[host->index];

	if (!packet_faults_exist(faults) && !packet_faults_exist(&entry->faults))
		return;
	entry->faults = *faults;
	entry->fault_changes++;
	notify_host(agent, host);
}

/* The processes go first, so that none can react to its port going down. */
static void cut_power(struct agent *agent, struct host *host)
{
	list_for_each(process, &agent->processes, struct process, node) {
		if (process->host != host || view_says_dead(process->view))
			continue;
		agent->directory->lost_power[process_slot(process->id)] = process->id;
		if (process->pid > 0)
			kill(process->pid, SIGKILL);
	}
	port_set_outage(agent, host, OUTAGE_POWER, true);
	notify_host(agent, host);
	cm_service_lose_host(agent, host);
}

static void set_partition(struct agent *agent, const struct host *host,
			  const struct host_set *others, bool stands)
{
	for (uint32_t i = 0; i < agent->host_count; i++) {
		if (bitmap_test(others->bits, i) && agent->hosts[i]->first != host->first)
			set_both_ways(agent, host, agent->hosts[i], PATH_BREAK_PARTITION, stands);
	}
	if (bitmap_test(others->bits, OUTSIDE_FABRIC))
		set_both_ways(agent, host, NULL, PATH_BREAK_PARTITION, stands);
}

static int act_on_port(struct call *call, struct host *host, const struct fault_request *request)
{
	struct agent *agent = call->agent;
	const struct in6_addr *address = IN6_IS_ADDR_UNSPECIFIED(&request->address) ?
						 &host->spec.address :
						 &request->address;

	switch (request->action) {
	case FAULT_ADDRESS_ADD:
		return address_add(call, host, address);
	case FAULT_ADDRESS_REMOVE:
		return address_remove(call, host, address);
	case FAULT_ADDRESS_MOVE:
		return address_move(call, host, address);
	case FAULT_RESET_PORT:
		addresses_restore(agent, host);
		port_set_outage(agent, host, OUTAGE_UNPLUGGED, host->spec.is_unplugged);
		port_set_outage(agent, host, OUTAGE_CABLE, false);
		break;
	case FAULT_LINK_DOWN:
	case FAULT_LINK_UP:
		port_set_outage(agent, host, OUTAGE_CABLE, request->action == FAULT_LINK_DOWN);
		if (request->action == FAULT_LINK_UP)
			port_set_outage(agent, host, OUTAGE_UNPLUGGED, false);
		break;
	case FAULT_POWER_OFF:
		cut_power(agent, host);
		break;
	case FAULT_POWER_ON:
		port_set_outage(agent, host, OUTAGE_POWER, false);
		break;
	case FAULT_DEVICE_FATAL:
		fail_device(agent, host);
		break;
	case FAULT_ADDR_CHANGE:
		cm_service_raise(agent, host, LATE_ADDR_CHANGE);
		break;
	case FAULT_UNREACHABLE:
		cm_service_raise(agent, host, LATE_UNREACHABLE);
		break;
	case FAULT_SET_PACKETS:
		set_packet_faults(agent, host, &request->packets);
		break;
	case FAULT_PARTITION:
	case FAULT_HEAL:
		set_partition(agent, host, &request->others, request->action == FAULT_PARTITION);
		break;
	default:
		break;
	}
	return 0;
}

static int act(struct call *call, const struct fault_request *request)
{
	struct agent *agent = call->agent;
	struct host *added;
	int error = 0;

	if (request->action >= FAULT_ACTION_COUNT)
		return refuse(call, -EINVAL, "there is no fault %u", request->action);
	if (request->action == FAULT_ADD_HOST)
		return host_obtain(call, &request->new_host, &added);
	if (request->action == FAULT_QP_ERROR)
		return fail_qp(call, request->qpn);
	for (uint32_t i = 0; !error && i < agent->host_count; i++) {
		if (bitmap_test(request->hosts.bits, i))
			error = act_on_port(call, agent->hosts[i], request);
	}
	return error;
}

static bool lags(const struct agent *agent, const struct process *process)
{
	if (process->host->outages & OUTAGE_POWER)
		return true;
	return !has_heard(agent, process) && !(process->pid > 0 && task_is_stopped(process->pid));
}

int serve_fault(struct call *call)
{
	struct agent *agent = call->agent;
	struct fault_request request;
	struct fault_reply reply = { 0 };
	int error;

	memcpy(&request, call->request.body, sizeof(request));
	processes_sweep(agent);
	error = act(call, &request);
	if (error)
		return error;
	faults_sweep(agent);
	list_for_each(process, &agent->processes, struct process, node)
		reply.laggards += lags(agent, process);
	message_set_body(&call->reply, &reply, sizeof(reply));
	return 0;
}

/* Returns false if it is none. */
static bool find_partitioned(const struct agent *agent, const struct host *host,
			     struct host_set *others)
{
	bool has_any = false;

	for (uint32_t place = 0; place <= OUTSIDE_FABRIC; place++) {
		bool is_cut = directory_path_breaks(agent->directory, host->index, place) &
			      PATH_BREAK_PARTITION;

		bitmap_assign(others->bits, place, is_cut);
		has_any |= is_cut;
	}
	return has_any;
}

bool faults_are_in_force(const struct agent *agent)
{
	struct host_set others = { 0 };

	for (uint32_t i = 0; i < agent->host_count; i++) {
		if (agent->hosts[i]->outages & (OUTAGE_CABLE | OUTAGE_POWER) ||
		    packet_faults_exist(&agent->directory->hosts[i].faults) ||
		    !gids_are_usual(agent, agent->hosts[i]) ||
		    find_partitioned(agent, agent->hosts[i], &others))
			return true;
	}
	return false;
}

int serve_fault_list(struct call *call)
{
	const struct agent *agent = call->agent;
	struct fault_list *list;

	call->fd_to_close = shm_create("verbena-faults", sizeof(*list));
	list = shm_map(call->fd_to_close, sizeof(*list), true);
	if (!list)
		return refuse(call, -ENOMEM, "the agent is out of memory or descriptors");
	list->host_count = agent->host_count;
	for (uint32_t i = 0; i < agent->host_count; i++) {
		memcpy(list->hosts[i].name, agent->hosts[i]->spec.name, NAME_SIZE);
		memcpy(list->hosts[i].device, agent->hosts[i]->spec.device, PROFILE_TEXT_SIZE);
		memcpy(list->hosts[i].gids, agent->directory->hosts[i].gids,
		       sizeof(list->hosts[i].gids));
		gids_make_usual(agent->hosts[i], list->hosts[i].usual_gids);
		list->hosts[i].rail = agent->hosts[i]->spec.rail;
		list->hosts[i].outages = agent->hosts[i]->outages;
		list->hosts[i].packets = agent->directory->hosts[i].faults;
		find_partitioned(agent, agent->hosts[i], &list->hosts[i].partitioned_from);
	}
	pages_free(list, sizeof(*list));
	message_add_fd(&call->reply, call->fd_to_close);
	return 0;
}
