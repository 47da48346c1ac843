#include "agent/status.h"

#include <string.h>

#include "agent/cm/service.h"
#include "agent/fabric/counters.h"
#include "agent/fabric/host.h"
#include "agent/fabric/process.h"
#include "agent/mad/ipoib.h"
#include "base/shm.h"
#include "base/task.h"

static void describe_host(struct fabric_status *status, const struct host *host)
{
	struct host_status *entry = &status->hosts[status->host_count++];

	*entry = (struct host_status){
		.spec = host->spec,
		.first = host->first->index,
		.guid = host->guid,
		.lid = host->port.lid,
		.subnet_prefix = host->port.subnet_prefix,
		.state = (uint8_t)host->port.state,
		.physical_state = (uint8_t)host->port.physical_state,
	};
	memcpy(entry->counters, host->counters, sizeof(entry->counters));
}

static void describe_process(struct fabric_status *status, const struct agent *agent,
			     const struct process *process)
{
	struct process_status *entry = &status->processes[status->process_count++];

	*entry = (struct process_status){ .id = process->id,
					  .pid = process->pid,
					  .host = process->host->index,
					  .rail_set = process->rail_set };
	memcpy(entry->command, process->command, sizeof(entry->command));
	for_each_rail(rail, process->rail_set) {
		const struct host *port = process_port(agent, process, rail);

		counters_add_view(entry->counters, process, port);
		counters_add_view(status->hosts[port->index].counters, process, port);
	}
	counters_add_proxies(status, process->view);
	entry->traffic = counters_traffic(process->host, entry->counters);
}

int serve_status(struct call *call)
{
	struct agent *agent = call->agent;
	struct fabric_status *status;

	call->fd_to_close = shm_create("verbena-status", sizeof(*status));
	status = shm_map(call->fd_to_close, sizeof(*status), true);
	if (!status)
		return refuse(call, -ENOMEM, "the agent is out of memory or descriptors");

	processes_sweep(agent);
	status->agent_pid = getpid();
	for (uint32_t i = 0; i < agent->host_count; i++)
		describe_host(status, agent->hosts[i]);
	list_for_each(process, &agent->processes, struct process, node)
		describe_process(status, agent, process);
	for (uint32_t i = 0; i < agent->host_count; i++)
		status->hosts[i].traffic =
			counters_traffic(agent->hosts[i], status->hosts[i].counters);
	cm_service_describe(agent, status);
	ipoib_interfaces_describe(agent, status);
	pages_free(status, sizeof(*status));
	message_add_fd(&call->reply, call->fd_to_close);
	return 0;
}

int serve_status_table(struct call *call)
{
	struct status_table_reply reply = { 0 };
	const struct process *process;
	uint32_t id;

	memcpy(&id, call->request.body, sizeof(id));
	process = process_by_id(call->agent, id);
	if (!process)
		return -ESRCH;
	reply.memory = process->memory.place;
	reply.is_stopped = process->pid && task_is_stopped(process->pid);
	cm_service_count_waiters(process, reply.connections);
	message_set_body(&call->reply, &reply, sizeof(reply));
	message_add_fd(&call->reply, process->memory.file->fd);
	message_add_fd(&call->reply, call->agent->memory.file.fd);
	return 0;
}

int serve_port_counters(struct call *call)
{
	struct port_counters counters;
	struct host_spec spec;
	struct host *host;
	int error;

	memcpy(&spec, call->request.body, sizeof(spec));
	error = host_obtain(call, &spec, &host);
	if (error)
		return error;
	port_counters_read(call->agent, host, &counters);
	message_set_body(&call->reply, &counters, sizeof(counters));
	return 0;
}
