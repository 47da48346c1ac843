#include "agent/status.h"

#include <string.h>

#include "agent/cm.h"
#include "agent/counters.h"
#include "agent/host.h"
#include "agent/member.h"
#include "base/shm.h"

static void describe_host(struct fabric_status *status, const struct host *host)
{
	struct host_status *entry = &status->hosts[status->host_count++];

	*entry = (struct host_status){ .spec = host->spec,
				       .guid = host->guid,
				       .lid = host->port.lid };
	memcpy(entry->counters, host->counters, sizeof(entry->counters));
}

static void describe_member(struct fabric_status *status, const struct member *member)
{
	struct process_status *entry = &status->processes[status->process_count++];

	*entry = (struct process_status){ .pid = member->pid, .host = member->host->index };
	memcpy(entry->command, member->command, sizeof(entry->command));
	counters_add_view(entry->counters, member->view);
	for (int i = 0; i < COUNTER_COUNT; i++)
		status->hosts[entry->host].counters[i] += entry->counters[i];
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
	cm_service_describe(agent, status);
	pages_free(status, sizeof(*status));
	message_add_fd(&call->reply, call->fd_to_close);
	return 0;
}
