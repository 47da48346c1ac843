#include "agent/status.h"

#include <string.h>

#include "agent/cm.h"
#include "agent/counters.h"
#include "agent/host.h"
#include "agent/interface.h"
#include "agent/member.h"
#include "base/shm.h"
#include "base/task.h"

static void describe_host(struct fabric_status *status, const struct host *host)
{
	struct host_status *entry = &status->hosts[status->host_count++];

	*entry = (struct host_status){
		.spec = host->spec,
		.guid = host->guid,
		.lid = host->port.lid,
		.subnet_prefix = host->port.subnet_prefix,
		.state = (uint8_t)host->port.state,
		.physical_state = (uint8_t)host->port.physical_state,
	};
	memcpy(entry->counters, host->counters, sizeof(entry->counters));
}

static void describe_member(struct fabric_status *status, const struct member *member)
{
	struct process_status *entry = &status->processes[status->process_count++];

	*entry = (struct process_status){ .id = member->id,
					  .pid = member->pid,
					  .host = member->host->index };
	memcpy(entry->command, member->command, sizeof(entry->command));
	counters_add_view(entry->counters, member->view);
	for (int i = 0; i < COUNTER_COUNT; i++)
		status->hosts[entry->host].counters[i] += entry->counters[i];
	counters_add_proxies(status, member->view);
	entry->traffic = counters_traffic(member->host, entry->counters);
}

int serve_status(struct call *call)
{
	struct agent *agent = call->agent;
	struct fabric_status *status;

	call->fd_to_close = shm_create("verbena-status", sizeof(*status));
	status = shm_map(call->fd_to_close, sizeof(*status), true);
	if (!status)
		return refuse(call, -ENOMEM, "the agent is out of memory or descriptors");

	members_sweep(agent);
	status->agent_pid = getpid();
	for (uint32_t i = 0; i < agent->host_count; i++)
		describe_host(status, agent->hosts[i]);
	list_for_each(member, &agent->members, struct member, node)
		describe_member(status, member);
	for (uint32_t i = 0; i < agent->host_count; i++)
		status->hosts[i].traffic =
			counters_traffic(agent->hosts[i], status->hosts[i].counters);
	cm_service_describe(agent, status);
	interfaces_describe(agent, status);
	pages_free(status, sizeof(*status));
	message_add_fd(&call->reply, call->fd_to_close);
	return 0;
}

int serve_ledger(struct call *call)
{
	struct ledger_reply reply = { 0 };
	const struct member *member;
	uint32_t id;

	memcpy(&id, call->request.body, sizeof(id));
	member = member_by_id(call->agent, id);
	if (!member)
		return -ESRCH;
	reply.is_stopped = member->pid && task_is_stopped(member->pid);
	cm_service_count_waiters(member, reply.connections);
	message_set_body(&call->reply, &reply, sizeof(reply));
	message_add_fd(&call->reply, member->view_fd);
	message_add_fd(&call->reply, call->agent->directory_fd);
	return 0;
}
